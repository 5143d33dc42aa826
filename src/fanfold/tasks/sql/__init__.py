"""The `sql` task and the `sql` source, over every database. A database's module is imported at its first query."""

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from fanfold.errors import Failure, SourceError
from fanfold.sources import Source
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.descriptions import details, other_options
from fanfold.tasks.sql import connection, statements
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Result, Rows
from fanfold.tasks.sql.statements import Request
from fanfold.values import File, to_json

__all__ = ["TASK", "Connection", "SqlOptions", "check_connection", "open_source", "perform", "perform_each"]

_ON_AND_DATABASE = "give only one of `on` and `database`. A connection's URL names its database."
_READING = ("SELECT", "WITH", "FROM", "VALUES", "TABLE", "SHOW", "DESCRIBE")
_WRITING = {"INSERT", "UPDATE", "DELETE", "MERGE", "INTO", "NEXTVAL", "SETVAL"}


class SqlOptions(Options):
    query: Any  # text, a `Query`, a map with `query` and `parameters`, or a list of these, which is one transaction
    on: str | None = None
    password: str | None = None  # replaces the URL's, and needs no percent-encoding
    database: str | None = None  # short for `on: duckdb:DATABASE`
    parameters: list[Any] | dict[str, Any] | None = None
    transaction: bool | None = None  # by default, whenever the statements and the database allow one
    max_rows: Annotated[int, Meta(ge=0)] | None = None  # further rows are left unread
    stdin: Any = None  # the file for PostgreSQL's COPY ... FROM STDIN
    pool_size: Annotated[int, Meta(ge=1)] = 16


async def perform(options: SqlOptions, context: Context) -> dict[str, Any]:
    output: dict[str, Any] = await _execute(options, context, streams=False)
    return output


async def perform_each(options: SqlOptions, context: Context) -> list[dict[str, Any]]:
    """An output for every statement, not only for the last."""
    earlier: list[dict[str, Any]] = []

    def take_earlier(rows: Rows) -> None:
        earlier.append(Result(nullcontext(rows), options.max_rows).output())

    last = await _execute(options, context, streams=False, take_earlier=take_earlier)
    return [*earlier, last]


async def open_source(options: SqlOptions, context: Context) -> Source:
    """The rows of the query's last statement, streamed. Read or close `chunks` to free its connection."""
    try:
        source: Source = await _execute(options, context, streams=True)
    except Failure as failure:
        raise SourceError(str(failure)) from None
    return source


async def _execute(
    options: SqlOptions, context: Context, *, streams: bool, take_earlier: Callable[[Rows], None] | None = None
) -> Any:
    on = _connection(options, context)
    transaction = options.transaction
    if transaction is None and statements.is_several(options.query):
        transaction = True
    parsed = statements.parse(options.query, options.parameters)
    copies = on.kind == "postgres" and parsed[-1].keyword == "COPY"
    if (options.stdin is not None) != (copies and "STDIN" in parsed[-1].words):
        raise statements.refusal("`stdin` and a last COPY ... FROM STDIN on PostgreSQL need each other.")
    if not isinstance(options.stdin, File | None):
        raise statements.refusal("`stdin` is a file, such as an item of a glob or an input of the type file.")
    written = context.new_folder() / "copy" if copies and "STDOUT" in parsed[-1].words and not streams else None
    request = Request(
        texts=statements.parse_texts(options.query, options.parameters) if on.kind == "drivers" else [],
        statements=parsed,
        copy_file=options.stdin or written,
        transaction=transaction,
        max_rows=options.max_rows,
        streams=streams,
        pool_size=options.pool_size,
        folder=context.folder,
        take_earlier=take_earlier,
    )
    take = Result.source if streams else Result.output
    output = await import_module(f"{__name__}.{on.kind}").execute(on, request, context, take)
    path = on.located(context.folder, context.run_folder).path if on.is_file else None
    if path and Path(path).parent == context.run_folder and not all(each.leaves_tables_alone for each in parsed):
        context.needs_file(Path(path).name)
    return output | {"file": File.at(written)} if written else output


def _connection(options: SqlOptions, context: Context) -> Connection:
    if options.on is None:
        return Connection("duckdb", path=options.database or str(context.run_folder / "fanfold.duckdb"))
    try:
        if options.database is not None:
            raise ValueError(_ON_AND_DATABASE)
        return connection.find(options.on, options.password)
    except ValueError as error:
        raise Failure(str(error), kind="connection", retryable=False) from None


def check(options: Mapping[str, Any], folder: Path) -> None:
    if (on := options.get("on")) is not None:
        if options.get("database") is not None:
            raise ValueError(_ON_AND_DATABASE)
        if not connection.is_name(on):  # a name's variable need not be set where a workflow is only checked
            check_connection(connection.parse(on))
        elif url := os.environ.get(connection.variable(on)):
            with suppress(ValueError):  # which the step reports, without quoting a variable that may yet change
                check_connection(connection.parse(url))


def check_connection(on: Connection) -> None:
    """Raises ValueError, or DataError if its driver is missing."""
    module = import_module(f"{__name__}.{on.kind}")
    if on.kind == "drivers":
        module.check(on)


def describe(options: SqlOptions) -> str:
    parsed = statements.parse(options.query, options.parameters)
    texts = (
        each.text().strip() + details({f"${n}": to_json(value).decode() for n, value in enumerate(each.values, 1)})
        for each in parsed
    )
    return "\n".join(texts) + other_options(options, ["query", "parameters"])


def check_only_reads(options: SqlOptions) -> None:
    for statement in statements.parse(options.query, options.parameters):
        if statement.keyword not in _READING or statement.words & _WRITING:
            raise SourceError("a dry run has to run the source's query, and this one may change the database.")


TASK = TaskType(
    describe=describe,
    options=SqlOptions,
    perform=perform,
    short="query",
    destinations={"query": "sql", "on": "url", "password": "text", "database": "text"},
    check=check,
)
