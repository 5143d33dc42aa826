"""Printing, fields, operators and tests, which follow Java where Python differs."""

import datetime as dt
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from fanfold import values
from fanfold.errors import DataError
from fanfold.templates import access
from fanfold.templates.access import MISSING, Miss
from fanfold.templates.tree import Function
from fanfold.values import LazyList, is_number, remainder, type_name

_LONGEST_RANGE = 1_000_000  # it is a list in memory


def to_text(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, dt.datetime):
        digits = "milliseconds" if value.microsecond and not value.microsecond % 1000 else "auto"
        return value.isoformat(timespec=digits).replace("+00:00", "Z")
    return values.to_text(value)


def is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple, LazyList))


def as_list(value: Any) -> Sequence[Any]:
    if not is_list(value):
        raise DataError(f"expected a list, but got {type_name(value)}.{_if_json(value)}")
    return value  # type: ignore[no-any-return]


def as_map(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise DataError(f"expected a map, but got {type_name(value)}.{_if_json(value)}")
    return value


def whole(value: Any) -> int:
    if not is_number(value) or value != int(value):
        raise DataError(f"expected a whole number, but got {type_name(value)}.{_if_text(value)}")
    return int(value)


def _if_json(value: Any) -> str:
    looks_so = isinstance(value, str) and value.lstrip().startswith(("{", "["))
    return " If it is JSON, parse it with fromJson()." if looks_so else ""


def _if_text(*operands: Any) -> str:
    return " Convert text with `| number`." if any(isinstance(each, str) for each in operands) else ""


def field(value: Any, key: Any, label: str = "the value") -> Any:
    if isinstance(value, Mapping):
        for candidate in (key, to_text(key)):  # outputs are keyed by a loop's values, which are text
            if candidate in value:
                return value[candidate]
        raise access.no_field(label, key, value, _if_in_loop(value, key, label))
    if is_list(value) and str(key).isdecimal():
        return access.field(value, int(key), label)
    if isinstance(value, (dt.date, dt.time)):
        return access.field(value, key, label)
    raise Miss(lambda: f"{label} is {type_name(value)}, which has no field {key!r}.{_if_json(value)}")


def _if_in_loop(value: Mapping[Any, Any], key: Any, label: str) -> str:
    """The two commonest mistakes in a loop, which fail in Kestra too."""
    if (label, key) == ("taskrun", "value"):
        return " Under an If or another group inside a loop, write `parent.taskrun.value`."
    if label.startswith("outputs.") and isinstance(first := next(iter(value.values()), None), Mapping) and key in first:
        return f" If that task is in a loop, write `currentEachOutput({label}).{key}`."
    return ""


def truth(value: Any) -> bool:
    if isinstance(value, (int, float, Decimal, str)):
        return bool(value)
    advice = "`is not null`" if value is None else "`is not empty`"
    raise DataError(f"a condition must be a boolean, a number or text, but this is {type_name(value)}. Use {advice}.")


def is_empty(value: Any) -> bool:
    value = value.strip() if isinstance(value, str) else value
    return value is None or value is MISSING or (isinstance(value, Sized) and not len(value))


def inclusive_range(start: Any, end: Any, increment: Any = 1) -> list[Any]:
    if all(isinstance(each, str) and len(each) == 1 and not each.isdigit() for each in (start, end)):
        return list(map(chr, inclusive_range(ord(start), ord(end), increment)))
    if not whole(increment):
        raise DataError("the step of a range cannot be 0.")
    numbers = range(whole(start), whole(end) + (1 if increment > 0 else -1), whole(increment))
    if len(numbers) > _LONGEST_RANGE:
        raise DataError(f"a range has at most {_LONGEST_RANGE:,} numbers.")
    return list(numbers)


def _numeric(verb: str, compute: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (is_number(left) and is_number(right)):
        raise DataError(f"cannot {verb} {type_name(left)} and {type_name(right)}.{_if_text(left, right)}")
    if isinstance(left, Decimal) or isinstance(right, Decimal):
        return compute(Decimal(str(left)), Decimal(str(right)))
    return compute(left, right)


def _add(left: Any, right: Any) -> Any:
    if is_list(left):
        return [*left, *(right if is_list(right) else [right])]
    if isinstance(left, str) or isinstance(right, str):
        return _concatenate(left, right)
    return _numeric("add", operator.add, left, right)


def _subtract(left: Any, right: Any) -> Any:
    if is_list(left):
        return [member for member in left if not _contains(right if is_list(right) else [right], member)]
    return _numeric("subtract", operator.sub, left, right)


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)
    return left / right


def _concatenate(*parts: Any) -> str:
    return "".join(map(to_text, parts))


def _equal(left: Any, right: Any) -> bool:
    if is_number(left) and is_number(right):
        return bool(_numeric("compare", operator.eq, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def _as_time(value: Any) -> dt.datetime:
    try:
        found: dt.datetime = dt.datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        raise DataError(f"cannot compare a time with {value[:80]!r}, which is no ISO 8601 time.") from None
    return found if found.tzinfo else found.replace(tzinfo=dt.UTC)


def _compare(holds: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if {type(left), type(right)} == {str, dt.datetime}:  # in Kestra the times of a trigger are text
        return holds(*(_as_time(each) for each in (left, right)))
    if any(isinstance(left, kind) and isinstance(right, kind) for kind in (str, dt.date, dt.time, dt.timedelta)):
        return holds(left, right)
    return _numeric("compare", holds, left, right)


def _contains(container: Any, wanted: Any) -> bool:
    if container is None:
        return False
    if is_list(wanted):
        return all(_contains(container, member) for member in wanted)
    if isinstance(container, str):
        return wanted is not None and to_text(wanted) in container
    if isinstance(container, Mapping):
        return wanted in container
    return any(_equal(member, wanted) for member in as_list(container))


def _loop(members: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    if isinstance(members, Mapping):
        members = [{"key": key, "value": value} for key, value in members.items()]
    members = () if members is None else as_list(members)
    length = len(members)
    for index, member in enumerate(members):
        left = length - index - 1
        yield {"index": index, "first": not index, "last": not left, "length": length, "revindex": left}, member


def _is_json(value: Any) -> bool:
    try:
        msgspec.json.decode(value, type=msgspec.Raw)
    except (ValueError, TypeError):
        return False
    return True


def _signed(sign: int, value: Any) -> Any:
    if not is_number(value):
        raise DataError(f"expected a number after the sign, but got {type_name(value)}.{_if_text(value)}")
    return sign * value


TRUTH = Function(truth)
LOOP = Function(_loop, gives_stream=True)
UNARY = {
    "not": Function(lambda value: not truth(value)),
    "+": Function(partial(_signed, 1)),
    "-": Function(partial(_signed, -1)),
}
BINARY = {
    "+": Function(_add),
    "-": Function(_subtract),
    "*": Function(partial(_numeric, "multiply", operator.mul)),
    "/": Function(partial(_numeric, "divide", _divide)),
    "%": Function(partial(_numeric, "divide", remainder)),
    "==": Function(_equal),
    "equals": Function(_equal),
    "!=": Function(lambda left, right: not _equal(left, right)),
    "<": Function(partial(_compare, operator.lt)),
    ">": Function(partial(_compare, operator.gt)),
    "<=": Function(partial(_compare, operator.le)),
    ">=": Function(partial(_compare, operator.ge)),
    "contains": Function(_contains),
    "isIn": Function(lambda wanted, container: _contains(as_list(container), wanted)),
    "~": Function(_concatenate),
    "..": Function(inclusive_range),
    "??": Function(lambda value, otherwise: otherwise() if value is MISSING or value is None else value),
    "???": Function(lambda value, otherwise: otherwise() if value is MISSING else value),
}
TESTS = {
    "defined": Function(lambda value: value is not MISSING and value is not None),
    "null": Function(lambda value: value is None),
    "empty": Function(is_empty),
    "even": Function(lambda value: whole(value) % 2 == 0),
    "odd": Function(lambda value: whole(value) % 2 == 1),
    "iterable": Function(is_list),
    "map": Function(lambda value: isinstance(value, Mapping)),
    "json": Function(_is_json),
}
