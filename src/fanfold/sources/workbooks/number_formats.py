"""What a number in an Excel cell stands for. Only the cell's format says that it is a date, or a code such as 02134."""

import datetime as dt
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from fanfold.sources.workbooks.sheet import number

Convert = Callable[[float], Any]

# Formats that a workbook uses without defining them. Dates differ by country, so one of each kind stands for them.
BUILT_IN = dict.fromkeys((*range(14, 18), 22, *range(27, 37), *range(50, 59)), "yyyy-mm-dd")
BUILT_IN |= dict.fromkeys((*range(18, 22), 45, 47), "hh:mm:ss") | {46: "[h]:mm:ss"}

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|.', re.IGNORECASE | re.DOTALL)
_ELAPSED = re.compile(r"\[(h+|m+|s+)\]")
_EPOCH, _EPOCH_1904 = dt.datetime(1899, 12, 30), dt.datetime(1904, 1, 1)


def converter(format: str, *, from_1904: bool) -> Convert:
    tokens = _TOKEN.findall(format)
    tokens = tokens[: tokens.index(";")] if ";" in tokens else tokens  # the part for positive numbers
    signs = {token.lower() for token in tokens}
    if any(map(_ELAPSED.fullmatch, signs)):
        return _duration
    if not signs.isdisjoint("dmyhs"):
        return partial(_moment, from_1904, not signs.isdisjoint("dy"))
    if tokens.count("0") > 1 and signs.isdisjoint("#?.,%e"):
        return partial(_code, tokens)
    return number


def _duration(days: float) -> Any:
    try:
        return dt.timedelta(milliseconds=round(days * 86_400_000))
    except (OverflowError, ValueError):
        return number(days)


@lru_cache(maxsize=4096)  # a column repeats its days
def _moment(from_1904: bool, shows_day: bool, days: float) -> Any:
    if 0 <= days < 1 and not (from_1904 and shows_day):
        return (_EPOCH + _duration(days)).time()
    leap = not from_1904 and 1 <= days < 60  # Excel counts a 29 February 1900
    try:
        moment = (_EPOCH_1904 if from_1904 else _EPOCH) + dt.timedelta(leap, milliseconds=round(days * 86_400_000))
    except (OverflowError, ValueError):  # a spreadsheet shows ##### for it
        return number(days)
    return moment if moment.time() != dt.time() else moment.date()


def _code(tokens: list[str], value: float) -> Any:
    """As it is shown: each 0 of the format is a digit, and the first takes those that are left over."""
    if value < 0 or not value.is_integer():
        return number(value)
    places = tokens.count("0")
    digits = f"{int(value):0{places}}"
    filling = iter([digits[: 1 - places], *digits[1 - places :]])
    return "".join(next(filling) if token == "0" else _literal(token) for token in tokens).strip()


def _literal(token: str) -> str:
    if len(token) == 1:
        return token
    return token[1:-1] if token[0] == '"' else token[1] if token[0] == "\\" else ""  # not colours or padding
