"""Starts a fan-out's items: a few lanes, each of which takes the next item as soon as its last has ended.

An item exists in memory only while a lane runs it, and one that never waits costs no task and no turn of the loop. The
same lanes serve a sliding window, waves, split batches, keyed limits and items that wake after a suspension.
"""

import asyncio
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from heapq import heappop, heappush
from itertools import chain, count, groupby, repeat
from time import time
from typing import TYPE_CHECKING, Any

from fanfold.engine.fanout.crashes import watch_for_crashes
from fanfold.engine.fanout.entries import Entries, Entry
from fanfold.engine.fanout.item import ItemRunner
from fanfold.engine.limits import task_group
from fanfold.engine.replay import NO_CHECKPOINTS, ReplayState
from fanfold.engine.steps import end_detached
from fanfold.engine.unwinding import Suspended
from fanfold.errors import Failure
from fanfold.journal import Cause, FanOut, State, item_key
from fanfold.plan import Call, Each, Expand, Expr, Sink, Step, Task, never_waits, steps_in
from fanfold.plan.walking import only_calls_functions
from fanfold.values import Scope, to_text

if TYPE_CHECKING:
    from fanfold.engine.fanout.growth import GrowingLog
    from fanfold.engine.fanout.keyed import KeyedQueue
    from fanfold.engine.fanout.sinking import SinkWriter
    from fanfold.engine.fanout.stream import Stream

DEFAULT_CONCURRENCY = 8  # or enough to keep all workers busy
RESIZE_SECONDS = 0.02
WITHOUT_SLOT = 256  # items that have released their slot and not yet ended
WINDOW_BYTES = 256 << 20  # of items in flight
ITEMS_PER_TURN = 256  # items that never wait still let commits, timers and other fan-outs have the loop


class Stop(Exception):
    """Leaves a lane, and so cancels the others."""


def _usual_concurrency(each: Each) -> int:
    """A task that joins the requests of several items wants more at once. It gets them unless others would too."""
    effects = (step.action for step in steps_in(each) if isinstance(step.action, (Task, Call, Expand)))
    return min(
        ((type(one) is Task and one.concurrency) or DEFAULT_CONCURRENCY for one in effects), default=DEFAULT_CONCURRENCY
    )


class Scheduler:
    def __init__(self, each: Each, step: Step, fanout: FanOut, parent: ReplayState, scope: Scope) -> None:
        self.each, self.fanout, self.parent = each, fanout, parent
        self.journal = parent.run.journal
        self.scope = {**scope, "parent": each.parent(scope)} if each.parent else dict(scope)
        if each.source.columns_as:
            self.scope[each.source.columns_as] = fanout.shape.fields
        settings, outermost, declared = parent.run.settings, not parent.fanout, each.scheduling
        asked = (outermost and settings.concurrency) or (declared.concurrency and declared.concurrency(scope))
        self._usual = DEFAULT_CONCURRENCY if asked or not outermost else _usual_concurrency(each)
        self.concurrency: int = asked or max(self._usual, parent.run.executor.least_window)
        self.rate: float | None = (outermost and settings.rate) or (declared.rate(scope) if declared.rate else None)
        self.items = ItemRunner(each, step, fanout, parent, self.scope, self.rate, self._add_found)
        self.items.sure_to_start = self.concurrency if each.failures.first_start_together else 0
        self._releases_early = bool(declared.release_slot_early and declared.release_slot_early(scope))
        self._waits = bool(each.failures.on_item_error) or not never_waits(each.body, parent.run.plan.workflows)
        self._follows_workers = bool(not asked and parent.run.executor.least_window and not self.items.waves)
        self._growth = 0  # of the window, since lanes were last started
        self._next_resize: asyncio.TimerHandle | None = None

        self._entries: Iterable[Entry] = ()  # of the items that have not started
        self._all_entries: Entries | None = None
        self._cuts = None
        if fanout.shape.cuts is not None:
            from fanfold.engine.fanout.splitting import all_cuts

            self._cuts = all_cuts(fanout, self.journal)
        self._log: GrowingLog | None = None  # once it is needed
        self._stream: Stream | None = None
        self._sink: Sink | None = None
        self._keyed = self._keyed_queue(declared.per, scope) if declared.per else None
        self._waits |= bool(self._keyed)
        self._writer: SinkWriter | None = None
        self._awaits_sink = False  # a row that it rejects has to hold other items back
        self._woken: deque[int] = deque()
        self._sleeping: dict[asyncio.Future[Any], array[int]] = {}  # a great many items may wait for one thing
        self._suspended = 0
        self._is_over = False  # if it was left with suspended items, another scheduler takes those up
        self._lanes = 0
        self._slots_used = 0
        self._free_slots: list[int] = []  # a heap, of those below `_slots_used`
        self._group: asyncio.TaskGroup | None = None
        self._changed: asyncio.Future[None] | None = None  # done when the last lane has ended, or an item has woken

    @property
    def waits_for_failed(self) -> bool:
        """Whether every item that is still pending follows a failed one of its `per` value."""
        if not (self._keyed and self._keyed.stopped_at) or self.fanout.tally.reading:
            return False
        if not self.parent.run.settings.chooses:  # then all others have run
            return True
        return all(map(self._keyed.is_behind_failure, self._unfinished(0, self.fanout.total, fresh=False)))

    @property
    def backlog(self) -> int:
        return self._all_entries.backlog if self._all_entries else 0

    async def run(self, sink: Sink | None, stream: "Stream | None", *, fresh: bool) -> None:
        try:
            if fresh and not (sink or stream) and self._runs_straight_through():
                await self._lane(self._unfinished(0, self.fanout.total, fresh=True), self._take_slot())
            else:
                await self._run_with(sink, stream, fresh)
        finally:  # or it is left to the search for cycles, which makes a small fan-out a tenth slower
            self.items.add_found = self._all_entries = None
            self._is_over = True

    def _runs_straight_through(self) -> bool:
        """An inner fan-out that only works out values needs one lane, and nothing around it."""
        is_fixed = self.fanout.tally.closed and not (self.items.waves or self.each.failures.stop_now)
        return is_fixed and bool(self.parent.fanout) and not self._waits

    async def _run_with(self, sink: Sink | None, stream: "Stream | None", fresh: bool) -> None:
        self._sink, self._stream = sink, stream
        keeps_order = self._keyed and self._keyed.keeps_order
        self._awaits_sink = bool(sink and self._waits and (keeps_order or self.each.failures.stop_after))
        if sink:
            from fanfold.engine.fanout.sinking import SinkWriter

            self._writer = SinkWriter(sink, self.fanout, self.parent)
        try:
            async with self._writer.running() if self._writer else nullcontext():
                await self._run(fresh)
        finally:
            if self._log:
                self._log.close()
            if self._keyed:
                self._keyed.next_starts.close()
        if self.each.failures.stop_now and self.fanout.tally.stop:
            for index, _, _ in self.journal.unfinished(self.fanout, 0, self.fanout.total):
                self.journal.end_item(self.fanout, index, State.CANCELLED)

    async def _run(self, fresh: bool) -> None:
        fanout, stop_now = self.fanout, self.each.failures.stop_now
        self.parent.run.gate.widen(self.concurrency)
        fanout.tally.suspended = 0
        if self.parent.cancelling and not self._waits:
            raise asyncio.CancelledError
        with suppress(Stop):
            if not (stop_now and self.items.stopped()):
                stored = fanout.total
                async with watch_for_crashes(self, self._unfinished(0, stored, fresh), fresh=fresh) as first:
                    self._all_entries = entries = Entries(fanout, first, stored, self._appended)
                    async with self._stream.feeding(self._growing_log(), self) if self._stream else nullcontext():
                        await self._drain_all(entries)

    async def _drain_all(self, entries: Entries) -> None:
        while True:
            for wave in self._waves(entries) if self.items.waves else [entries]:
                await self._drain(wave)
                if self._writer and self.items.waves:  # a row that is rejected may hold back the next wave
                    await self._writer.flush()
            while not entries.backlog and self._stream and self._stream.is_reading and not self.items.stopped():
                self._changed = self.parent.run.loop.create_future()
                await self._changed
            if not entries.backlog or self.items.stopped():
                return

    def _growing_log(self) -> "GrowingLog":
        if not self._log:
            from fanfold.engine.fanout.growth import GrowingLog

            self._log = GrowingLog(self.each, self.fanout, self.parent, self.scope, self._sink, self._grown)
        return self._log

    def _add_found(self, items: list[Any]) -> None:
        self._growing_log().add_found(items)

    def _grown(self, added: int) -> None:
        if self.each.failures.stop_after:
            self.items.set_stop()
        if self._follows_workers and self._group and not self._next_resize and self.fanout.pending > self.concurrency:
            self._resize(only_calls_functions(self.each))
        if not self._group:
            self.notify()
        elif self._lanes < self.concurrency or self._releases_early:
            self._fill(added)

    def _appended(self, start: int, stop: int) -> Iterator[Entry]:
        self._growing_log().flush()
        if self._keyed:
            self._keyed.fit_room()
        if self._stream:
            self._stream.room.set()
        return self._unfinished(start, stop, fresh=self.fanout.shape.lineage is None)

    async def run_alone(self, entry: Entry) -> None:
        """With its functions in a process of their own."""
        if self._keyed:
            await self._drain(iter([entry]))
        else:
            await self._lane(iter([entry]), self._take_slot(), isolated=True)

    def fail(self, entry: Entry, message: str, kind: str = "crash") -> None:
        for index in [entry[0]] if self.fanout.shape.cuts is None else [index for index, _ in entry[1]]:
            self.journal.end_item(self.fanout, index, State.FAILED, cause=Cause("", kind, None, message, index))

    def _keyed_queue(self, per: Expr, scope: Scope) -> "KeyedQueue":
        from fanfold.engine.fanout.keyed import KeyedQueue

        declared, own, name = self.each.scheduling, dict(self.scope), self.each.name
        limits = (
            declared.per_concurrency and declared.per_concurrency(scope),
            declared.per_rate and declared.per_rate(scope),
        )

        def value_of(index: int, item: Any) -> str:
            own[name], own["index"] = item, index
            return to_text(per(own))

        def fail(entry: Entry, failure: Failure) -> None:
            self.fail(entry, f"per: {failure}", failure.kind)

        return KeyedQueue(self.fanout, self.journal, value_of, limits, self.parent.run.last_active, self._fill, fail)

    def _fill(self, lanes: int | None = None) -> None:
        """Items that had to wait may start now."""
        self._growth += self.concurrency if lanes is None else lanes
        self.notify()

    def _unfinished(self, start: int, stop: int, fresh: bool) -> Iterator[Entry]:
        fanout, journal = self.fanout, self.journal
        entries: Iterator[Entry]
        if fresh:
            entries = zip(count(start), journal.items(fanout, start, stop), repeat(False))
        else:
            entries = journal.unfinished(fanout, start, stop)
        if self._cuts is None:
            return entries
        from fanfold.engine.fanout.splitting import in_batches

        return in_batches(entries, self._cuts, fresh=fresh)

    def _waves(self, entries: Iterable[Entry]) -> Iterator[Iterator[Entry]]:
        """A wave that has begun runs whole. A stop holds back only the next."""
        for number, wave in groupby(entries, lambda entry: entry[0] // self.concurrency):
            if self.items.stopped() and sum(self.fanout.tally.counts) <= number * self.concurrency:
                return
            yield wave

    async def _drain(self, entries: Iterable[Entry]) -> None:
        """Until all of these have ended, or a stop holds back the rest."""
        keyed = self._keyed
        if keyed:
            keyed.source, entries = entries, keyed
        self._entries = entries
        if not self._waits:
            await self._lane(entries, self._take_slot())
            if self.items.waves:
                await asyncio.sleep(0)
            return
        try:
            async with task_group() as self._group:
                self._start_lanes(self.fanout.pending)
                if self._follows_workers and self.fanout.pending > self.concurrency:
                    self._resize(only_calls_functions(self.each))
                while self._lanes or self._suspended or self._woken or self._growth or self._is_blocked():
                    self._start_lanes(len(self._woken) + self._take_growth())
                    self._changed = self.parent.run.loop.create_future()
                    if not (self._lanes or self._is_blocked()):
                        if not self._suspended:
                            break
                        if self._parks():
                            raise Suspended(self._changed)
                    await self._changed
        finally:
            self._group = None
            if keyed:
                keyed.close()
            if self._next_resize:
                self._next_resize.cancel()
                self._next_resize = None
        if self.parent.cancelling and (self.fanout.pending or self.fanout.cancelled):
            raise asyncio.CancelledError

    def _is_blocked(self) -> bool:
        """Whether items are waiting for the limits of their `per` value."""
        return bool(self._keyed and self._keyed.expects_more and not (self.items.stopped() or self.parent.cancelling))

    def _resize(self, fills_chunks: bool) -> None:
        """The window follows the executor's. Items that also send requests must not go out by the thousand."""
        run, before = self.parent.run, self.concurrency
        self.concurrency = max(self._usual, run.executor.window if fills_chunks else run.executor.least_window)
        self._next_resize = run.loop.call_later(RESIZE_SECONDS, self._resize, fills_chunks)
        if self.concurrency > before:
            run.gate.widen(self.concurrency)
            self._fill(self.concurrency - before)

    def _take_growth(self) -> int:
        growth, self._growth = self._growth, 0
        return min(growth, self.fanout.pending)

    def _parks(self) -> bool:
        """All that is left is suspended. Gives whether the enclosing item waits for that on disk."""
        if self._stream and self._stream.is_reading:
            if self._stream.is_quiet or self.items.stopped():
                self.parent.run.idle.set()
            return False
        parks = bool(self.parent.fanout) and not (self.parent.pinned or self.parent.detached)
        if not parks:
            self.parent.run.idle.set()
        return parks

    def _start_lanes(self, most: int) -> None:
        width = max(1, min(self.concurrency, WINDOW_BYTES // max(1, self.fanout.shape.item_bytes)))
        for _ in range(min(most, width - self._slots_used + len(self._free_slots)) if self._group else 0):
            assert self._group
            self._group.create_task(self._lane(chain(self._entries, iter(self._next_woken, None)), self._take_slot()))

    def _take_slot(self) -> int:
        self._lanes += 1
        if self._free_slots:
            return heappop(self._free_slots)
        self._slots_used += 1
        return self._slots_used - 1

    async def _lane(self, entries: Iterable[Entry], slot: int, *, isolated: bool = False) -> None:
        run, held = self.parent.run, [slot]
        replay = ReplayState(run, self.parent, self.fanout)
        replay.isolated, replay.recording = isolated, self._waits
        replay.quota, replay.tolerant = self.items.quota or replay.quota, replay.tolerant or self.items.tolerant
        if keyed := self._keyed:
            replay.hold_value = lambda seconds: keyed.hold(replay.index, seconds)
        if self._releases_early and not isolated:
            replay.release_slot = partial(self._release_slot, held)
        run.lanes.add(replay)
        try:
            await self._work(entries, replay, held)
        except asyncio.CancelledError:
            if replay.began and not run.interrupted and self.fanout.shape.cuts is None:  # a batch's rows stay pending
                self.journal.end_item(self.fanout, replay.index, State.CANCELLED)
            raise
        finally:
            run.lanes.discard(replay)
            if not replay.began:
                replay.unwritten.clear()
            if replay.detached:
                await end_detached(replay)
            self._lanes -= 1
            if held:
                heappush(self._free_slots, slot)
            if self._keyed and self._keyed.has_ready and self._is_blocked():
                self._fill(1)
            if not self._lanes:
                self.notify()

    async def _work(self, entries: Iterable[Entry], replay: ReplayState, held: list[int]) -> None:
        fanout, journal, items, name = self.fanout, self.journal, self.items, self.each.name
        base, counts, outputs = item_key(fanout.id), fanout.tally.counts, self.scope["steps"]
        outer = {**self.scope, name: None, "index": 0, "slot": held[0]}  # so that a copy need not grow
        now, splits, writer, keyed = time(), fanout.shape.cuts is not None, self._writer, self._keyed
        for turn, (index, item, begun) in enumerate(entries, 1):
            replay.begin(base + index, index, journal.checkpoints(base + index) if begun else NO_CHECKPOINTS, now)
            if counts[State.FAILED]:
                if items.holds_back(replay):
                    replay.began = 0
                    if self._woken:
                        continue
                    return
                if refused := replay.run.services.refused:
                    await replay.run.stop(refused)
            if keyed:
                replay.per = keyed.running[index].name
            try:
                if splits:
                    cause = await self._run_batch(replay, outer, item)
                    now = time()
                else:
                    scope = outer.copy()
                    scope[name], scope["index"], scope["steps"] = item, index, outputs.copy()
                    if (outcome := await items.run(replay, scope)) is None:
                        replay.began = 0
                        return
                    state, result, cause = outcome
                    if writer is None or state > State.REUSED:
                        journal.end_item(fanout, index, state, result, cause, replay.began, now := time())
                    else:
                        packed = result if isinstance(result, bytes) else journal.codec.pack(replay.last_effect[1])
                        writer.add((index, state, result, None, replay.began, now := time(), item, packed))
                        if self._awaits_sink:
                            replay.began = 0  # it has run, so it is not cancelled
                            cause, now = await writer.verdict([index]), time()
                    if keyed:
                        keyed.end(index, failed=cause is not None)
            except Suspended as suspended:
                replay.flush()
                self._suspend(index, suspended.wake)
                cause, now = None, time()
            replay.began = 0
            if cause and self.each.failures.stop_now and items.stopped():
                raise Stop
            if writer and writer.is_full:
                replay.unwritten.clear()
                await writer.make_room()
                now = time()
            if not held or held[0] >= self.concurrency:
                return
            if turn % ITEMS_PER_TURN == 0:
                replay.unwritten.clear()
                await asyncio.sleep(0)
                now = time()

    async def _run_batch(self, replay: ReplayState, outer: Scope, rows: Any) -> Cause | None:
        """A batch's rows are written together, so that a replay meets the same halves."""
        from fanfold.engine.fanout.splitting import run_batch

        replay.pinned = 1
        endings = await run_batch(self.items, replay, outer, rows)
        items = dict(rows) if self._writer else {}
        for index, state, result, cause in endings:
            if self._writer and isinstance(result, bytes):
                self._writer.add((index, state, result, cause, replay.began, time(), items[index], result))
            else:
                self.journal.end_item(self.fanout, index, state, result, cause, replay.began, time())
        if self._writer and self._awaits_sink and endings:
            return await self._writer.verdict([index for index, *_ in endings])
        return next((cause for *_, cause in endings if cause), None)

    def _release_slot(self, held: list[int]) -> None:
        """The item goes on, and its lane ends with it."""
        if held and self._lanes < self.concurrency + WITHOUT_SLOT:
            heappush(self._free_slots, held.pop())
            self._start_lanes(1)

    def _suspend(self, index: int, wake: asyncio.Future[Any]) -> None:
        self._count_suspended(1)
        if wake not in self._sleeping:
            self._sleeping[wake] = array("q")
            wake.add_done_callback(self._wake)
        self._sleeping[wake].append(index)

    def _wake(self, wake: asyncio.Future[Any]) -> None:
        indexes = self._sleeping.pop(wake)
        if not self._is_over:  # also before there are lanes, while suspects of a crash run alone
            self._count_suspended(-len(indexes))
            self._woken += sorted(indexes)
        self.notify()

    def _next_woken(self) -> Entry | None:
        if not self._woken:
            return None
        index = self._woken.popleft()
        return index, next(self.journal.items(self.fanout, index, index + 1)), True

    def _count_suspended(self, change: int) -> None:
        self.fanout.tally.suspended = self._suspended = self._suspended + change
        self.journal.touch(self.fanout)

    def notify(self) -> None:
        if self._changed and not self._changed.done():
            self._changed.set_result(None)
