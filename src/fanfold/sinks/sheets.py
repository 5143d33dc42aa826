"""Results as a workbook."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import NoneType
from zipfile import ZipFile

from fanfold.errors import UsageError
from fanfold.sinks.changes import Changes
from fanfold.sources.source import Columns
from fanfold.sources.workbooks import sheet_names, writer
from fanfold.values import File, to_text


def check_replaceable(file: Path | File) -> None:
    """Results take the place of a whole workbook. Their own further sheets are known by the full one before them."""
    names = sheet_names(path := Path(file))
    if len(names) < 2:
        return
    with ZipFile(path) as book, suppress(KeyError), book.open(f"xl/worksheets/sheet{len(names) - 1}.xml") as sheet:
        is_full = re.search(rb'<dimension ref="A1:[A-Z]+%d"' % writer.MAX_ROWS, sheet.read(4096))
        if is_full and names == [f"Sheet{number}" for number in range(1, len(names) + 1)]:
            return
    raise UsageError(
        f"{file} has {len(names)} sheets ({', '.join(names[:10])}), and the results would replace them all. "
        "Choose another name, or remove the file."
    )


def write_table(path: Path, names: list[str], pages: Iterable[Columns]) -> Changes:
    changes = Changes()

    def counted() -> Iterator[Columns]:
        for page in pages:
            _count(changes, page)
            yield page

    writer.write_table(path, names, counted())
    return changes


def _count(changes: Changes, columns: Columns) -> None:
    for values in columns:
        kinds = set(map(type, values))
        if kinds <= {int, float, bool, NoneType} or (
            kinds == {str} and max(map(len, values)) <= writer.MAX_CHARACTERS // 2
        ):
            continue
        for value in values:
            if writer.fits_as_moment(value):
                changes.rounded += bool(getattr(value, "microsecond", getattr(value, "microseconds", 0)) % 1000)
            else:
                changes.cut += writer.is_long(to_text(value))
