"""DuckDB and PostgreSQL queries, on the `sql` task."""

import datetime as dt
from collections.abc import Iterator
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.fields import boolean, one_of
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread, in_zone, write_ion
from fanfold.formats.kestra.tasks.workdir import WorkingDir, input_files, inside, working_dir
from fanfold.plan import Action, Expr, Task
from fanfold.tasks import Context, sql
from fanfold.tasks.base import Altered
from fanfold.templates import Destination
from fanfold.values import Scope

_OLD_FLAGS = {"fetch": "FETCH", "fetchOne": "FETCH_ONE", "store": "STORE"}
_KEYS = ("sql", "url", "username", "password", "parameters", "timeZoneId", "fetchSize", "fetchType", *_OLD_FLAGS)


def duckdb(spec: Spec) -> Action:
    names = spec.takes(*_KEYS, "inputFiles", "outputFiles").parsed("outputFiles", properties.texts) or []

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        folder = WorkingDir(scope, context)
        folder.add(given["inputFiles"])
        text = folder.localise(given["sql"])
        # A database is the user's, and lies beside the flow. All other relative paths are in the working directory.
        on = f"duckdb:{given['url'] and context.folder / given['url']}"
        async with folder.filled():
            output = await _fetch(given | {"sql": text}, on, scope, Altered(context, folder=folder.path))
            written = {name: path for name in names if (path := folder.path / name).is_file()}
            return output | ({"outputFiles": await folder.store(written)} if names else {})

    url = spec.setting("url", lambda value: _after(value, "jdbc:duckdb:").removeprefix(":memory:"), "")
    task = spec.effect(perform, _properties(spec) | {"url": url, "inputFiles": input_files(spec)})

    def request(scope: Scope) -> Any:
        folder = working_dir(scope)
        files = {name: str(inside(folder, name, "outputFiles")) for name in names}
        return task.request({**scope, "workingDir": str(folder), "outputFiles": files})

    return Task(request, task.perform)


def postgresql(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        place, _, query = given["url"].partition("?")
        settings = dict(parse_qsl(query))
        user, password = settings.pop("user", ""), settings.pop("password", None)
        ssl = settings.pop("ssl", "") == "true" or given["ssl"]
        if mode := given["sslMode"] or settings.get("sslmode") or (ssl and "verify-full"):  # as the JDBC driver does
            settings["sslmode"] = mode.lower().replace("_", "-")
        if schema := settings.pop("currentSchema", None):
            settings["options"] = f"-c search_path={schema}"
        user = quote(given["username"] or user, safe="")
        on = f"postgresql://{user and user + '@'}{place}?{urlencode(settings, quote_via=quote)}"
        return await _fetch(given | {"password": given["password"] or password}, on, scope, context)

    spec.takes(*_KEYS, "ssl", "sslMode")
    own = {
        "url": spec.setting("url", lambda value: _after(value, "jdbc:postgresql://"), needed=True),
        "username": spec.text("username"),
        "ssl": spec.setting("ssl", boolean, False),
        "sslMode": spec.text("sslMode"),
    }
    return spec.effect(perform, _properties(spec) | own)


def _after(url: Any, scheme: str) -> str:
    if not to_text(url).startswith(scheme):
        raise ValueError(f"it must start with {scheme}")
    return to_text(url).removeprefix(scheme)


def _properties(spec: Spec) -> dict[str, Expr]:
    old = next((kind for flag, kind in _OLD_FLAGS.items() if spec.flag(flag)), None)
    fetch = spec.setting("fetchType", one_of("NONE", *_OLD_FLAGS.values()), "NONE")
    return {
        "sql": spec.template(spec.need("sql"), "sql", Destination.SQL_TEXT).render,
        "parameters": spec.setting("parameters", properties.mapping),
        "password": spec.credential("password"),
        "zone": spec.setting("timeZoneId", units.zone, dt.UTC),
        "fetch": lowering.constant(old) if old else fetch,
    }


async def _fetch(given: dict[str, Any], on: str, scope: Scope, context: Any) -> dict[str, Any]:
    fetch, zone = given["fetch"], given["zone"]
    options = sql.SqlOptions(
        query=given["sql"],
        on=on,
        password=given["password"],
        parameters=given["parameters"],
        max_rows=1 if fetch == "FETCH_ONE" else None,
    )
    if fetch in ("FETCH", "FETCH_ONE"):
        rows = in_zone((await sql.perform(options, context))["rows"], zone)
        return {"size": len(rows)} | ({"rows": rows} if fetch == "FETCH" else {"row": rows[0] if rows else None})
    chunks: Any = (await sql.open_source(options, context)).chunks

    def read() -> Iterator[list[Any]]:
        with closing(chunks):
            yield from (in_zone(chunk, zone) for chunk in chunks)

    if fetch == "NONE":  # the rows are read all the same, since a query may do its work as it gives them
        await in_thread(context, sum, map(len, read()))
        return {}
    path = context.new_folder() / "rows.ion"
    return {"size": await in_thread(context, write_ion, path, read()), "uri": storage.uri_of(scope, path)}
