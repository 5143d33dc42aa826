"""JSONata, the query language for JSON."""

import json
import re
import threading
from decimal import Decimal
from functools import lru_cache
from typing import Any

from fanfold.errors import DataError, require
from fanfold.templates.host import HOST
from fanfold.values import Scope, to_json, to_text

_LONGEST_MILLISECONDS = 60_000  # for one value. A recursion without end needs no stack, so nothing else stops it
_VARIES = re.compile(r"\$(now|millis|random|shuffle|eval)\b")


class _Number(float):
    """JSONata computes with doubles. One that it only passes on keeps its digits."""

    written: str


def compiled(expression: str) -> Any:
    return _compiled(str(expression), threading.get_ident())


@lru_cache(maxsize=256)
def _compiled(expression: str, thread: int) -> Any:
    """For one thread, since the library keeps the state of an evaluation in the expression."""
    library = require("jsonata", "jsonata")
    try:
        return library.Jsonata(expression)
    except library.JException as error:
        raise DataError(f"the JSONata expression is not valid: {error}.", kind="jsonata") from None


def evaluate(value: Any, expression: str) -> Any:
    """Null if nothing matches."""
    query = compiled(expression)
    bounds = query.create_frame()
    bounds.set_runtime_bounds(_LONGEST_MILLISECONDS, None)
    try:
        return _plain(query.evaluate(json.loads(to_json(value), parse_float=_number), bounds))
    except Exception as error:  # the library lets Python's own errors out too
        raise DataError(f"JSONata: {error}.", kind="jsonata") from None


def filter(scope: Scope, value: Any, expression: Any) -> Any:
    if _VARIES.search(expression := to_text(expression)):
        scope[HOST].observed()
    return evaluate(value, expression)


def _number(written: str) -> float:
    if repr(number := float(written)) == written:
        return number
    kept = _Number(written)
    kept.written = written
    return kept


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if not isinstance(value, str | int | float | None):
        raise ValueError("the result is a function, not a value")
    return Decimal(value.written) if isinstance(value, _Number) else value
