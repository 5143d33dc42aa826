"""One item of a fan-out, from its `skip` to its outcome."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from fanfold import sources
from fanfold.engine.cursor import Cursor
from fanfold.engine.dispatch import RUNNERS
from fanfold.engine.export import layout_of
from fanfold.engine.limits import Pace
from fanfold.engine.reuse import Reuser
from fanfold.engine.steps import blame, handle
from fanfold.errors import Failure
from fanfold.journal import NOTHING, Cause, FanOut, State
from fanfold.plan import Each, Step
from fanfold.values import File, Scope

# State, result as `Journal.end_item` takes it, cause. None if a stop came before it started.
Outcome = tuple[int, bytes | str, Cause | None] | None

_UNRELATED = (401, 403, 429, 502, 503)


class Items:
    def __init__(
        self, each: Each, step: Step, fanout: FanOut, parent: Cursor, scope: Scope, rate: float | None
    ) -> None:
        self.each, self.step, self.fanout = each, step, fanout
        self.journal = parent.run.journal
        self.body = RUNNERS[type(each.body)]
        self.pace = Pace(rate, parent.run.last_active) if rate else None
        self.reuser = each.reuse and Reuser(each, each.reuse, fanout, parent, scope)
        self.turns: asyncio.Semaphore | None = None  # if there are more lanes than items may be at work
        self._holding: set[Cursor] = set()
        self.waves = bool(each.waves and each.waves(scope))
        self.stop_at = max(1, each.stop_after.of(fanout.shape.total)) if each.stop_after else float("inf")
        if fanout.tally.chosen_only:
            self.stop_at += fanout.failed  # those that were not chosen must not stop those that were

    def stopped(self) -> bool:
        return self.fanout.failed >= self.stop_at or self.fanout.tally.stop is not None

    def holds_back(self, cursor: Cursor) -> bool:
        """Items that had begun, before a crash or in an earlier round, end even past a stop: none loses its error."""
        return self.stopped() and not (cursor.records or self.waves)

    def will_split(self, cause: Cause, size: int) -> bool:
        """Halving would only multiply the calls if the failure says nothing about the rows."""
        unrelated = cause.kind in ("network", "secret", "install") or (
            cause.kind != "exit" and cause.status in _UNRELATED
        )
        return self.fanout.shape.cuts is not None and size > 1 and not unrelated

    async def run(self, cursor: Cursor, scope: Scope) -> Outcome:
        each = self.each
        packed: bytes | str = NOTHING
        try:
            if each.batching:
                scope["batch"] = self._batch(scope[each.name], each.batching.as_file, cursor)
            if each.skip and cursor.settle(f"{cursor.prefix}?skip", each.skip, scope):
                return State.SKIPPED, packed, None
            if self.reuser:
                identity = self.reuser.identify(scope)
                if (earlier := self.reuser.find(identity)) is not None:
                    return State.REUSED, earlier, None
            if self.pace:
                await self.pace.wait()
                if self.holds_back(cursor):
                    return None
                cursor.began = time.time()
            pristine = {**scope, "steps": dict(scope["steps"])} if each.succeeds_when and cursor.records else None
            result = await self.body(each.body, self.step, cursor, scope)
            if each.result:
                scope["result"] = result
                result = each.result(scope)
            if cursor.detached:
                await self._await_detached(cursor)
            path, output = cursor.last_effect
            packed = path if result is output else self.journal.codec.pack(result)
            if each.succeeds_when and not cursor.settle(
                f"{cursor.prefix}?success", each.succeeds_when, {**scope, "result": result}
            ):
                if pristine and cursor.floor < cursor.round:  # a retry, in which no step had anything to do again
                    cursor.begin(cursor.key, cursor.index, cursor.records, cursor.began)
                    cursor.floor = cursor.round
                    return await self.run(cursor, pristine)
                raise Failure("the item does not meet succeeds_when", kind="succeeds_when")
            if self.reuser and not cursor.warned:
                self.reuser.keep(identity, result)
        except Failure as failure:
            return await self._fail(failure, packed, cursor, scope)
        return State.WARNED if cursor.warned else State.SUCCESS, packed, None

    async def run_in_turn(self, cursor: Cursor, scope: Scope) -> Outcome:
        assert self.turns
        cursor.began = 0  # it is pending until its turn
        await self.turns.acquire()
        self._holding.add(cursor)
        try:
            if self.holds_back(cursor):
                return None
            cursor.began = time.time()
            return await self.run(cursor, scope)
        finally:
            self._hand_on(cursor)

    def _hand_on(self, cursor: Cursor) -> None:
        if self.turns and cursor in self._holding:
            self._holding.remove(cursor)
            self.turns.release()

    async def _await_detached(self, cursor: Cursor) -> None:
        self._hand_on(cursor)
        await cursor.await_detached()

    async def _fail(self, failure: Failure, packed: bytes | str, cursor: Cursor, scope: Scope) -> Outcome:
        each, codec, handled = self.each, self.journal.codec, None
        blame(failure, self.step, cursor, scope)
        cause = Cause(failure.step, failure.kind, failure.status, str(failure), cursor.index)
        if self.will_split(cause, len(scope[each.name]) if each.batching else 1):
            return State.FAILED, packed, cause
        if each.on_item_error:
            with suppress(Failure):  # it is the item's own failure, with the handler's added to it
                handled = await handle(each.on_item_error, failure, self.step, cursor, scope)
            cause.message = str(failure)
        if cursor.detached:
            await cursor.await_detached()
        if each.failure_result or each.stop_when:
            scope |= {"error": failure.describe(), "result": handled}
            with suppress(Failure):  # the item has failed already
                if each.stop_when and not self.fanout.tally.stop and each.stop_when(scope):
                    self.fanout.tally.stop = codec.pack({**scope["error"], "index": cursor.index})
                packed = codec.pack(each.failure_result(scope)) if each.failure_result else packed
        return State.FAILED, packed, cause

    def _batch(self, records: Any, as_file: bool, cursor: Cursor) -> dict[str, Any]:
        if not as_file:
            return {"size": len(records)}
        # Made anew on every walk, so it need not be synced.
        folder = cursor.run.folder.files / f"batches-{self.fanout.id}"
        folder.mkdir(parents=True, exist_ok=True)
        stem = folder / f"batch-{cursor.index}{cursor.prefix and f'-{len(records)}'}"
        return {"size": len(records), "file": File.at(sources.write_batch(stem, records, layout_of(self.fanout)))}
