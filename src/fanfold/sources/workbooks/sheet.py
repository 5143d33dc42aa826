"""A sheet, as the reader of each kind of workbook gives it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MAX_COLUMNS = 16_384
_MAX_INT = 2**53  # up to which a cell's number, a double, is exact

# Its number from 1, its cells from column A with None for an empty one, and whether it is hidden.
Row = tuple[int, list[Any], bool]


class Merge(NamedTuple):
    """Rows count from 1 and columns from 0. Both ends are included."""

    top: int
    left: int
    bottom: int
    right: int


class Unreadable(Exception):
    """The file is no workbook that can be read."""


@dataclass
class Sheet:
    """All but the name and `hidden` are known only once `rows` has ended."""

    name: str
    hidden: bool
    rows: Iterator[Row] = field(init=False)
    merges: list[Merge] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)
    uncalculated: dict[int, int] = field(default_factory=dict)  # by row, the column of a formula without a result


def is_filled(cell: Any) -> bool:
    return bool(cell.strip()) if type(cell) is str else cell is not None


def number(value: float) -> int | float:
    return int(value) if value.is_integer() and -_MAX_INT <= value <= _MAX_INT else value


def column_letters(column: int) -> str:
    return (column_letters(column // 26 - 1) if column >= 26 else "") + chr(ord("A") + column % 26)
