"""Cutting a source's records into batches, and writing one as a file in the source's format."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

from msgspec import Struct

from fanfold.errors import DataError
from fanfold.sources.source import Layout, chunked
from fanfold.values import to_json, to_text

Span = tuple[int, int]  # the first record of a batch, and the one after its last


def batches_by_rows(total: int, rows: int) -> Iterator[Span]:
    return ((start, min(start + rows, total)) for start in range(0, total, rows))


def batches_by_partitions(total: int, n: int) -> Iterator[Span]:
    """At most `n` batches whose sizes differ by at most one, the larger first."""
    size, larger = divmod(total, n)
    for index in range(min(n, total)):
        start = index * size + min(index, larger)
        yield start, start + size + (index < larger)


def batches_by_bytes(records: Iterable[Any], layout: Layout, limit: int) -> Iterator[Span]:
    """The longest batches whose files are at most `limit` bytes. A record too large for that stands alone."""
    cutter = Cutter("bytes", limit, layout)
    for chunk in chunked(records):
        yield from cutter.add(chunk)
    yield from cutter.rest()


class Cutter:
    """Cuts records into batches by rows or by bytes, as they come."""

    def __init__(self, by: str, amount: int, layout: Layout, start: int = 0) -> None:
        self._amount, self._text = amount, _text_form(layout) if by == "bytes" else None
        self._start = self._stop = start
        self._size = 0  # of the records in the open batch, each with its gap

    @property
    def has_rest(self) -> bool:
        return self._stop > self._start

    def add(self, records: list[Any]) -> list[Span]:
        """The batches that are complete now."""
        if not (text := self._text):
            self._stop += len(records)
            starts = range(self._start, self._stop + 1, self._amount)
            self._start = starts[-1]
            return list(pairwise(starts))
        gap, spans = len(text.between), []
        room = self._amount - len(text.head) - len(text.tail) + gap
        for length in map(len, text.encode(records)):
            if self._size + gap + length > room:
                spans += self.rest()
            self._size += gap + length
            self._stop += 1
        return spans

    def rest(self) -> list[Span]:
        """The open batch, if it has any record."""
        spans = [(self._start, self._stop)] if self.has_rest else []
        self._start, self._size = self._stop, 0
        return spans


def write_batch(stem: Path, records: Iterable[Any], layout: Layout) -> Path:
    """Write the records to `stem` plus the format's suffix, and return that path."""
    path = stem.with_name(stem.name + (layout.suffix or (".txt" if layout.format == "lines" else f".{layout.format}")))
    pages = (_columns(chunk, layout) for chunk in chunked(records))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if layout.format == "parquet" and layout.columns and layout.types:
            from fanfold.sources import parquet

            parquet.write_typed(path, layout.columns, layout.types, pages)
        elif layout.format == "xlsx":
            from fanfold.sources.workbooks import writer

            writer.write_batch(path, layout.columns, pages)
        else:
            _write_text(path, records, _text_form(layout))
    except (OSError, UnicodeError) as error:
        raise DataError(f"the batch file {path} cannot be written: {error}") from None
    return path


class _TextForm(Struct, frozen=True):
    """How records lie in a text file. Measuring and writing share it, so a size in bytes is exact."""

    encode: Callable[[list[Any]], Iterable[bytes]]
    head: bytes = b""
    between: bytes = b"\n"
    tail: bytes = b"\n"


def _text_form(layout: Layout) -> _TextForm:
    if layout.format in ("csv", "tsv"):
        from fanfold.sources.delimited_writer import row_text, rows_text

        mark = layout.delimiter
        if not layout.quotes:
            names = (mark.join(layout.columns) + "\n").encode() if layout.columns else b""
            return _TextForm(lambda chunk: (mark.join(row.values() if names else row).encode() for row in chunk), names)
        if not layout.columns:
            return _TextForm(lambda chunk: (row_text(row, mark).encode() for row in chunk))
        header = row_text(layout.columns, mark).encode() + b"\n"
        return _TextForm(lambda chunk: map(str.encode, rows_text(_columns(chunk, layout), mark)), header)
    if layout.format == "lines":
        separator = layout.separator.encode()
        return _TextForm(lambda chunk: map(str.encode, map(to_text, chunk)), b"", separator, separator)
    if layout.format == "paths":
        separator = layout.separator.encode()
        return _TextForm(lambda chunk: map(os.fsencode, chunk), b"", separator, separator)
    if layout.format == "ion":
        from fanfold.sources.ion import dumps

        return _TextForm(lambda chunk: map(str.encode, map(dumps, chunk)))
    if layout.format == "json":
        return _TextForm(lambda chunk: map(to_json, chunk), b"[\n", b",\n", b"\n]\n")
    return _TextForm(lambda chunk: map(to_json, chunk))


def _write_text(path: Path, records: Iterable[Any], text: _TextForm) -> None:
    with path.open("wb") as file:
        file.write(text.head)
        gap = b""
        for chunk in chunked(records):
            file.write(gap + text.between.join(text.encode(chunk)))
            gap = text.between
        if gap or text.head:
            file.write(text.tail)


def _columns(records: list[Any], layout: Layout) -> list[list[Any]]:
    if not layout.columns:  # without a header, records are lists
        return list(map(list, zip_longest(*records)))
    return [[record[name] for record in records] for name in layout.columns]
