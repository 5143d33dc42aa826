"""A fan-out's rows to a file, for `save` and for `results -o`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from fanfold import sinks, sources
from fanfold.errors import SourceError, UsageError
from fanfold.journal import FanOut, Reader
from fanfold.values import File, Row


def layout_of(fanout: FanOut) -> sources.Layout:
    return msgspec.convert(fanout.shape.layout, sources.Layout)


def check_target(reader: Reader, fanout: FanOut, path: Path) -> None:
    try:
        sinks.check_target(path)
    except UsageError as error:
        raise SourceError(str(error)) from None
    if path.exists():
        target = path.stat()
        for source in _source_files(reader, fanout):
            if os.path.exists(source) and os.path.samestat(os.stat(source), target):
                raise SourceError(f"{path} is part of the source, and results never replace that. Choose another name.")


def export_rows(reader: Reader, fanout: FanOut, path: Path, *, exact: bool = False, failed: bool = False) -> None:
    check_target(reader, fanout, path)
    read: Callable[[FanOut], Iterator[list[Row]]] = reader.failed_rows if failed else reader.rows
    batched = fanout.shape.records is not None
    sinks.write_results(path, lambda: read(fanout), layout_of(fanout), batched=batched, exact=exact)


def _source_files(reader: Reader, fanout: FanOut) -> Iterator[str]:
    if fanout.shape.file:
        yield fanout.shape.file
    for item in reader.items(fanout, 0, fanout.shape.total):
        for record in [item] if fanout.shape.records is None else item:
            if not isinstance(record, File):
                return
            yield record.path
