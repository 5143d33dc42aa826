"""The sliding window of a fan-out: a few lanes, each of which takes the next item as soon as its last has ended.

A child exists only while a lane runs it, and an item that never waits costs no task and no turn of the loop.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, groupby, repeat
from typing import Any

from fanfold import items
from fanfold.engine.cursor import NO_RECORDS, Cursor
from fanfold.engine.dispatch import RUNNERS
from fanfold.engine.export import layout_of
from fanfold.engine.limits import Pace, together
from fanfold.engine.steps import blame, handle
from fanfold.errors import Failure
from fanfold.journal import Cause, FanOut, State, item_key
from fanfold.plan import Each, Step
from fanfold.values import File, Scope

WINDOW_BYTES = 256 << 20  # of items in flight
ITEMS_PER_TURN = 256  # items that never wait still let commits, timers and other fan-outs have the loop


class _Stop(Exception):
    """Leaves a lane, and so cancels the others."""


class Window:
    def __init__(self, each: Each, step: Step, fanout: FanOut, parent: Cursor, scope: Scope) -> None:
        self.each, self.step, self.fanout, self.parent = each, step, fanout, parent
        self.journal = parent.run.journal
        self.body = RUNNERS[type(each.body)]
        self.scope = dict(scope)
        if each.parent:
            self.scope["parent"] = each.parent(scope)
        settings = parent.run.settings
        outermost = not parent.fanout
        self.concurrency: int = (outermost and settings.concurrency) or each.concurrency(scope)
        rate = (outermost and settings.rate) or (each.rate and each.rate(scope))
        self.pace = Pace(rate, parent.run.last_active) if rate else None
        self.waves = bool(each.waves and each.waves(scope))
        self.stop_at = max(1, each.stop_after.of(fanout.shape.total)) if each.stop_after else float("inf")

    async def run(self, *, fresh: bool) -> None:
        fanout, shape = self.fanout, self.fanout.shape
        if fresh:
            queue: Iterator[tuple[int, Any, bool]] = zip(
                count(), self.journal.items(fanout, 0, shape.total), repeat(False)
            )
        else:
            queue = self.journal.unfinished(fanout)
        self.parent.run.gate.widen(self.concurrency)
        with suppress(_Stop):
            if self.waves:
                await self._run_waves(queue)
            elif not (fanout.tally.stop and self.each.stop_cancels):
                await self._run_lanes(queue)
        if fanout.tally.stop and self.each.stop_cancels:
            for index, _, _ in self.journal.unfinished(fanout):
                self.journal.end_item(fanout, item_key(fanout.id, index), State.CANCELLED)

    def _stopped(self) -> bool:
        return not self.waves and (self.fanout.failed >= self.stop_at or self.fanout.tally.stop is not None)

    async def _run_waves(self, queue: Iterator[tuple[int, Any, bool]]) -> None:
        """A wave that has begun runs whole. A stop holds back only the next."""
        tally = self.fanout.tally
        for number, wave in groupby(queue, lambda entry: entry[0] // self.concurrency):
            if (self.fanout.failed >= self.stop_at or tally.stop) and sum(tally.counts) <= number * self.concurrency:
                return
            await self._run_lanes(wave)
            await asyncio.sleep(0)

    async def _run_lanes(self, queue: Iterator[tuple[int, Any, bool]]) -> None:
        lanes = min(self.concurrency, self.fanout.pending, WINDOW_BYTES // max(1, self.fanout.shape.item_bytes))
        if lanes > 1:
            await together(self._lane(queue) for _ in range(lanes))
        else:
            await self._lane(queue)

    async def _lane(self, queue: Iterator[tuple[int, Any, bool]]) -> None:
        each, fanout, journal, parent = self.each, self.fanout, self.journal, self.parent
        cursor = Cursor(
            parent.run, parent.round, fanout=fanout.shape.address, outermost=parent.outermost_index, depth=parent.depth
        )
        base, counts, outer, outputs = item_key(fanout.id), fanout.tally.counts, self.scope, self.scope["steps"]
        turn = 0
        for index, item, begun in queue:
            # Items that had begun before a crash end as they would have, even past a stop.
            if counts[State.FAILED] and self._stopped() and not begun:
                return
            cursor.begin(key := base + index, index, journal.steps(key) if begun else NO_RECORDS)
            scope = {**outer, each.name: item, "index": index, "steps": outputs.copy()}
            try:
                await self._run_item(cursor, scope)
            except asyncio.CancelledError:
                if not parent.run.interrupted:
                    journal.end_item(fanout, key, State.CANCELLED)
                raise
            finally:
                if cursor.detached:
                    await cursor.end_detached()
            if (turn := turn + 1) % ITEMS_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _run_item(self, cursor: Cursor, scope: Scope) -> None:
        each, fanout, journal = self.each, self.fanout, self.journal
        packed: bytes | str = journal.NOTHING
        try:
            if each.batching:
                scope["batch"] = self._batch(scope[each.name], cursor.index, each.batching.as_file)
            if each.skip and cursor.settle("?skip", each.skip, scope):
                return journal.end_item(fanout, cursor.key, State.SKIPPED)
            if self.pace:
                await self.pace.wait()
                if self._stopped() and not cursor.records:
                    return None
            result = await self.body(each.body, self.step, cursor, scope)
            if cursor.detached:
                await cursor.await_detached()
            if each.result:
                scope["result"] = result
                result = each.result(scope)
            path, output = cursor.last_effect
            packed = path if result is output else journal.codec.pack(result)
            if each.succeeds_when and not cursor.settle("?success", each.succeeds_when, {**scope, "result": result}):
                raise Failure("the item does not meet succeeds_when", kind="succeeds_when")
        except Failure as failure:
            return await self._fail_item(failure, packed, cursor, scope)
        return journal.end_item(fanout, cursor.key, State.WARNED if cursor.warned else State.SUCCESS, packed)

    async def _fail_item(self, failure: Failure, packed: bytes | str, cursor: Cursor, scope: Scope) -> None:
        each, handled = self.each, None
        blame(failure, self.step, cursor, scope)
        if each.on_item_error:
            with suppress(Failure):  # it is the item's own failure, with the handler's added to it
                handled = await handle(each.on_item_error, failure, self.step, cursor, scope)
        if cursor.detached:
            await cursor.await_detached()
        stops = False
        if each.failure_result or each.stop_when:
            scope |= {"error": failure.describe(), "result": handled}
            with suppress(Failure):  # the item has failed already
                stops = bool(each.stop_when and each.stop_when(scope)) and not self.fanout.tally.stop
                packed = self.journal.codec.pack(each.failure_result(scope)) if each.failure_result else packed
        if stops:
            self.fanout.tally.stop = self.journal.codec.pack({**scope["error"], "index": cursor.index})
        cause = Cause(failure.step, failure.kind, failure.status, str(failure), cursor.index)
        self.journal.end_item(self.fanout, cursor.key, State.FAILED, packed, cause)
        if stops and each.stop_cancels:
            raise _Stop

    def _batch(self, records: Any, index: int, as_file: bool) -> dict[str, Any]:
        if not as_file:
            return {"size": len(records)}
        # Made anew on every walk, so it need not be synced.
        folder = self.parent.run.folder.files / f"batches-{self.fanout.id}"
        folder.mkdir(parents=True, exist_ok=True)
        path = items.write_batch(folder / f"batch-{index}", records, layout_of(self.fanout))
        return {"size": len(records), "file": File.at(path)}
