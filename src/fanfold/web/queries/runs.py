"""The list of runs, and its filters."""

import datetime as dt
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fanfold import api

MANUAL = "(none)"  # stands for the trigger of a run that none started


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    workflow: str = ""
    state: str = ""
    trigger: str = ""
    label: str = ""  # KEY=VALUE, or a key alone for any value
    since: dt.date | None = None  # both are days in the server's zone, and included
    until: dt.date | None = None

    def matches(self, run: Any) -> bool:
        day = dt.date.fromtimestamp(run["started"])
        return (
            self.workflow in ("", run["workflow"])
            and self.state in ("", run["state"], "stale" if run.get("stale") else "")
            and self.trigger in ("", trigger_of(run))
            and (self.since or day) <= day <= (self.until or day)
            and (not self.label or self._has_label(run))
        )

    def _has_label(self, run: Any) -> bool:
        key, equals, value = (part.strip() for part in self.label.partition("="))
        sets = [run["labels"], *run["child_labels"].values()]
        return any(key in labels and (not equals or labels[key] == value) for labels in sets)


def trigger_of(run: Any) -> str:
    return run.get("trigger") or MANUAL


def find_runs(home: Path, wanted: RunFilter, limit: int) -> list[Any]:
    """The newest first. Without a filter, only those that are shown are read."""
    runs = api.runs(limit=limit if wanted == RunFilter() else None, home=home)
    return [run for run in runs if wanted.matches(run)][:limit]
