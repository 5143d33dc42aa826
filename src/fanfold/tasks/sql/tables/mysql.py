"""A table of MySQL or MariaDB."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, cast

from fanfold.errors import DataError, Failure
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.mysql import Server, adapted
from fanfold.tasks.sql.tables.base import Block, Collation, Column, TableDriver, changed_by_update

# Otherwise a value that does not fit is cut, and a key of 0 replaced, with only a warning.
_SESSION = """
    SET time_zone = '+00:00',
        sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')
"""
_OURS = "table_schema = COALESCE(%s, DATABASE()) AND table_name = %s"
_COLUMNS = f"""
    SELECT column_name, data_type,
        is_nullable = 'NO' AND column_default IS NULL AND extra NOT LIKE '%%auto_increment%%',
        IF(data_type IN ('float', 'double'), NULL, numeric_scale)
    FROM information_schema.columns WHERE {_OURS} AND COALESCE(generation_expression, '') = '' ORDER BY ordinal_position
"""
_COLLATIONS = f"SELECT column_name, character_set_name, collation_name FROM information_schema.columns WHERE {_OURS}"
_UNIQUE_KEYS = f"""
    SELECT index_name, IF(sub_part IS NULL, column_name, '') FROM information_schema.statistics
    WHERE {_OURS} AND NOT non_unique ORDER BY index_name
"""
_STATEMENT_CHARACTERS = 1 << 20  # well below the largest packet
_MARK = "\x1f"  # which escaping leaves as it is
_OUT_OF_RANGE = 1690


class Driver(TableDriver):
    quote = "`"
    types = {  # noqa: RUF012
        "boolean": "BOOLEAN",
        "integer": "BIGINT",
        "float": "DOUBLE",
        "decimal": "DECIMAL(65, 24)",
        "date": "DATE",
        "datetime": "DATETIME(6)",
        "instant": "DATETIME(6)",
        "bytes": "LONGBLOB",
        "json": "JSON",
        **dict.fromkeys(("text", "null"), "LONGTEXT CHARACTER SET utf8mb4"),
    }

    def __init__(self, on: Connection, table: str) -> None:
        super().__init__(on, table)
        self._server = Server(on, 1)

    def connect(self) -> Any:
        connection = self._server.connect()
        connection.cursor().execute(_SESSION)
        return connection

    def execute(self, text: str, *values: Any) -> Any:
        cursor = self.connection.cursor()
        cursor.execute(text, values or None)
        return cursor

    def explain(self, error: Exception) -> Failure | None:
        failure = self._server.explain(error)
        if failure and failure.status == _OUT_OF_RANGE and "exp(" in str(failure):
            return DataError("another row has the same value in one of the table's other unique keys.", kind="table")
        return failure

    def describe(self) -> list[Column]:
        columns = self._about(_COLUMNS)
        return [
            Column(name, type, bool(required), scale, self.kind_of(type)) for name, type, required, scale in columns
        ]

    def unique_keys(self) -> list[list[str]]:
        return [[name for _, name in index] for _, index in groupby(self._about(_UNIQUE_KEYS), itemgetter(0))]

    def collation(self, key: Column, keys: Sequence[Column]) -> Collation | None:
        charset, name = {column: rest for column, *rest in self._about(_COLLATIONS)}[key.name]
        if name is None or name.endswith(("nopad_bin", "0900_bin")):
            return None
        collated = f"CONVERT(%s USING {self.quoted(charset)}) COLLATE {self.quoted(name)}"
        [(pads,)] = self.execute(f"SELECT {collated} = {collated}", "a", "a ").fetchall()

        def weights(texts: list[str]) -> list[str]:
            selected = ", ".join([f"HEX(WEIGHT_STRING({collated}))"] * len(texts))
            stored = (text.rstrip(" ") for text in texts) if pads or key.type == "char" else texts
            return list(self.execute(f"SELECT {selected}", *stored).fetchone())

        return weights

    def _about(self, query: str) -> Any:
        return self.execute(query, *[None, *self.parts][-2:]).fetchall()

    def check_create(self) -> None:
        """A CREATE cannot be rolled back here, but preparing one checks the right to it."""
        self.execute("PREPARE fanfold FROM %s", f"CREATE TABLE {self.quoted_table} (n INTEGER)")
        if len(self.parts) == 2:
            self.execute(f"SHOW CREATE DATABASE {self.quoted(self.parts[0])}")

    def type_for(self, kind: str, is_key: bool) -> str:
        if not is_key or kind not in ("text", "null", "bytes"):
            return self.types[kind]
        # Under the usual collations, `a`, `A`, `á` and `a ` are one key.
        collation = "utf8mb4_nopad_bin" if "MariaDB" in self.connection.get_server_info() else "utf8mb4_0900_bin"
        return "VARBINARY(255)" if kind == "bytes" else f"VARCHAR(255) COLLATE {collation}"

    def upsert(self, block: Block, keys: Sequence[Column]) -> None:
        start = f"INSERT INTO {self.quoted_table} ({self.listed(block)}) VALUES "
        end = self.on_conflict(block, keys)
        tuples: list[str] = []
        size = 0
        for row in map(",".join, self._literals(block.values())):
            if tuples and size + len(row) > _STATEMENT_CHARACTERS:
                self.execute(f"{start}({'),('.join(tuples)}) {end}")
                tuples, size = [], 0
            tuples.append(row)
            size += len(row)
        self.execute(f"{start}({'),('.join(tuples)}) {end}")

    def upsert_nothing(self, keys: Sequence[Column]) -> None:
        columns = [column for column in self.describe() if column.is_required or column in keys]
        nothing = f"SELECT {self.listed(columns, 'NULL')} FROM DUAL WHERE 0 {self.on_conflict(keys, keys)}"
        self.execute(f"INSERT INTO {self.quoted_table} ({self.listed(columns)}) {nothing}")

    def on_conflict(self, columns: Iterable[Column], keys: Sequence[Column]) -> str:
        """MySQL updates the row that clashes in any unique key. If that is another row, the overflow stops it."""
        first, same = self.quoted(keys[0].name), self.listed(keys, "{0} <=> VALUES({0})", " AND ")
        guard = f"{first} = IF(EXP(IF({same}, 0, 1000)) > 0, {first}, NULL)"
        changes = self.listed([column for column in columns if column not in keys], ", {0} = VALUES({0})", "")
        return f"ON DUPLICATE KEY UPDATE {guard}{changes}"

    def update_one(self, row: Block, keys: Sequence[Column]) -> bool:
        def equations(of: Sequence[Column]) -> Iterator[str]:
            [values] = self._literals(row[column] for column in of)
            return (f"{self.quoted(column.name)} = {value}" for column, value in zip(of, values, strict=True))

        changes, same = ", ".join(equations(changed_by_update(row, keys))), " AND ".join(equations(keys))
        return bool(self.execute(f"UPDATE {self.quoted_table} SET {changes} WHERE {same}").rowcount)

    def _literals(self, columns: Iterable[list[Any]]) -> Iterator[tuple[str, ...]]:
        return zip(*map(self._escaped, columns), strict=True)

    def _escaped(self, values: list[Any]) -> Iterable[str]:
        escape, types = self.connection.escape, set(map(type, values))
        if types == {int}:
            return map(str, values)
        if types == {str} and (joined := _MARK.join(values)).count(_MARK) == len(values) - 1:  # in one call
            return cast(str, escape(joined)).replace(_MARK, f"'{_MARK}'").split(_MARK)
        return map(escape, values if types <= {str, type(None)} else map(_adapted, values))


def _adapted(value: Any) -> Any:
    return value.astimezone(dt.UTC) if isinstance(value, dt.datetime) and value.tzinfo else adapted(value)
