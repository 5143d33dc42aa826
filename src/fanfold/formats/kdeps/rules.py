"""`required` and `rules`: what the fields of a request must be like."""

import datetime as dt
import operator
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from fanfold import units
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.inputs import as_float
from fanfold.formats.java_regex import checked
from fanfold.formats.kdeps.language.operators import LIST, equal, field, to_text, whole
from fanfold.values import Scope, is_number

Problem = dict[str, str]
Rule = Callable[[Scope], Iterator[Problem]]


def _like(pattern: str) -> Callable[[Any], Any]:
    return lambda value: isinstance(value, str) and re.fullmatch(pattern, value)


def _is_date(value: Any) -> bool:
    try:
        return bool(dt.datetime.fromisoformat(value))
    except (TypeError, ValueError):
        return False


_TYPES: dict[str, Callable[[Any], Any]] = {
    "string": lambda value: isinstance(value, str),
    "integer": lambda value: type(whole(value)) is int,
    "number": is_number,
    "boolean": lambda value: isinstance(value, bool),
    "array": lambda value: isinstance(value, LIST),
    "object": lambda value: isinstance(value, dict),
    "email": _like(r"[^@\s]+@[^@\s.]+(\.[^@\s.]+)+"),
    "url": _like(r"https?://[^\s/?#]+([/?#]\S*)?"),
    "uuid": _like(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"),
    "date": _is_date,
}


def _choices(written: Any) -> list[Any]:
    if not isinstance(written, list):
        raise ValueError("write the allowed values as a list.")
    return written


def _length(kind: Any, holds: Callable[[int, int], bool]) -> Callable[[Any, int], bool]:
    return lambda value, limit: not isinstance(value, kind) or holds(len(value), limit)


# By key: how its limit is read, whether a value keeps to it, and what a value must be.
_LIMITS: dict[str, tuple[Callable[[Any], Any], Callable[[Any, Any], Any], str]] = {
    "type": (one_of(*_TYPES), lambda value, name: _TYPES[name](value), "be of type {}"),
    "min": (as_float, lambda value, least: not is_number(value) or value >= least, "be at least {}"),
    "max": (as_float, lambda value, most: not is_number(value) or value <= most, "be at most {}"),
    "minLength": (units.whole, _length(str, operator.ge), "have at least {} characters"),
    "maxLength": (units.whole, _length(str, operator.le), "have at most {} characters"),
    "minItems": (units.whole, _length(LIST, operator.ge), "have at least {} items"),
    "maxItems": (units.whole, _length(LIST, operator.le), "have at most {} items"),
    "pattern": (lambda text: checked(text).pattern, lambda value, like: re.search(like, to_text(value)), "match {}"),
    "enum": (_choices, lambda value, choices: any(equal(value, each) for each in choices), "be one of {}"),
}


def problem(name: str, kind: str, message: str) -> Problem:
    return {"field": name, "type": kind, "message": message}


def missing(name: str) -> Problem:
    return problem(name, "required", f"field '{name}' is required")


def lower_rules(validations: Fields) -> list[Rule]:
    at, by_name = validations.position("rules"), validations.map("fields")
    listed = [Fields(rule, at, "a rule") for rule in validations.list("rules")]
    return [
        *(partial(_required, str(name)) for name in validations.list("required")),
        *(_rule(str(rule.need("field")), rule) for rule in listed),
        *(_rule(str(name), by_name.map(name)) for name in by_name.source),
    ]


def _find(scope: Scope, name: str) -> Any:
    found = (field(scope["request"][part], name) for part in ("body", "query", "headers"))
    return next((value for value in found if value is not None), None)


def _required(name: str, scope: Scope) -> Iterator[Problem]:
    if _find(scope, name) in (None, "", [], {}):
        yield missing(name)


def _rule(name: str, rule: Fields) -> Rule:
    rule.only(("field", "message", *_LIMITS))
    limits = {key: rule.parsed(key, read) for key, (read, _, _) in _LIMITS.items() if key in rule}

    def check(scope: Scope) -> Iterator[Problem]:
        if (value := _find(scope, name)) is None:
            return
        is_form = "form" in scope["request"]["headers"].get("Content-Type", "")
        if isinstance(value, str) and (is_form or field(scope["input"], name) is None):
            value = _from_text(value, limits.get("type"))
        for key, limit in limits.items():
            _, keeps, must = _LIMITS[key]
            if not keeps(value, limit):
                message = rule.get("message", f"field '{name}' must {must.format(to_text(limit))}")
                yield problem(name, str(limits.get("type", key)), str(message))
                return

    return check


def _from_text(text: str, kind: object) -> Any:
    """A query, a header or a form can hold only text."""
    if kind in ("integer", "number") and re.fullmatch(r"-?\d{1,100}(\.\d+)?", text):
        return float(text)
    return {"true": True, "false": False}.get(text, text) if kind == "boolean" else text
