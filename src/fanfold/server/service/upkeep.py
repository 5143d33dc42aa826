"""Looking after the runs that servers have left in a home: resuming some, and removing the old."""

import time
from contextlib import suppress
from functools import partial

from fanfold.api import Run
from fanfold.api.home import remove_runs
from fanfold.api.launch import resume_run
from fanfold.engine import Settings
from fanfold.errors import BusyError
from fanfold.journal import Entry
from fanfold.journal.triggers import ServedHome
from fanfold.server.service.active_runs import ActiveRuns, Overloaded
from fanfold.server.service.problems import Problems, log
from fanfold.server.service.registry import WorkflowRegistry


class Upkeep:
    def __init__(
        self, home: ServedHome, registry: WorkflowRegistry, active_runs: ActiveRuns, problems: Problems
    ) -> None:
        self._home, self._registry, self._active_runs, self._problems = home, registry, active_runs, problems
        self._halted: dict[str, bool] = {}  # the runs that are not for this server to resume: whether to prune them

    def resume(self) -> None:
        """What finds no place now, or is left by another server later, is resumed at a later call."""
        known, self._halted = self._halted, {}
        for entry in self._home.unfinished():
            folder = self._home.folder(entry.id)
            if folder.is_live() or not folder.database.exists():
                continue
            if entry.id in known:
                self._halted[entry.id] = known[entry.id]
                continue
            with self._problems.of(f"run {entry.id} cannot be resumed"), suppress(BusyError, Overloaded):
                self._consider(entry)

    def prune(self, keep: int, keep_seconds: float, *, spare_seconds: float) -> None:
        """Runs that ended within `spare_seconds` stay, since their clients may still be reading them."""
        now = time.time()
        halted = [entry for entry in reversed(self._home.unfinished()) if self._halted.get(entry.id)]
        unwanted = [entry for nth, entry in enumerate(halted) if nth >= keep or entry.started < now - keep_seconds]
        for entry in (*unwanted, *self._home.expired(now - keep_seconds, keep, spare_after=now - spare_seconds)):
            if not self._active_runs.closed:
                with suppress(BusyError):
                    remove_runs(self._home, [entry.id])

    def _consider(self, entry: Entry) -> None:
        run = Run(self._home, entry.id)
        if (status := run.status())["state"] == "running":
            return
        if not (status["served"] and self._registry.covers(run.definition().entry or "")):
            self._halted[run.id] = False
        elif status["halt"]:  # it would only stop again
            self._halted[run.id] = not status["batches"]  # with those, it is never pruned
        elif status["state"] != "interrupted":  # its owner died between its end and the catalogue's entry
            with run.folder.owned():
                self._home.update(run.id, run.status(live=False))
        else:
            self._active_runs.start(partial(resume_run, run, Settings(action="resume")))
            log.info("resumed run %s of %s", run.id, entry.workflow)
