"""What a status and its headers, or a network error, say about a failure. It serves any client, so no aiohttp here."""

import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from fanfold import units
from fanfold.errors import Failure, Trouble

_TROUBLES: dict[int, Trouble] = {401: "denied", 402: "denied", 403: "denied"}
_TROUBLES |= {502: "unavailable", 503: "unavailable", 504: "unavailable", 529: "unavailable"}  # 529: overloaded
_REMAINING = re.compile(r"(?:[\w-]+-)?rate-?limit-(?:[\w-]+-)?remaining(?:-[\w-]+)?")
_USED_UP = re.compile(r"\b(?:r|remaining)=0\b(?:(?:\s*;[^,]*?\bt|\s*,\s*reset)=(\d+))?")  # in `RateLimit`
_EARLIEST_TIMESTAMP = 1e9  # a reset below it counts seconds from now, and one 1,000 times as large, milliseconds


def origin_of(url: str) -> str:
    """Scheme, host and port, without credentials. Empty for what is no URL."""
    try:
        return _origin(url if (path := url.find("/", len("https://"))) < 0 else url[:path])
    except ValueError:
        return ""


@lru_cache(maxsize=1024)
def _origin(url: str) -> str:
    parts = urlsplit(url)
    host = f"[{parts.hostname}]" if ":" in (parts.hostname or "") else parts.hostname
    usual = parts.port in (None, 443 if parts.scheme == "https" else 80)
    return f"{parts.scheme}://{host}" if usual else f"{parts.scheme}://{host}:{parts.port}"


def status_failure(
    message: str, status: int, headers: Mapping[str, str], *, kind: str = "http", output: Any = None
) -> Failure:
    headers = {name.lower(): value for name, value in headers.items()}
    wait = _retry_after(headers)
    resets = _resets(headers) if status in (403, 429, 503) else []
    throttled = status == 429 or (status in (403, 503, 529) and (wait is not None or bool(resets)))
    if wait is None:
        wait = max((reset for reset in resets if reset is not None), default=None)
    told = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    return Failure(
        message,
        kind=kind,
        status=status,
        retryable=(throttled or status == 408 or status >= 500) if told is None else told,
        retry_after=wait,
        trouble="throttled" if throttled else _TROUBLES.get(status),
        output=output,
    )


def network_failure(message: str, *, sent: bool, kind: str = "network") -> Failure:
    """`sent` is false only if the request cannot have arrived."""
    return Failure(message, kind=kind, trouble="unavailable" if sent else "unreachable")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = headers.get("retry-after", "")
    return _until_date(value, headers) if (seconds := _number(value)) is None else seconds


def _resets(headers: Mapping[str, str]) -> list[float | None]:
    """For each quota that is used up, the seconds until it is renewed, if the headers say."""
    resets = [_number(seconds) for seconds in _USED_UP.findall(headers.get("ratelimit", ""))]
    for name, value in headers.items():
        if _REMAINING.fullmatch(name) and _number(value) == 0:
            resets.append(_until_reset(headers.get(name.replace("remaining", "reset"), ""), headers))
    return resets


def _until_reset(value: str, headers: Mapping[str, str]) -> float | None:
    if (number := _number(value)) is None:
        try:
            return units.duration(value)  # 6m0s
        except ValueError:
            return _until_date(value, headers)
    if number < _EARLIEST_TIMESTAMP:
        return number
    return _until(number if number < _EARLIEST_TIMESTAMP * 1000 else number / 1000, headers)


def _until_date(value: str, headers: Mapping[str, str]) -> float | None:
    return None if (moment := _timestamp(value)) is None else _until(moment, headers)


def _until(moment: float, headers: Mapping[str, str]) -> float:
    """By the server's clock, if it shows it: ours may differ."""
    return max(moment - (_timestamp(headers.get("date", "")) or time.time()), 0.0)


def _timestamp(value: str) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        return mktime_tz(date) if (date := parsedate_tz(value)) else datetime.fromisoformat(value).timestamp()
    except (ValueError, OverflowError):
        return None


def _number(value: str) -> float | None:
    try:
        return max(number, 0.0) if math.isfinite(number := float(value)) else None
    except ValueError:
        return None
