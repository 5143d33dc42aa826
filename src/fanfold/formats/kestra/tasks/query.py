"""The JDBC tasks, on the `sql` task."""

import datetime as dt
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from fanfold import sources, units
from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import NeverFires, Spec
from fanfold.formats.kestra.tasks.databases import Given, destination, has_transactions, on_database
from fanfold.formats.kestra.tasks.files import in_thread, in_zone, stored, write_ion
from fanfold.formats.kestra.triggers import Lowered
from fanfold.plan import Action, Expr, Poll, Task, Value
from fanfold.tasks import Context, sql
from fanfold.values import File, Scope

_OLD_FLAGS = {"fetch": "FETCH", "fetchOne": "FETCH_ONE", "store": "STORE"}
FETCH_KEYS = ("fetchType", *_OLD_FLAGS)
_KEYS = ("sql", "parameters", "fetchSize", *FETCH_KEYS)
_COPY_TEXTS = {"delimiter": "DELIMITER", "nullString": "NULL", "quote": "QUOTE", "escape": "ESCAPE"}
_COPY_TEXTS["encoding"] = "ENCODING"
_COPY_COLUMNS = {"forceQuote": "FORCE_QUOTE", "forceNotNull": "FORCE_NOT_NULL", "forceNull": "FORCE_NULL"}
_COPY_KEYS = ("table", "columns", "format", "header", *_COPY_TEXTS, *_COPY_COLUMNS)


def query(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        if given["after"]:
            options = _options(given)
            options.query, options.transaction = [given["sql"], given["after"]], together
            *results, _ = await sql.perform_each(options, context)
            fetched = [each["rows"] for each in results if each["columns"]]
            return await _shaped(fetched[0] if fetched else [], given, scope, context)
        if given["fetch"] in ("FETCH", "FETCH_ONE"):
            return await _shaped((await sql.perform(_options(given), context))["rows"], given, scope, context)
        chunks: Any = (await sql.open_source(_options(given), context)).chunks

        def read() -> Iterator[list[Any]]:
            with closing(chunks):
                yield from (in_zone(chunk, given["zone"]) for chunk in chunks)

        if given["fetch"] == "STORE":
            return await _store(read(), scope, context)
        await in_thread(context, sum, map(len, read()))  # a query may do its work as it gives its rows
        return {}

    together = has_transactions(spec)
    own = _properties(spec) | {"after": spec.value("afterSQL", into=destination(spec))}
    return on_database(spec, work, own, *_KEYS, "afterSQL")


def queries(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        options = _options(given)
        options.transaction = None if given["transaction"] else False
        results = [each["rows"] for each in await sql.perform_each(options, context) if each["columns"]]
        return {"outputs": [await _shaped(rows, given, scope, context) for rows in results]}

    own = _properties(spec) | {"transaction": spec.setting("transaction", boolean, True)}
    return on_database(spec, work, own, *_KEYS, "transaction")


def trigger(spec: Spec, **common: Any) -> Lowered:
    return polling(spec, query, **common)


def polling(spec: Spec, lower: Callable[[Spec], Action], **common: Any) -> Lowered:
    """Each time that its query gives rows is a new version of one object, which starts a run."""
    spec.common = (*spec.common, "interval")
    fetch = spec.source.setdefault("fetchType", "FETCH")
    if fetch not in ("FETCH", "FETCH_ONE") or any(map(spec.get, ("store", "outputDbFile", "outputFiles"))):
        raise NeverFires("it can only fetch rows, and store no file.", spec.position("type"))
    task = lower(spec)
    assert isinstance(task, Task)

    async def perform(request: Any, context: Context) -> dict[str, Any]:
        output = await task.perform(request, context)
        return {"objects": [{"key": "rows", "etag": os.urandom(8).hex(), "output": output}] if output["size"] else []}

    poll = Poll(
        interval_seconds=spec.parsed("interval", units.duration) or 60,
        request=lambda scope: task.request({**spec.flow.constants, **scope, "idempotency_key": "trigger"}),
        perform=perform,
        **common,
    )
    return poll, Value(lambda scope: scope["trigger"]["objects"][0]["output"])


def fetch_type(spec: Spec) -> Expr:
    old = next((kind for flag, kind in _OLD_FLAGS.items() if spec.flag(flag)), None)
    fetch = spec.setting("fetchType", one_of("NONE", *_OLD_FLAGS.values()), "NONE")
    return lowering.constant(old) if old else fetch


def _properties(spec: Spec) -> dict[str, Expr]:
    return {
        "sql": spec.template(spec.need("sql"), "sql", destination(spec)).render,
        "parameters": spec.setting("parameters", properties.mapping),
        "zone": spec.setting("timeZoneId", units.zone, dt.UTC),
        "fetch": fetch_type(spec),
    }


def _options(given: Given) -> sql.SqlOptions:
    most = 1 if given["fetch"] == "FETCH_ONE" else None
    return _on(given, given["sql"], parameters=given["parameters"], max_rows=most)


def _on(given: Given, query: Any, **others: Any) -> sql.SqlOptions:
    return sql.SqlOptions(query=query, on=given["on"], password=given["password"], **others)


async def _shaped(rows: list[Any], given: Given, scope: Scope, context: Context) -> Given:
    rows = in_zone(rows, given["zone"])
    match given["fetch"]:
        case "FETCH":
            return {"size": len(rows), "rows": rows}
        case "FETCH_ONE":
            return {"size": len(rows), "row": rows[0] if rows else None}
        case "STORE":
            return await _store(iter([rows]), scope, context)
    return {}


async def _store(chunks: Iterator[list[Any]], scope: Scope, context: Context) -> Given:
    path = context.new_folder() / "rows.ion"
    return {"size": await in_thread(context, write_ion, path, chunks), "uri": storage.uri_of(scope, path)}


def batch(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        text, columns, counts = given["sql"], given["columns"], {"rowCount": 0, "updatedCount": 0}
        if not text:
            empty = _on(given, f"SELECT * FROM {given['table']} WHERE 1 = 0")
            columns = columns or (await sql.perform(empty, context))["columns"]
            names = given["columns"] and f"({', '.join(columns)})"
            text = f"INSERT INTO {given['table']} {names or ''} VALUES ({', '.join('?' * len(columns))})"
        path = await in_thread(context, given["from"].path)
        records = chain.from_iterable(sources.read_file(path, format="ion", name=given["from"].name).chunks)
        while chunk := await in_thread(context, list[Any], islice(records, given["chunk"])):
            each = [{"query": text, "parameters": _row(record, columns)} for record in chunk]
            counts["updatedCount"] += sum(one["count"] for one in await sql.perform_each(_on(given, each), context))
            counts["rowCount"] += len(chunk)
        return counts

    if "sql" not in spec:
        spec.need("table")
    own = {"from": stored(spec, "from"), "chunk": spec.setting("chunk", units.count, 1000), **_names(spec)}
    return on_database(spec, work, own, *own)


def _row(record: Any, columns: list[str]) -> list[Any]:
    if not isinstance(record, dict | list):
        raise DataError(f"a record of a Batch is a map or a list, not {to_text(record)[:80]!r}.")
    if isinstance(record, list):
        return record
    return [record.get(name) for name in columns] if columns else list(record.values())


def _names(spec: Spec) -> dict[str, Expr]:
    """The properties that are SQL."""
    return {key: spec.value(key, into=destination(spec)) for key in ("sql", "table")} | {
        "columns": _columns(spec, "columns")
    }


def _columns(spec: Spec, key: str) -> Expr:
    renders = [spec.template(name, key, destination(spec)).render for name in spec.list(key)]
    return lambda scope: [render(scope) for render in renders]


def copy_in(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        file = File.at(await in_thread(context, given["from"].path))
        return {"rowCount": (await sql.perform(_on(given, _copy(given, "FROM STDIN"), stdin=file), context))["count"]}

    spec.need("table")
    return on_database(spec, work, _copy_properties(spec) | {"from": stored(spec, "from")}, *_COPY_KEYS, "from")


def copy_out(spec: Spec) -> Action:
    async def work(given: Given, scope: Scope, context: Context) -> Given:
        output = await sql.perform(_on(given, _copy(given, "TO STDOUT")), context)
        return {"uri": storage.uri_of(scope, output["file"]), "rowCount": output["count"]}

    if "sql" not in spec:
        spec.need("table")
    return on_database(spec, work, _copy_properties(spec), *_COPY_KEYS, "sql")


def _copy_properties(spec: Spec) -> dict[str, Expr]:
    return {
        **_names(spec),
        **{key: spec.text(key) for key in _COPY_TEXTS},
        **{key: _columns(spec, key) for key in _COPY_COLUMNS},
        "format": spec.setting("format", one_of("TEXT", "CSV", "BINARY"), "TEXT"),
        "header": spec.setting("header", boolean, False),
    }


def _copy(given: Given, direction: str) -> dict[str, Any]:
    def listed(names: list[str]) -> str:
        return "*" if names == ["*"] else f"({', '.join(names)})" if names else ""

    texts = {key: given[key] for key in _COPY_TEXTS if given[key] is not None}
    options = [f"FORMAT {given['format']}", *["HEADER"] * given["header"], *(f"{_COPY_TEXTS[k]} :{k}" for k in texts)]
    options += [f"{word} {listed(given[key])}" for key, word in _COPY_COLUMNS.items() if given[key]]
    what = (
        f"({given['sql'].rstrip().removesuffix(';')}\n)" if given["sql"] else given["table"] + listed(given["columns"])
    )
    return {"query": f"COPY {what} {direction} WITH ({', '.join(options)})", "parameters": texts}
