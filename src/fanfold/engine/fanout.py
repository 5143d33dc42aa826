"""A fan-out as a step: store the items, run those that have no row yet, save, and judge the counts."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fanfold.engine.cursor import MISSING, Cursor
from fanfold.engine.dispatch import runs
from fanfold.engine.export import check_target, export_rows
from fanfold.engine.intake import take_in
from fanfold.engine.splitting import SplittingWindow
from fanfold.engine.threads import call_in_thread
from fanfold.engine.window import Window
from fanfold.errors import Failure
from fanfold.journal import FanOut, Reader, Results, Rows, Shape, State
from fanfold.plan import Each, Step, has_effects
from fanfold.templates import HOST
from fanfold.values import Scope


@runs(Each)
async def run_each(each: Each, step: Step, cursor: Cursor, scope: Scope) -> dict[str, Any]:
    path, journal = cursor.prefix + step.id, cursor.run.journal
    cursor.save()
    fanout = _reopen(each, step, path, cursor)
    fresh = fanout is None
    fanout = fanout or await _open(each, step, path, cursor, scope)
    if each.save:
        floor = cursor.floor  # saving elsewhere changes no result
        target = scope[HOST].folder / cursor.decide(f"{path}<", each.save.digest, each.save.path, scope)
        cursor.floor = floor
        cursor.save()
        check_target(journal, fanout, target)
    window = (Window if fanout.shape.cuts is None else SplittingWindow)(each, step, fanout, cursor, scope)
    cost = cursor.run.usage.get("cost", 0), cursor.run.usage.get("tokens", 0)
    if fanout.pending:
        await window.run(fresh=fresh)
    tally = fanout.tally
    if tally.round < tally.considered and fanout.success + fanout.skipped > tally.good_before:
        tally.round = tally.considered  # the steps after it have other results to work on now
        journal.touch(fanout)
    cursor.floor = max(cursor.floor, tally.round)
    if fanout.shape.sample_of is not None:
        cursor.run.sampled[path] = _project(window, fanout.shape.sample_of, *cost)
    elif each.save and not cursor.run.settings.sample:
        await _save(fanout, target, each.save.exact, f"{path}>", cursor)
    return _judge(each, fanout, cursor)


def _project(window: Window, whole: int, cost_before: float, tokens_before: float) -> dict[str, Any]:
    """What all the items would take, going by the sample."""
    fanout, usage = window.fanout, window.parent.run.usage
    ran = max(1, fanout.shape.total - fanout.pending)
    seconds = sorted(row["seconds"] for row in window.journal.details(fanout, 0, 10_000).values()) or [0]
    typical = seconds[(len(seconds) - 1) // 2] if ran <= window.concurrency else fanout.tally.busy_seconds / ran
    lanes = min(window.concurrency, whole) if typical > 0.001 else 1  # quicker items use the processor, not wait
    return {
        "step": fanout.shape.address,
        "items": ran,
        "of": whole,
        "failed": fanout.failed,
        "projected_seconds": max(typical * whole / max(1, lanes), whole / window.rate if window.rate else 0),
        "projected_tokens": round((usage.get("tokens", 0) - tokens_before) * whole / ran),
        "projected_cost": (usage.get("cost", 0) - cost_before) * whole / ran,
    }


async def _open(each: Each, step: Step, path: str, cursor: Cursor, scope: Scope) -> FanOut:
    journal = cursor.run.journal
    shape = await take_in(each, path, cursor, scope)
    if (earlier := cursor.records.get(path)) and isinstance(found := journal.codec.unpack(earlier.value), dict):
        journal.retire_fanout(found.get("fanout", 0))
    fanout = journal.open_fanout(shape, max(cursor.round, cursor.floor), outermost=not cursor.fanout)
    cursor.note(path, step.digest, {"fanout": fanout.id})
    cursor.save()
    return fanout


def _reopen(each: Each, step: Step, path: str, cursor: Cursor) -> FanOut | None:
    journal = cursor.run.journal
    found = cursor.recall(path, step.digest, effect=has_effects(each)) if cursor.records else MISSING
    if not (isinstance(found, dict) and "fanout" in found):
        return None
    fanout = journal.fanout(found["fanout"])
    tally = fanout.tally
    if not cursor.fanout and _source_has_changed(fanout.shape):
        cursor.log(
            "warning", path, f"{fanout.shape.file} has changed. This run keeps its items; a new run reads today's."
        )
    if tally.considered < cursor.round and (fanout.failed or fanout.cancelled or fanout.pending):
        tally.considered, tally.good_before = max(cursor.round, cursor.floor), fanout.success + fanout.skipped
        tally.stop, tally.chosen_only = None, False
        journal.unchoose(fanout)
        tally.listed = not fanout.pending  # then those to run are found without looking at the others
        journal.reopen(fanout, State.FAILED)
    if fanout.cancelled and not (tally.stop and each.stop_cancels):
        journal.reopen(fanout, State.CANCELLED)
    return fanout


def _source_has_changed(shape: Shape) -> bool:
    with suppress(OSError):  # one that has gone has no items to miss
        return shape.file is not None and os.stat(shape.file).st_mtime > shape.started
    return False


async def _save(fanout: FanOut, target: Path, exact: bool, path: str, cursor: Cursor) -> None:
    journal = cursor.run.journal
    if cursor.recall_marker(path) == (saved := [str(target), fanout.id, *fanout.tally.counts]):
        return

    def write() -> bool:
        with Reader(journal.path) as reader:  # without a vault, so secrets are masked
            export_rows(reader, fanout, target, exact=exact)
            return reader.codec.has_masked

    await journal.committed()
    if await call_in_thread(write):
        cursor.log("warning", path[:-1], f"{target.name} has *** where a value held the text of a secret.")
    cursor.mark(path, saved)
    if not cursor.fanout:
        journal.set_fact("saved", list(dict.fromkeys([*journal.fact("saved", []), str(target)])))


def _judge(each: Each, fanout: FanOut, cursor: Cursor) -> dict[str, Any]:
    journal, total, failed = cursor.run.journal, fanout.shape.total, fanout.failed
    output = {"total": total, "success": fanout.success, "failed": failed, "skipped": fanout.skipped}
    lists = {"results": Results(journal, fanout.id), "items": Rows(journal, fanout.id)}
    if not (fanout.pending or fanout.tally.stop) and failed <= (each.tolerate.of(total) if each.tolerate else 0):
        cursor.warned |= bool(failed or fanout.tally.counts[State.WARNED])
        return each.output(output | lists) if each.output else output | lists
    cursor.floor = max(cursor.floor, fanout.tally.considered)  # it has failed anew, so its handlers run anew
    if not failed:  # only some items were picked for this round
        raise Failure(f"{fanout.pending:,} of {total:,} items have not run yet", kind="pending", output=output | lists)
    worst = fanout.causes[0]
    stopped = f", and {fanout.pending:,} were not started" if fanout.pending else ""
    failure = Failure(
        f"{failed:,} of {total:,} items failed{stopped}. Item {worst.index}: {worst.message}",
        kind=f"items: {worst.step}: {worst.kind}",
        status=worst.status,
        output=output | lists,
    )
    failure.details["causes"] = fanout.describe_causes()
    if fanout.tally.stop:
        failure.details["item"] = journal.codec.unpack(fanout.tally.stop)
    raise failure
