"""A table's cells are text. Where the answer hangs on whether `7` is a number or `no` is false, the author must say."""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from fanfold.errors import DataError
from fanfold.patterns import lazy_pattern
from fanfold.templates.tree import Call, Expr, Function, Logic

WORDS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0", ""), False)
_NUMBER = lazy_pattern(r" *-?[0-9]{1,30}(\.[0-9]{1,30})? *")
_CONVERT = "Convert it with `| int` or `| float`"


def holds(value: Any) -> bool:
    if type(value) is str and value.strip() and WORDS.get(value.strip().lower()) is False:
        raise DataError(
            f"{value!r} is text, and any text is true. "
            "To ask if it is filled, write `!= ''`. If it says yes or no, add `| bool`."
        )
    return bool(value)


def truth(expr: Expr) -> Expr:
    """The expression as a condition."""
    if isinstance(expr, Logic):
        return Logic(expr.operator, truth(expr.left), truth(expr.right))
    return Call(Function(holds), (expr,))


def add(left: Any, right: Any) -> Any:
    if _both_read_as_numbers(left, right):
        raise DataError(
            f"{left!r} and {right!r} are text. Convert them with `| int` or `| float`, or join them with ~."
        )
    return left + right


def rank(value: Any) -> tuple[bool, Any]:
    """To sort by: numbers as numbers and before other text, since a member's field cannot be converted on the way."""
    if type(value) is not str:
        return False, value
    return (False, Decimal(value)) if _NUMBER.fullmatch(value) else (True, value)


def _both_read_as_numbers(left: Any, right: Any) -> bool:
    return type(left) is str and type(right) is str and bool(_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right))


def _equal(left: Any, right: Any) -> bool:
    if left == right:
        return True
    if (type(left) is str) is not (type(right) is str):
        text, other = (left, right) if type(left) is str else (right, left)
        if type(other) is bool and text and WORDS.get(text.strip().lower()) is other:
            raise DataError(f"{text!r} is text, so it is never equal to a boolean. Convert it with `| bool`.")
        if type(other) in (int, float, Decimal) and _NUMBER.fullmatch(text) and Decimal(text) == Decimal(str(other)):
            raise DataError(f"{text!r} is text, so it is not equal to the number {other}. {_CONVERT}.")
    return False


def _within(member: Any, members: Any) -> bool:
    if member in members:
        return True
    if type(members) in (list, dict) and type(member) in (str, int):
        for twin in _twins(member):
            if twin in members:
                _equal(member, twin)
    return False


def _twins(value: str | int) -> list[Any]:
    """The number for its text, and the text for its number."""
    return [str(value)] if isinstance(value, int) else [Decimal(value)] if _NUMBER.fullmatch(value) else []


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def ordered(left: Any, right: Any) -> Any:
        answer = compare(left, right)
        if _both_read_as_numbers(left, right) and answer != compare(Decimal(left), Decimal(right)):
            raise DataError(
                f"{left!r} is text, which is not in the order of numbers. {_CONVERT}, "
                "or keep that order with `| string`."
            )
        return answer

    return ordered


COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": _within,
    "not in": lambda member, members: not _within(member, members),
}
