"""The `s3` task: listing, downloading, uploading, deleting and moving objects."""

import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from fanfold.errors import DataError, Failure
from fanfold.storage import remote_file
from fanfold.storage.s3 import Access, S3Bucket
from fanfold.storage.store import Entry, StorageError
from fanfold.tasks.base import Context, TaskType
from fanfold.tasks.s3.options import S3Options, check, check_request
from fanfold.tasks.threads import Threads
from fanfold.values import File, to_text

_RETRIES = 2  # beyond these, waiting is left to the step's `retry` and to the run's back-off


async def perform(options: S3Options, context: Context) -> dict[str, Any]:
    cancelled = Event()
    try:
        check_request(options)
        access = Access(*(getattr(options, name) for name in Access._fields))
        threads, bucket = await context.shared((options.bucket, access), partial(_opened, options.bucket, access))
        await remote_file.fetch([options.body])
        if options.action == "download":
            return await threads.submit(_download, bucket, options, cancelled, context.new_folder())
        return await threads.submit(_ACTIONS[options.action], bucket, options, cancelled)
    except ValueError as error:
        raise DataError(str(error), kind="s3") from None
    except StorageError as error:
        error.kind = "s3"
        raise
    except OSError as error:
        raise Failure(f"cannot {options.action} {options.key}: {error.strerror}.", kind="s3") from None
    finally:
        cancelled.set()


@asynccontextmanager
async def _opened(name: str, access: Access) -> AsyncIterator[tuple[Threads, S3Bucket]]:
    async with Threads() as threads:
        yield threads, await threads.submit(S3Bucket, name, access, _RETRIES)


def _list(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    matches = re.compile(options.regexp or "(?s).*").fullmatch
    objects: list[dict[str, Any]] = []
    folders: list[str] = []
    for found in bucket.list(options.prefix or "", options.delimiter):
        if cancelled.is_set():
            break
        if isinstance(found, str):
            folders.append(found)
        elif matches(found.key) and (found.size or not found.key.endswith("/")):
            if len(objects) == options.limit:
                break
            objects.append(_described(found))
    return {"objects": objects, "folders": folders}


def _described(entry: Entry) -> dict[str, Any]:
    return {"key": entry.key, "etag": entry.etag, "size": entry.size, "modified": entry.modified}


def _download(bucket: S3Bucket, options: S3Options, cancelled: Event, folder: Path) -> dict[str, Any]:
    entry, attributes, _ = download = bucket.open(str(options.key), version=options.version)
    path = folder / entry.key.rpartition("/")[2].encode()[-255:].decode(errors="ignore")
    try:
        remote_file.save(download, path, cancelled)
        with path.open("rb") as file:
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    described = {"file": File.at(path), **_described(entry), "version": entry.version}
    own = {name: value for name, value in attributes.items() if name.islower()}  # the standard headers have capitals
    return {**described, "content_type": attributes.get("Content-Type"), "metadata": own}


def _upload(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    attributes = {name: to_text(value) for name, value in (options.metadata or {}).items()}
    attributes |= {"Content-Type": options.content_type} if options.content_type else {}
    if not all(re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{text}", re.ASCII) for name, text in attributes.items()):
        raise ValueError("`metadata` and `content_type` take only printable ASCII, and names without spaces.")
    if isinstance(body := options.body, File) and not os.path.isfile(body):
        raise ValueError(f"there is no file {body} to upload.")
    content = Path(body) if isinstance(body, File) else body if isinstance(body, bytes) else to_text(body).encode()
    entry = bucket.put(str(options.key), content, attributes=attributes, cancelled=cancelled)
    return {"bucket": bucket.name, "key": entry.key, "etag": entry.etag, "size": entry.size, "version": entry.version}


def _delete(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    bucket.delete(str(options.key))
    return {"bucket": options.bucket, "key": options.key}


def _move(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    to_bucket, to_key = options.to_bucket or options.bucket, str(options.to_key or options.key)
    if (to_bucket, to_key) == (options.bucket, options.key):
        raise ValueError("`action: move` needs a `to_key` or `to_bucket` that differs from where the object is.")
    bucket.move(str(options.key), to_bucket, to_key)
    return {"bucket": to_bucket, "key": to_key}


_ACTIONS = {"list": _list, "upload": _upload, "delete": _delete, "move": _move}
_TEXTS = ("bucket", "prefix", "regexp", "key", "to_bucket", "to_key")

TASK = TaskType(
    options=S3Options, perform=perform, short="bucket", destinations=dict.fromkeys(_TEXTS, "text"), check=check
)
