"""`sql`."""

import csv
import io
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold import units
from fanfold.errors import DataError, WorkflowError
from fanfold.formats.credentials import written_credentials
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.kdeps.actions.base import CompileContext, Kind
from fanfold.formats.kdeps.language.operators import LIST, to_text
from fanfold.plan import Expr, Task
from fanfold.tasks import Context, sql
from fanfold.templates import Destination
from fanfold.values import Scope, type_name

Shape = Callable[[dict[str, Any]], Any]


def _lower(fields: Fields, place: CompileContext) -> Task:
    if ("query" in fields) == ("queries" in fields):
        raise WorkflowError("'sql' needs either 'query' or 'queries'.", fields.at)
    if "queries" in fields and not fields.flag("transaction"):
        raise fields.error("queries", "'queries' run as one transaction. Add 'transaction: true'.")
    at, name = fields.position("queries"), str(fields.need("connectionName"))
    written = [Fields(each, at, "a query").only(("query", "params")) for each in fields.list("queries")] or [fields]
    queries = [_query(each, place) for each in written]
    most = fields.parsed("maxRows", units.count) or 1000
    shape = _as_csv if fields.parsed("format", one_of("json", "csv")) == "csv" else _as_json

    def request(scope: Scope) -> sql.SqlOptions:
        return sql.SqlOptions(
            query=[query(scope) for query in queries],
            on=_connection(name, place),
            transaction=fields.flag("transaction"),
            max_rows=most + 1,  # one more, to see that there are more
        )

    return Task(request, partial(_perform, shape, most, "queries" in fields))


def _query(fields: Fields, place: CompileContext) -> Expr:
    at = fields.position("query")
    text = place.language.template(fields.need("query"), at, Destination.SQL_TEXT)
    parameters = place.language.loose(fields, "params")

    def query(scope: Scope) -> dict[str, Any]:
        if (given := parameters(scope)) is not None and not isinstance(given, LIST):
            raise DataError(f"'params' must be a list, not {type_name(given)}.", at)
        return {"query": text(scope), "parameters": list(given or ())}

    return query


def _connection(name: str, place: CompileContext) -> str:
    variable = f"KDEPS_SQL_CONNECTIONS_{re.sub(r'[^A-Z0-9]', '_', name.upper())}_CONNECTION"
    if url := os.environ.get(variable) or place.settings.connections.get(name):
        return url
    raise DataError(f"unknown connection {name!r}. Put its URL in the variable {variable}.", kind="connection")


async def _perform(shape: Shape, most: int, as_list: bool, options: sql.SqlOptions, context: Context) -> Any:
    for password in written_credentials(options.on):
        context.hide(password, made=False)
    outputs = []
    for result in await sql.perform_each(options, context) if as_list else [await sql.perform(options, context)]:
        if len(result["rows"]) > most:
            context.log(f"the result is cut to {most} rows. Raise 'maxRows' to get more.", "warning")
            del result["rows"][most:]
        written = {"success": True, "rowsAffected": result["count"], "lastInsertID": 0}
        outputs.append(shape(result) if result["columns"] else written)
    return outputs if as_list else outputs[0]


def _as_json(result: dict[str, Any]) -> Any:
    rows = result["rows"]
    return rows[0] if len(rows) == 1 else {"rowsAffected": len(rows), "data": rows, "columns": result["columns"]}


def _as_csv(result: dict[str, Any]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([result["columns"], *(map(to_text, row.values()) for row in result["rows"])])
    return text.getvalue()


KIND = Kind(("connectionName", "query", "params", "maxRows", "format", "transaction", "queries"), _lower)
