"""Where a td operator's work goes: to Treasure Data, or to the connection that `--td-on` names."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fanfold import units
from fanfold.formats.digdag import needed_secrets
from fanfold.formats.digdag.context import Operator
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.fields import one_of
from fanfold.formats.implementations import lacking
from fanfold.formats.inputs import as_int
from fanfold.tasks.sql.treasure import Account, Submission, submissions
from fanfold.templates import Destination

_OR_ELSEWHERE = ", or run on another database with --td-on CONNECTION"


def _priority(value: Any) -> int:
    if not -2 <= (priority := as_int(value)) <= 2:
        raise ValueError(f"{priority} is not between -2 (very low) and 2 (very high).")
    return priority


def _endpoint(value: Any) -> str:
    if not re.fullmatch(r"(https?://)?([\w.-]+|\[[\w:]+\])(:\d+)?/?", text := word(value)):
        raise ValueError("write it as HOST or HOST:PORT.")
    return text


PARSERS: dict[str, Callable[[Any], Any]] = {
    "database": word,
    "endpoint": _endpoint,
    "use_ssl": truth,
    "engine": one_of("presto", "trino", "hive"),
    "priority": _priority,
    "job_retry": units.whole,
}


def setting(options: Options, name: str, default: Any = None) -> Any:
    read = options.setting if name in ("database", "endpoint", "use_ssl") else options.get
    return read(name, PARSERS[name], default)


def database(options: Options) -> str:
    if (name := setting(options, "database")) is None:
        raise options.error("database", "it is required. Set it on the task, or export it in the map 'td'.")
    return str(name)


def needs_the_service(operator: Operator, what: str = "") -> None:
    if operator.context.project.connection:
        key = operator.keys.key
        message = f"only Treasure Data has {what or key}, so it cannot go with --td-on."
        raise lacking(message, key[:-1], operator.keys.at)
    needed_secrets.need(operator, "td.apikey")


def needs_the_key(operator: Operator) -> None:
    if not operator.context.project.connection:
        needed_secrets.need(operator, "td.apikey", advice=_OR_ELSEWHERE)


def account(options: Options) -> Account:
    if not options.optional_secret("td.apikey"):
        advice = f"Put it in the variable FANFOLD_SECRET_TD_APIKEY{_OR_ELSEWHERE}."
        raise options.error("td.apikey", f"this secret is not set. {advice}")
    return Account(
        endpoint=setting(options, "endpoint", ""),
        use_ssl=setting(options, "use_ssl", True),
        apikey=partial(options.secret, "td.apikey"),
    )


def query(options: Options, text: str) -> Submission:
    def first(*names: str) -> str | None:
        return next(filter(None, (options.get(name, str) for name in names)), None)

    engine, connection = setting(options, "engine", "presto"), None
    is_hive = engine == "hive"
    fields = {
        "query": text,
        "priority": setting(options, "priority", 0),
        "retry_limit": setting(options, "job_retry", 0),
        "pool_name": first("hive_pool_name" if is_hive else "presto_pool_name", "pool_name"),
        "engine_version": first(*["hive_engine_version"] * is_hive, "engine_version"),
        "scheduled_time": options.find("session_unixtime"),
    }
    if options.keys.key == "td>":
        connection, url = options.get("result_connection", word), options.source("result_url")
        fields["result"] = url and _result_url(options, url)
        fields["result_connection_settings"] = result_settings(options)
        if fields["result_connection_settings"] and not connection:
            raise options.error("result_settings", "it needs a result_connection.")
    return submissions.query(engine, database(options), fields, connection)


def _result_url(options: Options, source: Any) -> str:
    """In spite of its name, it may be a connector's settings as JSON."""
    pieces = Options(options.keys, options.scope, reveals=True).parts(source)
    is_json = pieces and isinstance(pieces[0], str) and pieces[0].lstrip().startswith("{")
    return options.spliced(pieces, Destination.JSON if is_json else Destination.URL)


def result_settings(options: Options) -> str | None:
    """As JSON."""
    if options.source("result_settings") is None:
        return None
    revealing = Options(options.keys, options.scope, reveals=True)
    return to_text(revealing.value(revealing.members("result_settings", dict)))


class Table(NamedTuple):
    database: str  # empty for the task's own
    name: str

    @classmethod
    def parse(cls, value: Any) -> "Table":
        database, _, name = word(value).rpartition(".")
        if not name or "." in database:
            raise ValueError(f"{value!r} is not a name like table or database.table.")
        return cls(database, name)

    def quoted(self, mark: str = '"') -> str:
        return ".".join(mark + part.replace(mark, mark * 2) + mark for part in self if part)
