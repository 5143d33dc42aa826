"""Under --td-on, a Treasure Data database is the schema of its name. If there is none, it is the default schema."""

import re
from typing import NamedTuple

from fanfold.formats.digdag.operators.treasure import Table
from fanfold.tasks import Context, sql
from fanfold.tasks.sql import connection
from fanfold.templates.splice.sql_text import tokens

_QUESTION = """
SELECT current_catalog AS own, count(*) AS found FROM information_schema.schemata
WHERE catalog_name = current_catalog AND schema_name = :name
"""
_BEFORE_A_TARGET = re.compile(
    r"(DROP|ALTER) (TABLE|VIEW)( IF EXISTS)?|DELETE FROM|(INSERT|MERGE) INTO|UPDATE|TRUNCATE( TABLE)?"
)


class Schema(NamedTuple):
    name: str  # empty for the default one
    is_stand_in: bool = False  # neither a schema nor the connection's own database has the name


async def find(database: str | None, on: str, context: Context) -> Schema:
    if not database:
        return Schema("")
    if (found := connection.find(on)).kind not in ("duckdb", "postgres", "trino"):  # the others have no schemas
        return Schema("", is_stand_in=found.path != database)
    (row,) = (await sql.perform(sql.SqlOptions(query=_QUESTION, parameters={"name": database}, on=on), context))["rows"]
    return Schema(database) if row["found"] else Schema("", is_stand_in=row["own"] != database)


async def within(database: str | None, options: sql.SqlOptions, context: Context, *, writes: bool) -> sql.SqlOptions:
    """The query, with its unqualified names in that database."""
    on = str(options.on)
    if not (schema := (await find(database, on, context)).name):
        return options
    kind = connection.find(on).kind
    quoted = Table("", schema).quoted()
    text = _with_targets_in(quoted, options.query) if kind == "duckdb" else options.query
    query = f"{'SET search_path TO' if kind == 'postgres' else 'USE'} {quoted};\n{text}"
    # After USE, DuckDB would no longer make one transaction of replacing a table.
    return sql.SqlOptions(query=query, on=on, transaction=True if writes and kind == "duckdb" else None)


def _with_targets_in(schema: str, query: str) -> str:
    """Where the schema has no table of a name, DuckDB would change the default schema's."""
    pieces, opening = [], list[str]()
    for token in tokens(query):
        word = token.text.upper()
        is_name = token.kind in ("word", "name") and word not in ("IF", "TABLE") and token.after != "."
        is_target = is_name and len(opening) <= 4 and _BEFORE_A_TARGET.fullmatch(" ".join(opening))
        pieces.append(f"{schema}.{token.text}" if is_target else token.text)
        if word == ";":
            opening = []
        elif token.kind != "comment" and not word.isspace():
            opening.append(word)
    return "".join(pieces)
