"""Which column each value of a record goes to, and the columns of a table that has yet to be made."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import groupby
from operator import itemgetter
from typing import Any

from fanfold.errors import DataError, suggest
from fanfold.sinks.records import Record
from fanfold.tasks.sql.tables.base import Cells, Column
from fanfold.values import LazyList, to_text

_KINDS: list[tuple[Any, str]] = [  # a boolean is an int, and a datetime a date
    (bool, "boolean"),
    (int, "integer"),
    (float, "float"),
    (Decimal, "decimal"),
    (bytes, "bytes"),
    (dt.datetime, "datetime"),
    (dt.date, "date"),
    ((dict, list, LazyList), "json"),
]

Pairs = list[tuple[Any, str]]  # of a field and its column


class ColumnMap:
    def __init__(self, table: str, columns: Sequence[Column], keys: Sequence[str]) -> None:
        self._table = table
        self._by_name = {column.name.lower(): column for column in columns} | {
            column.name: column for column in columns
        }
        self.required = {column.name for column in columns if column.is_required}
        self.keys = [self._need(key, "to upsert by") for key in keys]
        self._key_names = [key.name for key in self.keys]
        self._rounding = [(column.name, column.scale) for column in columns if column.scale is not None]
        self._plans: dict[tuple[Any, ...], tuple[Pairs, Pairs, Pairs]] = {}

    def cells(self, record: Record) -> Cells:
        source, result = record
        if (plan := self._plans.get(shape := (*source, None, *result))) is None:
            if len(self._plans) > 1000:
                self._plans.clear()
            plan = self._plans[shape] = self._plan(record)
        cells = {column: source[field] for field, column in plan[0]}
        for field, column in plan[1]:
            cells[column] = result[field]
        for field, column in plan[2]:
            if to_text(result[field]) != to_text(cells[column]):
                raise _refusal(
                    f"the result's {field!r} differs from the item's, which is the key to upsert by. Leave it out with "
                    f"`result`, or add the column {f'result.{field}'!r} to {self._table}."
                )
        for name in self._key_names:
            if cells.get(name) is None:
                raise _refusal(f"neither the item nor its result has a value for {name!r}, the key to upsert by.")
        for name, scale in self._rounding:
            if type(value := cells.get(name)) is not int and value is not None:
                cells[name] = self._unrounded(value, name, scale)
        return cells

    def _unrounded(self, value: Any, name: str, scale: int) -> Any:
        if isinstance(value, bool) or (isinstance(value, float) and scale):  # a float has no exact digits to keep
            return value
        try:
            _, digits, exponent = (number := Decimal(value)).as_tuple()
        except (InvalidOperation, TypeError, ValueError):  # no number, which is for the database to say
            return value
        if not isinstance(exponent, int) or exponent + scale >= 0:
            return int(value) if isinstance(value, float) and value.is_integer() else value
        if any(digits[exponent + scale :]):
            raise _refusal(f"the column {name!r} of {self._table} would round {value}. Widen it, or round first.")
        return value if scale else int(number)

    def _plan(self, record: Record) -> tuple[Pairs, Pairs, Pairs]:
        """The source's fields, the result's, and those of the result that repeat a key."""
        taken: dict[str, Any] = {}
        for field in record.source:
            if (column := self._find(field)) and (column.name not in taken or column.name == field):
                taken[column.name] = field
        written: dict[str, Any] = {}
        repeated = []
        for field in record.result:
            own = self._find(field)
            beside = self._find(f"result.{field}") if not own or own.name in taken else None
            column = beside or self._need(field, "for that field of the result")
            if column.name in written:
                raise _refusal(f"the result's {field!r} and {written[column.name]!r} both match one column.")
            if column in self.keys and column.name in taken:
                repeated.append((field, column.name))
            else:
                written[column.name] = field
        return _pairs(taken), _pairs(written), repeated

    def _find(self, field: Any) -> Column | None:
        name = to_text(field)
        return self._by_name.get(name) or self._by_name.get(name.lower())

    def _need(self, field: Any, purpose: str) -> Column:
        if column := self._find(field):
            return column
        known = suggest(field, {column.name for column in self._by_name.values()}, "columns")
        raise _refusal(f"the table {self._table} has no column {to_text(field)!r} {purpose}. {known}")

    def grouped(self, rows: list[Cells]) -> Iterator[tuple[list[Column], list[Cells]]]:
        """By the columns that they set, so that the others keep their values. Of rows with one key, the last counts."""
        key = itemgetter(*self._key_names)
        try:
            latest = dict(zip(map(key, rows), rows, strict=True))
        except TypeError:
            raise _refusal("a key to upsert by cannot be a list or a map.") from None
        for names, group in groupby(sorted(latest.values(), key=tuple), tuple):
            yield [self._by_name[name] for name in names], list(group)


def _pairs(fields: dict[str, Any]) -> Pairs:
    return [(field, column) for column, field in fields.items()]


def _refusal(message: str) -> DataError:
    return DataError(message, kind="table")


def columns_for(records: Sequence[Record], keys: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The kind of each column, and the keys among them. As in a saved file, no value takes the place of another."""
    sources, results = _values(record.source for record in records), _values(record.result for record in records)
    columns = {to_text(field): values for field, values in sources.items()}
    in_source, wanted = {name.lower(): name for name in columns}, {key.lower() for key in keys}
    for field, values in results.items():
        if (name := to_text(field)).lower() not in in_source:
            columns[name] = values
        elif name.lower() not in wanted or list(map(to_text, values)) != list(
            map(to_text, columns[in_source[name.lower()]])
        ):
            columns[f"result.{name}"] = values
    named = {name.lower(): name for name in columns}
    for key in keys:
        if key.lower() not in named:
            hint = suggest(key, columns, "fields")
            raise _refusal(f"neither the items nor their results have {key!r}, the key to upsert by. {hint}")
    return {name: _kind(values) for name, values in columns.items()}, [named[key.lower()] for key in keys]


def _values(maps: Iterable[dict[Any, Any]]) -> dict[Any, list[Any]]:
    values: dict[Any, list[Any]] = {}
    for fields in maps:
        for field, value in fields.items():
            values.setdefault(field, []).append(value)
    return values


def _kind(values: list[Any]) -> str:
    kinds = {_kind_of(value) for value in values if value is not None}
    if len(kinds) == 1:
        return kinds.pop()
    if kinds and kinds <= {"integer", "float", "decimal"}:
        return "decimal" if "decimal" in kinds else "float"
    return "json" if "json" in kinds else "text" if kinds else "null"


def _kind_of(value: Any) -> str:
    if isinstance(value, dt.datetime) and value.tzinfo:
        return "instant"
    if type(value) is int and value.bit_length() > 63:
        return "decimal"
    return next((kind for types, kind in _KINDS if isinstance(value, types)), "text")
