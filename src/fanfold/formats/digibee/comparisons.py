"""How JSON values compare in filters and functions. Unlike in Python, true is never 1."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from fanfold.json_parser import parse_number
from fanfold.templates.access import MISSING
from fanfold.values import is_number

_NUMERAL = re.compile(r"\s*[-+]?(?:(\d{1,4000})|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", re.ASCII)


def as_number(value: Any) -> int | float | Decimal | None:
    """The number that the value is, or that it spells."""
    if isinstance(value, str) and (found := _NUMERAL.fullmatch(value)):
        return int(value) if found[1] else parse_number(value)
    return value if is_number(value) else None


def same(left: Any, right: Any) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(member, right[key]) for key, member in left.items())
    return left is not MISSING and left == right and (type(left) is bool) == (type(right) is bool)


def _alike(left: Any, right: Any) -> bool:
    return as_number(left) == as_number(right) if is_number(left) or is_number(right) else same(left, right)


def _ordered(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: (
        ((is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)))
        and holds(left, right)
    )


def _among(value: Any, members: Any) -> bool:
    return isinstance(members, list) and any(_alike(value, member) for member in members)


def _contains(whole: Any, part: Any) -> bool:
    return part in whole if isinstance(whole, str) and isinstance(part, str) else _among(part, whole)


def _of_lists(holds: Callable[[list[bool]], bool]) -> Callable[[Any, Any], bool]:
    return lambda left, right: (
        isinstance(left, list) and isinstance(right, list) and holds([_among(member, right) for member in left])
    )


def _matches(value: Any, pattern: re.Pattern[str]) -> bool:
    return (isinstance(value, str) or is_number(value)) and pattern.fullmatch(str(value)) is not None


OPERATORS: dict[str, Callable[[Any, Any], bool]] = {  # an operator comes before those that it starts with
    "===": same,
    "!==": lambda left, right: not same(left, right),
    "==": _alike,
    "!=": lambda left, right: not _alike(left, right),
    "<=": _ordered(operator.le),
    ">=": _ordered(operator.ge),
    "<": _ordered(operator.lt),
    ">": _ordered(operator.gt),
    "=~": _matches,
    "in": _among,
    "nin": lambda left, right: not _among(left, right),
    "contains": _contains,
    "size": lambda left, right: isinstance(left, (list, str)) and same(len(left), right),
    "empty": lambda left, right: isinstance(left, (list, str, dict)) and (not left) is right,
    "subsetof": _of_lists(all),
    "anyof": _of_lists(any),
    "noneof": _of_lists(lambda found: not any(found)),
}
