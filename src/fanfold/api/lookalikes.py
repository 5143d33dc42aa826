"""An interrupted run that a command was probably meant to continue, though it is not quite the same job."""

import os
from typing import Any

from fanfold.api.view import RunView
from fanfold.errors import JournalError
from fanfold.formats import Definition, EachJob
from fanfold.journal import Catalogue, Vault
from fanfold.values import to_json


def interrupted_lookalike(catalogue: Catalogue, new: Definition, vault: Vault, *, resume: bool) -> RunView | None:
    """The latest run, if it has done a part of the same source. Without `resume`, only for the same command or URL."""
    latest = next(iter(catalogue.newest(1)), None)
    if not new.job or new.job.name or not (source := _source(new.job, new.folder)) or not latest or latest.summary:
        return None
    run = RunView(catalogue, latest.id)
    try:
        old = run.definition()
        if not old.job or old.job.name or run.state != "interrupted" or not run.counts.success:
            return None
    except JournalError:  # a run that cannot be read cannot be continued either
        return None

    def same(stored: Any, given: Any) -> bool:
        return to_json(stored).decode() == vault.mask(to_json(given).decode())

    if old.folder != new.folder or not same(_source(old.job, old.folder), source):
        return None
    target = _target(new.job)
    return run if resume or (target and same(_target(old.job), target)) else None


def _source(job: EachJob, folder: str) -> Any:
    """Without the options that say how it is read. None for a pipe, whose content is not kept to compare."""
    if path := job.source.get("file") or job.source.get("glob"):
        return os.path.normpath(os.path.join(folder, path))
    return job.source.get("sql") or job.source.get("product") or job.items


def _target(job: EachJob) -> str:
    """The command, the URL, or the like, without white space. A function is known by its name alone."""
    written = job.step["http"]["url"] if job.action == "http" else job.step[job.action]
    text = "".join(written) if isinstance(written, list) else str(written)
    return "" if job.from_python else "".join(text.split())
