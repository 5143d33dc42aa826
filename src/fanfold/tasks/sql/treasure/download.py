"""A job's result. It goes to disk and is checked to its end first, so a part is never taken for the whole."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import msgpack

from fanfold.errors import Failure
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.treasure.client import Client
from fanfold.tasks.threads import Threads
from fanfold.values import MAX_VALUE_BYTES


async def download(
    client: Client, job: dict[str, Any], threads: Threads, *, numbered: bool
) -> AbstractContextManager[Rows]:
    """`numbered` keeps every column of a repeated name, and not only the last."""

    async def fetch() -> BufferedReader:
        reply = await client.send("GET", "job/result", job["job_id"], query={"format": "msgpack.gz"}, download=True)
        path = Path(reply["file"])
        file = path.open("rb")
        path.unlink()  # so that nothing is left, however the reading ends
        try:
            await threads.submit(_check, file, job)
        except Failure:
            file.close()
            raise
        return file

    return _rows(await client.persist(fetch), job["columns"], numbered)


@contextmanager
def _rows(file: BufferedReader, columns: list[str], numbered: bool) -> Iterator[Rows]:
    with file:
        rows: Iterator[Any] = _unpacker(_content(file))
        if not numbered and len(places := {name: place for place, name in enumerate(columns)}) < len(columns):
            columns, rows = list(places), ([row[n] for n in places.values() if n < len(row)] for row in rows)
        yield Rows(columns, rows)


def _check(file: BufferedReader, job: dict[str, Any]) -> None:
    content, count, end = _content(file), 0, 0
    try:
        for row in (unpacker := _unpacker(content)):
            if type(row) is not list:
                raise ValueError("it holds something other than rows")
            count, end = count + 1, unpacker.tell()
        if end != content.tell():
            raise ValueError("it ends within a row")
        if job["num_records"] not in (None, count):
            raise ValueError(f"it has {count} of {job['num_records']} rows")
    except (ValueError, TypeError, EOFError, OSError, zlib.error, msgpack.UnpackException) as error:
        message = f"the result of Treasure Data job {job['job_id']} did not arrive whole: {error}"
        raise Failure(message, kind="treasure", status="incomplete") from None


def _content(file: BufferedReader) -> Any:
    """A server that says `Content-Encoding: gzip` has had it unpacked on the way."""
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file


def _unpacker(content: Any) -> Any:
    return msgpack.Unpacker(
        content, max_buffer_size=MAX_VALUE_BYTES, strict_map_key=False, unicode_errors="replace", timestamp=3
    )
