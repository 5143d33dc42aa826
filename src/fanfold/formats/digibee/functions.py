"""The functions of Double Braces. One whose first parameter is `scope` is given that."""

import datetime as dt
import math
import operator
import time
from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from types import NoneType
from typing import Any

from fanfold.errors import DataError
from fanfold.formats import java_regex, java_time
from fanfold.formats.digibee.comparisons import as_number, same
from fanfold.formats.digibee.jsonpath import compile_path, member
from fanfold.templates import HOST
from fanfold.templates.access import MISSING
from fanfold.templates.host import new_uuid
from fanfold.values import Scope, from_json, remainder, to_text, type_name

_EPOCH = dt.datetime.fromtimestamp(0, dt.UTC)
_MILLISECOND = dt.timedelta(milliseconds=1)


def is_true(value: Any) -> bool:
    return value is True or (isinstance(value, str) and value.strip().lower() == "true")


def now(scope: Scope) -> int:
    scope[HOST].observed()
    return time.time_ns() // 1_000_000


def _number(value: Any) -> int | float | Decimal:
    if (number := as_number(value)) is None:
        raise DataError(f"expected a number, but got {repr(value[:80]) if type(value) is str else type_name(value)}.")
    return number


def _array(value: Any) -> list[Any]:
    if not isinstance(value, (list, NoneType)):
        raise DataError(f"expected an array, but got {type_name(value)}.")
    return value or []


def _arithmetic(combine: Callable[[float, float], float]) -> Callable[..., float]:
    def compute(first: Any, *others: Any) -> float:
        if not math.isfinite(result := reduce(combine, (float(_number(each)) for each in (first, *others)))):
            raise OverflowError
        return result

    return compute


def _order(holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        if left is None or right is None:
            return holds(left is not None, right is not None)
        return holds(left, right) if type(left) is type(right) is str else holds(_number(left), _number(right))

    return compare


def _of_text(change: Callable[[str], str]) -> Callable[[Any], str | None]:
    return lambda text: None if text is None else change(to_text(text))


def _substring(text: Any, start: Any, end: Any = None) -> str | None:
    return None if text is None else to_text(text)[int(_number(start)) : None if end is None else int(_number(end))]


def _replace(text: Any, pattern: Any, replacement: Any) -> str | None:
    return None if text is None else java_regex.replace_all(to_text(text), to_text(pattern), to_text(replacement))


def _split(text: Any, pattern: Any) -> list[str] | None:
    return None if text is None else java_regex.split(to_text(text), to_text(pattern))


def _join(separator: Any, *values: Any) -> str:
    members = (each for value in values for each in (value if isinstance(value, list) else [value]))
    return to_text(separator).join(map(to_text, members))


def _contains(whole: Any, part: Any) -> bool:
    if isinstance(whole, list):
        return any(same(each, part) for each in whole)
    return whole is not None and part is not None and to_text(part) in to_text(whole)


def _size(value: Any) -> int:
    return len(value if isinstance(value, (list, dict)) else to_text(value))


def or_null(value: Any) -> Any:
    return None if value is MISSING else value


def _format_date(value: Any, source: Any, target: Any) -> str | None:
    if value is None:
        return None
    if source == "timestamp":
        moment = _EPOCH + float(_number(value)) * _MILLISECOND
    else:
        moment = java_time.parse_time(to_text(value), to_text(source))
        moment = moment.replace(tzinfo=moment.tzinfo or dt.UTC)
    if target == "timestamp":
        return str((moment - _EPOCH) // _MILLISECOND)
    return java_time.format_time(moment, to_text(target))


def _to_int(value: Any) -> int | None:
    return None if value is None else int(_number(value))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "AND": lambda *conditions: all(map(is_true, conditions)),
    "OR": lambda *conditions: any(map(is_true, conditions)),
    "NOT": lambda condition: not is_true(condition),
    "EQUALTO": same,
    "GREATERTHAN": _order(operator.gt),
    "GREATERTHANEQUAL": _order(operator.ge),
    "LESSTHAN": _order(operator.lt),
    "LESSTHANEQUAL": _order(operator.le),
    "ISNULL": lambda value: value is None,
    "ISARRAY": lambda value: isinstance(value, list),
    "ISOBJECT": lambda value: isinstance(value, dict),
    "DEFAULT": lambda value, fallback: fallback if value is None else value,
    "CONCAT": lambda *values: "".join(map(to_text, values)),
    "JOIN": _join,
    "UPPERCASE": _of_text(str.upper),
    "LOWERCASE": _of_text(str.lower),
    "TRIM": _of_text(str.strip),
    "TOSTRING": _of_text(str),
    "CONTAINS": _contains,
    "SUBSTRING": _substring,
    "REPLACE": _replace,
    "SPLIT": _split,
    "MATCHES": lambda text, pattern: (
        text is not None and java_regex.regex(to_text(pattern)).fullmatch(to_text(text)) is not None
    ),
    "SUM": _arithmetic(operator.add),
    "SUBTRACT": _arithmetic(operator.sub),
    "MULTIPLY": _arithmetic(operator.mul),
    "DIVIDE": _arithmetic(operator.truediv),
    "MOD": _arithmetic(remainder),
    "TOINT": _to_int,
    "TOLONG": _to_int,
    "TODOUBLE": lambda value: None if value is None else float(_number(value)),
    "SIZE": _size,
    "GETELEMENTAT": lambda array, index: or_null(member(int(_number(index)), _array(array))),
    "PUSH": lambda array, *values: [*_array(array), *values],
    "TOJSON": from_json,
    "JSONPATH": lambda value, path: or_null(compile_path(to_text(path))(value)),
    "UUID": new_uuid,
    "NOW": now,
    "FORMATDATE": _format_date,
}
