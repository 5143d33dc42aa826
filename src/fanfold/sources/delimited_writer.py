"""Writing CSV and TSV so that they read back the same."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat
from types import NoneType
from typing import Any

from fanfold.sources.quoting import ALWAYS_QUOTED, looks_like_rows, quoted
from fanfold.sources.source import DELIMITERS, Columns
from fanfold.values import to_text

_IN_NUMBERS = frozenset("+-.0123456789einfa")


def _written(values: Sequence[Any], marks: str) -> Sequence[str]:
    """Cells as they stand in a file. They are looked at together, because few need any change."""
    try:
        joined = "\0" + "\0".join(cells := values)
    except TypeError:
        kinds = set(map(type, values))
        if kinds == {NoneType}:
            return [""] * len(values)
        if kinds <= {int, float} and _IN_NUMBERS.isdisjoint(marks):
            return list(map(repr, values))
        joined = "\0" + "\0".join(cells := ["" if value is None else to_text(value) for value in values])
    marks += '"\r\n'
    starts = (" ", "\ufeff", "sep=")  # which a reader drops unless they are quoted
    if joined.endswith(" ") or any(mark in joined for mark in (*marks, " \0", *("\0" + start for start in starts))):
        special = re.compile(f"[{re.escape(marks)}]").search
        return [
            quoted(cell) if special(cell) or cell.startswith(starts) or cell.endswith(" ") else cell for cell in cells
        ]
    return cells


def row_text(values: Sequence[Any], delimiter: str) -> str:
    """A row from which a reader may have to tell the delimiter, so every other candidate is quoted."""
    return _joined(_written(values, delimiter + DELIMITERS), delimiter)


def rows_text(columns: Columns, delimiter: str) -> Iterator[str]:
    """The rows under a header, from their columns."""
    marks = delimiter if len(columns) > 1 else delimiter + DELIMITERS
    written = [_written(column, marks) for column in columns]
    rows = zip(*written, strict=True)
    if delimiter in ALWAYS_QUOTED or not any(delimiter in "".join(column) for column in written):
        return map(delimiter.join, rows)
    return map(_joined, rows, repeat(delimiter))


def _joined(cells: Sequence[str], delimiter: str) -> str:
    """A row that could be taken for several rows with stray quotes has all its cells quoted, which tells them apart."""
    text = delimiter.join(cells)
    if delimiter in ALWAYS_QUOTED or not looks_like_rows(text, delimiter, len(cells)):
        return text
    return delimiter.join(cell if cell.startswith('"') else quoted(cell) for cell in cells)
