"""Takes a run from its records to its end, or to an interruption, and writes how it ended."""

import asyncio
import threading
import time
from heapq import nsmallest
from itertools import count
from typing import Any

import msgspec

from fanfold.engine.cursor import Cursor
from fanfold.engine.effects import SampleEnded
from fanfold.engine.execution import Execution, Settings
from fanfold.engine.flow import run_workflow
from fanfold.engine.limits import Gate
from fanfold.engine.rounds import begin_round
from fanfold.errors import Failure, OverBudget
from fanfold.journal import Journal, RunFolder
from fanfold.plan import Plan

_LASTING = ("concurrency", "rate", "sample", "budget")
BEAT_SECONDS = 0.05  # how long what nobody waits for stays uncommitted, and how soon a cancel request is seen


class Supervisor:
    def __init__(
        self, plan: Plan, folder: RunFolder, journal: Journal, settings: Settings, idle_seconds: float
    ) -> None:
        """What it writes, or refuses, comes before the caller's next commit."""
        # What was given once holds until something else is.
        lasting = {name: value for name in _LASTING if (value := getattr(settings, name))}
        journal.set_fact("settings", kept := journal.fact("settings", {}) | lasting)
        if settings.retry or settings.update or not journal.fact("round"):
            begin_round(plan, journal, settings)
        for name, value in {"end": None, "outputs": {}, "halt": None}.items():
            journal.set_fact(name, value)
        self._parts = (plan, folder, journal, msgspec.structs.replace(settings, **kept), idle_seconds)
        self._journal = journal
        self._gate: Gate | None = None
        self._stop = threading.Event()
        self._kill = threading.Event()

    def interrupt(self) -> None:
        """From any thread. The first call lets effects in flight finish; the second ends them."""
        (self._kill if self._stop.is_set() else self._stop).set()
        if self._gate:
            self._gate.closed = True  # now, and not at the next beat

    async def run(self) -> None:
        run, journal = Execution(*self._parts), self._journal
        self._gate = run.gate
        run.gate.closed |= self._stop.is_set()
        for notice in run.plan.notices:
            journal.log("warning", "", None, notice)
        async with run.resources:
            walk = asyncio.create_task(self._walk(run))
            try:
                await self._watch(run, walk)
            finally:
                if not walk.done():  # the journal has failed
                    run.interrupted = True
                    walk.cancel()
                    await asyncio.gather(walk, return_exceptions=True)
        journal.before_commit = None
        for name, value in {
            "running": [],
            "halt": run.halt and {"message": journal.clean(str(run.halt)), "budget": isinstance(run.halt, OverBudget)},
            "sample": list(run.sampled.values()),
        }.items():
            journal.set_fact(name, value)
        if not walk.cancelled():
            journal.set_fact(
                "end",
                walk.result()
                | {"effects": run.has_effects, "stale": list(dict.fromkeys(run.stale)), "time": time.time()},
            )
        elif not run.interrupted:
            journal.set_fact("end", {"state": "cancelled", "time": time.time()})
        journal.commit()

    async def _walk(self, run: Execution) -> dict[str, Any]:
        journal = run.journal
        cursor = Cursor(run, journal.fact("round"))
        cursor.begin(0, 0, journal.steps(0))
        cursor.keeps_stale = not run.settings.downstream
        try:
            end = await self._outcome(run, cursor)
            await cursor.await_detached()
        finally:
            await cursor.end_detached()
        return end

    async def _outcome(self, run: Execution, cursor: Cursor) -> dict[str, Any]:
        journal, given = run.journal, {"trigger": run.journal.fact("trigger", {})}
        try:
            outputs = await run_workflow(run.plan.entry, journal.fact("inputs"), cursor, given)
            cursor.save()
            journal.set_fact("outputs", outputs)
        except SampleEnded as stop:
            journal.log("warning", "", None, f"A sample ends before the step {str(stop)!r}, which has effects.")
            return {"state": "failed" if any(sample["failed"] for sample in run.sampled.values()) else "success"}
        except Failure as failure:
            journal.set_fact("outputs", failure.details.get("outputs", {}))
            state = "cancelled" if failure.kind == "cancelled" else "failed"
            return {"state": state, "error": journal.clean(str(failure)), "step": failure.step, "kind": failure.kind}
        return {"state": "warning" if cursor.warned else "success"}

    async def _watch(self, run: Execution, walk: asyncio.Task[Any]) -> None:
        drain: asyncio.Task[None] | None = None
        cancelled = killed = False
        shown: list[Any] = []
        for beat in count():
            if (await asyncio.wait([walk], timeout=BEAT_SECONDS))[0]:
                return
            if beat % 20 == 5 and (running := _running(run)) != shown:
                run.journal.set_fact("running", shown := running)
            run.journal.commit()
            if (self._stop.is_set() or run.halt) and not drain:
                run.interrupted = not cancelled
                drain = asyncio.create_task(run.gate.drain())
                drain.add_done_callback(lambda _: walk.cancel())
            elif self._kill.is_set() and not killed:
                killed = walk.cancel()
            elif not cancelled and run.folder.cancel_requested():
                run.interrupted = False
                cancelled = walk.cancel()


def _running(run: Execution) -> list[Any]:
    """For those who watch: the items that have been in flight the longest, as fan-out, index and start."""
    oldest = nsmallest(50, (lane for lane in run.lanes if lane.began), key=lambda lane: lane.began)
    return [[lane.fanout, lane.index, lane.began] for lane in oldest]
