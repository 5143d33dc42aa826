"""A table of PostgreSQL. A batch travels as one JSON text, which each column's own type then parses."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.postgres import Server
from fanfold.tasks.sql.tables.base import Block, Collation, Column, TableDriver, as_json, changed_by_update

_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), attnotnull AND NOT atthasdef AND attidentity = '',
        information_schema._pg_numeric_scale(atttypid, atttypmod)
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
"""
_UNIQUE_KEYS = """
    SELECT array(
        SELECT attname::text FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
    )
    FROM pg_index
    WHERE indrelid = to_regclass($1) AND indisunique AND indisvalid AND indimmediate
        AND indpred IS NULL AND indexprs IS NULL
"""
# A key column's type, or that under its domain, and the index's collation if that takes different texts for equal.
_COMPARED_AS = """
    SELECT base.typname, (SELECT oid::regcollation::text FROM pg_collation WHERE oid = used AND NOT collisdeterministic)
    FROM pg_index, unnest(indkey::int2[], indcollation::oid[]) AS part(number, used), pg_attribute,
        pg_type AS own, pg_type AS base
    WHERE indrelid = to_regclass($1) AND indisunique AND attrelid = indrelid AND attnum = number AND attname = $2
        AND indnkeyatts = cardinality($3::text[])
        AND own.oid = atttypid AND base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
"""
_FORMS = {"citext": "lower(key)", "bpchar": "rtrim(key, ' ')", "uuid": "translate(lower(key), '-{}', '')"}
_HASH = "hashtextextended(key COLLATE {}, {})"  # of the sort key, which SQL cannot get itself


class Driver(TableDriver):
    types = {  # noqa: RUF012
        "boolean": "boolean",
        "integer": "bigint",
        "float": "double precision",
        "decimal": "numeric",
        "date": "date",
        "datetime": "timestamp",
        "instant": "timestamptz",
        "bytes": "bytea",
        "json": "jsonb",
        "text": "text",
        "null": "text",
    }

    def __init__(self, on: Connection, table: str) -> None:
        super().__init__(on, table)
        self._server = Server(on, 1)

    def connect(self) -> Any:
        return self._server.connect()

    def explain(self, error: Exception) -> Failure | None:
        if failure := self._server.explain(error):
            failure.args = (str(failure).partition("\nCONTEXT:")[0].partition("\nLINE ")[0],)
        return failure

    def describe(self) -> list[Column]:
        return [Column._make((*row, self.kind_of(row[1]))) for row in self.execute(_COLUMNS, self.quoted_table)]

    def unique_keys(self) -> list[list[str]]:
        return [names for (names,) in self.execute(_UNIQUE_KEYS, self.quoted_table)]

    def collation(self, key: Column, keys: Sequence[Column]) -> Collation | None:
        names = [each.name for each in keys]
        for type, loose in self.execute(_COMPARED_AS, self.quoted_table, key.name, names).fetchall():
            if (
                form := f"concat({_HASH.format(loose, 0)}, ' ', {_HASH.format(loose, 1)})"
                if loose
                else _FORMS.get(type)
            ):
                query = f"SELECT {form} FROM unnest($1::text[]) WITH ORDINALITY AS given(key, n) ORDER BY n"
                return partial(self._folded, query)
        return None

    def _folded(self, query: str, texts: list[str]) -> list[str]:
        return [text for (text,) in self.execute(query, [text.replace("\0", "\1") for text in texts])]

    def upsert(self, block: Block, keys: Sequence[Column]) -> None:
        target = f"{self.quoted_table} ({self.listed(block)}) OVERRIDING SYSTEM VALUE"
        text = f"INSERT INTO {target} SELECT * FROM {self._given(block)} {self.on_conflict(block, keys)}"
        self.execute(text, as_json(block, _bytea))

    def upsert_nothing(self, keys: Sequence[Column]) -> None:
        super().upsert_nothing(keys)
        self.execute(f"SELECT FROM {self.quoted_table} WHERE false FOR UPDATE")  # which takes the right to update

    def update_one(self, row: Block, keys: Sequence[Column]) -> bool:
        changes = self.listed(changed_by_update(row, keys), "{0} = given.{0}")
        same = self.listed(keys, "stored.{0} = given.{0}", " AND ")
        text = f"UPDATE {self.quoted_table} AS stored SET {changes} FROM {self._given(row)} WHERE {same}"
        return bool(self.execute(text, as_json(row, _bytea)).rowcount)

    def _given(self, columns: Block) -> str:
        typed = ", ".join(f"{self.quoted(column.name)} {column.type}" for column in columns)
        return f"json_to_recordset($1::json) AS given({typed})"


def _bytea(data: bytes) -> str:
    return "\\x" + data.hex()
