"""Fields, truth and operators. What is missing is null, and nothing is converted behind the author's back."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from types import NoneType
from typing import Any

from fanfold import values
from fanfold.errors import DataError
from fanfold.json_parser import parse_json
from fanfold.values import LazyList, is_number, remainder, type_name

LIST = (list, LazyList)


class Headers(dict[str, str]):
    """Its names are in title case, and are found in any."""

    def get(self, name: Any, default: Any = None) -> Any:
        return super().get(str(name).title(), default)


def field(value: Any, key: Any, label: str = "") -> Any:
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, (str, LIST)) and type(key) is int and -len(value) <= key < len(value):
        return value[key]
    return None


def truth(value: Any) -> bool:
    """An empty list or map is true."""
    return isinstance(value, (dict, LIST)) or bool(value)


def to_text(value: Any) -> str:
    return value if isinstance(value, str) else values.to_text(whole(value))


def from_json(text: str, kind: type = object) -> Any:
    """What the text says if it is JSON of that kind, and else the text."""
    try:
        return value if isinstance(value := parse_json(text), kind) else text
    except ValueError:
        return text


def whole(number: Any) -> Any:
    """JSON has one kind of number, so 6 / 3 is 2 and not 2.0."""
    return int(number) if type(number) is float and number.is_integer() and abs(number) < 2**53 else number


def equal(left: Any, right: Any) -> bool:
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def part(value: Any, start: Any, stop: Any) -> Any:
    if not isinstance(value, (str, NoneType, LIST)):
        raise DataError(f"only text and lists can be sliced, not {type_name(value)}.")
    return None if value is None else value[start:stop]


def _mismatch(verb: str, left: Any, right: Any) -> DataError:
    advice = ""
    if left is None or right is None:
        advice = " Replace null with default(value, 0)."
    elif isinstance(left, str) or isinstance(right, str):
        advice = " Convert one with int(), float() or string()."
    return DataError(f"cannot {verb} {type_name(left)} and {type_name(right)}.{advice}")


def _arithmetic(verb: str, apply: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def calculate(left: Any, right: Any) -> Any:
        if not (is_number(left) and is_number(right)):
            raise _mismatch(verb, left, right)
        return whole(apply(*(float(side) if isinstance(side, Decimal) else side for side in (left, right))))

    return calculate


_plus = _arithmetic("add", operator.add)


def add(left: Any, right: Any) -> Any:
    if isinstance(left, LIST) and isinstance(right, LIST):
        return [*left, *right]
    return left + right if isinstance(left, str) and isinstance(right, str) else _plus(left, right)


def _ordering(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        if left is None or right is None:  # so that a filter passes over the entry of a failed item
            return False
        if not (is_number(left) and is_number(right)) and type(left) is not type(right):
            raise _mismatch("compare", left, right)
        return holds(left, right)

    return compare


def _within(member: Any, holder: Any) -> bool:
    if isinstance(holder, LIST):
        return any(equal(member, each) for each in holder)
    return holder is not None and member in holder


def _on_text(test: Callable[[str, str], Any]) -> Callable[[Any, Any], bool]:
    return lambda text, other: text is not None and bool(test(to_text(text), to_text(other)))


BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _within,
    "not in": lambda member, holder: not _within(member, holder),
    "contains": lambda holder, member: _within(member, holder),
    "startsWith": _on_text(str.startswith),
    "endsWith": _on_text(str.endswith),
    "matches": _on_text(lambda text, pattern: re.search(pattern, text)),
    "+": add,
    "-": _arithmetic("subtract", operator.sub),
    "*": _arithmetic("multiply", operator.mul),
    "/": _arithmetic("divide", operator.truediv),
    "%": _arithmetic("divide", remainder),
    "**": _arithmetic("take the power of", math.pow),
}

# These are given their right side as a function, since it may not be needed.
LAZY: dict[str, Callable[[Any, Callable[[], Any]], Any]] = {
    "?:": lambda left, right: left if truth(left) else right(),
    "??": lambda left, right: right() if left is None else left,
    "||": lambda left, right: truth(left) or truth(right()),
    "&&": lambda left, right: truth(left) and truth(right()),
}
