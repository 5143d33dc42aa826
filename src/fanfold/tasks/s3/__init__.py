"""The `s3` task: listing, downloading, uploading, deleting, copying and moving objects."""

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
from fanfold.storage.store import StorageError
from fanfold.tasks import objects
from fanfold.tasks.base import Context, TaskType
from fanfold.tasks.s3.options import S3Options, check, check_request
from fanfold.tasks.threads import Threads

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
    return objects.listing(bucket.list(options.prefix or "", options.delimiter), matches, options.limit, cancelled)


def _download(bucket: S3Bucket, options: S3Options, cancelled: Event, folder: Path) -> dict[str, Any]:
    return objects.saved(bucket.open(str(options.key), version=options.version), folder, cancelled)


def _upload(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    attributes = objects.attributes(options.metadata, options.content_type)
    entry = bucket.put(str(options.key), objects.content(options.body), attributes=attributes, cancelled=cancelled)
    return {"bucket": bucket.name, "key": entry.key, "etag": entry.etag, "size": entry.size, "version": entry.version}


def _delete(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    bucket.delete(str(options.key))
    return {"bucket": options.bucket, "key": options.key}


def _copy(bucket: S3Bucket, options: S3Options, cancelled: Event) -> dict[str, Any]:
    to_bucket, to_key = options.to_bucket or options.bucket, str(options.to_key or options.key)
    if (to_bucket, to_key) == (options.bucket, options.key):
        raise ValueError(
            f"`action: {options.action}` needs a `to_key` or `to_bucket` that differs from where the object is."
        )
    (bucket.move if options.action == "move" else bucket.copy)(str(options.key), to_bucket, to_key)
    return {"bucket": to_bucket, "key": to_key}


_ACTIONS = {"list": _list, "upload": _upload, "delete": _delete, "copy": _copy, "move": _copy}
_TEXTS = ("bucket", "prefix", "regexp", "key", "to_bucket", "to_key")

TASK = TaskType(
    options=S3Options, perform=perform, short="bucket", destinations=dict.fromkeys(_TEXTS, "text"), check=check
)
