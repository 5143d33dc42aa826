"""A table of DuckDB. A batch travels as one JSON text, since DuckDB binds only a few thousand values a second."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fanfold.errors import Failure
from fanfold.sources import duck
from fanfold.tasks.sql.duckdb import explain
from fanfold.tasks.sql.tables.base import Block, Collation, Column, TableDriver, as_json, changed_by_update
from fanfold.values import to_json

_OURS = """
    database_name = current_database() AND lower(schema_name) = lower(coalesce($1, current_schema()))
    AND lower(table_name) = lower($2)
"""
_COLUMNS = f"""
    SELECT column_name, data_type, NOT is_nullable AND column_default IS NULL,
        CASE WHEN regexp_full_match(data_type, 'U?[A-Z]*INT|U?INTEGER') THEN 0
            WHEN data_type LIKE 'DECIMAL%)' THEN numeric_scale END
    FROM duckdb_columns() WHERE {_OURS} ORDER BY column_index
"""
_CONSTRAINTS = f"""
    SELECT constraint_column_names FROM duckdb_constraints()
    WHERE {_OURS} AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')
"""
_INDEXES = f"SELECT expressions::VARCHAR[] FROM duckdb_indexes() WHERE {_OURS} AND is_unique"
_DEFINITION = f"SELECT sql FROM duckdb_tables() WHERE {_OURS}"
_NESTED = re.compile(r"JSON$|STRUCT|MAP|UNION|.*\]$")


class Driver(TableDriver):
    types = {  # noqa: RUF012
        "boolean": "BOOLEAN",
        "integer": "BIGINT",
        "float": "DOUBLE",
        "decimal": "DECIMAL(38, 12)",
        "date": "DATE",
        "datetime": "TIMESTAMP",
        "instant": "TIMESTAMPTZ",
        "bytes": "BLOB",
        "json": "JSON",
        "text": "VARCHAR",
        "null": "VARCHAR",
    }

    def connect(self) -> Any:
        return duck.connect(self.on.path, Path(self.on.path).parent)

    def explain(self, error: Exception) -> Failure | None:
        if failure := explain(error):
            failure.args = (str(failure).partition("\n\nLINE ")[0],)
        return failure

    def describe(self) -> list[Column]:
        return [Column._make((*row, self.kind_of(row[1]))) for row in self._about(_COLUMNS)]

    def unique_keys(self) -> list[list[str]]:
        indexes = [[name.strip('"') for name in names] for (names,) in self._about(_INDEXES)]
        return [names for (names,) in self._about(_CONSTRAINTS)] + indexes

    def collation(self, key: Column, keys: Sequence[Column]) -> Collation | None:
        if key.type == "UUID":
            return lambda texts: (re.sub("[-{}]", "", text.lower()) for text in texts)
        if key.type != "VARCHAR" or not any("COLLATE" in text for (text,) in self._about(_DEFINITION)):
            return None
        # Among the column's values, each text takes on its collation, which a hash follows.
        among = f"SELECT {self.quoted(key.name)} AS key, 0 AS n FROM {self.quoted_table} WHERE false"
        given = "SELECT * FROM unnest(from_json($1, '[\"VARCHAR\"]')) WITH ORDINALITY"
        query = f"SELECT hash(key)::VARCHAR FROM ({among} UNION ALL {given}) ORDER BY n"
        return lambda texts: [text for (text,) in self.execute(query, to_json(texts).decode()).fetchall()]

    def _about(self, query: str) -> Any:
        return self.execute(query, *[None, *self.parts][-2:]).fetchall()

    def upsert(self, block: Block, keys: Sequence[Column]) -> None:
        text = f"INSERT INTO {self.quoted_table} ({self.listed(block)}) {self._given(block)}"
        self.execute(f"{text} {self.on_conflict(block, keys)}", *_values(block))

    def update_one(self, row: Block, keys: Sequence[Column]) -> bool:
        changes = self.listed(changed_by_update(row, keys), "{0} = given.{0}")
        same = self.listed(keys, "stored.{0} = given.{0}", " AND ")
        text = f"UPDATE {self.quoted_table} AS stored SET {changes} FROM ({self._given(row)}) AS given WHERE {same}"
        return bool(self.execute(text, *_values(row)).fetchone()[0])

    def _given(self, columns: Block) -> str:
        cells = ", ".join(
            f"cells.{self.quoted(each.name)}::{each.type} AS {self.quoted(each.name)}" for each in columns
        )
        return f"SELECT {cells} FROM (SELECT unnest(from_json($1, $2)) AS cells)"


def _values(block: Block) -> tuple[str, str]:
    structure = [{column.name: "JSON" if _NESTED.match(column.type) else "VARCHAR" for column in block}]
    return as_json(block, lambda data: "".join(map("\\x{:02X}".format, data))), to_json(structure).decode()
