"""The triggers that are no routes. Each has a thread, and starts exactly one run for each time, object version or run.

A firing is recorded first. Its id is then the identity of its job, so after a crash the catalogue tells whether its
run was started. Only the holder of a trigger's claim fires it; other servers on the home stand by.
"""

import asyncio
import tempfile
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.api import Run
from fanfold.api.launch import Job, launch
from fanfold.errors import Failure, FanfoldError, UsageError
from fanfold.journal import Vault
from fanfold.journal.triggers import Firing, ServedHome, TriggerRecords
from fanfold.plan import AfterRun, Plan, Poll, Schedule
from fanfold.server.service import ended_runs, times
from fanfold.server.service.active_runs import ActiveRuns, Overloaded
from fanfold.server.service.jobs import is_wanted, triggered
from fanfold.server.service.problems import Problems, log
from fanfold.server.service.registry import WorkflowRegistry
from fanfold.server.service.trigger_context import TriggerContext

TICK_SECONDS = 0.5  # the longest sleep, so that an edit or a change of the clock is seen
MISSED_SECONDS = 60  # a time that is later than this was missed, though the server was up: the machine slept, say
LISTING_SECONDS = 600
OBJECTS_PER_RUN = 10_000  # they are one value of the run


class Scheduler:
    def __init__(
        self, registry: WorkflowRegistry, active_runs: ActiveRuns, home: ServedHome, stop: threading.Event
    ) -> None:
        self.active_runs, self.home, self.stop = active_runs, home, stop
        self.problems = Problems()
        self.current: dict[str, tuple[Schedule | Poll | AfterRun, Job]] = {}
        self.registry = registry
        self._threads: dict[str, threading.Thread] = {}

    def refresh(self) -> None:
        self.current = {
            f"trigger {trigger.id} of {served.name}": (trigger, served.job)
            for served in self.registry.workflows.values()
            for trigger in served.enabled_triggers
            if isinstance(trigger, Schedule | Poll | AfterRun)
        }
        self._threads = {name: thread for name, thread in self._threads.items() if thread.is_alive()}
        for name in self.current.keys() - self._threads.keys():
            # A daemon, since a listing that hangs must not keep the server from stopping. Nothing is lost with it.
            self._threads[name] = threading.Thread(target=self._work, args=[name], name=name, daemon=True)
            self._threads[name].start()

    def _work(self, name: str) -> None:
        with self.problems.of(name):
            if claim := self.home.claim(name):
                with claim, TriggerRecords(self.home, name) as records:
                    _Worker(self, name, records).work()


class _Worker:
    def __init__(self, scheduler: Scheduler, name: str, records: TriggerRecords) -> None:
        self._scheduler, self._name, self._records = scheduler, name, records
        self._since = time.time()
        self._listed = -float("inf")

    def work(self) -> None:
        scheduler, pause = self._scheduler, 0.0
        while not scheduler.stop.wait(min(pause, TICK_SECONDS)):
            if not (current := scheduler.current.get(self._name)):
                return self._records.reach(None, 0)  # what falls due while a schedule is off is not missed
            trigger, job = current
            pause = self._listed + trigger.interval_seconds - time.monotonic() if isinstance(trigger, Poll) else 0
            if pause <= 0:
                pause = TICK_SECONDS
                with scheduler.problems.of(self._name):
                    pause = self._step(trigger, job)
        return None

    def _step(self, trigger: Schedule | Poll | AfterRun, job: Job) -> float:
        """Gives the seconds until there may be more to do."""
        if not self._records.pending():
            if isinstance(trigger, Poll):
                self._look(trigger, job.plan)
            elif isinstance(trigger, AfterRun):
                self._follow(trigger, job)
                if not self._records.pending():
                    return TICK_SECONDS
            elif pause := self._keep_time(trigger):
                return pause
        if firing := self._records.pending():
            try:
                self._launch(firing, trigger, job)
            except Overloaded:
                return TICK_SECONDS
            except UsageError as error:
                if isinstance(trigger, Poll):  # its objects wait for the workflow to be mended
                    raise
                log.error("%s starts no run: %s", self._name, error)
                self._records.settle(None)
        return 0

    def _keep_time(self, schedule: Schedule) -> float:
        records, now = self._records, time.time()
        rule = f"{schedule.cron or schedule.every_seconds} {schedule.timezone}"
        reached = records.reached(rule)
        if reached is not None and times.clock_was_wrong(schedule, reached, now):
            log.warning("%s starts afresh, since the clock has gone back from %s", self._name, schedule.date(reached))
            reached = None
        if reached is None:
            records.reach(rule, reached := now - schedule.delay_seconds)
        due = times.next_due(schedule, reached, now)
        if (start := due + schedule.delay_seconds) > now:
            return start - now
        missed = start < max(self._since, now - MISSED_SECONDS)
        busy = (last := records.last_run()) and self._scheduler.home.folder(last).is_live()
        if busy and missed and schedule.catch_up == "all" and not schedule.skip_while_running:
            return 0.05  # a backlog goes one run at a time
        if busy and schedule.skip_while_running:
            log.info("%s is skipped: run %s is still going", self._name, last)
        drop = (busy and schedule.skip_while_running) or (missed and schedule.catch_up == "none")
        records.reach(rule, due, None if drop else times.event(schedule, due))
        return 0

    def _look(self, poll: Poll, plan: Plan) -> None:
        self._listed = time.monotonic()
        objects, known = asyncio.run(_list(poll, plan)), self._records.etags()
        new = [each for each in objects if known.pop(each["key"], None) != str(each["etag"])]
        if len(new) > OBJECTS_PER_RUN:
            new, self._listed = new[:OBJECTS_PER_RUN], -float("inf")
        if new or known:
            etags = {each["key"]: str(each["etag"]) for each in new}
            self._records.see(etags, gone=known, fire={"id": poll.id, "objects": new} if new else None)

    def _follow(self, trigger: AfterRun, job: Job) -> None:
        def wanted(run: Run, event: dict[str, Any]) -> bool:
            return run.definition().entry != job.definition.entry and is_wanted(job, home.home, trigger, event)

        home = self._scheduler.home
        ended_runs.record_next(trigger, self._records, home, self._scheduler.registry, wanted)

    def _launch(self, firing: Firing, trigger: Schedule | Poll | AfterRun, job: Job) -> None:
        home = self._scheduler.home
        job = replace(triggered(job, trigger, firing.trigger), identity=firing.id)
        if earlier := home.newest_like(job.fingerprints(home.home)):
            return self._records.settle(earlier.id)
        if not is_wanted(job, home.home, trigger, firing.trigger):
            return self._records.settle(self._records.last_run())
        run = self._scheduler.active_runs.start(partial(launch, job, home=home.home)).run
        log.info("%s started run %s", self._name, run.id)
        return self._records.settle(run.id)


async def _list(poll: Poll, plan: Plan) -> list[dict[str, Any]]:
    vault = Vault(plan.secrets)
    with tempfile.TemporaryDirectory() as scratch:
        context = TriggerContext(plan, vault, Path(scratch))
        try:
            async with asyncio.timeout(LISTING_SECONDS), context.resources:
                return list((await poll.perform(poll.request(context.scope({})), context))["objects"])
        except TimeoutError:
            raise Failure(f"the listing timed out after {LISTING_SECONDS}s.") from None
        except Exception as error:
            kind = "" if isinstance(error, FanfoldError) else f"{type(error).__name__}: "
            raise Failure(vault.mask(f"{kind}{error}")) from None
