"""Showing what a job would do."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from fanfold.api.continuity import named_variables
from fanfold.api.launch import Job
from fanfold.engine.dry_run import DryRun, Planned
from fanfold.errors import Failure, SourceError, UsageError
from fanfold.formats.environment import credentials_in
from fanfold.journal import Vault

__all__ = ["Planned", "dry_run"]


def dry_run(job: Job, show: Callable[[Planned], None], warn: Callable[[str], None]) -> None:
    """Reads the job's sources, and performs and stores nothing."""
    if not job.definition.job and job.definition.format != "native":
        raise UsageError("--dry-run works on native workflows only. To validate this one, use: fanfold check")
    vault = Vault(job.all_secrets())
    vault.give(replace(job, inputs=job.bound).all_secrets())  # now with the defaults
    vault.inherit(credentials_in(named_variables(job.definition, job.plan)))
    with TemporaryDirectory(prefix="fanfold-") as scratch:
        try:
            uvloop.run(DryRun(job.plan, job.settings, vault, Path(scratch), show, warn).run(dict(job.bound)))
        except Failure as failure:
            raise SourceError(vault.mask(str(failure))) from None
