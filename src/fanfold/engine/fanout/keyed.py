"""Limits for each value of `per`: which item may start next.

An item whose value is at its limit is passed over, and only its index is kept, so it holds no slot and delays no other.
"""

import asyncio
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from itertools import count
from typing import Any

from fanfold.engine.fanout.entries import Entry
from fanfold.engine.limits import RateLimiter
from fanfold.errors import Failure
from fanfold.journal import FanOut, Journal
from fanfold.journal.deadlines import Deadlines

PASSED_PER_TURN = 4096  # then the loop gets a turn
HELD_BYTES = 8 << 20  # of blocked items that stay in memory, since reading one back costs its whole chunk
HELD_PER_VALUE = 256
BLOCKED_VALUES = 100_000  # while so many wait, no further item is looked at


class Value:
    __slots__ = ("first", "held", "later", "listed", "name", "next_start", "running")

    def __init__(self, name: str, next_start: float) -> None:
        self.name, self.next_start = name, next_start
        self.running = 0
        self.listed = False  # among the ready ones, or the timers
        self.held: deque[Entry] | None = None  # the first of its blocked items
        self.later: array[int] | None = None  # of the others from `first` on: twice the index, and 1 if it has begun
        self.first = 0


class KeyedQueue:
    """An iterator that ends whenever no item may start, and can be asked again after it has called `ready`."""

    def __init__(
        self,
        fanout: FanOut,
        journal: Journal,
        value_of: Callable[[int, Any], str],
        limits: tuple[int | None, float | None],
        last_start: float,
        ready: Callable[[], None],
        fail: Callable[[Entry, Failure], None],
    ) -> None:
        self.source: Iterable[Entry] = ()
        self.running: dict[int, Value] = {}  # by index. A suspended item is still running
        self._fanout, self._journal, self._value_of, self._tell, self._fail = fanout, journal, value_of, ready, fail
        self._concurrency, self._interval = limits[0] or 1 << 62, 1 / limits[1] if limits[1] else 0
        self._first_start = last_start + self._interval if self._interval else 0
        self._values: dict[str, Value] = {}  # those with items running or blocked
        self.next_starts = Deadlines()  # of the others, while they have a rate to keep
        self._ready: deque[Value] = deque()
        self._timers: list[tuple[float, int, Value]] = []  # a heap
        self._order = count()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        self._room = self._capacity = 0
        self.fit_room()
        self._is_pausing = False
        self.stopped_at: dict[str, int] = {}  # by value, the failed item that its later ones stay pending behind
        fanout.tally.blocked = 0
        if self._concurrency == 1 and fanout.failed:
            self._find_failed()

    @property
    def expects_more(self) -> bool:
        """Whether `ready` is yet to be called, without any item having to end."""
        return self._is_pausing or bool(self._ready) or (bool(self._fanout.tally.blocked) and bool(self._timers))

    @property
    def keeps_order(self) -> bool:
        return self._concurrency == 1

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def __iter__(self) -> "KeyedQueue":
        return self

    def __next__(self) -> Entry:
        now = time.monotonic() if self._interval or self._timers else 0
        if self._timers:
            self._review_due(now)
        while self._ready:
            value = self._unlisted(self._ready.popleft())
            if self._is_free(value, now) and (entry := self._unblock(value)):
                return self._start(value, entry, now)
            self._review(value, now)
        is_crowded = len(self._values) >= BLOCKED_VALUES and self._fanout.tally.blocked >= BLOCKED_VALUES
        for passed, entry in enumerate(() if self._is_pausing or is_crowded else self.source):
            if own := self._value(entry):
                if not (own.held or own.later) and self._is_free(own, now):
                    return self._start(own, entry, now)
                self._block(own, entry)
                self._review(own, now)
            if passed == PASSED_PER_TURN:
                self._is_pausing = True
                asyncio.get_running_loop().call_soon(self._go_on)
                break
        self._journal.touch(self._fanout)
        raise StopIteration

    def fit_room(self) -> None:
        """To the size of the items, which a growing log learns as they come."""
        capacity = max(64, HELD_BYTES // (self._fanout.shape.item_bytes + 400))
        self._room, self._capacity = self._room + capacity - self._capacity, capacity

    def end(self, index: int, *, failed: bool) -> None:
        if value := self.running.pop(index, None):
            value.running -= 1
            if failed and self._concurrency == 1:
                self.stopped_at[value.name] = min(index, self.stopped_at.get(value.name, index))
                self._fanout.tally.blocked -= len(value.held or ()) + len(value.later or ()) - value.first
                self._room += len(value.held or ())
                value.held, value.later, value.first = None, None, 0
            self._review(value, time.monotonic() if value.next_start else 0)

    def hold(self, index: int, seconds: float) -> None:
        """No other item of this one's value starts for so long."""
        if value := self.running.get(index):
            value.next_start = max(value.next_start, time.monotonic() + seconds)

    def is_behind_failure(self, entry: Entry) -> bool:
        try:
            return self._follows_failure(self._value_of(entry[0], entry[1]), entry[0])
        except Failure:
            return False

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _follows_failure(self, name: str, index: int) -> bool:
        return self.stopped_at.get(name, index) < index

    def _find_failed(self) -> None:
        """Items that the user has chosen go on past the failed ones that were not."""
        for page in self._journal.failed_rows(self._fanout, chosen_only=self._fanout.tally.chosen_only):
            for row in page:
                try:
                    self.stopped_at.setdefault(self._value_of(row.index, row.item), row.index)
                except Failure:  # that is why it failed
                    continue

    def _value(self, entry: Entry) -> Value | None:
        """None if the item is not to run."""
        try:
            name = self._value_of(entry[0], entry[1])
        except Failure as failure:
            self._fail(entry, failure)
            return None
        if self.stopped_at and self._follows_failure(name, entry[0]):
            return None
        if (value := self._values.get(name)) is None:
            value = self._values[name] = Value(name, self.next_starts.take(name) or self._first_start)
        return value

    def _is_free(self, value: Value, now: float) -> bool:
        return value.running < self._concurrency and (
            not value.next_start or value.next_start <= (now or time.monotonic())
        )

    def _start(self, value: Value, entry: Entry, now: float) -> Entry:
        value.running += 1
        self.running[entry[0]] = value
        if self._interval:
            on_time = now - value.next_start <= RateLimiter.SLACK_SECONDS
            value.next_start = (value.next_start if on_time else now) + self._interval
        if value.held or value.later:
            self._review(value, now)
        return entry

    def _review(self, value: Value, now: float) -> None:
        """Put it where it will be found when its next item may start, or forget it."""
        if value.listed or value.running >= self._concurrency:
            return
        is_early = value.next_start and value.next_start > (now := now or time.monotonic())
        if value.held or value.later:
            value.listed = True
            if is_early:
                heappush(self._timers, (value.next_start, next(self._order), value))
                self._set_timer()
            else:
                self._ready.append(value)
        elif not value.running:
            self._values.pop(value.name, None)
            if is_early:
                self.next_starts.put(value.name, value.next_start, now)

    def _unlisted(self, value: Value) -> Value:
        value.listed = False
        return value

    def _set_timer(self) -> None:
        if self._timers and not (self._timer and self._timer_due <= self._timers[0][0]):
            self.close()
            self._timer_due = self._timers[0][0]
            seconds = max(0.001, self._timer_due - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._review_due(time.monotonic())
        self._set_timer()
        self._tell()

    def _review_due(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            self._review(self._unlisted(heappop(self._timers)[2]), now)

    def _go_on(self) -> None:
        self._is_pausing = False
        self._tell()

    def _block(self, value: Value, entry: Entry) -> None:
        self._fanout.tally.blocked += 1
        if not value.later and self._room > 0 and len(value.held or ()) < HELD_PER_VALUE:
            value.held = value.held or deque()
            value.held.append(entry)
            self._room -= 1
        else:
            value.later = value.later or array("I")
            value.later.append(entry[0] * 2 + entry[2])

    def _unblock(self, value: Value) -> Entry | None:
        if not value.held and value.later:
            marks = value.later[value.first : value.first + max(1, min(HELD_PER_VALUE, self._room))]
            value.held = deque(self._read(mark // 2, bool(mark % 2)) for mark in marks)
            self._room -= len(marks)
            if (first := value.first + len(marks)) < len(value.later):
                value.first = first
            else:
                value.later, value.first = None, 0
        if not value.held:
            return None
        self._fanout.tally.blocked -= 1
        self._room += 1
        return value.held.popleft()

    def _read(self, index: int, begun: bool) -> Entry:
        return index, next(self._journal.items(self._fanout, index, index + 1)), begun
