"""How Kestra's values lie in the home's key-value store, and `kv()`, which reads them."""

import datetime as dt
from collections.abc import Callable
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.kestra.pebble import to_text
from fanfold.templates import HOST
from fanfold.values import Scope

PREFIX = "kestra:"  # of a namespace
_TIMES: dict[str, Callable[[Any], Any]] = {
    "$datetime": dt.datetime.fromisoformat,
    "$date": dt.date.fromisoformat,
    "$timedelta": lambda seconds: dt.timedelta(seconds=seconds),
}


def packed(value: Any) -> Any:
    """The store holds JSON, so a time is wrapped. So is a map that looks like a wrapper."""
    if isinstance(value, dt.date | dt.timedelta):
        return {f"${type(value).__name__}": value.isoformat() if isinstance(value, dt.date) else value.total_seconds()}
    return {"$map": value} if _wrapper(value) else value


def unpacked(value: Any) -> Any:
    if not (kind := _wrapper(value)):
        return value
    return _TIMES[kind](value[kind]) if kind in _TIMES else value[kind]


def _wrapper(value: Any) -> str | None:
    return next((kind for kind in (*_TIMES, "$map") if isinstance(value, dict) and value.keys() == {kind}), None)


def missing(key: str, namespace: str) -> DataError:
    return DataError(f"there is no key {key!r} in the namespace {namespace}. Set it with a kv.Set task.", kind="kv")


def look_up(scope: Scope, key: Any, namespace: Any = None, error_on_missing: Any = True) -> Any:
    """Without a namespace, it looks in the flow's and then in each one above that."""
    from fanfold.storage.key_values import transaction

    scope[HOST].observed()
    place = first = to_text(namespace or scope["flow"]["namespace"])
    while place:
        with transaction(scope[HOST].run_folder, PREFIX + place, writes=False) as store:
            if found := store.get(to_text(key)):
                return unpacked(found.value)
        place = "" if namespace else place.rpartition(".")[0]
    if error_on_missing:
        raise missing(to_text(key), first)
    return None
