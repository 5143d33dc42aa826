"""A fan-out as a step: log the items, run those that have no row yet, save, and judge the counts."""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.engine.dispatch import runs
from fanfold.engine.fanout.intake import Intake
from fanfold.engine.fanout.saving import claim_target, save, target_of
from fanfold.engine.fanout.scheduler import Scheduler
from fanfold.engine.fanout.tolerated import note_tolerated
from fanfold.engine.replay import ReplayState
from fanfold.engine.unwinding import ItemsLeft
from fanfold.errors import Failure, InputChanged, InputNeeded
from fanfold.journal import FanOut, Results, Rows, Shape, State
from fanfold.plan import Each, Sink, Step
from fanfold.values import Scope

if TYPE_CHECKING:
    from fanfold.engine.fanout.stream import Stream

OTHER_ITEMS = "_other_items"  # in the scope of a function's fan-out: its list is not the one that was recorded


@runs(Each)
async def run_each(each: Each, step: Step, replay: ReplayState, scope: Scope) -> dict[str, Any]:
    intake = Intake(each, replay.prefix + step.id, replay, scope)
    try:
        return await _run_each(each, step, intake, replay, scope)
    except (InputNeeded, InputChanged) as halt:
        return await replay.run.stop(halt)  # type: ignore[no-any-return]
    finally:
        await intake.close()


async def _run_each(each: Each, step: Step, intake: Intake, replay: ReplayState, scope: Scope) -> dict[str, Any]:
    path, run = replay.prefix + step.id, replay.run
    earlier, carry = replay.recall_fanout(path, step, each, scope)
    if scope.pop(OTHER_ITEMS, False):
        carry = carry or "rows"
    if earlier and carry is None:
        fanout = _reopen(earlier, each, path, replay)
    elif replay.cancelling:
        raise asyncio.CancelledError
    else:
        fanout = await intake.take_in(earlier)
        if earlier and carry:
            from fanfold.engine.fanout.identities import inherit

            inherit(each, earlier, fanout, carry, run.journal, scope)
        replay.record_fanout(path, step, scope, fanout)
    target = each.save and await target_of(each.save, step, fanout, replay, scope)
    sink = stream = None
    if each.sink:
        from fanfold.engine.fanout.sinking import open_sink

        is_new = earlier is None or (earlier is not fanout and earlier.shape.sample_of is not None)
        sink = await open_sink(each, fanout, path, replay, scope, fresh=is_new)
    usage = dict(run.usage)
    if fanout.tally.reading:
        from fanfold.engine.fanout.stream import Stream

        stream = Stream(partial(intake.stream, fanout), replay, scope)
    scheduler = await _run_items(each, step, fanout, replay, scope, sink, stream, fresh=earlier is None)
    _note_results(fanout, replay)
    replay.pass_fanout(path, step, fanout)
    if stream:
        await _end_stream(stream, intake, fanout, scheduler)
    if not (fanout.tally.closed or fanout.has_work):
        run.journal.close_log(fanout)
    if fanout.shape.sample_of is not None:
        run.sampled[path] = _project(scheduler, max(fanout.shape.sample_of, fanout.total), usage)
    elif each.save and target and not (run.settings.sample or fanout.tally.reading):
        if stream or fanout.tally.found:  # an item that came later may be that very file
            claim_target(each.save, fanout, target, replay)
        await save(each.save, fanout, target, path, replay)
    if fanout.has_work and not scheduler.items.stopped():
        if not scheduler.waits_for_failed:
            others = f"{fanout.pending:,} others" if fanout.pending else "those that are still to be read"
            raise ItemsLeft(f"the chosen items have run, and {others} of {fanout.shape.address} have not started yet")
        replay.log("warning", path, f"items after a failed one of their `per` value stay pending: {fanout.pending:,}")
    return _judge(each, fanout, replay)


async def _run_items(
    each: Each,
    step: Step,
    fanout: FanOut,
    replay: ReplayState,
    scope: Scope,
    sink: Sink | None,
    stream: "Stream | None",
    *,
    fresh: bool,
) -> Scheduler:
    scheduler, tally = Scheduler(each, step, fanout, replay, scope), fanout.tally
    reads = stream and not (tally.chosen_only or replay.cancelling or scheduler.items.stopped())
    if fanout.pending or reads:
        await scheduler.run(sink, stream if reads else None, fresh=fresh)
    if tally.restarted_at and not (replay.cancelling or scheduler.items.stopped()):
        tally.restarted_at = 0
        replay.run.journal.touch(fanout)
    if not tally.chosen_only:
        return scheduler
    replay.run.journal.unchoose(fanout)
    tally.chosen_only = tally.listed = False
    replay.run.journal.touch(fanout)
    if replay.run.settings.chooses:
        return Scheduler(each, step, fanout, replay, scope)
    # A resume goes on with the others.
    return await _run_items(each, step, fanout, replay, scope, sink, stream, fresh=False)


async def _end_stream(stream: "Stream", intake: Intake, fanout: FanOut, scheduler: Scheduler) -> None:
    await intake.close()
    if scheduler.parent.cancelling:
        raise asyncio.CancelledError
    if parts := await intake.store_parts():
        scheduler.journal.reshape(fanout, parts=parts)
    if stream.error:
        raise stream.error


def _reopen(fanout: FanOut, each: Each, path: str, replay: ReplayState) -> FanOut:
    journal, tally = replay.run.journal, fanout.tally
    if fanout.shape.address != replay.address(path):  # its item has another index since the source was read again
        journal.reshape(fanout, address=replay.address(path))
    if not (replay.fanout or tally.reading or fanout.shape.once) and (changed := _changed_source(fanout.shape, replay)):
        replay.log("warning", path, f"{changed} has changed. This run keeps its items; a new run reads today's.")
    if replay.cancelling:
        return fanout
    if _is_given_its_pipe_again(fanout, each, replay):
        tally.reading, tally.closed = True, False
        journal.touch(fanout)
        notice = f"run {replay.run.folder.id} goes on with the input that it has not had. --fresh runs all of it again."
        replay.log("warning", path, notice)
    if tally.considered < replay.horizon.round and (fanout.failed or fanout.cancelled or fanout.pending):
        tally.considered, tally.stop, tally.chosen_only = journal.round, None, False
        journal.unchoose(fanout)
        tally.listed = not fanout.pending  # then those to run are found without looking at the others
        journal.reopen(fanout, State.FAILED)
    if fanout.cancelled and not (each.failures.stop_now and (tally.stop or fanout.failed)):
        journal.reopen(fanout, State.CANCELLED)
    return fanout


def _is_given_its_pipe_again(fanout: FanOut, each: Each, replay: ReplayState) -> bool:
    """Its end may have been only the death of its writer."""
    run, shape = replay.run, fanout.shape
    has_ended = each.source.stream and shape.once and shape.sample_of is None and not fanout.tally.reading
    is_given = run.settings.has_input and run.settings.update and run.settings.items is None
    return has_ended and is_given and not replay.fanout and shape.address not in run.pipes_read


def _changed_source(shape: Shape, replay: ReplayState) -> str | None:
    with suppress(OSError):  # one that has gone has no items to miss
        if shape.file and os.stat(file := replay.run.journal.roots.expand(shape.file)).st_mtime > shape.started:
            return file
    return None


def _note_results(fanout: FanOut, replay: ReplayState) -> None:
    journal, tally, good = replay.run.journal, fanout.tally, fanout.success + fanout.skipped
    if tally.good_before != good:
        if tally.good_before is not None:
            journal.revise(fanout, max(tally.revision, tally.considered))
        tally.good_before = good
        journal.touch(fanout)


def _project(scheduler: Scheduler, whole: int, usage_before: dict[str, float]) -> dict[str, Any]:
    """What all the items would take, going by the sample."""
    fanout, run = scheduler.fanout, scheduler.parent.run
    ran = max(1, fanout.total - fanout.pending)
    seconds = sorted(row["seconds"] for row in run.journal.details(fanout, 0, 10_000).values()) or [0]
    typical = seconds[(len(seconds) - 1) // 2] if ran <= scheduler.concurrency else fanout.tally.busy_seconds / ran
    lanes = min(scheduler.concurrency, whole) if typical > 0.001 else 1  # quicker items use the processor, not wait
    return {
        "step": fanout.shape.address,
        "items": ran,
        "of": whole,
        "of_is": fanout.shape.sample_is,
        "failed": fanout.failed,
        "resumable": run.journal.metadata.sample_resumable and not fanout.shape.once and fanout.shape.cuts is None,
        "all_skipped": 0 < fanout.skipped == ran,
        "projected_seconds": max(typical * whole / max(1, lanes), whole / scheduler.rate if scheduler.rate else 0),
        **{f"projected_{name}": (used - usage_before.get(name, 0)) * whole / ran for name, used in run.usage.items()},
    }


def _judge(each: Each, fanout: FanOut, replay: ReplayState) -> dict[str, Any]:
    journal, total, failed, tolerate = replay.run.journal, fanout.total, fanout.failed, each.failures.tolerate
    if not replay.fanout:
        note_tolerated(journal, fanout)
    output = {"total": total, "success": fanout.success, "failed": failed, "skipped": fanout.skipped}
    lists = {"results": Results(journal, fanout.id), "items": Rows(journal, fanout.id)}
    left = fanout.has_work or fanout.cancelled
    if not (left or fanout.tally.stop) and failed <= (tolerate.of(total) if tolerate else 0):
        replay.warned |= bool(failed or fanout.tally.counts[State.WARNED])
        return each.output(output | lists) if each.output else output | lists
    replay.latest = max(replay.latest, fanout.tally.considered)  # it has failed anew, so its handlers run anew
    worst = fanout.causes[0]
    stopped = f", and {fanout.pending:,} were not started" if fanout.pending else ""
    stopped += ", and the input was not read to its end" * fanout.tally.reading
    failure = Failure(
        f"{failed:,} of {total:,} items failed{stopped}. Item {worst.index}: {worst.message}",
        kind=f"items: {worst.step}: {worst.kind}",
        status=worst.status,
        output=output | lists,
    )
    failure.details["causes"], failure.causes = fanout.describe_causes(), fanout.causes
    if fanout.tally.stop:
        failure.details["item"] = journal.codec.unpack(fanout.tally.stop)
    raise failure
