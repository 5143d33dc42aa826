"""What a source is, and the sources that are not one file: globs and iterables."""

import datetime as dt
import math
import os
import stat
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import Position, SourceError
from fanfold.values import File, frame_records

CHUNK_RECORDS = 1000
CHUNK_BYTES = 1 << 20
DELIMITERS = ",;\t|"  # among which a table's own is found

Columns = Sequence[Sequence[Any]]  # some rows of a table, as its writers take them


class Layout(msgspec.Struct, frozen=True, omit_defaults=True):
    """The shape of a source: enough to write some of its records in the same format."""

    format: str = "jsonl"
    columns: list[str] | None = None  # of a table with a header
    types: list[str] | None = None  # DuckDB's, one for each column of a Parquet file
    delimiter: str = ","
    quotes: bool = True
    separator: str = "\n"
    suffix: str | None = None  # of a batch file, if not the format's usual one


# A reader yields its layout and then its chunks. Taking the layout starts it, so closing it always frees the file.
Reading = Generator[Any, None, None]


class Extent(msgspec.Struct):
    """What is known of a source's length before it has been read."""

    total: int | None = None  # records
    size: int = 0  # bytes, of a file that is read from its start to its end
    position: Callable[[], int] = int  # how many of them have been read


class Source(msgspec.Struct):
    chunks: Iterator[list[Any]]
    layout: Layout
    extent: Extent = msgspec.field(default_factory=Extent)

    @classmethod
    def start(cls, reading: Reading, extent: Extent | None = None) -> "Source":
        return cls(reading, next(reading), extent or Extent())


def chunked(records: Iterable[Any]) -> Generator[list[Any], None, None]:
    """If `records` raises, those before the fault are given first."""
    remaining = iter(records)
    while True:
        chunk: list[Any] = []
        try:
            chunk.extend(islice(remaining, CHUNK_RECORDS))
        except Exception:
            if chunk:
                yield chunk
            raise
        if not chunk:
            return
        yield chunk


def read_product(lists: Mapping[str, Sequence[Any]]) -> Source:
    """A map for each combination, with the last name varying fastest."""
    maps = (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))
    return Source(chunked(maps), Layout(columns=list(lists)), Extent(math.prod(map(len, lists.values()))))


def read_iterable(iterable: Iterable[Any]) -> Source:
    records = frame_records(iterable)
    return Source(chunked(iterable if records is None else records), Layout())


def read_glob(pattern: str, folder: Path) -> Source:
    """The files that match, sorted by path. Only their names are held in memory."""
    import glob

    def files() -> Iterator[File]:
        base = os.path.join(os.path.abspath(folder), "")
        names = glob.iglob(os.path.expanduser(pattern), root_dir=base, recursive=True)
        for path in sorted({os.path.normpath(name if name.startswith("/") else base + name) for name in names}):
            try:
                found = os.stat(path)
            except FileNotFoundError:  # a broken link, or removed this very moment
                continue
            except OSError as error:
                raise SourceError(f"cannot be read: {error.strerror}.", Position(path)) from None
            if stat.S_ISREG(found.st_mode):
                yield File(path, found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC))

    return read_iterable(files())
