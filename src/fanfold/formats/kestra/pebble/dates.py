"""The date filters. Without a `timeZone` they work in UTC, so a flow gives the same text on every machine."""

import calendar
import datetime as dt
from typing import Any

from fanfold import units
from fanfold.errors import DataError, suggest
from fanfold.formats import java_time
from fanfold.formats.kestra.pebble.operators import whole
from fanfold.values import is_number, type_name

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NAMED = {
    "iso": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "iso_milli": "yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    "iso_sec": "yyyy-MM-dd'T'HH:mm:ssXXX",
    "iso_date": "yyyy-MM-ddXXX",
    "iso_local_date": "yyyy-MM-dd",
    "sql": "yyyy-MM-dd HH:mm:ss.SSSSSS",
    "sql_milli": "yyyy-MM-dd HH:mm:ss.SSS",
    "sql_sec": "yyyy-MM-dd HH:mm:ss",
}
_MICROSECONDS = {"MICROS": 1, "MILLIS": 10**3, "SECONDS": 10**6, "MINUTES": 60 * 10**6, "HOURS": 3600 * 10**6}
_MICROSECONDS["HALF_DAYS"] = 12 * _MICROSECONDS["HOURS"]
_DAYS = {"DAYS": 1, "WEEKS": 7}
_MONTHS = {"MONTHS": 1, "YEARS": 12, "DECADES": 120, "CENTURIES": 1200}


def check_format(format: Any) -> None:
    date(_EPOCH, format)


def date(value: Any, format: Any = None, time_zone: Any = None, existing_format: Any = None, locale: Any = None) -> str:
    if locale and not str(locale).lower().startswith("en"):
        raise DataError(f"dates are written in English only, not in the locale {locale!r}. Use numbers for months.")
    return java_time.format_time(_moment(value, time_zone, existing_format), _pattern(format or "iso"))


def date_add(
    value: Any,
    amount: Any,
    unit: Any,
    format: Any = None,
    time_zone: Any = None,
    existing_format: Any = None,
    locale: Any = None,
) -> str:
    moment, unit = _moment(value, time_zone, existing_format), str(unit).upper()
    amount = whole(int(amount) if isinstance(amount, str) and amount.lstrip("-").isdecimal() else amount)
    if unit in _MICROSECONDS:  # elapsed time, whereas days and months keep the time on the clock
        moment = moment.astimezone(dt.UTC) + dt.timedelta(microseconds=amount * _MICROSECONDS[unit])
    elif unit in _DAYS:
        moment += dt.timedelta(amount * _DAYS[unit])
    elif unit in _MONTHS:
        year, month = divmod(moment.year * 12 + moment.month - 1 + amount * _MONTHS[unit], 12)
        moment = moment.replace(year, month + 1, min(moment.day, calendar.monthrange(year, month + 1)[1]))
    else:
        raise DataError(f"unknown unit {unit!r}. {suggest(unit, _MICROSECONDS | _DAYS | _MONTHS, 'units')}")
    return date(moment.astimezone(dt.UTC), format, time_zone, locale=locale)


def timestamp(per_second: int, value: Any, time_zone: Any = None, existing_format: Any = None) -> int:
    return (_moment(value, time_zone, existing_format) - _EPOCH) // dt.timedelta(microseconds=1) * per_second // 10**6


def _pattern(format: Any) -> str:
    return _NAMED.get(format, str(format))


def _moment(value: Any, time_zone: Any, existing_format: Any) -> dt.datetime:
    zone = units.zone(time_zone) if time_zone else dt.UTC
    if existing_format and not isinstance(value, dt.date):
        value = java_time.parse_time(str(value), _pattern(existing_format))
    elif is_number(value):  # as seconds, 12 digits would be thousands of years away
        value = _EPOCH + dt.timedelta(seconds=float(value) / (1000 if abs(value) >= 10**11 else 1))
    elif isinstance(value, str):
        try:
            value = dt.datetime.fromisoformat(value.strip().partition("[")[0])
        except ValueError:
            raise DataError(f"{value!r} is no ISO 8601 date. Give its pattern as existingFormat.") from None
    if not isinstance(value, dt.date):
        raise DataError(f"expected a date, but got {type_name(value)}.")
    moment = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    return moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
