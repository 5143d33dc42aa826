"""Which time of a schedule is due, in seconds since the epoch."""

import math
from typing import Any

from fanfold.plan import Schedule


def next_due(schedule: Schedule, reached: float, now: float) -> float:
    """The next time to deal with. Those between `reached` and it are dropped, as the schedule asks."""
    clock = now - schedule.delay_seconds
    end = schedule.end.timestamp() if schedule.end else math.inf
    if schedule.start:
        reached = max(reached, schedule.start.timestamp() - 0.001)
    if schedule.late_seconds is not None:
        reached = max(reached, clock - max(schedule.late_seconds, 1))  # no firing is ever quite on time
    due = schedule.after(reached)
    if due <= clock and schedule.catch_up != "all":
        due = max(due, schedule.before(min(clock, end + 0.001)))
    return due if due <= end else math.inf


def event(schedule: Schedule, due: float) -> dict[str, Any]:
    times = {"date": due, "previous": schedule.before(due), "next": schedule.after(due)}
    dates = {name: schedule.date(time) if math.isfinite(time) else None for name, time in times.items()}
    return {"id": schedule.id, **dates}
