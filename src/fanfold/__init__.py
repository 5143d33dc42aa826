"""Run a workflow for every item, survive a crash, and account for every item."""

from fanfold.api import Counts, Run, check, each, get, prune, resume, retry, run, runs
from fanfold.errors import BusyError, Failure, FanfoldError, JournalError, SourceError, UsageError, WorkflowError
from fanfold.tasks import current
from fanfold.values import File, Row

__all__ = [
    "BusyError",
    "Counts",
    "Failure",
    "FanfoldError",
    "File",
    "JournalError",
    "Row",
    "Run",
    "SourceError",
    "UsageError",
    "WorkflowError",
    "check",
    "current",
    "each",
    "get",
    "prune",
    "resume",
    "retry",
    "run",
    "runs",
]
