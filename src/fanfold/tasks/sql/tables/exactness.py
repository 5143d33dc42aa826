"""What a column would do to a value without a word: round it, drop its time zone, or take two keys for one."""

import datetime as dt
import struct
from contextlib import suppress
from decimal import MAX_PREC, Context, Decimal, InvalidOperation
from typing import Any

from fanfold.errors import DataError
from fanfold.tasks.sql.tables.base import Column, holds_only

# By the kind of a column that stores floats: their format for `struct`, and the digits that they always keep.
_FLOATS = {"single": ("f", 6), "double": ("d", 15), "integer or double": ("d", 15)}
_UNROUNDED = Context(prec=MAX_PREC)


def exact(values: list[Any], column: Column) -> list[Any]:
    """As they are to be sent. Raises if the column would round one."""
    if column.scale is not None and not holds_only(values, int):
        return [_within_scale(value, column, column.scale) for value in values]
    if column.kind == "datetime":
        return list(map(_in_utc, values))
    if column.kind in _FLOATS and not holds_only(values, float):
        format, digits = _FLOATS[column.kind]
        for value in values:
            if type(value) is not float and len(str(value)) > digits and not _fits_float(value, column, format):
                raise _would_round(value, column)
    return values


def key_texts(values: list[Any], column: Column | None) -> list[str]:
    """The same for values that are one key, such as 7, 7.0 and, in a column of numbers, 007."""
    as_written = (int,) if column and column.holds_numbers else (int, str)
    return [str(value) if isinstance(value, as_written) else _number_text(value) for value in values]


def _number_text(value: Any) -> str:
    if (number := _number(value)) is None:
        return str(value)
    return f"{number.normalize(_UNROUNDED):f}" if abs(number.adjusted()) < 100 else str(value)


def _within_scale(value: Any, column: Column, scale: int) -> Any:
    if (isinstance(value, float) and scale) or (number := _number(value)) is None:  # a float has no exact digits
        return value
    _, digits, exponent = number.as_tuple()
    if (beyond := int(exponent) + scale) >= 0:
        return int(value) if isinstance(value, float) else value
    if any(digits[beyond:]):
        raise _would_round(value, column)
    return value if scale else int(number)


def _fits_float(value: Any, column: Column, format: str) -> bool:
    if (number := _number(value)) is None:
        return True
    is_whole = number.as_tuple().exponent == 0
    if isinstance(value, str) and not is_whole:  # as a CSV holds a float
        return True
    if is_whole and column.kind == "integer or double" and -(1 << 63) <= number < 1 << 63:
        return True
    try:
        (stored,) = struct.unpack(format, struct.pack(format, float(number)))
    except OverflowError:
        return False
    digits = len(number.normalize(_UNROUNDED).as_tuple().digits)
    return number == Decimal(stored if is_whole else f"{stored:.{digits}g}")


def _number(value: Any) -> Decimal | None:
    """None if it is no finite number, which is for the database to judge."""
    if isinstance(value, int | float | Decimal | str) and not isinstance(value, bool):
        with suppress(InvalidOperation):
            return number if (number := Decimal(value)).is_finite() else None
    return None


def _in_utc(value: Any) -> Any:
    """For a column without a time zone, which would drop the offset and keep the clock time."""
    with suppress(ValueError, OverflowError):
        moment = dt.datetime.fromisoformat(value) if isinstance(value, str) else value
        if isinstance(moment, dt.datetime) and moment.tzinfo:
            return moment.astimezone(dt.UTC).replace(tzinfo=None)
    return value


def _would_round(value: Any, column: Column) -> DataError:
    return DataError(f"the column {column.name!r} would round {value}. Widen it, or round first.", kind="table")
