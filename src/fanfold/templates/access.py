"""Reading names, fields and indexes. No Python attribute is reachable but those listed here."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, NoReturn

from fanfold.errors import DataError, suggest
from fanfold.templates.host import HOST
from fanfold.values import File, LazyList, Scope, type_name

MISSING: Any = object()

# A larger map is a look-up table, not a record: searching it on each miss would make an item's cost grow with it.
_WIDEST_RECORD = 1000
_SEPARATORS = re.compile(r"[\s_-]+")
_ROWS_ADVICE = " It is a file. For the rows of a glob's files, set --rows, or `rows: true` beside `glob`."
_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond")
_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    File: File.FIELDS,
    dt.datetime: _DATE + _TIME,
    dt.date: _DATE,
    dt.time: _TIME,
    dt.timedelta: ("days", "seconds", "microseconds"),
}


class Miss(Exception):
    """Something that is not there. Most misses end in a default, so the message is only made on demand."""

    def __init__(self, message: Callable[[], str]) -> None:
        self.message = message

    def __str__(self) -> str:
        return self.message()


def attempt(evaluate: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return evaluate(*arguments)
    except Miss:
        return MISSING


def find_field(mapping_keys: Iterable[Any], name: str) -> str | None:
    """The key that is `name`, or else the only one that differs just in case, outer spaces or separators."""
    return _find(tuple(mapping_keys), name)


@lru_cache(maxsize=512)
def _find(keys: tuple[Any, ...], name: str) -> str | None:
    if name in keys:
        return name
    wanted = _fold(name)
    matches = [key for key in keys if isinstance(key, str) and _fold(key) == wanted]
    return matches[0] if len(matches) == 1 else None


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return _SEPARATORS.sub("_", name.strip().casefold())


def field(value: Any, key: Any, label: str = "the value") -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        if key in value:
            return value[key]
        if type(key) is str and len(value) <= _WIDEST_RECORD and (found := _find(tuple(value), key)) is not None:
            return value[found]
        raise no_field(label, key, value)
    if isinstance(key, int) and isinstance(value, (list, str, LazyList)):
        size = len(value)
        if -size <= key < size:
            return value[key % size]
        raise Miss(lambda: f"{label} has no index {key}: its length is {size}.")
    for kind, names in _ATTRIBUTES.items():
        if isinstance(value, kind):
            if key in names:
                return getattr(value, key)
            raise no_field(label, key, names, _ROWS_ADVICE if kind is File and label == "item" else "")
    raise Miss(lambda: f"{label} is {type_name(value)}, which has no field {key!r}.{_advice(value, key)}")


def no_field(label: str, key: Any, known: Collection[Any], advice: str = "") -> Miss:
    return Miss(lambda: f"{label} has no field {key!r}. {suggest(key, known, 'fields')}{advice}")


def _advice(value: Any, key: Any) -> str:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return " If it is JSON, parse it with `| fromjson`."
    if isinstance(value, str) and key in _ATTRIBUTES[File]:
        return " If it names a file, use `file(...)`, or read the source with the format `paths`."
    if isinstance(value, list | LazyList):
        if key in ("length", "size", "count"):
            return " Use `| length`."
        return f" Pick a member by number, or the field of each with `| map(attribute={key!r})`."
    return ""


def unknown(scope: Scope, name: str) -> NoReturn:
    raise Miss(lambda: f"unknown name {name!r}. {suggest(name, scope.keys() - {HOST})}")


def members(value: Any) -> Iterable[Any]:
    """The value, if one can loop over it."""
    if not isinstance(value, Iterable):
        raise DataError(f"expected a list, but got {type_name(value)}.")
    return value
