"""Finds the runs that an `AfterRun` trigger has not dealt with yet."""

import time
from collections.abc import Callable
from typing import Any

from fanfold.api import Run
from fanfold.errors import FanfoldError
from fanfold.journal.triggers import ServedHome, TriggerRecords
from fanfold.plan import AfterRun
from fanfold.server.service.problems import log
from fanfold.server.service.registry import WorkflowRegistry

LISTED_WITHIN_SECONDS = 600  # a run's end reaches the list a little later, so runs are not listed in order of end
_RULE = "after"


def served_name(registry: WorkflowRegistry, run: Run) -> str | None:
    file = run.definition().entry
    return next((each.name for each in registry.workflows.values() if each.job.definition.entry == file), None)


def record_next(
    trigger: AfterRun,
    records: TriggerRecords,
    home: ServedHome,
    registry: WorkflowRegistry,
    wanted: Callable[[Run, dict[str, Any]], bool],
) -> None:
    """Records a firing for the earliest that is wanted, and passes over those before it."""
    now = time.time()
    if (since := records.reached(_RULE)) is None:
        records.reach(_RULE, since := now)
    known, seen, event = records.etags(), {}, None
    for entry in home.ended_after(since):
        status = entry.summary or {}
        if known.pop(entry.id, None) == (end := str(status["ended"])):
            continue
        seen[entry.id], run = end, Run(home, entry.id)
        try:
            about = {key: status[key] for key in ("run", "workflow", "state", "labels")}
            name = served_name(registry, run) or entry.workflow
            if wanted(run, found := {"id": trigger.id, **about, "name": name, "outputs": run.outputs}):
                event = found
                break
        except FanfoldError as error:  # it was pruned, say
            log.warning("trigger %s passes over run %s: %s", trigger.id, entry.id, error)
    if seen or (known and not event):
        records.see(seen, gone=() if event else known, fire=event)
    if not event and now - since > 2 * LISTED_WITHIN_SECONDS:
        records.reach(_RULE, now - LISTED_WITHIN_SECONDS)
