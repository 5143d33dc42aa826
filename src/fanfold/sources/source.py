"""What a source is, and the sources that are not one file: globs and iterables."""

import datetime as dt
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import islice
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


class Source(msgspec.Struct):
    chunks: Iterator[list[Any]]
    layout: Layout

    @classmethod
    def start(cls, reading: Reading) -> "Source":
        return cls(reading, next(reading))


def chunked(records: Iterable[Any]) -> Generator[list[Any], None, None]:
    remaining = iter(records)
    while chunk := list(islice(remaining, CHUNK_RECORDS)):
        yield chunk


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
