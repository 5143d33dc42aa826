"""The methods that may be called. None changes its value, or leads to a Python object."""

import datetime as dt
from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold.errors import DataError
from fanfold.templates.access import MISSING, attempt, field
from fanfold.templates.jinja.lists import LIST_FILTERS, as_map
from fanfold.templates.tree import Function
from fanfold.values import LazyList, type_name

_ALLOWED: dict[Any, str] = {
    str: "capitalize casefold center endswith find isalnum isalpha isdecimal isdigit islower isnumeric isspace "
    "isupper join ljust lower lstrip partition removeprefix removesuffix replace rfind rjust rpartition rsplit "
    "rstrip split splitlines startswith strip swapcase title upper zfill",
    str | list | LazyList: "count index",
    dt.date | dt.time: "strftime isoformat",
    dt.date: "weekday isoweekday",
    dt.datetime: "date time timestamp",
    dt.timedelta: "total_seconds",
    bytes: "decode hex",
}


def _method(kind: Any, name: str) -> Callable[..., Any]:
    def call(value: Any, *arguments: Any, **named: Any) -> Any:
        if not isinstance(value, kind):
            advice = " `| string` turns it into text." if isinstance("", kind) else ""
            raise DataError(f"{type_name(value)} has no method {name}().{advice}")
        if name in ("startswith", "endswith"):
            arguments = tuple(tuple(each) if isinstance(each, list) else each for each in arguments)
        result = getattr(value, name)(*arguments, **named)
        return list(result) if isinstance(result, tuple) else result

    return call


def _get(value: Any, key: Any, default: Any = None) -> Any:
    found = attempt(partial(field, as_map(value), key))
    return default if found is MISSING else found


METHODS = {
    **{name: Function(_method(kind, name)) for kind, names in _ALLOWED.items() for name in names.split()},
    **{name: LIST_FILTERS[name] for name in ("items", "keys", "values")},
    "get": Function(_get),
}
