"""Durations, sizes, rates, shares and times as people write them. Each parser raises ValueError with an example."""

import datetime as dt
import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from fanfold.errors import suggest

_NUMBER = r"(\d{1,30}(?:\.\d*)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPELLED = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d", "week": "w"}
_SECONDS |= {word + plural: _SECONDS[unit] for word, unit in _SPELLED.items() for plural in ("", "s")}


def duration(value: object) -> float:
    """Seconds, from a number, `1m30s` or ISO 8601."""
    if isinstance(value, dt.timedelta):
        value = value.total_seconds()
    text = str(value).strip().lower()
    if isinstance(value, float) and 0 <= value < math.inf:
        return value
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+\s*)+", text):
        parts = re.findall(rf"{_NUMBER}\s*([a-z]+)", text)
        if all(unit in _SECONDS for _, unit in parts):
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if text.startswith("p"):
        import isodate

        try:
            if isinstance(parsed := isodate.parse_duration(text.upper()), dt.timedelta):
                return parsed.total_seconds()
        except ValueError:
            pass
    raise ValueError(f"{value!r} is not a duration. Write it like 500ms, 30s, 1m30s or 2h.")


def time_limit(value: object) -> float:
    if not (seconds := duration(value)):
        raise ValueError("nothing can end within 0s. For no limit, leave it out.")
    return seconds


def cache_age(value: object) -> float | None:
    if (word := str(value).lower()) in ("true", "false"):
        return float("inf") if word == "true" else None
    try:
        return duration(value)
    except ValueError:
        raise ValueError(f"{value!r} is neither true nor an age such as 12h or 7d.") from None


def size(value: object) -> int:
    """Bytes, from a number or `200KB`. Units are powers of 1024."""
    found = re.fullmatch(rf"{_NUMBER}\s*([kmgt]?)(?:i?b)?", str(value).strip().lower())
    if found and (count := int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " "))) > 0:
        return count
    raise ValueError(f"{value!r} is not a size. Write it like 4096, 200KB or 10MB.")


def rate(value: object) -> float:
    """Starts per second, from a number, `50/s`, `600/min` or `100/15m`."""
    found = re.fullmatch(rf"{_NUMBER}(?:\s*/\s*{_NUMBER}?\s*([a-z]+))?", str(value).strip().lower())
    if found and float(found[1]) and (period := float(found[2] or 1) * _SECONDS.get(found[3] or "s", 0)):
        return float(found[1]) / period
    if is_token_rate(value):
        raise ValueError("a rate of tokens goes on an llm or embed step, on its fan-out, or on `fanfold each`.")
    raise ValueError(f"{value!r} is not a rate. Write it like 50/s, 600/m or 1000/h.")


def is_token_rate(value: object) -> bool:
    return isinstance(value, str) and bool(re.search(r"(?i)tokens?\s*/", value))


def token_rate(value: object) -> float:
    """Tokens per second, from `200k tokens/m`."""
    found = re.fullmatch(rf"{_NUMBER}\s*([km]?)\s*tokens?\s*(/.*)", str(value).strip().lower().replace("_", ""))
    with suppress(ValueError):
        if found:
            return rate(found[1] + found[3]) * int(1000 ** " km".index(found[2] or " "))
    raise ValueError(f"{value!r} is not a rate of tokens. Write it like 200k tokens/m.")


def count(value: object, least: int = 1) -> int:
    if re.fullmatch(r"\d+", text := str(value).strip()) and int(text) >= least:
        return int(text)
    raise ValueError(f"{value!r} is not a whole number of at least {least}.")


def name(value: object) -> str:
    if not re.fullmatch(r"[\w.:/@-]+", text := str(value)) or isinstance(value, bool):
        raise ValueError(f"{value!r} is not a name. Write it out, in letters, digits and -_.:/@")
    return text


def whole(value: object) -> int:
    return count(value, 0)


class Share(NamedTuple):
    """A number of items, or a percentage of them."""

    amount: float
    percent: bool = False

    def of(self, total: int) -> float:
        return self.amount * total / 100 if self.percent else self.amount


ALL = Share(100, percent=True)


def share(value: object) -> Share:
    text = str(value).strip()
    if re.fullmatch(r"\d+", text):
        return Share(int(text))
    if (found := re.fullmatch(rf"{_NUMBER}\s*%", text)) and float(found[1]) <= 100:
        return Share(float(found[1]), percent=True)
    raise ValueError(f"{value!r} is not a count or a percentage. Write it like 10 or 5%.")


class Budget(NamedTuple):
    amount: float
    unit: str | None  # "tokens" or "cost"; None for a bare number, which takes the unit of the budget it replaces


def budget(value: object) -> Budget:
    """From `50000 tokens`, `2M tokens`, `$5`, `{cost: 5}` or a bare number."""
    if isinstance(value, dict) and len(value) == 1:
        value = " ".join(f"{amount} {unit}" for unit, amount in value.items())
    text = str(value).strip().lower().replace("_", "")
    if found := re.fullmatch(rf"([$€£]?)\s*{_NUMBER}\s*([km]?)\s*(tokens?|cost|usd|eur|)", text):
        sign, number, scale, word = found.groups()
        unit = "tokens" if word.startswith("t") else "cost" if sign or word or ("." in number and not scale) else None
        return Budget(float(number) * 1000 ** " km".index(scale or " "), unit)
    raise ValueError(f"{value!r} is not a budget. Write it like 50000, 2M tokens or $5.")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def money(cost: float) -> str:
    """For display. However small it is, two digits show."""
    places = 2 if cost >= 1 or cost <= 0 else max(4, 1 - math.floor(math.log10(cost)))
    return f"{cost:,.{places}f}"


def zone(value: object) -> dt.tzinfo:
    """From a region such as Europe/Paris, or an offset such as +02:00 or GMT+2."""
    name = str(value).strip()
    if found := re.fullmatch(r"(?i)Z|UTC|GMT|(?:UTC|GMT)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?", name):
        offset = dt.timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        return dt.timezone(-offset if found[1] == "-" else offset)
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {name!r}. {_zone_hint(name)}") from None


@lru_cache(maxsize=256)  # listing the zones opens hundreds of files, and every item may have the same fault
def _zone_hint(name: str) -> str:
    from zoneinfo import available_timezones

    hint = suggest(name, available_timezones())
    return hint if hint.startswith("Did you mean") else "Write it like Europe/Paris or +02:00."


_NAMED_TIMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}
_NAMED_TIMES |= {"@monthly": "0 0 1 * *", "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *"}


def cron(value: object, fields: tuple[int, ...] = (5, 6)) -> str:
    """A cron expression. With six fields, the first is the seconds."""
    from cronsim import CronSim, CronSimError

    if (text := str(value).strip()) in _NAMED_TIMES:
        return _NAMED_TIMES[text]
    try:
        if len(text.split()) not in fields:
            raise CronSimError(f"It must have {' or '.join(map(str, fields))} fields")
        CronSim(text, dt.datetime.now(dt.UTC))
    except CronSimError as error:
        example = "Write minute, hour, day, month and weekday: '30 2 * * 1-5'."
        raise ValueError(f"{text!r} is not valid. {error}. {example}") from None
    return text
