"""Which column each value of a record goes to, and the columns of a table that has yet to be made."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from difflib import SequenceMatcher
from itertools import chain, count
from operator import itemgetter
from typing import Any

from fanfold.errors import DataError, suggest
from fanfold.sinks.records import Records
from fanfold.sinks.table import Maps
from fanfold.tasks.sql.tables.base import Block, Column
from fanfold.tasks.sql.tables.exactness import exact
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


class ColumnMap:
    def __init__(self, table: str, columns: Sequence[Column], keys: Sequence[str]) -> None:
        self._table = table
        self._by_name = {column.name.lower(): column for column in columns} | {
            column.name: column for column in columns
        }
        self.required = {column.name for column in columns if column.is_required}
        self.keys = [self._need(key, "to upsert by") for key in keys]

    def blocks(self, records: Records) -> Iterator[Block]:
        """One for each set of fields, so that the columns which a row lacks keep their values."""
        if _have_the_same_fields(records.sources) and _have_the_same_fields(records.results):
            yield self._block(records.sources, records.results)
            return
        groups: dict[Any, list[int]] = {}
        for number, shape in enumerate(zip(map(tuple, records.sources), map(tuple, records.results), strict=True)):
            groups.setdefault(shape, []).append(number)
        for numbers in groups.values():
            yield self._block([records.sources[n] for n in numbers], [records.results[n] for n in numbers])

    def _block(self, sources: Maps, results: Maps) -> Block:
        of_source: Block = {}
        for field in sources[0]:
            if (column := self._find(field)) and (column not in of_source or column.name == field):
                of_source[column] = list(map(itemgetter(field), sources))
        block = of_source | self._of_results(results, of_source)
        for key in self.keys:
            if None in block.get(key, [None]):
                raise _refusal(f"neither the item nor its result has a value for {key.name!r}, the key to upsert by.")
        return self._without_repeats({column: exact(values, column) for column, values in block.items()})

    def _of_results(self, results: Maps, of_source: Block) -> Block:
        block: Block = {}
        for field in results[0]:
            own, values = self._find(field), list(map(itemgetter(field), results))
            beside = self._find(f"result.{field}") if not own or own in of_source else None
            column = beside or self._need(field, "for that field of the result")
            if column in block:
                raise _refusal(f"two fields of the result match the column {column.name!r}.")
            if column not in self.keys or column not in of_source:
                block[column] = values
            elif not _read_the_same(values, of_source[column]):
                raise _refusal(
                    f"the result's {field!r} differs from the item's, which is the key to upsert by. Leave it out with "
                    f"`result`, or add the column {f'result.{field}'!r}."
                )
        return block

    def _without_repeats(self, block: Block) -> Block:
        """One statement cannot upsert a key twice, so the last row counts."""
        columns = [block[key] for key in self.keys]
        keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        try:
            last = dict(zip(keys, count()))
        except TypeError:
            raise _refusal("a key to upsert by cannot be a list or a map.") from None
        if len(last) == len(keys):
            return block
        return {column: [values[n] for n in last.values()] for column, values in block.items()}

    def _find(self, field: Any) -> Column | None:
        name = to_text(field)
        return self._by_name.get(name) or self._by_name.get(name.lower())

    def _need(self, field: Any, purpose: str) -> Column:
        if column := self._find(field):
            return column
        known = suggest(field, {column.name for column in self._by_name.values()}, "columns")
        raise _refusal(f"the table {self._table} has no column {to_text(field)!r} {purpose}. {known}")


def _have_the_same_fields(maps: Maps) -> bool:
    """In the same order. No map has a field twice, so none can end elsewhere than the first does."""
    return list(chain.from_iterable(maps)) == list(maps[0]) * len(maps)


def _read_the_same(left: list[Any], right: list[Any]) -> bool:
    return left == right or list(map(to_text, left)) == list(map(to_text, right))


def _refusal(message: str) -> DataError:
    return DataError(message, kind="table")


def columns_for(records: Records, keys: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The kind of each column, and the keys among them. As in a saved file, no value takes the place of another."""
    sources, results = _values(records.sources), _values(records.results)
    columns = {to_text(field): values for field, values in sources.items()}
    in_source, wanted = {name.lower(): name for name in columns}, {key.lower() for key in keys}
    for field, values in results.items():
        if (name := to_text(field)).lower() not in in_source:
            columns[name] = values
        elif name.lower() not in wanted or not _read_the_same(values, columns[in_source[name.lower()]]):
            columns[f"result.{name}"] = values
    named = {name.lower(): name for name in columns}
    check_keys(keys, list(columns))
    return {name: _kind(values) for name, values in columns.items()}, [named[key.lower()] for key in keys]


def check_keys(keys: Sequence[str], fields: Sequence[str]) -> None:
    for key in keys:
        if key.lower() not in map(str.lower, fields):
            hint = suggest(key, fields, "fields")
            raise _refusal(f"neither the items nor their results have {key!r}, the key to upsert by. {hint}")


def check_spelling(keys: Sequence[str], fields: Sequence[str]) -> None:
    """Of keys that the results may still bring, and that no table confirms."""
    for key in keys:
        if key.lower() not in map(str.lower, fields):
            for field in fields:
                if _is_slip(key.lower(), field.lower()) and field not in keys:
                    raise _refusal(
                        f"the items have no {key!r}, the key to upsert by. Did you mean {field!r}? "
                        f"If the results have {key!r}, create the table first."
                    )


def _is_slip(written: str, meant: str) -> bool:
    return sorted(written) == sorted(meant) or SequenceMatcher(None, written, meant).ratio() >= 0.8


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
        is_long = any(type(value) is int and value.bit_length() > 53 for value in values)  # for a float
        return "decimal" if "decimal" in kinds or is_long else "float"
    return "json" if "json" in kinds else "text" if kinds else "null"


def _kind_of(value: Any) -> str:
    if isinstance(value, dt.datetime) and value.tzinfo:
        return "instant"
    if type(value) is int and value.bit_length() > 63:
        return "decimal"
    return next((kind for types, kind in _KINDS if isinstance(value, types)), "text")
