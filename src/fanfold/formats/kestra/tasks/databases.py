"""From a task's JDBC URL to a connection of the `sql` task."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from fanfold.errors import DataError, WorkflowError
from fanfold.formats.fields import boolean
from fanfold.formats.kestra import properties, storage, types
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import NeverFires, Spec
from fanfold.formats.kestra.tasks.jdbc_urls import JDBC, Address
from fanfold.formats.kestra.tasks.workdir import OWN, WorkingDir, in_working_dir, staged_files
from fanfold.plan import Action, Expr
from fanfold.tasks import Context
from fanfold.tasks.base import Altered
from fanfold.tasks.resources import Resources
from fanfold.tasks.sql.drivers import driver_for
from fanfold.templates import Destination
from fanfold.values import Scope

Given = dict[str, Any]
Work = Callable[[Given, Scope, Any], Awaitable[Given]]  # `given` has `on` and `password`

_KEYS = ("url", "username", "password", "timeZoneId", "connectionPooling", "connectionPoolSize")
_SECRET = ("password", "privateKey", "privateKeyPassword")
_FILES = {"duckdb": "databaseUri", "sqlite": "sqliteFile"}  # with the property that brings a stored database
# Settings of the Java drivers that change nothing about what a query does here.
_JAVA_ONLY = (
    *("allowPublicKeyRetrieval", "allowMultiQueries", "autoReconnect", "characterEncoding", "useUnicode"),
    *("rewriteBatchedStatements", "reWriteBatchedInserts", "useCursorFetch", "prepareThreshold", "ApplicationName"),
)


def on_database(spec: Spec, work: Work, own: Mapping[str, Expr], *keys: str) -> Action:
    """`keys` are those that the kind of task takes, on any database."""
    name = _name(spec)
    return (_in_file if name in _FILES else _with_driver if name in JDBC else _on_server)(
        spec, name, work, own, (*_KEYS, *keys)
    )


def destination(spec: Spec) -> Destination:
    name = _name(spec)
    backslashes = JDBC[name].backslashes if name in JDBC else name in ("mysql", "mariadb")
    return Destination.MYSQL_TEXT if backslashes else Destination.SQL_TEXT


def has_transactions(spec: Spec) -> bool:
    name = _name(spec)
    return driver_for(JDBC[name].scheme).has_transactions if name in JDBC else name != "trino"


def need_driver(spec: Spec, scheme: str) -> None:
    try:
        driver_for(scheme).load()
    except DataError as error:
        raise _obstacle(spec)(str(error), spec.position("type")) from None


def _obstacle(spec: Spec) -> type[WorkflowError]:
    return NeverFires if spec.around.in_trigger else WorkflowError


def _name(spec: Spec) -> str:
    return types.canonical(str(spec.get("type"))).split(".")[1]


def _in_file(spec: Spec, name: str, work: Work, own: Mapping[str, Expr], keys: tuple[str, ...]) -> Action:
    spec.takes(*keys, "inputFiles", "outputFiles", "outputDbFile", _FILES[name])
    names, keeps = spec.parsed("outputFiles", properties.texts) or [], spec.flag("outputDbFile")
    copy = f"{OWN}/database.{name}"

    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        folder = WorkingDir(scope, context)
        await folder.add(given["files"])
        if given["stored"]:
            folder.write(copy, storage.find(scope, given["stored"], _FILES[name]))
        private = keeps or given["stored"]
        # A database is the user's, and lies beside the flow. All other relative paths are in the working directory.
        on = f"{name}:{folder.path / copy if private else given['url'] and context.folder / given['url']}"
        given = given | {"on": on, "password": None, "sql": given["sql"] and folder.localise(given["sql"])}
        async with folder.filled(OWN):
            async with Resources() as closing:  # a private database is whole only once it is closed
                shared = closing.get if private else context.shared
                output = await work(given, scope, Altered(context, folder=folder.path, shared=shared))
            if names:
                output["outputFiles"] = await folder.store({n: p for n in names if (p := folder.path / n).is_file()})
            if keeps:
                output["databaseUri"] = (await folder.store({copy: folder.path / copy}))[copy]
        return output

    def path(url: Any) -> str:
        if (rest := _after(url, f"jdbc:{name}:")).startswith(("md:", "motherduck:")):
            raise ValueError("MotherDuck is not supported. Your own function can stand in for the task: --implement.")
        return rest.removeprefix(":memory:")

    where = {"url": spec.setting("url", path, ""), "stored": spec.text(_FILES[name]), "files": staged_files(spec)}
    return in_working_dir(spec.effect(perform, {**own, **where}), names)


def _on_server(spec: Spec, name: str, work: Work, own: Mapping[str, Expr], keys: tuple[str, ...]) -> Action:
    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        place, _, query = given["url"].partition("?")
        settings = {key: value for key, value in parse_qsl(query) if key not in _JAVA_ONLY}
        user, password = settings.pop("user", ""), settings.pop("password", None)
        {"postgresql": _postgres_settings, "trino": _trino_settings}.get(name, _mysql_settings)(settings, given)
        user = quote(given["username"] or user, safe="")
        on = f"{name}://{user and user + '@'}{place}?{urlencode(settings, quote_via=quote)}"
        return await work(given | {"on": on, "password": given["password"] or password}, scope, context)

    spec.takes(*keys, *(("ssl", "sslMode") if name == "postgresql" else ()))
    where = {
        "url": spec.setting("url", lambda value: _after(value, f"jdbc:{name}://"), needed=True),
        "username": spec.text("username"),
        "password": spec.credential("password"),
        "ssl": spec.setting("ssl", boolean, False),
        "sslMode": spec.text("sslMode"),
    }
    return spec.effect(perform, {**own, **where})


def _with_driver(spec: Spec, name: str, work: Work, own: Mapping[str, Expr], keys: tuple[str, ...]) -> Action:
    jdbc = JDBC[name]

    async def perform(given: Given, scope: Scope, context: Context) -> Given:
        host, path, in_url = given["url"]
        in_task = {setting: value for setting in names.values() if (value := given[f"jdbc.{setting}"]) is not None}
        # Kestra leaves SQL Server's TLS to the URL. In all else, the Java drivers prefer the task's properties.
        kept = {key: in_url[key] for key in jdbc.properties.values() if key in in_url and name == "sqlserver"}
        on, password = jdbc.connection(Address(host, path, in_url | in_task | kept))
        return await work(given | {"on": on, "password": password}, scope, context)

    names = {"username": "user", "password": "password", **jdbc.properties}
    spec.takes(*keys, *jdbc.properties)
    try:
        where = {"url": spec.setting("url", lambda url: list(jdbc.parse(to_text(url))), needed=True)}
    except WorkflowError as error:
        raise _obstacle(spec)(error.reason, error.at) from None
    need_driver(spec, jdbc.scheme)
    for key, setting in names.items():
        where[f"jdbc.{setting}"] = spec.credential(key) if key in _SECRET else spec.text(key)
    return spec.effect(perform, {**own, **where})


def _postgres_settings(settings: dict[str, str], given: Given) -> None:
    ssl = settings.pop("ssl", "") == "true" or given["ssl"]
    if mode := given["sslMode"] or settings.get("sslmode") or (ssl and "verify-full"):  # as the JDBC driver does
        settings["sslmode"] = mode.lower().replace("_", "-")
    if schema := settings.pop("currentSchema", None):
        settings["options"] = f"-c search_path={schema}"


def _mysql_settings(settings: dict[str, str], given: Given) -> None:
    old = {"true": "required", "false": "disabled"}.get(settings.pop("useSSL", ""))
    if mode := settings.pop("sslMode", old):
        mariadb = {
            "disable": "disabled",
            "trust": "required",
            "verify-ca": "verify_ca",
            "verify-full": "verify_identity",
        }
        settings["ssl_mode"] = mariadb.get(mode.lower(), mode.lower())
    if settings.get("serverTimezone") == "UTC":
        del settings["serverTimezone"]


def _trino_settings(settings: dict[str, str], given: Given) -> None:
    if "SSL" in settings:
        settings["ssl"] = settings.pop("SSL")
    if settings.get("SSLVerification") in ("FULL", "NONE"):
        settings["verify"] = str(settings.pop("SSLVerification") == "FULL")


def _after(url: Any, scheme: str) -> str:
    if not to_text(url).startswith(scheme):
        raise ValueError(f"it must start with {scheme}")
    return to_text(url).removeprefix(scheme)
