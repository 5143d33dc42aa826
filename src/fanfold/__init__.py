"""Run a workflow for every item, survive a crash, and account for every item."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

from fanfold.errors import BusyError, Failure, FanfoldError, Halt, JournalError, SourceError, UsageError, WorkflowError

if TYPE_CHECKING:
    from fanfold.api import Counts, Product, Query, Run, Table, check, get, prune, resume, retry, run, runs
    from fanfold.api.functions import each, start
    from fanfold.api.models import llm, llm_async
    from fanfold.tasks import current
    from fanfold.tasks.python.steps import step
    from fanfold.values import File, Row
else:
    _MODULES = {"each": "api.functions", "start": "api.functions", "llm": "api.models", "llm_async": "api.models"}
    _MODULES |= {"current": "tasks", "step": "tasks.python.steps", "File": "values", "Row": "values"}

    def __getattr__(name: str) -> object:
        # Worker processes import this package too, and need almost none of it.
        if name not in __all__:
            raise AttributeError(f"module 'fanfold' has no attribute {name!r}")
        collects = gc.isenabled()
        gc.disable()  # imports make many objects and no garbage
        try:
            globals()[name] = getattr(import_module(f"fanfold.{_MODULES.get(name, 'api')}"), name)
        finally:
            if collects and not gc.get_freeze_count():  # this makes them old, which saves two searches among them
                gc.freeze()
                gc.unfreeze()
            if collects:
                gc.enable()
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "BusyError",
    "Counts",
    "Failure",
    "FanfoldError",
    "File",
    "Halt",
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
    "llm",
    "llm_async",
    "prune",
    "resume",
    "retry",
    "run",
    "runs",
    "start",
    "step",
]
