"""Java's date patterns, such as `yyyy-MM-dd'T'HH:mm`, with English names. Both ways raise ValueError."""

import datetime as dt
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from fanfold import units

_MONTHS = re.findall(r"\w+", "January February March April May June July August September October November December")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_TOKEN = re.compile(r"(?s)'((?:[^']|'')*)'|([A-Za-z])\2*|.")
_OFFSET = r"Z|[+-]\d\d(?::?\d\d)?"


class _Part(NamedTuple):
    write: Callable[[dt.datetime], str]
    regex: str
    sets: str = ""  # what it says about the time; a weekday or a quarter says nothing new
    read: Callable[[str], Any] = int


def format_time(moment: dt.date, pattern: str) -> str:
    """A date counts as its midnight, and a time without a zone as UTC."""
    full = moment if isinstance(moment, dt.datetime) else dt.datetime.combine(moment, dt.time())
    full = full if full.tzinfo else full.replace(tzinfo=dt.UTC)
    return "".join([part.write(full) for part in _parts(pattern)])


def parse_time(text: str, pattern: str) -> dt.datetime:
    """It has a zone only if the text does. What the pattern leaves out comes from 1970-01-01T00:00."""
    parts = _parts(pattern)
    mismatch = f"{text!r} does not match the date pattern {pattern!r}"
    if not (found := re.fullmatch("".join(part.regex for part in parts), text, re.IGNORECASE)):
        raise ValueError(f"{mismatch}.")
    try:
        given = zip((part for part in parts if part.sets), found.groups(), strict=True)
        return _assemble(**{part.sets: part.read(piece) for part, piece in given if piece is not None})
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{mismatch}: {str(error).rstrip('.')}.") from None


def _assemble(
    half_hour: int | None = None, afternoon: bool = False, year_day: int = 0, region: Any = None, **fields: Any
) -> dt.datetime:
    if half_hour is not None:
        if half_hour > 12:
            raise ValueError("the hour must be at most 12")
        fields["hour"] = half_hour % 12 + 12 * afternoon
    moment = dt.datetime(**{"year": 1970, "month": 1, "day": 1, "tzinfo": region, **fields})
    if year_day:
        moment = moment.replace(month=1, day=1) + dt.timedelta(year_day - 1)
    return moment.astimezone(region) if region else moment


@lru_cache(maxsize=256)
def _parts(pattern: str) -> tuple[_Part, ...]:
    parts, optional = [], 0
    for token in _TOKEN.finditer(pattern):
        text, quoted, letter = token[0], token[1], token[2]
        if letter:
            if not (part := _field(letter, len(text))):
                raise ValueError(f"unknown letter {letter!r} in the date pattern {pattern!r}. Put text in '...'.")
            parts.append(part._replace(regex=f"({part.regex})" if part.sets else f"(?:{part.regex})"))
        elif text == "'" or (text == "]" and not optional):
            raise ValueError(f"the date pattern {pattern!r} has a {text} without its partner.")
        elif text in "[]":
            optional += 1 if text == "[" else -1
            parts.append(_fixed("", "(?:" if text == "[" else ")?"))
        else:
            text = text if quoted is None else quoted.replace("''", "'") or "'"
            parts.append(_fixed(text, re.escape(text)))
    return (*parts, _fixed("", ")?" * optional))


def _fixed(text: str, regex: str) -> _Part:
    return _Part(lambda _: text, regex)


def _field(letter: str, width: int) -> _Part | None:
    def number(get: Callable[[dt.datetime], int], sets: str = "", most: int = 2) -> _Part:
        return _Part(lambda t: f"{get(t):0{width}}", rf"\d{{{width},{max(width, most)}}}", sets)

    def named(names: Sequence[str], get: Callable[[dt.datetime], int], sets: str = "") -> _Part:
        names = [name if width == 4 else name[: 1 if width == 5 else 3] for name in names]
        return _Part(lambda t: names[get(t)], "|".join(names), sets, lambda text: names.index(text.title()) + 1)

    match letter:
        case "y" | "u" | "Y":
            year: Callable[[dt.datetime], int] = (lambda t: _week(t)[0]) if letter == "Y" else lambda t: t.year
            if width == 2:
                return number(lambda t: year(t) % 100, "year")._replace(read=lambda text: 2000 + int(text))
            return number(year, "year", 4)
        case "M" | "L":
            return named(_MONTHS, lambda t: t.month - 1, "month") if width > 2 else number(lambda t: t.month, "month")
        case "d" | "H" | "m" | "s":
            name = {"d": "day", "H": "hour", "m": "minute", "s": "second"}[letter]
            return number(lambda t: getattr(t, name), name)
        case "D":
            return number(lambda t: t.timetuple().tm_yday, "year_day", 3)
        case "h" | "K":
            return number(lambda t: t.hour % 12 or (12 if letter == "h" else 0), "half_hour")
        case "k":
            return number(lambda t: t.hour or 24, "hour")._replace(read=lambda text: 0 if text == "24" else int(text))
        case "a":
            return _Part(lambda t: "AM" if t.hour < 12 else "PM", "[AP]M", "afternoon", lambda text: text[0] in "Pp")
        case "S":
            digits = rf"\d{{{width}}}"
            return _Part(lambda t: f"{t.microsecond:06}000"[:width], digits, "microsecond", _microseconds)
        case "e" | "c" if width < 3:
            return number(lambda t: t.isoweekday() % 7 + 1)
        case "E" | "e" | "c":
            return named(_DAYS, dt.datetime.weekday)
        case "w":
            return number(lambda t: _week(t)[1])
        case "Q" | "q":
            return _Part(lambda t: ("", "0", "Q")[min(width, 3) - 1] + str((t.month + 2) // 3), "[0Q]?[1-4]")
        case "G":
            return _fixed("AD", "AD")
        case "X" | "x" | "Z" | "O":
            return _Part(partial(_offset, letter, width), rf"{_OFFSET}|GMT(?:[+-][\d:]+)?", "tzinfo", units.zone)
        case "V" | "z":
            write = (lambda t: t.tzname() or "") if letter == "z" else _region
            return _Part(write, r"[\w/+:-]+", "region", units.zone)
    return None


def _microseconds(digits: str) -> int:
    return int(digits.ljust(6, "0")[:6])


def _week(moment: dt.datetime) -> tuple[int, int]:
    """Year and week as Java counts them in US English: weeks start on Sunday, and the first holds 1 January."""
    saturday = moment + dt.timedelta(6 - moment.isoweekday() % 7)
    return saturday.year, (saturday.timetuple().tm_yday + 6) // 7


def _region(moment: dt.datetime) -> str:
    return getattr(moment.tzinfo, "key", None) or _offset("X", 3, moment)


def _offset(letter: str, width: int, moment: dt.datetime) -> str:
    digits = moment.strftime("%z")
    hours, minutes, zero = digits[:3], digits[3:5], not moment.utcoffset()
    if letter == "O" or (letter, width) == ("Z", 4):
        short = f"{int(hours):+}" + (f":{minutes}" if minutes != "00" else "")
        return "GMT" + ("" if zero else short if width == 1 else f"{hours}:{minutes}")
    if letter == "Z":
        letter, width = ("X", 3) if width == 5 else ("x", 2)
    if zero and letter == "X":
        return "Z"
    if width == 1 and minutes == "00":
        return hours
    return f"{hours}:{minutes}" if width in (3, 5) else hours + minutes
