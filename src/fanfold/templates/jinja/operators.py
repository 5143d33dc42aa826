"""Operators. They are Python's, except where that would quietly do the wrong thing with a CSV cell."""

import datetime as dt
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from fanfold.errors import DataError
from fanfold.templates.faults import mismatch
from fanfold.templates.jinja import cells
from fanfold.templates.tree import Call, Const, Expr, Function, ListOf
from fanfold.values import MAX_VALUE_BYTES, LazyList, to_text, type_name

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=", "in": "in", "notin": "not in"}
_REPEATABLE = (str, list)
_LARGEST_POWER_BITS = 1 << 16

Operator = Callable[[Any, Any], Any]


def _arithmetic(verb: str, apply: Operator, on_integers: Operator | None = None) -> Operator:
    """`on_integers` is `apply` without its checks."""
    on_integers = on_integers or apply

    def calculate(left: Any, right: Any) -> Any:
        if type(left) is int and type(right) is int:
            return on_integers(left, right)
        if type(left) is dt.timedelta or type(right) is dt.timedelta:
            _refuse_part_of_a_day(left, right)
        try:
            return apply(left, right)
        except TypeError:
            if {type(left), type(right)} == {float, Decimal}:
                return apply(Decimal(str(left)), Decimal(str(right)))
            if apply is cells.add and isinstance(left, (list, LazyList)) and isinstance(right, (list, LazyList)):
                return [*left, *right]
            kinds = type_name(left), type_name(right)
            advice = " Convert text with `| int` or `| float`." if kinds == ("text", "text") else ""
            raise DataError(mismatch(verb, *kinds) + advice) from None

    return calculate


def _refuse_part_of_a_day(left: Any, right: Any) -> None:
    """Python would drop it."""
    date, span = (right, left) if type(left) is dt.timedelta else (left, right)
    if type(date) is dt.date and span % dt.timedelta(days=1):
        raise DataError("a date has no time of day, so it moves only by whole days.")


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, _REPEATABLE) or isinstance(right, _REPEATABLE):  # "12" * 2 would be "1212"
        raise TypeError
    return left * right


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, (str, bytes)):  # data is no format
        raise TypeError
    return left % right


def _power(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int) and (left.bit_length() - 1) * right > _LARGEST_POWER_BITS:
        raise OverflowError
    if isinstance(result := left**right, complex):
        raise OverflowError
    return result


def _repeat(written: Any, times: Any) -> Any:
    if not isinstance(times, int):
        raise DataError(f"the number of repeats is {type_name(times)}. Convert it with `| int`.")
    if len(written) * times > MAX_VALUE_BYTES:
        raise OverflowError
    return written * times


def _format(written: str, values: Any) -> str:
    return written % (tuple(map(for_format, values)) if isinstance(values, list) else for_format(values))


def for_format(value: Any) -> Any:
    """Null is empty, as in any text. Python would write `None`."""
    return "" if value is None else value


def _slice(value: Any, start: Any, stop: Any, step: Any) -> Any:
    if isinstance(value, LazyList):
        return [value[index] for index in range(len(value))[start:stop:step]]
    if not isinstance(value, (str, list, bytes)):
        raise DataError(f"only text and lists can be sliced, not {type_name(value)}.")
    return value[start:stop:step]


add = _arithmetic("add", cells.add, operator.add)
_join = _arithmetic("add", operator.add)  # to text that the author wrote
remainder = _arithmetic("divide", _remainder, operator.mod)
_BINARY = {
    "+": add,
    "-": _arithmetic("subtract", operator.sub),
    "*": _arithmetic("multiply", _multiply, operator.mul),
    "/": _arithmetic("divide", operator.truediv),
    "//": _arithmetic("divide", operator.floordiv),
    "%": remainder,
    "**": _arithmetic("take the power of", _power),
}
SLICE = Function(_slice)
CONCAT = Function(lambda *values: "".join(map(to_text, values)))


def binary(symbol: str, left: Expr, right: Expr) -> Expr:
    match symbol, left, right:
        case "*", Const(str()) | ListOf(), _:
            return Call(Function(_repeat), (left, right))
        case "*", _, Const(str()) | ListOf():
            return Call(Function(_repeat), (right, left))
        case ("+", Const(str()), _) | ("+", _, Const(str())):
            return Call(Function(_join), (left, right))
        case "%", Const(str()), _:
            return Call(Function(_format), (left, right))
    return Call(Function(_BINARY[symbol]), (left, right))


def unary(symbol: str, operand: Expr) -> Expr:
    return Call(Function(symbol + " {0}"), (cells.truth(operand) if symbol == "not" else operand,))


def comparison(names: list[str], *, as_text: bool) -> Function:
    if len(names) == 1 and not as_text:
        return Function(cells.COMPARISONS[_COMPARISONS[names[0]]])
    return Function("{} " + " ".join(_COMPARISONS[name] + " {}" for name in names))
