"""Run a workflow for every item, survive a crash, and account for every item."""

from importlib import import_module
from typing import TYPE_CHECKING

from fanfold.errors import BusyError, Failure, FanfoldError, JournalError, SourceError, UsageError, WorkflowError

if TYPE_CHECKING:
    from fanfold.api import Counts, Product, Query, Run, Table, check, each, get, prune, resume, retry, run, runs
    from fanfold.tasks import current
    from fanfold.values import File, Row
else:

    def __getattr__(name: str) -> object:
        # Worker processes import this package too, and need almost none of it.
        if name not in __all__:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        module = {"current": "tasks", "File": "values", "Row": "values"}.get(name, "api")
        return getattr(import_module(f"fanfold.{module}"), name)


__all__ = [
    "BusyError",
    "Counts",
    "Failure",
    "FanfoldError",
    "File",
    "JournalError",
    "Product",
    "Query",
    "Row",
    "Run",
    "SourceError",
    "Table",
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
