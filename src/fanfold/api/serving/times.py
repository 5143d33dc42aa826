"""The times of a schedule, in seconds since the epoch."""

import datetime as dt
import math
from typing import Any

from cronsim import CronSim

from fanfold.plan import Schedule


def after(schedule: Schedule, time: float) -> float:
    """The first that is later than `time`; infinity if there is none."""
    if every := schedule.every_seconds:
        return round((math.floor((time + 1e-4) / every) + 1) * every, 6)
    found = next(CronSim(schedule.cron or "", _date(schedule, math.floor(time))), None)
    return found.timestamp() if found else math.inf


def before(schedule: Schedule, time: float) -> float:
    """The last that is earlier than `time`."""
    if every := schedule.every_seconds:
        return round((math.ceil((time - 1e-4) / every) - 1) * every, 6)
    found = next(CronSim(schedule.cron or "", _date(schedule, math.ceil(time)), reverse=True), None)
    return found.timestamp() if found else -math.inf


def next_due(schedule: Schedule, reached: float, now: float) -> float:
    """The next time to deal with. Those between `reached` and it are dropped, as the schedule asks."""
    clock = now - schedule.delay_seconds
    end = schedule.end.timestamp() if schedule.end else math.inf
    if schedule.start:
        reached = max(reached, schedule.start.timestamp() - 0.001)
    if schedule.late_seconds is not None:
        reached = max(reached, clock - max(schedule.late_seconds, 1))  # no firing is ever quite on time
    due = after(schedule, reached)
    if due <= clock and schedule.catch_up != "all":
        due = max(due, before(schedule, min(clock, end + 0.001)))
    return due if due <= end else math.inf


def event(schedule: Schedule, due: float) -> dict[str, Any]:
    times = {"date": due, "previous": before(schedule, due), "next": after(schedule, due)}
    dates = {name: _date(schedule, time) if math.isfinite(time) else None for name, time in times.items()}
    return {"id": schedule.id, **dates}


def _date(schedule: Schedule, time: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(time, schedule.timezone)
