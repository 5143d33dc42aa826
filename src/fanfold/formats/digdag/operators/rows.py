"""A query's rows, kept in a file of the run so that a resume or a `_retry` neither asks nor downloads again."""

import asyncio
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from fanfold import sources
from fanfold.errors import Failure
from fanfold.formats.digdag.pieces import to_text
from fanfold.storage.atomic_write import replacing
from fanfold.tasks import Context
from fanfold.values import File

PREVIEW_ROWS = 20
# Treasure Data sends decimals and times as text, so those of another database become text too.
_encoder = msgspec.json.Encoder(enc_hook=str)


async def keep(source: sources.Source, context: Context) -> tuple[File, int]:
    """The file, and how many rows it holds."""
    path, cancelled = context.new_folder() / "rows.jsonl", threading.Event()

    def write() -> int:
        count = 0
        with path.open("wb") as file:
            for chunk in source.chunks:
                if cancelled.is_set():
                    break
                count += len(chunk)
                file.write(_encoder.encode_lines(chunk))
        return count

    try:
        count = await asyncio.to_thread(write)
    except OSError as error:
        raise Failure(f"cannot keep the query's rows: {error.strerror}.", kind="file") from None
    finally:
        cancelled.set()
    return File.at(path), count


def read(file: File) -> Iterator[dict[str, Any]]:
    return chain.from_iterable(sources.read_file(file).chunks)


def preview(file: File, columns: list[str]) -> str:
    return "".join(_lines(islice(read(file), PREVIEW_ROWS), columns)).replace("\r\n", "\n").rstrip("\n")


def download(file: File, columns: list[str], target: Path) -> None:
    try:
        with replacing(target) as draft, draft.open("w", encoding="utf-8", newline="") as out:
            out.writelines(_lines(read(file), columns))
    except OSError as error:
        raise Failure(f"cannot write {target}: {error.strerror}.", kind="file") from None


def _lines(rows: Iterable[dict[str, Any]], columns: list[str]) -> Iterator[str]:
    """Python's own CSV writer cannot tell null from empty text."""
    for row in chain([dict(zip(columns, columns, strict=True))], rows):
        yield ",".join(_cell(row.get(name)) for name in columns) + "\r\n"


def _cell(value: Any) -> str:
    text = to_text(value)
    return '"' + text.replace('"', '""') + '"' if value == "" or not set(text).isdisjoint(',"\r\n') else text
