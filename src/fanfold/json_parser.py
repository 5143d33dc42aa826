"""The one parser of users' JSON. No number loses a digit, and whatever it gives can be stored."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

import msgspec

from fanfold.patterns import lazy_pattern

# An escaped backslash and a whole pair are matched too, so that no part of them passes for a half.
_SURROGATES = lazy_pattern(r"\\\\|\\u[dD][89abAB]..\\u[dD][c-fC-F]..|(\\u[dD][89a-fA-F][0-9a-fA-F]{2})")


def parse_number(text: str) -> float | Decimal:
    """A float, unless that would be written as another number."""
    near = float(text)
    if (len(text) <= 16 and 1e-300 < abs(near) < 1e15) or (written := repr(near)) == text:  # any 15 digits survive
        return near
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError(f"the number {text[:40]} is out of range") from None
    return near if exact == Decimal(written) else exact


_strict = msgspec.json.Decoder(float_hook=parse_number).decode
_lenient = json.JSONDecoder(parse_float=parse_number)  # slower, but it reads NaN and says better where a fault is


def parse_json(data: str | bytes | bytearray) -> Any:
    """Raises ValueError: a `json.JSONDecodeError` if the syntax is at fault.

    NaN and Infinity are read, as Python programs write them. Half a surrogate pair, which is no character, is U+FFFD.
    """
    try:
        return _strict(data)
    except (ValueError, TypeError, RecursionError):  # TypeError: a subclass of str
        text = data if isinstance(data, str) else data.decode()
    try:
        return _lenient.decode(_SURROGATES.sub(_mended, text) if "\\u" in text else text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def parse_json_at(text: str, start: int) -> tuple[Any, int]:
    """The value that starts there, and where it ends."""
    value, end = _lenient.raw_decode(text, start)
    return parse_json(text[start:end]) if _SURROGATES.search(text, start, end) else value, end


def _mended(escape: re.Match[str]) -> str:
    return "\\ufffd" if escape[1] else escape[0]
