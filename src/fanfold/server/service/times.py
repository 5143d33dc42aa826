"""Which time of a schedule is due, in seconds since the epoch."""

import math
from typing import Any

from fanfold.plan import Schedule

SHORTEST_CORRECTION_SECONDS = 60
LONGEST_SETBACK_SECONDS = 3 * 3600


def clock_was_wrong(schedule: Schedule, reached: float, now: float) -> bool:
    """Whether the clock has gone back so far that `reached` no longer counts.

    A setback within one period is waited out, so that a small correction fires no time twice.
    """
    setback = reached - (now - schedule.delay_seconds)
    if setback <= SHORTEST_CORRECTION_SECONDS:
        return False
    return setback > min(schedule.after(reached) - schedule.before(reached + 0.001), LONGEST_SETBACK_SECONDS)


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
