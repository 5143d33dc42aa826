"""The `s3` task: listing, downloading, uploading, deleting and moving objects."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from fanfold.errors import DataError, Failure, require
from fanfold.tasks.base import Context, TaskType
from fanfold.tasks.s3.access import open_store
from fanfold.tasks.s3.options import S3Options, check, check_request
from fanfold.values import File, to_text

_LARGEST_COPY = 5 << 30  # that S3 makes in one request
_PART_BYTES, _MOST_PARTS = 8 << 20, 10_000


async def perform(options: S3Options, context: Context) -> dict[str, Any]:
    errors = require("obstore.exceptions", "s3")
    try:
        check_request(options)
        store = await open_store(options, options.bucket, context)
        return await _ACTIONS[options.action](store, options, context)
    except ValueError as error:
        raise DataError(_first_line(error), kind="s3") from None
    except (errors.BaseError, OSError) as error:
        raise _failure(error, options) from None


async def _list(store: Any, options: S3Options, context: Context) -> dict[str, Any]:
    prefix, matches = options.prefix or "", re.compile(options.regexp or "(?s).*").fullmatch
    objects: list[dict[str, Any]] = []
    folders: set[str] = set()
    async for key, found in _entries(store, prefix, options.delimiter == "/"):
        if not key.startswith(prefix):
            continue
        if options.delimiter and (cut := key.find(options.delimiter, len(prefix))) >= 0:
            folders.add(key[: cut + len(options.delimiter)])
        elif matches(key) and (found["size"] or await _exists(store, key)):
            if len(objects) == options.limit:
                break
            objects.append(_described(key, found))
    return {"objects": objects, "folders": sorted(folders)}


async def _entries(store: Any, prefix: str, one_level: bool) -> AsyncIterator[tuple[str, Any]]:
    """At least all under the prefix. The driver lists whole segments, so this starts in the folder above."""
    folder, _, partial = prefix.rpartition("/")
    if one_level:
        level = await store.list_with_delimiter_async(folder or None)
        for name in level["common_prefixes"]:
            yield f"{name}/", None
        for found in level["objects"]:
            yield found["path"], found
        return
    offset = prefix[:-1].rstrip("/.") if partial else ""
    async for page in store.list(folder or None, offset=offset or None, chunk_size=1000):
        for found in page:
            if found["path"][: len(prefix)] > prefix:  # keys come sorted
                return
            yield found["path"], found


async def _exists(store: Any, key: str) -> bool:
    """The driver lists the empty marker of a folder without its slash, under a key that no object has."""
    try:
        await store.head_async(key)
    except FileNotFoundError:
        return False
    return True


def _described(key: str | None, found: Mapping[str, Any]) -> dict[str, Any]:
    return {"key": key, "etag": _etag(found), "size": found["size"], "modified": found["last_modified"]}


def _etag(found: Mapping[str, Any]) -> str:
    return str(found["e_tag"] or "").strip('"')


async def _download(store: Any, options: S3Options, context: Context) -> dict[str, Any]:
    reply = await store.get_async(options.key, options={"version": options.version} if options.version else None)
    found, metadata = reply.meta, dict(reply.attributes)
    path = context.new_folder() / str(options.key).rpartition("/")[2].encode()[-255:].decode(errors="ignore")
    try:
        with path.open("wb") as file:
            async for chunk in reply.stream(1 << 20):
                await asyncio.to_thread(file.write, chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    described = {"file": File.at(path), **_described(options.key, found), "version": found["version"]}
    own = {name: value for name, value in metadata.items() if name.islower()}  # the standard headers have capitals
    return {**described, "content_type": metadata.get("Content-Type"), "metadata": own}


async def _upload(store: Any, options: S3Options, context: Context) -> dict[str, Any]:
    attributes = {name: to_text(value) for name, value in (options.metadata or {}).items()}
    attributes |= {"Content-Type": options.content_type} if options.content_type else {}
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{text}", re.ASCII) for name, text in attributes.items()):
        raise ValueError("`metadata` and `content_type` take only printable ASCII, and names without spaces.")
    if isinstance(body := options.body, File):
        if not os.path.isfile(body):
            raise ValueError(f"there is no file {body} to upload.")
        return await _put(store, options.bucket, options.key, Path(body), os.path.getsize(body), attributes)
    data = body if isinstance(body, bytes) else to_text(body).encode()
    return await _put(store, options.bucket, options.key, data, len(data), attributes)


async def _put(store: Any, bucket: str, key: str | None, body: Any, size: int, attributes: Any) -> dict[str, Any]:
    part = max(_PART_BYTES, size // _MOST_PARTS + 1)
    stored = await store.put_async(key, body, attributes=attributes, chunk_size=part, max_concurrency=4)
    return {"bucket": bucket, "key": key, "etag": _etag(stored), "size": size, "version": stored["version"]}


async def _delete(store: Any, options: S3Options, context: Context) -> dict[str, Any]:
    await store.delete_async(options.key)
    return {"bucket": options.bucket, "key": options.key}


async def _move(store: Any, options: S3Options, context: Context) -> dict[str, Any]:
    bucket, key = options.to_bucket or options.bucket, options.to_key or options.key
    if (bucket, key) == (options.bucket, options.key):
        raise ValueError("`action: move` needs a `to_key` or `to_bucket` that differs from where the object is.")
    size = (await store.head_async(options.key))["size"]
    if bucket == options.bucket and size <= _LARGEST_COPY:
        await store.copy_async(options.key, key)
    else:  # the driver copies only within a bucket
        reply = await store.get_async(options.key)
        attributes, target = reply.attributes, await open_store(options, bucket, context)
        await _put(target, bucket, key, reply.stream(_PART_BYTES) if size else b"", size, attributes)
    await store.delete_async(options.key)
    return {"bucket": bucket, "key": key}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n\nDebug source")[0].splitlines()[0]


def _failure(error: Exception, options: S3Options) -> Failure:
    text = str(error)
    status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else None
    said = [found[1] for name in ("Code", "Message") if (found := re.search(f"<{name}>(.*?)</{name}>", text))]
    cause = ": ".join(said) or ("there is no such object" if status == 404 else _first_line(error))
    return Failure(
        f"cannot {options.action} s3://{options.bucket}/{options.key or options.prefix or ''}: {cause.rstrip('.')}.",
        kind="s3",
        status=status,
        retryable=status is None or status in (408, 429) or status >= 500,
    )


_ACTIONS = {"list": _list, "download": _download, "upload": _upload, "delete": _delete, "move": _move}
_TEXTS = ("bucket", "prefix", "regexp", "key", "to_bucket", "to_key")

TASK = TaskType(
    options=S3Options, perform=perform, short="bucket", destinations=dict.fromkeys(_TEXTS, "text"), check=check
)
