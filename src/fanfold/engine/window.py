"""The sliding window of a fan-out: a few lanes, each of which takes the next item as soon as its last has ended.

A child exists only while a lane runs it, and an item that never waits costs no task and no turn of the loop.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, groupby, repeat
from time import time
from typing import Any

from fanfold.engine.crashes import watch_for_crashes
from fanfold.engine.cursor import NO_RECORDS, Cursor
from fanfold.engine.item import Items
from fanfold.engine.limits import together
from fanfold.journal import Cause, FanOut, State, item_key
from fanfold.plan import Each, Step, never_waits
from fanfold.values import Scope

DEFAULT_CONCURRENCY = 8  # or enough to keep all workers busy
HANDED_ON = 256  # items that have freed their turn and not yet ended
WINDOW_BYTES = 256 << 20  # of items in flight
ITEMS_PER_TURN = 256  # items that never wait still let commits, timers and other fan-outs have the loop

Queue = Iterator[tuple[int, Any, bool]]  # index, item, and whether any of its steps are recorded


class Stop(Exception):
    """Leaves a lane, and so cancels the others."""


class Window:
    def __init__(self, each: Each, step: Step, fanout: FanOut, parent: Cursor, scope: Scope) -> None:
        self.each, self.fanout, self.parent = each, fanout, parent
        self.journal = parent.run.journal
        self.scope = {**scope, "parent": each.parent(scope)} if each.parent else dict(scope)
        if each.columns_as:
            self.scope[each.columns_as] = fanout.shape.fields
        settings, outermost = parent.run.settings, not parent.fanout
        asked = (outermost and settings.concurrency) or each.concurrency(scope)
        slots = settings.cluster.slots if settings.cluster else settings.workers or 0
        self.concurrency: int = asked or max(DEFAULT_CONCURRENCY, 2 * slots)
        self.rate: float | None = (outermost and settings.rate) or (each.rate(scope) if each.rate else None)
        self.items = Items(each, step, fanout, parent, self.scope, self.rate)
        self.isolated = False
        if each.hands_on and each.hands_on(scope):
            self.items.turns = asyncio.Semaphore(self.concurrency)

    async def run(self, *, fresh: bool) -> None:
        fanout = self.fanout
        self.parent.run.gate.widen(self.concurrency)
        with suppress(Stop):
            if not (fanout.tally.stop and self.each.stop_cancels):
                async with watch_for_crashes(self, self.queue(fresh), fresh=fresh) as queue:
                    await (self._run_waves(queue) if self.items.waves else self._run_lanes(queue))
        if fanout.tally.stop and self.each.stop_cancels:
            for index, _, _ in self.journal.unfinished(fanout):
                self.journal.end_item(fanout, index, State.CANCELLED)

    def queue(self, fresh: bool) -> Queue:
        if fresh:
            return zip(count(), self.journal.items(self.fanout, 0, self.fanout.shape.total), repeat(False))
        return self.journal.unfinished(self.fanout)

    async def _run_waves(self, queue: Queue) -> None:
        """A wave that has begun runs whole. A stop holds back only the next."""
        for number, wave in groupby(queue, lambda entry: entry[0] // self.concurrency):
            if self.items.stopped() and sum(self.fanout.tally.counts) <= number * self.concurrency:
                return
            await self._run_lanes(wave)
            await asyncio.sleep(0)

    async def _run_lanes(self, queue: Queue) -> None:
        wanted = self.concurrency + (HANDED_ON if self.items.turns else 0)
        lanes = min(wanted, self.fanout.pending, WINDOW_BYTES // max(1, self.fanout.shape.item_bytes))
        if lanes > 1 and (self.each.on_item_error or not never_waits(self.each.body)):
            await together(self.lane(queue) for _ in range(lanes))
        else:
            await self.lane(queue)

    async def lane(self, queue: Queue) -> None:
        run, fanout = self.parent.run, self.fanout
        cursor = Cursor(run, self.parent.round, fanout, outermost=self.parent.outermost_index, depth=self.parent.depth)
        cursor.isolated = self.isolated
        run.lanes.add(cursor)
        try:
            await self.work(queue, cursor)
        except asyncio.CancelledError:
            if cursor.began and not run.interrupted:
                self.cancel(cursor)
            raise
        finally:
            run.lanes.discard(cursor)
            if cursor.detached:
                await cursor.end_detached()

    async def work(self, queue: Queue, cursor: Cursor) -> None:
        fanout, journal, items, name = self.fanout, self.journal, self.items, self.each.name
        base, counts, outputs = item_key(fanout.id), fanout.tally.counts, self.scope["steps"]
        outer = {**self.scope, name: None, "index": 0}  # so that a copy need not grow
        now, run = time(), items.run_in_turn if items.turns else items.run
        for turn, (index, item, begun) in enumerate(queue, 1):
            cursor.begin(base + index, index, journal.steps(base + index) if begun else NO_RECORDS, now)
            if counts[State.FAILED] and items.holds_back(cursor):
                return
            scope = outer.copy()
            scope[name], scope["index"], scope["steps"] = item, index, outputs.copy()
            if (outcome := await run(cursor, scope)) is None:
                return
            state, result, cause = outcome
            journal.end_item(fanout, index, state, result, cause, cursor.began, now := time())
            cursor.began = 0
            if cause and fanout.tally.stop and self.each.stop_cancels:
                raise Stop
            if turn % ITEMS_PER_TURN == 0:
                await asyncio.sleep(0)
                now = time()

    def cancel(self, cursor: Cursor) -> None:
        self.journal.end_item(self.fanout, cursor.index, State.CANCELLED)

    def fail(self, entry: tuple[int, Any, bool], message: str) -> None:
        self.journal.end_item(self.fanout, entry[0], State.FAILED, cause=Cause("", "crash", None, message, entry[0]))
