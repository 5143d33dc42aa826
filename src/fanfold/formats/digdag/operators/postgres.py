"""`pg>`, on the SQL task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from msgspec import Struct
from msgspec.structs import replace

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.digdag import needed_secrets, trust
from fanfold.formats.digdag.context import Lowered, Operator, in_order, storing
from fanfold.formats.digdag.frame import Variables
from fanfold.formats.digdag.operators import rows, statements
from fanfold.formats.digdag.operators.nonce import nonce_step
from fanfold.formats.digdag.operators.templated import templated
from fanfold.formats.digdag.operators.treasure import Table
from fanfold.formats.digdag.options import RESULTS, Options, fixed
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.digdag.text import is_fixed
from fanfold.formats.fields import one_of
from fanfold.plan import Task
from fanfold.tasks import Context, sql
from fanfold.tasks.limits import too_large
from fanfold.values import MAX_VALUE_BYTES, Scope

_UNIQUE_VIOLATION = "23505"
_STATUS_COLUMNS = "query_id text NOT NULL UNIQUE, created_at timestamptz NOT NULL, completed_at timestamptz"


class Statement(Struct, kw_only=True):
    query: str
    on: str
    password: str | None
    nonce: str
    stores: str | None  # first or all
    download: Path | None
    status_table: str | None
    status_seconds: float  # for how long that table remembers a statement


def lower_pg(operator: Operator) -> Lowered:
    keys, text = operator.keys, templated(operator, "query", (".sql",))
    keys.check({"store_last_results": _stores, "strict_transaction": truth, "ssl": truth, "port": units.count})
    for candidate in text.candidates:
        trust.note_sql(operator, candidate)
    if (override := operator.written("password_override")) and is_fixed(override):
        needed_secrets.need(operator, f"pg.{fixed(override)}")
    nonce = nonce_step(operator, text.digest)

    def request(scope: Scope) -> Statement:
        options = Options(keys, scope)
        stores, download = options.get("store_last_results", _stores), options.get("download_file", word)
        given = [name for name in RESULTS if (stores if name == "store_last_results" else options.source(name))]
        if len(given) > 1:
            raise options.error(given[1], f"it cannot go with {given[0]}. Remove one.")
        query = statements.render(options, text.find(options))
        if table := options.get("create_table", Table.parse):
            query = f"DROP TABLE IF EXISTS {table.quoted()}; CREATE TABLE {table.quoted()} AS\n{query}"
        elif table := options.get("insert_into", Table.parse):
            query = f"INSERT INTO {table.quoted()}\n{query}"
        status = Table(
            options.get("status_table_schema", word, ""), options.get("status_table", word, "__digdag_status")
        )
        override = options.get("password_override", word)
        return Statement(
            query=query,
            on=_url(options),
            password=options.secret(f"pg.{override}") if override else options.optional_secret("pg.password"),
            nonce=scope["steps"][nonce.id],
            stores=stores,
            download=operator.download_file(options, download) if download else None,
            status_table=status.quoted() if options.get("strict_transaction", truth, True) else None,
            status_seconds=options.get("status_table_cleanup", units.duration, 86400),
        )

    def params(scope: Scope, results: Any) -> Variables:
        return {} if results is None else {"pg": {"last_results": results}}

    run = operator.step(
        "^query",
        Task(request, _perform, lambda statement: replace(statement, nonce="", password=None)),
        digest=text.digest,
        publish=storing(params),
    )
    return Lowered(in_order(nonce, run), stores=True)


def _stores(value: Any) -> str | None:
    chosen = one_of("false", "true", "first", "all")(to_text(value))
    return {"false": None, "true": "first"}.get(chosen, chosen)


def _url(options: Options) -> str:
    host, user, database = (
        options.setting(name, word) or options.need(name, word) for name in ("host", "user", "database")
    )
    settings = {
        "sslmode": "require" if options.setting("ssl", truth) else "prefer",
        "connect_timeout": int(options.setting("connect_timeout", units.duration, 30)),
    }
    if schema := options.setting("schema", word):
        settings["options"] = "-csearch_path=" + schema.replace("\\", "\\\\").replace(" ", "\\ ")
    address = f"{quote(user, safe='')}@{quote(host, safe='[]:')}:{options.setting('port', units.count, 5432)}"
    return f"postgresql://{address}/{quote(database, safe='')}?{urlencode(settings, quote_via=quote)}"


async def _perform(statement: Statement, context: Context) -> Any:
    if statement.stores or statement.download:
        return await _read(statement, context)
    if statement.status_table:
        await _write_once(statement, statement.status_table, context)
    else:
        await sql.perform(_options(statement, statement.query), context)
    return None


def _options(statement: Statement, *queries: Any) -> sql.SqlOptions:
    """Several are one transaction."""
    query = (
        queries[0] if len(queries) == 1 else [{"query": each} if isinstance(each, str) else each for each in queries]
    )
    return sql.SqlOptions(query=query, on=statement.on, password=statement.password)


async def _read(statement: Statement, context: Context) -> Any:
    options = _options(statement, "SET TRANSACTION READ ONLY", statement.query)
    options.max_rows = 1 if statement.stores == "first" else None
    source = await sql.open_source(options, context)
    file, _ = await rows.keep(source, context)
    if statement.download:
        await asyncio.to_thread(rows.download, file, source.layout.columns or [], statement.download)
        return None
    if file.size > MAX_VALUE_BYTES:
        raise too_large("the query's result", "Use download_file.")
    return list(rows.read(file)) if statement.stores == "all" else next(rows.read(file), {})


async def _write_once(statement: Statement, table: str, context: Context) -> None:
    """The statement commits together with a row that names it, so that it is not repeated after a crash."""
    await context.shared((_write_once, statement.on, table), lambda: _status_table(statement, table, context))
    id = {"parameters": [f"{context.run_folder.name}/{context.idempotency_key}-{statement.nonce}"]}
    note = {"query": f"INSERT INTO {table} (query_id, created_at, completed_at) VALUES (?, now(), now())", **id}
    try:
        await sql.perform(_options(statement, note, statement.query), context)
    except Failure as failure:
        find = _options(statement, {"query": f"SELECT 1 FROM {table} WHERE query_id = ?", **id})
        if failure.status != _UNIQUE_VIOLATION or not (await sql.perform(find, context))["rows"]:
            raise
        context.log("an earlier attempt has committed this query")


@asynccontextmanager
async def _status_table(statement: Statement, table: str, context: Context) -> AsyncIterator[None]:
    """Makes the table, and forgets what other runs did long ago."""
    old = f"completed_at < now() - {statement.status_seconds} * interval '1 second' AND query_id NOT LIKE ?"
    queries = (
        "SELECT pg_advisory_xact_lock(hashtext('digdag status table'))",  # two that create it at once would collide
        f"CREATE TABLE IF NOT EXISTS {table} ({_STATUS_COLUMNS})",
        {"query": f"DELETE FROM {table} WHERE {old}", "parameters": [f"{context.run_folder.name}/%"]},
    )
    await sql.perform(_options(statement, *queries), context)
    yield
