"""Items as a sheet: the columns of a saved table, as text."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from fanfold.api.display import Display
from fanfold.journal import FanOut, State
from fanfold.journal.insight import SHOWN_BYTES, InsightReader
from fanfold.values import Row, is_number
from fanfold.web.queries.filters import Columns, ItemFilter, columns_of, matching, table_of
from fanfold.web.queries.scans import ValueCounts

MOST_COLUMNS = 80
COUNTED_CELLS = 10_000  # for the distributions that a page shows unasked
COUNTED_ROWS = 1000
SHORT_CHARACTERS = 24


class Column(NamedTuple):
    name: str
    kind: str  # number, short, long or error


class Line(NamedTuple):
    number: int
    state: str
    seconds: float | None
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    names: list[str]  # of all columns, the hidden ones too
    columns: list[Column]
    lines: list[Line]
    left_out: int  # columns beyond the most that are shown


class Timed(NamedTuple):
    row: Row
    seconds: float | None


def timed_row(reader: InsightReader, fanout: FanOut, index: int, running: Mapping[int, float]) -> Timed:
    """A large result stays packed."""
    item = next(reader.items(fanout, index, index + 1))
    if (ending := reader.ending(fanout, index)) is None:
        began = running.get(index)
        return Timed(Row(index, item, "running" if began else "pending", None, None), began and time.time() - began)
    packed = ending.result or b"\xc0"
    result = reader.codec.unpack(packed) if len(packed) <= SHOWN_BYTES else packed
    seconds = ending.ended - ending.began if ending.began else None
    return Timed(Row(index, item, State.NAMES[ending.state], result, ending.error), seconds)


def of_items(reader: InsightReader, fanout: FanOut, rows: list[Timed], hidden: Iterable[str] = ()) -> Sheet:
    return _sheet(columns_of(reader, fanout, [each.row for each in rows]), rows, set(hidden))


def of_records(records: Iterable[Any], limit: int) -> Sheet:
    """The first records of a batch."""
    rows = [Row(index, record, "", None, None) for index, record in enumerate(islice(records, limit))]
    return _sheet(table_of(rows), [Timed(row, None) for row in rows], set())


def first_values(reader: InsightReader, fanout: FanOut) -> ValueCounts:
    values = ValueCounts()
    width = max(len(fanout.shape.layout.get("columns") or ()), fanout.shape.item_bytes // 100, 1)
    for rows, columns, _ in islice(
        matching(reader, fanout, ItemFilter(), 0, min(COUNTED_ROWS, 1 + COUNTED_CELLS // width)), 1
    ):
        values.add(columns, rows)
    return values


def _sheet(table: Columns, rows: list[Timed], hidden: set[str]) -> Sheet:
    *names, _state, error = table  # a line has its state as a sign
    names += [error] * any(table[error])
    visible = [name for name in names if name not in hidden]
    shown = visible if len(visible) <= MOST_COLUMNS else [*visible[: MOST_COLUMNS // 2], *visible[-MOST_COLUMNS // 2 :]]
    lines = []
    for at, (row, seconds) in enumerate(rows):
        display = Display(row.item)
        lines.append(Line(row.index, row.state, seconds, [display.cell(table[name][at], name) for name in shown]))
    columns = [
        Column(name, "error" if name == error else _kind(table[name], [line.cells[at] for line in lines]))
        for at, name in enumerate(shown)
    ]
    return Sheet(names, columns, lines, len(visible) - len(shown))


def _kind(values: Iterable[Any], texts: list[str]) -> str:
    if any(texts) and all(value is None or is_number(value) for value in values):
        return "number"
    return "short" if max(map(len, texts), default=0) <= SHORT_CHARACTERS else "long"
