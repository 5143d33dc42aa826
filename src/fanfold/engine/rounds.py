"""Beginning a new round of a run: which of its items run again. Nothing is stored unless all of it is in order."""

import time
from collections.abc import Iterable, Iterator

from fanfold.engine.execution import Settings
from fanfold.engine.host import OutsideHost
from fanfold.engine.replay import CALL_MARK
from fanfold.errors import Failure, Position, UsageError
from fanfold.journal import FanOut, Journal, State, find_fanout, numbered_causes
from fanfold.plan import Each, Expand, Plan, Step, all_steps
from fanfold.plan.walking import effect_ids
from fanfold.templates import HOST, Compiler

_ROW = ("index", "item", "state", "result", "error")


def begin_round(plan: Plan, journal: Journal, settings: Settings) -> None:
    fanouts = journal.outermost_fanouts()
    _check_fit(plan, fanouts)
    for number, fanout, cause in numbered_causes(fanouts):
        cause.number = number
        journal.touch(fanout)
    journal.metadata.round = round = journal.new_round()
    journal.metadata.stale_effects = "rerun" if settings.downstream else "keep" if settings.keep_stale else None
    if settings.action == "retry" and not settings.chooses:
        return  # each fan-out takes up its failures when the walk reaches it
    for fanout in fanouts:
        fanout.tally.considered = round
        if settings.chooses:
            fanout.tally.chosen_only = fanout.tally.listed = True
            journal.unchoose(fanout)
        journal.touch(fanout)
    if settings.cause is not None:
        fanout, place = _find_cause(fanouts, settings.cause)
        journal.reopen(fanout, State.FAILED, cause=place)
    elif settings.where is not None or settings.indexes:
        fanout = find_fanout(journal, settings.step, fanouts)
        indexes = (
            _matching(journal, fanout, settings.where)
            if settings.where is not None
            else _within(fanout, settings.indexes or [])
        )
        is_split = fanout.shape.cuts is not None
        if not journal.restart(fanout, indexes, forget=settings.from_start and not is_split):
            raise UsageError(f"no item of {fanout.shape.address!r} meets --where, so nothing was run.")
        if is_split:
            _regroup(plan, fanout, journal, from_start=settings.from_start)
        journal.revise(fanout, round)
        if settings.from_start:
            fanout.tally.restarted_at = time.time()
    else:
        return
    fanout.tally.stop = None


def _regroup(plan: Plan, fanout: FanOut, journal: Journal, *, from_start: bool) -> None:
    from fanfold.engine.fanout.splitting import check_chosen, forget_chosen

    declared = _declarations(all_steps(plan), fanout)
    if not any(each.failures.split_repeats for each in declared):
        check_chosen(fanout, journal, {id for each in declared for id in effect_ids(each.body, plan.workflows)})
    if from_start:
        forget_chosen(fanout, journal)


def _declarations(steps: Iterable[Step], fanout: FanOut) -> list[Each]:
    same = (step.action for step in steps if step.id and f".{fanout.shape.address}".endswith(f".{step.id}"))
    return [each for each in same if isinstance(each, Each)]


def _within(fanout: FanOut, indexes: list[int]) -> list[int]:
    return sorted({index for index in indexes if 0 <= index < fanout.total})


def _check_fit(plan: Plan, fanouts: list[FanOut]) -> None:
    """Items are stored under their step's id. Under another they would all run again, unasked."""
    steps = list(all_steps(plan))
    if any(isinstance(step.action, Expand) for step in steps):
        return
    for fanout in fanouts:
        shape = fanout.shape
        if CALL_MARK in shape.address:  # a function has made it
            continue
        form = (shape.records is not None, shape.cuts is not None)
        if form not in map(_form, _declarations(steps, fanout)):
            raise UsageError(
                f"the workflow no longer has the fan-out {shape.address!r} as this run stored it: its id, 'batch' or "
                "'split_failed' has changed. Nothing was changed. Undo that edit, or start a new run with --fresh."
            )


def _form(each: Each) -> tuple[bool, bool]:
    split = bool(each.source.batching and each.source.batching.split_failed)
    return bool(each.source.batching) and not split, split


def _find_cause(fanouts: list[FanOut], number: int) -> tuple[FanOut, int]:
    numbered = {each: (fanout, cause) for each, fanout, cause in numbered_causes(fanouts)}
    if number not in numbered:
        few = {0: "No item of it has failed", 1: "It has only cause {}"}
        known = few.get(len(numbered), "It has causes {}").format(", ".join(map(str, sorted(numbered))))
        raise UsageError(f"the run has no cause {number}. {known}; see: fanfold status")
    fanout, cause = numbered[number]
    return fanout, fanout.tally.causes.index(cause)


def _matching(journal: Journal, fanout: FanOut, where: str) -> Iterator[int]:
    template = Compiler().condition(where, Position("--where"))
    for read in template.reads:
        if read.path[0] not in _ROW:
            raise UsageError(f"--where: unknown name {read.path[0]!r}. It sees {', '.join(_ROW)}.")
    host, names = OutsideHost(journal.vault), {read.path[0] for read in template.reads}
    for page in journal.rows(fanout):
        for row in page:
            try:
                if template.render({HOST: host, **row._asdict()}):
                    yield row.index
            except Failure as error:
                # A failed item has no result to look into, and a successful one no error: they do not match.
                if not any(name in names and getattr(row, name) is None for name in ("result", "error")):
                    raise UsageError(f"{error} (item {row.index}). Nothing was run.") from None
