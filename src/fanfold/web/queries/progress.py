"""How far a fan-out is and how it has gone, from a fixed number of its items."""

import time
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

from fanfold.journal import FanOut, State
from fanfold.journal.insight import InsightReader, Stretch, Timing

CELLS = 500
SAMPLES = 500
PERIODS = 40
RECENT_SECONDS = 30


class Cell(NamedTuple):
    """Neighbouring items on the map."""

    start: int
    stop: int
    state: str  # an item's, or `running`, or `partial` if only some have ended
    unsuccessful: int  # an estimate, if there are many


class Point(NamedTuple):
    at: float  # working seconds since the first item began
    seconds: float
    failed: bool


@dataclass(frozen=True)
class Progress:
    cells: list[Cell]
    points: list[Point]  # a sample of the items, in the order in which they ended
    ran: int  # items that have ended and were not skipped
    pending: int
    recent_rate: float | None  # while it is running

    @property
    def seconds(self) -> float:
        return self.points[-1].at if self.points else 0

    @property
    def rate(self) -> float | None:
        return self.recent_rate or (self.ran / self.seconds if self.seconds else None)

    @property
    def seconds_left(self) -> float | None:
        return self.pending / self.recent_rate if self.recent_rate else None

    def projected(self, spent: float) -> float | None:
        """What all items will have cost, if the pending ones are like those that ran."""
        return spent + spent * self.pending / self.ran if self.ran and self.pending else None

    @cached_property
    def durations(self) -> list[float]:
        return sorted(point.seconds for point in self.points)

    def percentile(self, percent: int) -> float:
        return self.durations[(len(self.durations) - 1) * percent // 100]

    def throughput(self) -> list[float]:
        """Items a second, in equal periods."""
        if not self.seconds:
            return []
        periods, times = max(1, min(PERIODS, len(self.points) // 4)), [0, *(point.at for point in self.points)]

        def ended_by(moment: float) -> float:
            after = min(max(1, bisect_left(times, moment)), len(times) - 1)
            return after - (times[after] - moment) / (times[after] - times[after - 1] or 1)

        counts = [0, *(ended_by(self.seconds * edge / periods) for edge in range(1, periods)), len(self.points)]
        scale = self.ran / len(self.points) * periods / self.seconds
        return [(after - before) * scale for before, after in pairwise(counts)]


def progress(reader: InsightReader, fanout: FanOut, running: set[int], *, live: bool) -> Progress:
    total, ran = fanout.total, fanout.success + fanout.failed + fanout.cancelled
    size = max(1, -(-total // CELLS))
    busy = {index // size for index in running}
    cells = [
        Cell(at * size, min(total, at * size + size), _state(stretch, at in busy), stretch.unsuccessful)
        for at, stretch in enumerate(reader.stretches(fanout, size))
    ]
    timings = reader.timings(fanout, _spread(reader.reach(fanout)))
    points, now = _points(timings, [command["began"] for command in reader.metadata.history])
    rate = _recent_rate(points, ran, now) if live and fanout.pending and points else None
    return Progress(cells, points, ran, fanout.pending, rate)


def _state(stretch: Stretch, busy: bool) -> str:
    if stretch.worst is not None:
        return State.NAMES[stretch.worst]
    if busy:
        return "running"
    if stretch.last is not None:
        return State.NAMES[stretch.last]
    return "pending" if stretch.first is None else "partial"


def _spread(count: int) -> list[int]:
    """One index from each of equal stretches, at an uneven place so that a pattern in the input cannot hide."""
    if count <= SAMPLES:
        return list(range(count))
    edges = pairwise(count * at // SAMPLES for at in range(SAMPLES + 1))
    inner = [low + int((high - low) * (at * 0.618034 % 1)) for at, (low, high) in enumerate(edges)]
    return [*inner[:-1], count - 1]


def _points(timings: list[Timing], commands: list[float]) -> tuple[list[Point], float]:
    """The items, and the present, on a clock that stands still between one command's items and the next one's.

    `commands` are the times at which the run was started, resumed or retried.
    """
    points: list[Point] = []
    worked = now = 0.0
    for command, group in groupby(sorted(timings), lambda timing: bisect_right(commands, timing.began)):
        own = list(group)
        origin = own[0].began - worked
        points += [Point(ended - origin, max(0, ended - began), state == State.FAILED) for began, ended, state in own]
        worked = max(timing.ended for timing in own) - origin
        now = time.time() - origin if command == len(commands) else worked
    return sorted(points), now


def _recent_rate(points: list[Point], ran: int, now: float) -> float:
    ends = [point.at for point in points]
    first = min(bisect_left(ends, now - RECENT_SECONDS), max(0, len(ends) - 5))
    since = ends[first - 1] if first else 0
    return (len(ends) - first) * ran / len(ends) / max(now - since, 0.001)
