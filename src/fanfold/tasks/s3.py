"""The `s3` task. The driver is always handed its credentials, so it never asks a cloud metadata address for any."""

import asyncio
import datetime as dt
import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fanfold.errors import DataError, Failure, require
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.values import File, to_text

_LARGEST_COPY = 5 << 30  # that S3 makes in one request
_PART_BYTES, _MOST_PARTS = 8 << 20, 10_000
_NEEDS = {"list": (), "download": ("key",), "delete": ("key",), "upload": ("key", "body"), "move": ("key",)}
_ONLY_FOR = {
    **dict.fromkeys(("prefix", "delimiter", "regexp", "limit"), ("list",)),
    "key": ("download", "upload", "delete", "move"),
    "version": ("download",),
    **dict.fromkeys(("body", "content_type", "metadata"), ("upload",)),
    **dict.fromkeys(("to_bucket", "to_key"), ("move",)),
}


class S3Options(Options):
    bucket: str
    action: Literal["list", "download", "upload", "delete", "move"] = "list"
    prefix: str | None = None
    delimiter: str | None = None
    regexp: str | None = None
    limit: int | None = None
    key: str | None = None
    version: str | None = None
    body: Any = None
    content_type: str | None = None
    metadata: dict[str, Any] | None = None
    to_bucket: str | None = None
    to_key: str | None = None
    region: str | None = None
    endpoint: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    unsigned: bool = False


class _Access(NamedTuple):
    bucket: str
    region: str
    endpoint: str | None
    credentials: tuple[str, str, str | None] | None


async def perform(options: S3Options, context: Context) -> dict[str, Any]:
    errors = require("obstore.exceptions", "s3")
    try:
        _check_request(options)
        store = await _store(options, options.bucket, context)
        return await _ACTIONS[options.action](store, options, context)
    except ValueError as error:
        raise DataError(_first_line(error), kind="s3") from None
    except (errors.BaseError, OSError) as error:
        raise _failure(error, options) from None


def check(options: Mapping[str, Any], folder: Path) -> None:
    if (bucket := options.get("bucket")) is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise ValueError(f"{bucket!r} is not the name of a bucket. Give the name alone, without s3:// or a key.")
    for key in (options.get("key"), options.get("to_key")):
        # The driver would drop a slash at either end, and so act on another object.
        if key is not None and {"", ".", ".."} & set(key.split("/")):
            raise ValueError(f"the key {key!r} cannot be used: no part between its slashes may be empty, `.` or `..`.")
    if (endpoint := options.get("endpoint")) and not re.fullmatch(r"https?://[\w\[][\w.:\[\]/-]*", endpoint):
        raise ValueError("the endpoint must be a URL such as https://host:9000.")
    try:
        re.compile(options.get("regexp") or "")
    except re.error as error:
        raise ValueError(f"`regexp` is not a regular expression: {error}.") from None


def _check_request(options: S3Options) -> None:
    check({name: getattr(options, name) for name in options.__struct_fields__}, Path())
    for name in _NEEDS[options.action]:
        if getattr(options, name) is None:
            raise ValueError(f"`action: {options.action}` needs `{name}`.")
    for name, actions in _ONLY_FOR.items():
        if getattr(options, name) is not None and options.action not in actions:
            raise ValueError(f"`{name}` needs `action` to be {' or '.join(actions)}, but it is {options.action}.")


async def _store(options: S3Options, bucket: str, context: Context) -> Any:
    env = os.environ.get
    region = options.region or env("AWS_REGION") or env("AWS_DEFAULT_REGION") or "us-east-1"
    endpoint = options.endpoint or env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
    check({"bucket": bucket, "endpoint": endpoint}, Path())
    access = _Access(bucket, region, endpoint, None if options.unsigned else _credentials(options))
    return await context.shared(access, lambda: nullcontext(_connect(access)))


def _credentials(options: S3Options) -> tuple[str, str, str | None]:
    """From the options or from the environment, never a mix."""
    given = options.access_key_id, options.secret_access_key, options.session_token
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    key, secret, token = given if any(given) else map(os.environ.get, names)
    if not (key and secret):
        raise ValueError(
            "there are no S3 credentials. Give both `access_key_id` and `secret_access_key`, or set AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY. For a public bucket, set `unsigned: true`."
        )
    if not re.fullmatch(r"[ -~]*", key + (token or "")):
        raise ValueError("the access key or session token holds a line break or another character that cannot be sent.")
    return key, secret, token or None


def _connect(access: _Access) -> Any:
    key, secret, token = access.credentials or ("", "", None)
    credentials = {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": None}
    # The second name is how the driver knows AWS_ENDPOINT_URL_S3, which would win over the option.
    names = ["endpoint", *["aws_endpoint_url_s3"] * ("AWS_ENDPOINT_URL_S3" in os.environ)] if access.endpoint else []
    return require("obstore.store", "s3").S3Store(
        access.bucket,
        config={"region": access.region, "skip_signature": not key, **dict.fromkeys(names, access.endpoint)},
        credential_provider=lambda: credentials,
        # A large object may take any time, so it is silence that is limited.
        client_options={"allow_http": True, "timeout": dt.timedelta(days=7), "read_timeout": dt.timedelta(minutes=1)},
        retry_config={"max_retries": 2},
    )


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
        attributes, target = reply.attributes, await _store(options, bucket, context)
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
