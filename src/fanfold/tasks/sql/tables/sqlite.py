"""A table of SQLite."""

from collections.abc import Iterator, Sequence
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.sql import sqlite
from fanfold.tasks.sql.tables.base import Cells, Column, TableDriver, by_column, changed_by_update

_COLUMNS = """SELECT name, type, "notnull" AND dflt_value IS NULL AND NOT pk, pk FROM pragma_table_info(?, ?)"""
_INDEXES = """SELECT name FROM pragma_index_list(?, ?) WHERE "unique" AND NOT partial"""


class Driver(TableDriver):
    # A column without a type stores every value as it is. One for numbers would round a decimal that comes as text.
    types = {  # noqa: RUF012
        "boolean": "BOOLEAN",
        "integer": "INTEGER",
        "float": "REAL",
        "decimal": "",
        "bytes": "BLOB",
        "null": "",
        **dict.fromkeys(("date", "datetime", "instant", "json", "text"), "TEXT"),
    }

    def connect(self) -> Any:
        return sqlite.connect(self.on.path)

    def explain(self, error: Exception) -> Failure | None:
        return sqlite.explain(error, self.on.path)

    def describe(self) -> list[Column]:
        return [Column(name, type, bool(required), None) for name, type, required, _ in self._about(_COLUMNS)]

    def unique_keys(self) -> list[list[str]]:
        columns = "SELECT name FROM pragma_index_info(?)"
        indexes = [[name for (name,) in self.execute(columns, index)] for (index,) in self._about(_INDEXES)]
        return [[name for name, *_, is_primary in self._about(_COLUMNS) if is_primary], *indexes]

    def _about(self, query: str) -> Any:
        return self.execute(query, self.parts[-1], ["main", *self.parts][-2]).fetchall()

    def upsert(self, columns: Sequence[Column], keys: Sequence[Column], rows: list[Cells]) -> None:
        # OR ABORT overrules a constraint that would drop this row, or another, without a word.
        text = f"INSERT OR ABORT INTO {self.quoted_table} ({self.listed(columns)}) VALUES ({self.listed(columns, '?')})"
        self.connection.executemany(f"{text} {self.on_conflict(columns, keys)}", _values(columns, rows))

    def upsert_nothing(self, keys: Sequence[Column]) -> None:
        self.execute(f"DELETE FROM {self.quoted_table} WHERE 0")  # which a read-only file refuses

    def update_one(self, columns: Sequence[Column], keys: Sequence[Column], row: Cells) -> bool:
        changed = changed_by_update(columns, keys)
        changes, same = self.listed(changed, "{0} = ?"), self.listed(keys, "{0} = ?", " AND ")
        [values] = _values([*changed, *keys], [row])
        return bool(self.execute(f"UPDATE OR ABORT {self.quoted_table} SET {changes} WHERE {same}", *values).rowcount)


def _values(columns: Sequence[Column], rows: list[Cells]) -> Iterator[tuple[Any, ...]]:
    return zip(*by_column(columns, rows, sqlite.adapted), strict=True)
