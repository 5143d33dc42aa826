"""All that a server does, but for speaking HTTP."""

import hmac
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from fanfold import units
from fanfold.api import Run, RunView
from fanfold.api.home import get
from fanfold.api.launch import Job, launch, resume_run
from fanfold.api.owner import Owner
from fanfold.api.view import Home
from fanfold.engine import Settings
from fanfold.errors import DataError, NotFound, UsageError
from fanfold.journal.triggers import ServedHome
from fanfold.plan import Route
from fanfold.server.service import jobs, whole_runs
from fanfold.server.service.active_runs import ActiveRuns
from fanfold.server.service.problems import Problems, log
from fanfold.server.service.registry import Served, WorkflowRegistry
from fanfold.server.service.scheduler import Scheduler
from fanfold.server.service.upkeep import Upkeep
from fanfold.tasks.limits import allow_many_files

WATCH_SECONDS = 0.5
UPKEEP_SECONDS = 5.0  # also the least time for which a run that has ended is kept
SHORTEST_TOKEN = 8


@dataclass(frozen=True, kw_only=True)
class Limits:
    runs: int = 64  # at once
    keep_runs: int = 10_000  # of the served runs that have ended
    keep_seconds: float = 30 * 86400
    grace_seconds: float = 20  # when the server stops, for the runs that a client waits for

    def keeping(self, *rules: str) -> "Limits":
        """A rule is a number of runs, or an age such as `7d`."""
        limits = self
        try:
            for rule in rules:
                if rule.strip().isdigit():
                    limits = replace(limits, keep_runs=units.count(rule))
                else:
                    limits = replace(limits, keep_seconds=units.duration(rule))
        except ValueError:
            raise UsageError(
                f"--keep: {rule!r} is neither a number of runs, as in 500, nor an age, as in 7d."
            ) from None
        return limits


class Service:
    """Loads the workflows. Within `with` it fires their triggers; at the end it waits for its runs to stop."""

    def __init__(self, paths: Sequence[str], limits: Limits | None = None, *, home: Home = None, **how: Any) -> None:
        """`how` holds further arguments of `prepare`."""
        for path in paths:
            if not os.path.exists(path):
                raise UsageError(f"there is no file or folder {path}.")
        self.limits = limits or Limits()
        self._home = ServedHome(home)
        self.home = self._home.home
        self.registry = WorkflowRegistry(paths, self.home, how)
        self.active_runs = ActiveRuns(self.limits.runs)
        self._stop, self._hurry = threading.Event(), threading.Event()
        self._scheduler = Scheduler(self.registry, self.active_runs, self._home, self._stop)
        self._problems = Problems()
        self._upkeep = Upkeep(self._home, self.registry, self.active_runs, self._problems)
        self._holding = ExitStack()
        allow_many_files()  # a run holds a dozen
        self._home.make()
        self.registry.refresh()

    def __enter__(self) -> Self:
        self._holding.enter_context(self._home.kept_open())
        for work in (self._watch, self._keep_up, self._drain):
            (thread := threading.Thread(target=work)).start()
            self._holding.callback(thread.join)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._holding.close()

    def stop(self) -> None:
        """The first call drains; the second ends the effects in flight."""
        (self._hurry if self._stop.is_set() else self._stop).set()

    def token(self) -> str:
        """The variable is taken out of the environment, which every command of a workflow would inherit."""
        given = os.environ.pop("FANFOLD_TOKEN", "").strip()
        if given and len(given) < SHORTEST_TOKEN:
            log.warning("FANFOLD_TOKEN is short enough to be guessed.")
        return given or self._home.token()

    def problems(self) -> dict[str, str]:
        """Files that cannot be served, triggers that cannot fire and runs that cannot be resumed."""
        return {**self.registry.broken, **self._scheduler.problems.current, **self._problems.current}

    def run(self, name: str) -> Run:
        try:
            return Run(self._home, get(name, home=self.home).id)
        except UsageError:
            raise NotFound(f"there is no run {name!r}. It may have been pruned.") from None

    def start(
        self, served: Served, inputs: Mapping[str, Any], labels: Mapping[str, str], settings: Settings, *, awaited: bool
    ) -> Owner:
        return self._launch(replace(jobs.requested(served.job, inputs), labels=labels, settings=settings), awaited)

    def start_whole(self, sample: Run) -> RunView:
        job = whole_runs.job_for(sample)
        earlier = self._home.newest_like(job.fingerprints(self.home))
        return Run(self._home, earlier.id) if earlier else self._launch(job, awaited=False).run

    def answer(
        self, served: Served, route: Route, event: Mapping[str, Any], uploads: Sequence[jobs.Upload]
    ) -> Owner | None:
        """None if the route's condition does not hold."""
        if not jobs.is_wanted(served.job, self.home, route, event):
            return None
        return self._launch(jobs.triggered(served.job, route, event, uploads), route.wait)

    def takes_key(self, served: Served, route: Route, given: str) -> bool:
        key = route.key and jobs.before_run(served.job, self.home, route.key, {})
        return bool(key) and hmac.compare_digest(str(key).encode(), given.encode())

    def resume_run(self, run: Run, settings: Settings, *, awaited: bool = False) -> Owner:
        if settings.where is not None:
            jobs.check_condition(settings.where)
        return self.active_runs.start(partial(resume_run, run, settings), awaited=awaited)

    def _launch(self, job: Job, awaited: bool) -> Owner:
        try:
            return self.active_runs.start(partial(launch, job, home=self.home), awaited=awaited)
        except DataError as error:  # such as a body that is nested too deeply to be stored
            raise UsageError(str(error)) from None

    def _watch(self) -> None:
        self._attempt("resuming", self._upkeep.resume)  # before any trigger asks whether its last run is still going
        while not self._stop.is_set():
            spent = time.thread_time()
            self._attempt("reloading", self.registry.refresh)
            self._attempt("triggers", self._scheduler.refresh)
            self._stop.wait(WATCH_SECONDS + min(10, 10 * (time.thread_time() - spent)))  # a large tree, less often

    def _keep_up(self) -> None:
        while not self._stop.wait(UPKEEP_SECONDS):
            self._attempt("resuming", self._upkeep.resume)
            with self._problems.of("pruning"):
                self._upkeep.prune(self.limits.keep_runs, self.limits.keep_seconds, spare_seconds=UPKEEP_SECONDS)

    def _drain(self) -> None:
        self._stop.wait()
        if count := len(self.active_runs):
            log.info("stopping %d run(s) after their effects in flight. Another signal ends those too.", count)
        self.active_runs.drain(self.limits.grace_seconds, self._hurry)

    def _attempt(self, subject: str, work: Callable[[], None]) -> None:
        with self._problems.of(subject):
            work()
