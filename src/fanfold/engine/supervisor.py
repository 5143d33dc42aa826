"""Takes a run from its checkpoints to its end, or to an interruption, and writes how it ended."""

import asyncio
import threading
import time
from functools import partial
from heapq import nsmallest
from itertools import count
from typing import Any

import msgspec

from fanfold.engine.execution import Execution, Settings
from fanfold.engine.flow import run_workflow
from fanfold.engine.limits import Gate
from fanfold.engine.replay import ReplayState
from fanfold.engine.rounds import begin_round
from fanfold.engine.steps import await_detached, end_detached
from fanfold.engine.unwinding import ItemsLeft, SampleEnded
from fanfold.errors import Failure, Halt, InputChanged, OverBudget, UsageError
from fanfold.journal import Journal, RunFolder
from fanfold.journal.metadata import Command, Ending, Halted, RunMetadata
from fanfold.plan import Plan
from fanfold.storage.remote_file import Copies, keeping_copies
from fanfold.tasks.base import Executor
from fanfold.values import File

_LASTING = ("concurrency", "rate", "sample", "budget")  # what was given once holds until something else is
_CHOICES = ("update", "cause", "where", "step", "downstream", "keep_stale")
COMMANDS_KEPT = 100
BEAT_SECONDS = 0.05  # how long what nobody waits for stays uncommitted, and how soon a cancel request is seen


class _ChosenHaveRun(Halt):
    """A retry has done all that it was asked to."""


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        journal: Journal,
        settings: Settings,
        executor: Executor,
        idle_seconds: float,
        changed_variables: list[str],
    ) -> None:
        """What it writes, or refuses, comes before the caller's next commit."""
        metadata = journal.metadata
        journal.vault.is_served = metadata.about["served"]
        if journal.replica and settings.action != "cancel":
            journal.replica.restore_secrets()
        if settings.budget:
            settings = msgspec.structs.replace(settings, budget=_new_budget(metadata, *settings.budget))
        kept = metadata.settings | _given(settings, _LASTING)
        if settings.has_input and not settings.sample and kept.pop("sample", None):  # the command of the whole job
            metadata.sample = []
        metadata.settings = kept
        if settings.reloads or not metadata.round:
            begin_round(plan, journal, settings)
        metadata.end, metadata.outputs, metadata.halt = None, {}, None
        command = Command(
            action=settings.action,
            options=_given(settings, _CHOICES) | ({"items": len(settings.indexes)} if settings.indexes else {}),
            began=time.time(),
            ended=None,
            repeated=0,
            changed_variables=changed_variables,
        )
        metadata.history = self._history = [*metadata.history[1 - COMMANDS_KEPT :], command]
        settings = msgspec.structs.replace(settings, **kept)
        # It is made later, on the loop that runs it.
        self._new_execution = partial(Execution, plan, folder, journal, settings, executor, idle_seconds, _new_calls)
        self._gate: Gate | None = None
        self._replica = journal.replica
        self._stop = threading.Event()
        self._kill = threading.Event()

    def interrupt(self) -> None:
        """From any thread. The first call lets effects in flight finish; the second ends them."""
        (self._kill if self._stop.is_set() else self._stop).set()
        if self._gate:
            self._gate.closed = True  # now, and not at the next beat
        if self._replica:
            self._replica.stop_waiting()

    async def run(self) -> None:
        run = self._new_execution()
        self._gate = run.gate
        run.gate.closed |= self._stop.is_set()
        for notice in run.plan.notices:
            run.journal.log("warning", "", None, notice)
        async with run.resources:
            walk = asyncio.create_task(_walk(run))
            try:
                await self._watch(run, walk)
            finally:
                if not walk.done():  # the journal has failed
                    run.interrupted = True
                    walk.cancel()
                await asyncio.gather(walk, return_exceptions=True)
        self._write_ending(run, walk)
        await run.journal.committed()

    def _write_ending(self, run: Execution, walk: asyncio.Task[Ending]) -> None:
        journal, metadata = run.journal, run.journal.metadata
        metadata.running, metadata.sample = [], list(run.sampled.values())
        if run.halt:
            halt = Halted(message=journal.clean(str(run.halt)), budget=isinstance(run.halt, OverBudget))
            if isinstance(run.halt, OverBudget) and run.halt.unit:
                halt["unit"] = run.halt.unit
            if isinstance(run.halt, InputChanged):
                halt["bad_input"] = True
            if isinstance(run.halt, _ChosenHaveRun):
                halt["as_asked"] = True
            metadata.halt = halt
        if not walk.cancelled():
            metadata.end = {
                **walk.result(),
                "effects": run.has_effects,
                "stale": list(dict.fromkeys(run.stale)),
                "time": time.time(),
            }
        elif not run.interrupted:
            metadata.end = Ending(state="cancelled", time=time.time())
        self._history[-1].update({"ended": time.time(), "repeated": run.repeated, "unused_calls": run.unused_calls})
        metadata.history = self._history

    async def _watch(self, run: Execution, walk: asyncio.Task[Any]) -> None:
        drain: asyncio.Task[None] | None = None
        killed = False
        shown: list[Any] = []
        saving: asyncio.Future[None] | None = None
        for beat in count():
            if (await asyncio.wait([walk], timeout=BEAT_SECONDS))[0]:
                break
            if beat % 20 == 5 and (running := _running(run)) != shown:
                run.journal.metadata.running = shown = running
            if saving and saving.done():
                saving.result()  # raises if the journal has failed
            if run.journal.is_idle(BEAT_SECONDS / 2):  # else the commits of effects take it all along
                saving = run.journal.committed()
            if (self._stop.is_set() or run.halt) and not drain:
                run.interrupted = not run.cancelled
                drain = asyncio.create_task(run.gate.drain())
                drain.add_done_callback(lambda _: walk.cancel())
            elif self._kill.is_set() and not killed:
                killed = walk.cancel()
            elif not run.cancelled and run.folder.cancel_requested():
                run.interrupted, run.cancelled = False, True
                walk.cancel()
        if saving:
            await saving


def _new_calls(context: Any) -> Any:
    from fanfold.engine.calls import Calls  # only a run with Python steps pays for the import

    return Calls(context)


async def _walk(run: Execution) -> Ending:
    replay = ReplayState(run)
    replay.begin(0, 0, run.journal.checkpoints(0))
    try:
        ending = await _outcome(run, replay)
        await await_detached(replay)
    finally:
        await end_detached(replay)
    return ending


async def _outcome(run: Execution, replay: ReplayState) -> Ending:
    journal, metadata = run.journal, run.journal.metadata
    try:
        Copies(run.copies_folder).remove()  # what a crash has left
        inputs = metadata.inputs
        # A list of files is more likely a source, whose copies belong to their items.
        with keeping_copies(run.copies_folder, [value for value in inputs.values() if isinstance(value, File)]):
            outputs = await run_workflow(run.plan.entry, inputs, replay, {"trigger": metadata.trigger})
        replay.flush()
        metadata.outputs = outputs
    except SampleEnded as stop:
        journal.log("warning", "", None, f"A sample ends before the step {str(stop)!r}, which has effects.")
        return Ending(state="failed" if any(sample["failed"] for sample in run.sampled.values()) else "success")
    except ItemsLeft as left:
        await run.stop(_ChosenHaveRun(str(left)))
    except Failure as failure:
        metadata.outputs = failure.details.get("outputs", {})
        state = "cancelled" if failure.kind == "cancelled" else "failed"
        return Ending(state=state, error=journal.clean(str(failure)), step=failure.step, kind=failure.kind)
    return Ending(state="warning" if replay.warned else "success")


def _new_budget(metadata: RunMetadata, amount: float, unit: str | None) -> tuple[float, str | None]:
    """A bare number is in the unit that is in force."""
    halt, (_, earlier_unit) = metadata.halt, metadata.settings.get("budget", (0, None))
    unit = unit or earlier_unit or (halt.get("unit") if halt else None)
    if unit and amount < (spent := metadata.usage.get(unit, 0)):
        raise UsageError(
            f"a budget is the run's total, and {spent:,.6g} ({unit}) is spent already. Give more than that."
        )
    return amount, unit


def _given(settings: Settings, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name))}


def _running(run: Execution) -> list[Any]:
    """For those who watch: the items that have been in flight the longest, as fan-out, index and start."""
    oldest = nsmallest(50, (lane for lane in run.lanes if lane.began), key=lambda lane: lane.began)
    return [[lane.fanout.shape.address, lane.index, lane.began] for lane in oldest]
