"""Where a td operator's work goes: to Treasure Data, or to the connection that `--td-on` names."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fanfold import units
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.fields import one_of
from fanfold.formats.inputs import as_int
from fanfold.tasks.sql.treasure import Account, JobOptions
from fanfold.templates import Destination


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
    "engine": one_of("presto", "hive"),
    "priority": _priority,
    "job_retry": units.whole,
}


def setting(options: Options, name: str, default: Any = None) -> Any:
    secret = options.open_secret(f"td.{name}") if name in ("database", "endpoint", "use_ssl") else None
    try:
        return PARSERS[name](secret) if secret else options.get(name, PARSERS[name], default)
    except ValueError as error:
        raise options.error(f"the secret td.{name}", error) from None


def database(options: Options) -> str:
    if (name := setting(options, "database")) is None:
        raise options.error("database", "it is required. Set it on the task, or export it in the map 'td'.")
    return str(name)


def account(options: Options) -> dict[str, Any]:
    """The fields of an `Account`."""
    if not options.optional_secret("td.apikey"):
        advice = "Put it in the variable FANFOLD_SECRET_TD_APIKEY, or run on another database with --td-on CONNECTION."
        raise options.error("td.apikey", f"this secret is not set. {advice}")
    return {
        "endpoint": setting(options, "endpoint", Account().endpoint),
        "use_ssl": setting(options, "use_ssl", True),
        "apikey": partial(options.secret, "td.apikey"),
    }


def job(options: Options, query: str) -> JobOptions:
    def first(*names: str) -> str | None:
        return next(filter(None, (options.get(name, str) for name in names)), None)

    engine, result = setting(options, "engine", "presto"), options.source("result_url")
    revealing = Options(options.keys, options.scope, reveals=True)
    return JobOptions(
        query=query,
        database=database(options),
        engine=engine,
        priority=setting(options, "priority", 0),
        retry_limit=setting(options, "job_retry", 0),
        pool_name=first(f"{engine}_pool_name", "pool_name"),
        engine_version=first(*["hive_engine_version"] * (engine == "hive"), "engine_version"),
        scheduled_time=options.find("session_unixtime"),
        result=revealing.into(Destination.URL, result) if result and options.keys.key == "td>" else None,
        **account(options),
    )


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
