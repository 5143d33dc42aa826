"""Writing CSV and TSV so that they read back the same, and so that a spreadsheet runs no cell as a formula."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import Any

from fanfold.sources.source import DELIMITERS, Columns
from fanfold.values import to_text

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_HARMLESS = re.compile(r"[+-](?:\d[\d.,]*|\.\d+)(?:[eE][+-]?\d+)?%?|[+-]|-inf")
_IN_NUMBERS = frozenset("+-.0123456789einfa")
_FORMULA_IN_COLUMN = re.compile(r"\0[\s=+\-@]")


def _written(values: Sequence[Any], marks: str, *, exact: bool = True) -> Sequence[str]:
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
    if not exact and _FORMULA_IN_COLUMN.search(joined):
        cells = ["'" + cell if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell for cell in cells]
    marks += '"\r\n'
    starts = (" ", "\ufeff", "sep=")  # which a reader drops unless they are quoted
    if joined.endswith(" ") or any(mark in joined for mark in (*marks, " \0", *("\0" + start for start in starts))):
        special = re.compile(f"[{re.escape(marks)}]").search
        return [
            '"' + cell.replace('"', '""') + '"'
            if special(cell) or cell.startswith(starts) or cell.endswith(" ")
            else cell
            for cell in cells
        ]
    return cells


def row_text(values: Sequence[Any], delimiter: str, *, exact: bool = True) -> str:
    """A row from which a reader may have to tell the delimiter, so every other candidate is quoted."""
    return delimiter.join(_written(values, delimiter + DELIMITERS, exact=exact))


def rows_text(columns: Columns, delimiter: str, *, exact: bool = True) -> Iterator[str]:
    """The rows under a header, from their columns."""
    marks = delimiter if len(columns) > 1 else delimiter + DELIMITERS
    return map(delimiter.join, zip(*(_written(column, marks, exact=exact) for column in columns), strict=True))


def write_table(path: Path, names: list[str], pages: Iterable[Columns], *, delimiter: str, exact: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(row_text(names, delimiter, exact=exact) + "\n")
        for columns in pages:
            file.write("\n".join(rows_text(columns, delimiter, exact=exact)) + "\n")
