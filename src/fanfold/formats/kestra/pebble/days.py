"""What the calendar says of a date, as it is written: its zone is not changed."""

import calendar
import datetime as dt
from typing import Any

from fanfold.errors import DataError, suggest
from fanfold.formats.kestra.pebble.operators import to_text
from fanfold.templates.tree import Function

DAYS = ("MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY")
WEEKS = {"FIRST": 0, "SECOND": 1, "THIRD": 2, "FOURTH": 3, "LAST": -1}


def _written(date: Any) -> dt.datetime:
    try:
        return date if isinstance(date, dt.datetime) else dt.datetime.fromisoformat(to_text(date).partition("[")[0])
    except ValueError:
        raise DataError(f"{to_text(date)[:80]!r} is no ISO 8601 date.") from None


def is_day_in_month(date: Any, day_of_week: Any, position: Any) -> bool:
    moment, day, week = _written(date), to_text(day_of_week).upper(), to_text(position).upper()
    for word, known in ((day, DAYS), (week, WEEKS)):
        if word not in known:
            raise DataError(f"{word!r} is not known. {suggest(word, known, 'values')}")
    first, length = calendar.monthrange(moment.year, moment.month)
    return moment.day == range((DAYS.index(day) - first) % 7 + 1, length + 1, 7)[WEEKS[week]]


FUNCTIONS = {
    "dayOfWeek": Function(lambda date: DAYS[_written(date).weekday()]),
    "dayOfMonth": Function(lambda date: _written(date).day),
    "monthOfYear": Function(lambda date: _written(date).month),
    "hourOfDay": Function(lambda date: _written(date).hour),
    "isWeekend": Function(lambda date: _written(date).weekday() >= 5),
    "isDayWeekInMonth": Function(is_day_in_month),
}
