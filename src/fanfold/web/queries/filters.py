"""Which items of a fan-out are wanted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

from fanfold.errors import DataError
from fanfold.journal import FanOut
from fanfold.journal.insight import InsightReader
from fanfold.sinks.table import Table
from fanfold.sources import Layout
from fanfold.values import OutputType, Row, to_text

STATES = ("success", "failed", "skipped", "cancelled", "pending")
FAILED_INSIDE = "warning"  # stands for the successful items in which a failure was tolerated
BATCH_BYTES = 10_000
_AFTER_KEY = re.compile(r'":"?')

Columns = dict[str, Sequence[Any]]


@dataclass(frozen=True, kw_only=True)
class ItemFilter:
    state: str | None = None
    cause: int | None = None  # its place in the fan-out, which stays the same as the counts change
    text: str = ""
    values: tuple[tuple[str, str], ...] = ()  # columns, each with the text that it must hold

    @property
    def wanted_state(self) -> str | None:
        return "failed" if self.cause is not None else self.state

    @property
    def reads_cells(self) -> bool:
        return bool(self.text or self.values)

    def query(self) -> dict[str, Any]:
        """As an address has it."""
        columns, texts = [column for column, _ in self.values], [text for _, text in self.values]
        return {"state": self.state, "cause": self.cause, "q": self.text, "column": columns, "is": texts}


class Matches(NamedTuple):
    """Of one stretch of the items."""

    rows: list[Row]
    columns: Columns  # of those rows
    stop: int


def columns_of(reader: InsightReader, fanout: FanOut, rows: list[Row]) -> Columns:
    """The rows as a saved table has them, except that a batch is one row."""
    if rows and _names_a_batch(rows[0].item):
        rows = [row._replace(item=readable(reader, row.item)) for row in rows]
    names = None if fanout.shape.records is not None else fanout.shape.layout.get("columns")
    return table_of(rows, names, reader.result_type(fanout))


def readable(reader: InsightReader, item: Any, most_bytes: int = BATCH_BYTES) -> Any:
    """The item, or the rows that it names if it is a batch in Kestra's storage."""
    if not _names_a_batch(item):
        return item
    from fanfold.formats.kestra.preview import batch_text  # the whole format comes with it

    return batch_text(reader.path.parent, item, most_bytes) or item


def _names_a_batch(item: Any) -> bool:
    return isinstance(item, str) and item.startswith("kestra:///")


def table_of(rows: list[Row], source_columns: list[str] | None = None, result_type: OutputType = "value") -> Columns:
    layout = Layout(columns=source_columns)
    table = Table(lambda: [rows], layout, batched=False, result_type=result_type, ignore_case=False)
    return table.write(lambda names, parts: dict(zip(names, next(parts, [()] * len(names)), strict=True)))


def matching(
    reader: InsightReader, fanout: FanOut, wanted: ItemFilter, start: int = 0, stop: int | None = None
) -> Iterator[Matches]:
    for page in reader.rows(fanout, start, stop):
        rows = _in_state(reader, fanout, wanted, page)
        columns = columns_of(reader, fanout, rows)
        if rows and wanted.reads_cells:
            kept = _kept(columns, wanted, len(rows))
            rows = list(compress(rows, kept))
            columns = {name: list(compress(cells, kept)) for name, cells in columns.items()}
        yield Matches(rows, columns, page[-1].index + 1)


def cell_text(value: Any) -> str:
    try:
        return to_text(value)
    except DataError:  # half a character, as in a file's name that is no UTF-8
        return repr(value)


def _in_state(reader: InsightReader, fanout: FanOut, wanted: ItemFilter, rows: list[Row]) -> list[Row]:
    state = wanted.wanted_state
    if wanted.cause is not None or state == FAILED_INSIDE:
        indexes = set(reader.in_state(fanout, range(rows[0].index, rows[-1].index + 1), state or "", wanted.cause))
        return [row for row in rows if row.index in indexes]
    return [row for row in rows if row.state == state] if state else rows


def _kept(columns: Columns, wanted: ItemFilter, count: int) -> list[bool]:
    tests = [[cell_text(cell) == text for cell in columns.get(name, [None] * count)] for name, text in wanted.values]
    if wanted.text:
        tests.append(_holding(columns, wanted.text.casefold()))
    return list(map(all, zip(*tests, strict=True)))


def _holding(columns: Columns, needle: str) -> list[bool]:
    """In any case. `team: billing` finds that column, or that field of a record in a cell."""
    named = ": " in needle
    texts = [
        [f"{name}: {_AFTER_KEY.sub(': ', cell_text(cell))} · {cell_text(cell)}" for cell in cells]
        if named
        else map(cell_text, cells)
        for name, cells in columns.items()
    ]
    return [needle in "\0".join(row).casefold() for row in zip(*texts, strict=True)]
