"""A run's values by address, so that whatever a page cuts short or cannot show can be downloaded."""

import datetime as dt
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote

from fanfold.api import previews
from fanfold.errors import NotFound
from fanfold.journal.insight import InsightReader
from fanfold.values import MAX_VALUE_BYTES, File
from fanfold.web.queries.filters import readable

Kind = Literal["inputs", "outputs", "trigger", "item", "result", "step"]


class Address(NamedTuple):
    of: Kind
    fanout: int | None = None  # with `index`, of an item or a result
    index: int | None = None  # type: ignore[assignment]
    key: int | None = None  # with `path`, of a step's output
    path: str | None = None


class Attachment(NamedTuple):
    """A file or bytes within a value."""

    name: str
    size: int
    content: Path | bytes | None  # None for a file that is not the run's to hand out
    address: Address
    nth: int


def read(reader: InsightReader, address: Address) -> Any:
    of, fanout_id, index, key, path = address
    if of == "step":
        if (packed := reader.output(key or 0, path or "")) is None:
            raise NotFound("no output is recorded for that step.")
        return reader.codec.unpack(packed)
    if of not in ("item", "result"):
        return getattr(reader.metadata, of)
    if not (fanout := reader.find(fanout_id or 0)) or index is None or index >= fanout.total:
        raise NotFound("this run has no such item.")
    row = next(reader.rows(fanout, index, index + 1))[0]
    return readable(reader, row.item, MAX_VALUE_BYTES) if of == "item" else row.result


def attachments(value: Any, address: Address, folder: Path) -> list[Attachment]:
    """`folder` is the run's storage. Of other files, only those that a step made and that are unchanged are given."""
    clipper = previews.Clipper(1000, members=100, nodes=1000)
    clipper.clip(value)
    found: list[tuple[str, int, Path | bytes | None]] = []
    for file in clipper.files:
        is_output = address.of == "step" and _is_unchanged(file)
        found.append((file.name, file.size, Path(file.path) if is_output else _inside(folder, file.path)))
    found += [(path.name, path.stat().st_size, path) for path in _named_by(clipper.uris, folder)]
    found += [(f"{key or address.of}.bin", len(data), data) for key, data in clipper.binaries]
    return [Attachment(*each, address, nth) for nth, each in enumerate(found)]


def _named_by(uris: list[str], folder: Path) -> Iterator[Path]:
    for uri in uris:
        parts = unquote(uri).split("/")
        places = (_inside(folder, "/".join(parts[-depth:])) for depth in range(2, 7))
        if path := next(filter(None, places), None):
            yield path


def _is_unchanged(file: File) -> bool:
    try:
        found = os.stat(file.path)
    except (OSError, ValueError):
        return False
    return (found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC)) == (file.size, file.modified)


def _inside(folder: Path, place: str) -> Path | None:
    """A file that is really in the folder, whatever links and dots the name holds."""
    try:
        path = (folder / place).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None
