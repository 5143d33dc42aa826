"""Cutting a file into batches that are only byte ranges, and reading one as if it were a file of its own.

Splitting and reading see the same records, so a size in bytes is exact. Python code runs once per block or batch;
the work per record is left to built-ins.
"""

import os
import re
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from io import BytesIO
from itertools import accumulate, compress, islice, pairwise
from typing import NamedTuple

from fanfold.errors import SourceError
from fanfold.sources.batches import batches_by_partitions
from fanfold.values import MAX_VALUE_BYTES

FilePath = str | os.PathLike[str]

_BLOCK_BYTES = 128 << 10  # with its records it fits the processor's cache
_HEADER_BYTES = 1 << 10


def split_file(
    path: FilePath,
    *,
    rows: int | None = None,
    bytes: int | None = None,
    partitions: int | None = None,
    separator: str = "\n",
    csv: bool = False,
    header: bool = False,
) -> Iterator[tuple[int, int]]:
    """Each batch's start and stop: by `bytes`, else `partitions`, else `rows` (1). A header counts towards `bytes`."""
    if any(number is not None and number < 1 for number in (rows, bytes, partitions)):
        raise SourceError("the rows, bytes or partitions of a batch must be at least 1.")
    with _opened(path, separator, csv) as file:
        head, start = file.head(header)
        if bytes:
            stops = _by_bytes(file, start, bytes - len(head))
        else:
            stops = _by_partitions(file, start, partitions) if partitions else _by_rows(file, start, rows or 1)
        for stop in stops:
            yield start, stop
            start = stop


def read_batch(
    path: FilePath, start: int, stop: int, *, separator: str = "\n", csv: bool = False, header: bool = False
) -> bytes:
    """The header if there is one, then the records, each ended by the separator. The options are those of the split."""
    with _opened(path, separator, csv) as file:
        return b"".join(file.content(start, stop, header))


def copy_batch(
    path: FilePath,
    start: int,
    stop: int,
    target: FilePath,
    *,
    separator: str = "\n",
    csv: bool = False,
    header: bool = False,
) -> None:
    """Write what `read_batch` gives, without holding it in memory."""
    with _opened(path, separator, csv) as file, open(target, "wb") as copy:
        copy.writelines(file.content(start, stop, header))


class _Block(NamedTuple):
    start: int
    stop: int
    written: list[bytes]  # the records as they lie in the file
    records: list[bytes]  # the same as a batch holds them, a blank one as empty; `written` itself if none differs

    def stops(self) -> list[int]:
        """Where each record that is not blank ends."""
        return list(compress(islice(accumulate(map(len, self.written), initial=self.start), 1, None), self.records))

    def total(self) -> int:
        return len(self.records) - (0 if self.records is self.written else self.records.count(b""))

    def size(self) -> int:
        return self.stop - self.start if self.records is self.written else sum(map(len, self.records))


class _File(NamedTuple):
    descriptor: int
    name: str
    separator: bytes
    csv: bool

    def head(self, header: bool) -> tuple[bytes, int]:
        """The header, if one is wanted, and where the records start."""
        start = len(BOM_UTF8) if os.pread(self.descriptor, len(BOM_UTF8), 0) == BOM_UTF8 else 0
        for block in self.blocks(start, size=_HEADER_BYTES) if header else ():
            if stops := block.stops():
                return next(filter(None, block.records)), stops[0]
        return b"", start

    def content(self, start: int, stop: int, header: bool) -> Iterator[bytes]:
        if header:
            yield self.head(header)[0]
        for block in self.blocks(start, stop):
            yield b"".join(block.records)

    def blocks(self, start: int, stop: int | None = None, size: int = 0) -> Iterator[_Block]:
        stop = os.fstat(self.descriptor).st_size if stop is None else stop
        wanted = size = size or _BLOCK_BYTES
        while start < stop:
            if not (data := os.pread(self.descriptor, min(wanted, stop - start), start)):
                raise SourceError(f"{self.name} ends at byte {start}, before the batch does.")
            written, end = self._cut(data), start + len(data)
            if len(data) == wanted and end < stop:
                end -= len(written.pop())  # it may go on in the next block
            elif self.csv and b'"' in data and self._is_open(written[-1]):
                place = end - len(written[-1])
                raise SourceError(f"{self.name}: the row at byte {place} opens a quoted cell that is never closed.")
            if written:
                yield _Block(start, end, written, self._tidy(written, b"\r" in data))
                start, wanted = end, size
            elif (wanted := wanted * 2) > MAX_VALUE_BYTES:
                raise SourceError(f"{self.name}: the record at byte {start} is over 64 MiB. Check the separator.")

    def _cut(self, data: bytes) -> list[bytes]:
        if self.csv and b'"' in data:
            return _csv_row(self.separator).findall(data)
        if self.separator == b"\n":
            return BytesIO(data).readlines()
        *ended, rest = data.split(self.separator)
        return [record + self.separator for record in ended] + [rest] * bool(rest)

    def _is_open(self, row: bytes) -> bool:
        """An open quote would swallow whatever followed the row."""
        return len(self._cut(row + b" " + self.separator + b" ")) == 1

    def _tidy(self, written: list[bytes], returns: bool) -> list[bytes]:
        end = self.separator
        if end != b"\n":
            return [bare + end if (bare := each.removesuffix(end)).strip() else b"" for each in written]
        if not returns and written[-1].endswith(end) and not any(map(bytes.isspace, written)):
            return written
        return [b"" if each.isspace() else each.removesuffix(end).removesuffix(b"\r") + end for each in written]


@contextmanager
def _opened(path: FilePath, separator: str, csv: bool) -> Iterator[_File]:
    if not separator:
        raise SourceError("the separator cannot be empty.")
    try:
        with open(path, "rb", buffering=0) as file:
            yield _File(file.fileno(), os.path.basename(path), separator.encode(), csv)
    except OSError as error:
        raise SourceError(f"cannot use {error.filename or path} for a batch: {error.strerror}.") from None


@lru_cache(maxsize=8)
def _csv_row(separator: bytes) -> re.Pattern[bytes]:
    """A quote counts only at the start of a cell, whichever of the usual delimiters the file has."""
    end, first, last = map(re.escape, (separator, separator[:1], separator[-1:]))
    quoted = rb'(?<![^,;\t|\n%b])"[^"]*+(?:""[^"]*+)*+"?' % last
    return re.compile(rb'(?s)(?=.)(?:[^"%b]++|%b|(?!%b).)*+(?:%b)?' % (first, quoted, end, end))


def _by_rows(file: _File, start: int, rows: int) -> Iterator[int]:
    held = last = 0  # the rows of the open batch, and where they end
    for block in file.blocks(start):
        if stops := block.stops():
            yield from stops[rows - held - 1 :: rows]
            held, last = (held + len(stops)) % rows, stops[-1]
    if held:
        yield last


def _by_bytes(file: _File, start: int, limit: int) -> Iterator[int]:
    held = 0  # the size of the open batch, which reaches to `start`
    for block in file.blocks(start):
        if held + (size := block.size()) > limit:
            stops, sizes = block.stops(), list(accumulate(filter(None, map(len, block.records)), initial=0))
            done = 0
            while (fitting := max(bisect_right(sizes, sizes[done] + limit - held) - 1, done + (not held))) < len(stops):
                yield stops[fitting - 1] if fitting else start
                held, done = 0, fitting
            size -= sizes[done]
        held, start = held + size, block.stop
    if held:
        yield start


def _by_partitions(file: _File, start: int, partitions: int) -> Iterator[int]:
    """One pass counts the records; only the blocks that hold a cut are read again."""
    places, counts = [start], [0]
    for block in file.blocks(start):
        places.append(block.stop)
        counts.append(counts[-1] + block.total())
    spans = zip(pairwise(places), pairwise(counts), strict=True)
    before = after = 0
    stops: list[int] = []
    for _, count in batches_by_partitions(counts[-1], partitions):
        while count > after:
            span, (before, after) = next(spans)
            if count <= after:
                stops = [stop for block in file.blocks(*span) for stop in block.stops()]
        yield stops[count - before - 1]
