"""A glob as a source: its matches, or the records in them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from fanfold.errors import Position, SourceError
from fanfold.sources.source import Layout, Reading, Source, read_iterable
from fanfold.storage import globs
from fanfold.storage.files import prefetching
from fanfold.storage.store import StorageError
from fanfold.values import File


def matches(pattern: str, folder: Path, *, as_parts: bool = False) -> Iterator[File]:
    try:
        yield from globs.matches(pattern, folder, as_parts=as_parts)
    except StorageError as error:
        raise SourceError(str(error)) from None


def read_glob(pattern: str, folder: Path) -> Source:
    return read_iterable(matches(pattern, folder))


def read_rows(files: Iterable[File], read: Callable[[File], Source]) -> Source:
    """The records of all the files, which are the parts of one table."""
    return Source.start(_reading(files, read))


def _reading(files: Iterable[File], read: Callable[[File], Source]) -> Reading:
    first: tuple[File, Layout] | None = None
    with closing(prefetching(files)) as parts:
        for part in parts:
            source = read(part)
            with closing(cast(Reading, source.chunks)) as chunks:
                if not (head := next(chunks, None)):  # such as Spark's _SUCCESS, or a part with only its header
                    continue
                if first is None:
                    first = part, source.layout
                    yield replace(source.layout, types=None)  # a column may be narrower in one part, or all null
                _check_columns(part, source.layout, *first)
                yield from chain([head], chunks)
    if first is None:
        yield Layout()


def _check_columns(part: File, layout: Layout, first: File, expected: Layout) -> None:
    """A batch file or a table has the columns of the first part, and would drop any other."""
    columns, known = set(layout.columns or ()), set(expected.columns or ())
    if columns != known:
        differing = f"{'has' if columns - known else 'lacks'} the column {min(columns - known or known - columns)!r}"
        raise SourceError(
            f"this part {differing}, unlike {first.relative}. Narrow the glob, or fan out over the files and then over "
            "the rows of each.",
            Position(part.relative),
        )
