"""What a source is, and the sources that are not one file: globs and iterables."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice, product
from typing import Any

import msgspec

from fanfold.values import frame_records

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

    def close(self) -> None:
        """Frees its file or its connection before the end."""
        if isinstance(self.chunks, Generator):
            self.chunks.close()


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
    records = iterable if (rows := frame_records(iterable)) is None else rows
    return Source(chunked(records), Layout(), Extent(len(records) if isinstance(records, Sized) else None))
