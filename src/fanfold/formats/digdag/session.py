"""The workflow's zone and schedule, and the session time and variables that follow from them."""

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fanfold import units
from fanfold.errors import UsageError
from fanfold.formats.digdag.frame import Session
from fanfold.formats.digdag.parsers import truth
from fanfold.formats.digdag.text import vouched
from fanfold.formats.fields import Fields
from fanfold.plan import Schedule

_CLOCK = r"(?P<h>[01]?\d|2[0-3]):(?P<m>[0-5]?\d):(?P<s>[0-5]?\d)"
_WEEKDAY = "(?P<day>sun|mon|tue|wed|thu|fri|sat)[a-z]*"
# The form, an example, and the boundaries as cron.
_PERIODS = {
    "hourly>": (r"(?P<m>[0-5]?\d):(?P<s>[0-5]?\d)", "30:00", "0 * * * *"),
    "daily>": (_CLOCK, "07:00:00", "0 0 * * *"),
    "weekly>": (rf"{_WEEKDAY}\s*,\s*{_CLOCK}", "Mon,07:00:00", "0 0 * * {day}"),
    "monthly>": (rf"(?P<day>0?[1-9]|[12]\d|3[01])\s*,\s*{_CLOCK}", "1,07:00:00", "0 0 {day} * *"),
}
_KINDS = (*_PERIODS, "minutes_interval>", "seconds_interval>", "cron>")


def zone(value: Any) -> dt.tzinfo:
    """An offset keeps its spelling, which `${timezone}` prints."""
    found = units.zone(value)
    return dt.timezone(found.utcoffset(None), str(value).strip()) if isinstance(found, dt.timezone) else found


def clock(workflow: Fields) -> tuple[dt.tzinfo, Schedule | None]:
    own = workflow.parsed("timezone", zone) or dt.UTC
    return own, schedule(workflow.map("schedule"), own) if "schedule" in workflow else None


def schedule(fields: Fields, zone: dt.tzinfo) -> Schedule:
    fields.only((*_KINDS, "start", "end", "delay", "skip_on_overtime", "skip_delayed_by"))
    kinds = [kind for kind in _KINDS if kind in fields]
    if len(kinds) != 1:
        raise fields.error("", f"a schedule takes exactly one of {', '.join(_KINDS)}.")
    cron, seconds, delay = fields.required(kinds[0], lambda value: _period(kinds[0], value))
    start, end = (fields.parsed(key, lambda value: _date(value, zone)) for key in ("start", "end"))
    if start and end and end < start:
        raise fields.error("end", "the schedule ends before it starts.")
    return Schedule(
        id="schedule",
        written=", ".join(f"{key}: {fields.get(key)}" for key in (kinds[0], "delay", "start", "end") if key in fields),
        cron=cron,
        every_seconds=seconds,
        timezone=zone,
        delay_seconds=delay + (fields.parsed("delay", units.duration) or 0),
        start=start,
        end=end and end + dt.timedelta(days=1, seconds=-1),
        catch_up="all",
        late_seconds=fields.parsed("skip_delayed_by", units.duration),
        skip_while_running=bool(fields.parsed("skip_on_overtime", truth)),
    )


def _period(kind: str, value: Any) -> tuple[str | None, int | None, int]:
    """The boundaries, as cron or else in seconds, and how many seconds after one a run starts."""
    if kind == "seconds_interval>":
        return None, units.count(value), 0
    if kind in _PERIODS:
        form, example, cron = _PERIODS[kind]
        if not (found := re.fullmatch(form, str(value).strip().lower())):
            raise ValueError(f"{value!r} is not valid. Write it like {example}.")
        parts = found.groupdict()
        return cron.format(**parts), None, int(parts.get("h", 0)) * 3600 + int(parts["m"]) * 60 + int(parts["s"])
    cron = str(value) if kind == "cron>" else f"*/{units.count(value)} * * * *"
    return units.cron(cron, fields=(5,)), None, 0


def _date(value: Any, zone: dt.tzinfo) -> dt.datetime:
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d)?", str(value)):
            return dt.datetime.fromisoformat(str(value)).replace(tzinfo=zone)
    raise ValueError(f"{value!r} is not a date. Write it like 2031-03-04 or '2031-03-04 10:00:00'.")


def chooser(when: str, zone: dt.tzinfo, schedule: Schedule | None) -> Callable[[float], dt.datetime]:
    """From the present, in seconds, to the session time that `--session` means."""
    if when == "schedule" and not schedule:
        raise UsageError("--session schedule: the workflow has no schedule.")
    if when in ("schedule", "last") and schedule:
        return lambda now: schedule.date(schedule.before(int(now) + 1))
    if when in ("hourly", "daily", "last"):
        zeros: dict[str, Any] = {"minute": 0, "second": 0} | ({} if when == "hourly" else {"hour": 0})
        return lambda now: dt.datetime.fromtimestamp(int(now), zone).replace(**zeros)
    try:
        time = _date(when, zone)
    except ValueError as error:
        raise UsageError(f"--session: {error} It also takes daily, hourly, schedule and last.") from None
    if not 1000 <= time.year < 9000:  # its neighbours have to be dates too
        raise UsageError(f"--session: the year {time.year} is out of range.")
    return lambda now: time


def session(workflow: str, seconds: int, uuid: str, zone: dt.tzinfo, schedule: Schedule | None) -> Session:
    time = dt.datetime.fromtimestamp(seconds, zone)
    own = _spellings("session", time)
    variables = {**own, "session_uuid": uuid, "timezone": str(zone), "session_id": 1, "attempt_id": 1, "project_id": 1}
    variables |= {f"last_executed_{name}": value if name.endswith("offset") else "" for name, value in own.items()}
    if schedule:
        variables |= _spellings("last_session", schedule.date(schedule.before(seconds)))
        variables |= _spellings("next_session", schedule.date(schedule.after(seconds)))
    return Session(workflow, zone, {name: vouched(value) for name, value in variables.items()})


def _spellings(name: str, time: dt.datetime) -> dict[str, Any]:
    return {
        f"{name}_time": time.isoformat(),
        f"{name}_date": f"{time:%Y-%m-%d}",
        f"{name}_date_compact": f"{time:%Y%m%d}",
        f"{name}_local_time": f"{time:%Y-%m-%d %H:%M:%S}",
        f"{name}_tz_offset": f"{time:%z}",
        f"{name}_unixtime": int(time.timestamp()),
    }
