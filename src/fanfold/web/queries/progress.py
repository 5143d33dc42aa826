"""How far a fan-out is and how it has gone, from a fixed number of its items."""

import time
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median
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
    ended: int
    pending: int
    recent_rate: float | None  # while it is running

    @property
    def seconds(self) -> float:
        return self.points[-1].at if self.points else 0

    @property
    def rate(self) -> float | None:
        return self.recent_rate or (self.ended / self.seconds if self.seconds else None)

    @property
    def seconds_left(self) -> float | None:
        return self.pending / self.recent_rate if self.recent_rate else None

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
        scale = self.ended / len(self.points) * periods / self.seconds
        return [(after - before) * scale for before, after in pairwise(counts)]


def progress(reader: InsightReader, fanout: FanOut, running: set[int], *, live: bool) -> Progress:
    total, reach = fanout.total, reader.reach(fanout)
    size, ended = max(1, -(-total // CELLS)), total - fanout.pending
    busy = {index // size for index in running}
    cells = [
        Cell(at * size, min(total, at * size + size), _state(stretch, at in busy), stretch.unsuccessful)
        for at, stretch in enumerate(reader.stretches(fanout, size))
    ]
    timings = reader.timings(fanout, _spread(reach))
    rate = _recent_rate(timings, ended) if live and fanout.pending and timings else None
    return Progress(cells, _points(timings), ended, fanout.pending, rate)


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


def _points(timings: list[Timing]) -> list[Point]:
    """The time in which the run stood still, as before a resume or a retry, is left out."""
    if not timings:
        return []
    timings = sorted(timings)
    usual = median([after.began - before.began for before, after in pairwise(timings)] or [0])
    origin = latest = timings[0].began
    points = []
    for began, ended, state in timings:
        if began - latest > max(2, 20 * usual):
            origin += began - latest
        latest = max(latest, ended)
        points.append(Point(ended - origin, max(0, ended - began), state == State.FAILED))
    return sorted(points)


def _recent_rate(timings: list[Timing], ended: int) -> float:
    now, ends = time.time(), sorted(timing.ended for timing in timings)
    first = min(bisect_left(ends, now - RECENT_SECONDS), max(0, len(ends) - 5))
    since = ends[first - 1] if first else min(timings).began
    return (len(ends) - first) * ended / len(ends) / max(now - since, 0.001)
