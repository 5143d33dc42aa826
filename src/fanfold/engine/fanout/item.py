"""One item of a fan-out, from its `skip` to its outcome."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from fanfold import sources
from fanfold.engine.dispatch import RUNNERS
from fanfold.engine.fanout.copies import ItemCopies
from fanfold.engine.fanout.saving import layout_of
from fanfold.engine.limits import RateLimiter
from fanfold.engine.replay import ReplayState, effects_done
from fanfold.engine.steps import await_detached, blame, handle
from fanfold.engine.unwinding import Stale
from fanfold.errors import DataError, Failure, Halt
from fanfold.journal import NOTHING, Cause, FanOut, Part, State
from fanfold.journal.causes import fixed_part
from fanfold.plan import Each, Step
from fanfold.plan.walking import effect_ids
from fanfold.storage.remote_file import RemoteFile
from fanfold.values import File, LazyList, Scope, type_name

# State, result as `Journal.end_item` takes it, cause. None if a stop came before it started.
Outcome = tuple[int, bytes | str, Cause | None] | None
UNEVEN_KEPT = 100


class ItemRunner:
    def __init__(
        self,
        each: Each,
        step: Step,
        fanout: FanOut,
        parent: ReplayState,
        scope: Scope,
        rate: float | None,
        add_found: Callable[[list[Any]], None],
    ) -> None:
        self.add_found: Callable[[list[Any]], None] | None = add_found
        self.each, self.step, self.fanout = each, step, fanout
        self.journal = parent.run.journal
        self.body = RUNNERS[type(each.body)]
        self.batching, self.failures = each.source.batching, each.failures
        self.quota = parent.run.quota(each.scheduling.quota, rate) if each.scheduling.quota and rate else None
        self.rate_limiter = self.quota or (RateLimiter(rate, parent.run.last_active) if rate else None)
        self.tolerant = bool(each.failures.tolerate or each.failures.stop_after)
        self.reuser = None
        if each.reuse:
            from fanfold.engine.fanout.reuse import Reuser

            self.reuser = Reuser(each, each.reuse, fanout, parent, scope)
        self.copies = ItemCopies(f"{parent.run.copies_folder}/{fanout.id}")
        self.waves = bool(each.scheduling.waves and each.scheduling.waves(scope))
        self.sure_to_start = 0  # so many of the first items
        self._not_chosen = fanout.failed if fanout.tally.chosen_only else 0  # they must not stop those that were
        self.set_stop()

    def set_stop(self) -> None:
        """A percentage is of the items that there are now."""
        stop_after = self.failures.stop_after
        self.stop_at = self._not_chosen + max(1, stop_after.of(self.fanout.total)) if stop_after else float("inf")

    def stopped(self) -> bool:
        return self.fanout.failed >= self.stop_at or self.fanout.tally.stop is not None

    def holds_back(self, replay: ReplayState) -> bool:
        """Items that had begun, before a crash or in an earlier round, end even past a stop: none loses its error."""
        return self.stopped() and not (replay.checkpoints or self.waves or replay.index < self.sure_to_start)

    async def run(self, replay: ReplayState, scope: Scope, has_copies: bool = False) -> Outcome:
        if RemoteFile.ever_made and not has_copies:
            with self.copies.of(replay.index, scope[self.each.name]):
                return await self.run(replay, scope, has_copies=True)
        each, succeeds_when = self.each, self.failures.succeeds_when
        packed: bytes | str = NOTHING
        try:
            if self.batching:
                scope["batch"] = self._batch(scope[each.name], self.batching.as_file, replay)
            if each.skip and replay.skips(each.skip, scope):
                return State.SKIPPED, packed, None
            if self.reuser:
                identity = self.reuser.identify(scope)
                if (earlier := self.reuser.find(identity, scope, replay.found)) is not None:
                    if self.batching:
                        self._note_if_uneven(self.journal.codec.unpack(earlier), scope)
                    if replay.found:
                        await self._add(replay)
                    return State.REUSED, earlier, None
                self.reuser.start(identity)
            if self.rate_limiter and not replay.was_suspended():
                await self.rate_limiter.wait()
                if self.holds_back(replay):
                    return None
                replay.began = time.time()
            if self.copies.fetches_ahead:
                await self.copies.fetch_ahead(scope[each.name])
            verdict = replay.rejected_before() if succeeds_when and replay.checkpoints else None
            pristine = verdict and {**scope, "steps": dict(scope["steps"])}
            result = await self.body(each.body, self.step, replay, scope)
            if each.result:
                scope["result"] = result
                result = each.result(scope)
            if replay.detached:
                if replay.release_slot:
                    replay.release_slot()
                await await_detached(replay)
            path, output = replay.last_effect
            packed = path if result is output else self.journal.codec.pack(result, copies_small_lists=True)
            if succeeds_when and (failure := self._verdict(replay, {**scope, "result": result}, final=not verdict)):
                if verdict and pristine:
                    replay.walk_again(self._effects_judged(replay), verdict)
                    return await self.run(replay, pristine, has_copies=True)
                raise failure
            if self.batching:
                self._note_if_uneven(result, scope)
            if each.more:
                replay.found += _further_items(each.more({**scope, "result": result}))
            if replay.found:
                await self._add(replay)
            if self.reuser and not replay.warned:
                self.reuser.keep(identity, result, replay.found)
        except Failure as failure:
            return await self._fail(failure, packed, replay, scope)
        except Stale as stale:
            await await_detached(replay)
            replay.log("failure", stale.path, str(stale))
            return State.FAILED, packed, Cause(stale.path, "stale", None, str(stale), replay.index)
        return State.WARNED if replay.warned else State.SUCCESS, packed, None

    async def _add(self, replay: ReplayState) -> None:
        """It waits only if the run stops, so the items are in the commit that has this one's row."""
        try:
            assert self.add_found
            self.add_found(replay.found)
        except Halt as halt:
            await replay.run.stop(halt)

    def _verdict(self, replay: ReplayState, scope: Scope, *, final: bool) -> Failure | None:
        """One that is not final is the second in a row, so the effects that it reads are about to run again."""
        assert self.failures.succeeds_when
        settled = bool(replay.checkpoints) and replay.recall_marker(replay.prefix, Part.VERDICT) is False
        try:
            if self.failures.succeeds_when(scope) and not settled:
                return None
            failure = Failure("the item does not meet succeeds_when", kind="succeeds_when")
        except Failure as raised:
            if raised.kind != "succeeds_when":
                raise
            failure = raised
        if final and replay.recording and replay.last_effect[0]:
            replay.mark(replay.prefix, Part.VERDICT, False)
            replay.flush()
        return failure

    def _effects_judged(self, replay: ReplayState) -> set[str]:
        from fanfold.plan.lineage import Unknown, effects_judged

        try:
            return effects_judged(self.each, self.step, replay.run.plan.workflows)
        except Unknown:  # as where each step passes a message on to the next
            return {replay.last_effect[0].removeprefix(replay.prefix)}

    async def _fail(self, failure: Failure, packed: bytes | str, replay: ReplayState, scope: Scope) -> Outcome:
        policy, codec, handled = self.failures, self.journal.codec, None
        blame(failure, self.step, replay, scope)
        unsplit = self._split(failure, replay, scope)
        if not (replay.tolerant or failure.replayed or (failure.trouble and replay.has_failed_so(failure))):
            replay.run.services.item_failed(failure, self.fanout)
        cause = Cause(failure.step, failure.kind, failure.status, str(failure), replay.index, inner=failure.causes)
        if failure.causes:
            cause.pattern = failure.causes[0].pattern
        else:
            cause.pattern = fixed_part(self.journal.clean(cause.message), _texts_in(scope[self.each.name]))
        if policy.on_item_error:
            if failure.kind == "succeeds_when":
                replay.latest = max(replay.latest, replay.horizon.round)
            with suppress(Failure, Stale):  # it is the item's own failure, with the handler's added to it
                handled = await handle(policy.on_item_error, failure, self.step, replay, scope)
            cause.message = str(failure)
        if replay.detached:
            await await_detached(replay)
        if policy.failure_result or policy.stop_when:
            scope |= {"error": failure.describe(), "result": handled}
            with suppress(Failure):  # the item has failed already
                if policy.stop_when and not self.fanout.tally.stop and policy.stop_when(scope):
                    self.fanout.tally.stop = codec.pack({**scope["error"], "index": replay.index})
                packed = codec.pack(policy.failure_result(scope)) if policy.failure_result else packed
        if unsplit:
            cause.message, cause.pattern = unsplit + cause.message, unsplit + (cause.pattern or "")
        return State.FAILED, packed, cause

    def _split(self, failure: Failure, replay: ReplayState, scope: Scope) -> str:
        """Raises Halve, or gives what the user needs to know of why not."""
        # Halving would only multiply the calls if the failure says nothing about the rows.
        if self.fanout.shape.cuts is None or len(scope[self.each.name]) == 1 or not failure.concerns_item:
            return ""
        rejected = self._effects_judged(replay) if failure.kind == "succeeds_when" else ()
        ids = effect_ids(self.each.body, replay.run.plan.workflows)
        done = effects_done(self.journal, replay.key, replay.prefix, ids, rejected)
        if done and not self.failures.split_repeats:
            return f"not split, since {done[0]!r} has succeeded for the batch (`split_repeats` lets it run again): "
        replay.run.repeated += len(done)
        raise Halve

    def _note_if_uneven(self, result: Any, scope: Scope) -> None:
        """A list that has not one result for each row cannot be matched to the rows."""
        rows, uneven = scope["batch"]["size"], self.fanout.tally.uneven
        if isinstance(result, list) and len(result) != rows and len(uneven) < UNEVEN_KEPT:
            uneven[scope["index"]] = rows, len(result)

    def _batch(self, records: Any, as_file: bool, replay: ReplayState) -> dict[str, Any]:
        if not as_file:
            return {"size": len(records)}
        # Made anew on every walk, so it need not be synced.
        folder = replay.run.folder.files / f"batches-{self.fanout.id}"
        folder.mkdir(parents=True, exist_ok=True)
        stem = folder / f"batch-{replay.index}{replay.prefix and f'-{len(records)}'}"
        return {"size": len(records), "file": File.at(sources.write_batch(stem, records, layout_of(self.fanout)))}


def _further_items(value: Any) -> Iterable[Any]:
    if value is None:
        return ()
    if not isinstance(value, list | LazyList | range):
        raise DataError(f"'more' must give a list of items, not {type_name(value)}. For one, write [ ].", kind="more")
    return value


def _texts_in(item: Any) -> list[str]:
    """Those that an error may repeat without quotes."""
    if isinstance(item, File):
        return [item.path, item.name, item.stem]
    members = item.values() if isinstance(item, dict) else item if isinstance(item, list) else [item]
    return [member for member in islice(members, 50) if isinstance(member, str)]


class Halve(Exception):
    """A batch has failed, and its halves are to be tried."""
