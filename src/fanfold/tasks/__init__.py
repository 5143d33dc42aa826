"""Effects: one module for each kind. Nothing here is imported before a workflow names it."""

from importlib import import_module
from typing import TYPE_CHECKING

from fanfold.errors import WorkflowError
from fanfold.tasks.base import Context, Options, TaskType, portable
from fanfold.tasks.current import current
from fanfold.tasks.process.watchdog import wait_for_orphans

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

__all__ = ["BUILT_IN", "Context", "Options", "TaskType", "current", "find", "names", "portable", "wait_for_orphans"]

BUILT_IN = ("run", "http", "python", "sql", "llm", "embed", "s3", "files", "mail", "kv")


def find(name: str) -> TaskType | None:
    """The task of that name: a built-in one, or else one that an installed package offers."""
    if name in BUILT_IN:
        task: TaskType = import_module(f"fanfold.tasks.{name}").TASK
        return task
    for offer in _offers().select(name=name):
        try:
            task = offer.load()
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
        else:
            if isinstance(task, TaskType):
                return task
            problem = "it is not a fanfold.tasks.TaskType"
        raise WorkflowError(f"the task {name!r} cannot be loaded from {offer.value}: {problem}")
    return None


def names() -> list[str]:
    return [*BUILT_IN, *sorted(_offers().names.difference(BUILT_IN))]


def _offers() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group="fanfold.tasks")
