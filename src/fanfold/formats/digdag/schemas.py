"""Under --td-on, a Treasure Data database is the schema of its name. If there is none, it is the default schema."""

from typing import NamedTuple

from fanfold.formats.digdag.treasure import Table
from fanfold.tasks import Context, sql
from fanfold.tasks.sql import connection

_QUESTION = """
SELECT current_catalog AS own, count(*) AS found FROM information_schema.schemata
WHERE catalog_name = current_catalog AND schema_name = :name
"""


class Schema(NamedTuple):
    name: str  # empty for the default one
    is_stand_in: bool = False  # neither a schema nor the connection's own database has the name


async def find(database: str | None, on: str, context: Context) -> Schema:
    if not database:
        return Schema("")
    (row,) = (await sql.perform(sql.SqlOptions(query=_QUESTION, parameters={"name": database}, on=on), context))["rows"]
    return Schema(database) if row["found"] else Schema("", is_stand_in=row["own"] != database)


async def within(database: str | None, options: sql.SqlOptions, context: Context, *, writes: bool) -> sql.SqlOptions:
    """The query, with its unqualified names in that database."""
    on = str(options.on)
    if not (schema := (await find(database, on, context)).name):
        return options
    kind = connection.find(on).kind
    query = f"{'SET search_path TO' if kind == 'postgres' else 'USE'} {Table('', schema).quoted()};\n{options.query}"
    # After USE, DuckDB would no longer make one transaction of replacing a table.
    return sql.SqlOptions(query=query, on=on, transaction=True if writes and kind == "duckdb" else None)
