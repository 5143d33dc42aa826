"""What an expression can look up: the iteration, `set` values, outputs and the request."""

import datetime as dt
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from fanfold.errors import DataError, suggest
from fanfold.formats.kdeps.language.operators import field, to_text
from fanfold.templates import HOST
from fanfold.values import CREDENTIAL, Scope

# Keys of the scope that are no valid names, so that no expression reads them.
RUN = "<run>"
ALL = "<all>"  # the items of the innermost fan-out
READABLE = "<readable>"  # by source, the only names that the resource may read
# This one and the outputs are kept in `steps`, of which each item has its own copy.
ITEM_VALUES = "<values>"


class RunFacts(NamedTuple):
    files: list[dict[str, Any]]
    ip: str
    env: Mapping[str, str]
    remembers: bool  # reading the run's memory costs a commit, so it is read only if something writes it


def output_key(id: str) -> str:
    return f"={id}"


def state_key(id: str) -> str:
    """Of how a resource ended: success, warning (something in it failed) or skipped."""
    return f"?{id}"


def timestamp() -> str:
    return dt.datetime.now(dt.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


ITERATION: dict[str, Callable[[Scope], Any]] = {
    "item": lambda scope: scope["item"],
    "current": lambda scope: scope["item"],
    "prev": lambda scope: scope[ALL][scope["index"] - 1] if scope["index"] else None,
    "next": lambda scope: field(scope[ALL], scope["index"] + 1),
    "index": lambda scope: scope["index"],
    "count": lambda scope: len(scope[ALL]),
    "all": lambda scope: scope[ALL],
}


def iteration(scope: Scope, name: str) -> Any:
    if name in ITERATION and "item" in scope:
        return ITERATION[name](scope)
    return field(scope["steps"].get(ITEM_VALUES), name)


def output(scope: Scope, id: str) -> Any:
    return scope["steps"].get(output_key(id))


def output_of(id: str) -> Callable[[Scope], Any]:
    key = output_key(id)
    return lambda scope: scope["steps"].get(key)


def info(scope: Scope, name: str) -> Any:
    if name in ("timestamp", "current_time"):
        scope[HOST].observed()
        return timestamp()
    if name in ("name", "version", "description"):
        return scope["workflow"]["metadata"].get(name)
    if name in ("method", "path"):
        return scope["request"][name]
    return scope[HOST].run_id if name == "ID" else scope[RUN].ip if name == "IP" else None


def _from_request(part: str, limit: str) -> Callable[[Scope, str], Any]:
    def read(scope: Scope, name: str) -> Any:
        allowed = scope.get(READABLE, {}).get(limit)
        if allowed and (name.lower() if part == "headers" else name) not in allowed:
            return None
        return field(scope["request"][part], name)

    return read


SOURCES: dict[str, Callable[[Scope, str], Any]] = {
    "item": iteration,
    "memory": lambda scope, name: scope[HOST].recall(name) if scope[RUN].remembers else None,
    "output": output,
    "param": _from_request("query", "params"),
    "body": _from_request("body", "params"),
    "header": _from_request("headers", "headers"),
    "info": info,
}


def _search(sources: Mapping[str, Callable[[Scope, str], Any]], scope: Scope, name: Any, otherwise: Any = None) -> Any:
    """`otherwise` names the one source to look in, or else is a default."""
    name = to_text(name)
    if isinstance(otherwise, str) and otherwise in sources:
        return sources[otherwise](scope, name)
    for read in sources.values():
        if (value := read(scope, name)) is not None:
            return value
    return otherwise


get = partial(_search, SOURCES)
input_ = partial(_search, {name: SOURCES[name] for name in ("param", "header", "body")})


def set_(scope: Scope, name: Any, value: Any, lasts: str = "memory") -> bool:
    if lasts == "item":
        keep_for_item(scope, {to_text(name): value})
    elif lasts == "memory":
        scope[HOST].keep(to_text(name), value)
    else:
        raise DataError(f"a value cannot be set for {lasts!r}. {suggest(lasts, ('item', 'memory'), 'places')}")
    return True


def keep_for_item(scope: Scope, values: Mapping[str, Any]) -> None:
    steps = scope["steps"]
    steps[ITEM_VALUES] = {**steps.get(ITEM_VALUES, {}), **values}  # a new map: the old one may be the outer item's


def env(scope: Scope, name: str) -> str:
    scope[HOST].observed()
    value: str = scope[RUN].env.get(name, os.environ.get(name, ""))
    if value and CREDENTIAL.fullmatch(name):  # this is how a KDeps workflow reads a secret
        if name in scope[RUN].env:
            scope[HOST].hide(value)
        else:
            scope[HOST].secret(name)  # masked, and stored only as a reference
    return value


def ctx(scope: Scope, name: str) -> Any:
    return scope[RUN].files if name == "files" else get(scope, name)
