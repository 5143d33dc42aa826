"""A table of SQLite."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.sql import sqlite
from fanfold.tasks.sql.tables.base import Block, Collation, Column, TableDriver, changed_by_update, holds_only

_COLUMNS = """SELECT name, type, "notnull" AND dflt_value IS NULL AND NOT pk, pk FROM pragma_table_info(?, ?)"""
_INDEXES = """SELECT name FROM pragma_index_list(?, ?) WHERE "unique" AND NOT partial"""
_PARAMETERS = 999  # of a statement, which every build allows
_FOLDS: dict[str, Callable[[str], str]] = {
    "NOCASE": lambda text: text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass"),  # only ASCII
    "RTRIM": lambda text: text.rstrip(" "),
}
_AFFINITIES = {
    "INT": "integer or double",
    **dict.fromkeys(("CHAR", "CLOB", "TEXT", "BLOB", "ANY"), "other"),
    **dict.fromkeys(("REAL", "FLOA", "DOUB"), "double"),
}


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
        columns = self._about(_COLUMNS)
        return [Column(name, type, bool(required), None, self.kind_of(type)) for name, type, required, _ in columns]

    def kind_of(self, type: str) -> str:
        """By SQLite's rules of affinity, which go by parts of the type's name."""
        parts = (kind for part, kind in _AFFINITIES.items() if part in type.upper())
        return next(parts, "integer or double") if type else "other"

    def unique_keys(self) -> list[list[str]]:
        columns = "SELECT name FROM pragma_index_info(?)"
        indexes = [[name for (name,) in self.execute(columns, index)] for (index,) in self._about(_INDEXES)]
        return [[name for name, *_, is_primary in self._about(_COLUMNS) if is_primary], *indexes]

    def collation(self, key: Column, keys: Sequence[Column]) -> Collation | None:
        for (index,) in self._about(_INDEXES):
            collations = dict(self.execute("SELECT name, upper(coll) FROM pragma_index_xinfo(?) WHERE key", index))
            if collations.keys() == {each.name for each in keys} and (fold := _FOLDS.get(collations[key.name])):
                return partial(map, fold)
        return None

    def _about(self, query: str) -> Any:
        return self.execute(query, self.parts[-1], ["main", *self.parts][-2]).fetchall()

    def upsert(self, block: Block, keys: Sequence[Column]) -> None:
        # OR ABORT overrules a constraint that would drop this row, or another, without a word.
        start, end = f"INSERT OR ABORT INTO {self.quoted_table} ({self.listed(block)})", self.on_conflict(block, keys)
        marks, rows = f"({self.listed(block, '?')})", _values(block.values())
        # Many rows to a statement, since `executemany` waits for the interpreter lock after each.
        while some := list(islice(rows, max(1, _PARAMETERS // len(block)))):
            self.execute(f"{start} VALUES {','.join([marks] * len(some))} {end}", *chain.from_iterable(some))

    def upsert_nothing(self, keys: Sequence[Column]) -> None:
        self.execute(f"DELETE FROM {self.quoted_table} WHERE 0")  # which a read-only file refuses

    def update_one(self, row: Block, keys: Sequence[Column]) -> bool:
        changed = changed_by_update(row, keys)
        changes, same = self.listed(changed, "{0} = ?"), self.listed(keys, "{0} = ?", " AND ")
        [values] = _values(row[column] for column in (*changed, *keys))
        return bool(self.execute(f"UPDATE OR ABORT {self.quoted_table} SET {changes} WHERE {same}", *values).rowcount)


def _values(columns: Iterable[list[Any]]) -> Iterator[tuple[Any, ...]]:
    return zip(*(values if _is_plain(values) else map(sqlite.adapted, values) for values in columns), strict=True)


def _is_plain(values: list[Any]) -> bool:
    return holds_only(values, str) or (
        holds_only(values, int) and max(map(abs, filter(None, values)), default=0) < 1 << 63
    )
