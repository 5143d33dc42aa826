"""The executor that a run's settings ask for. Each is imported only if it is used."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from fanfold.errors import Halt, UsageError
from fanfold.tasks.base import Executor


def open_executor(
    workers: int | None = None, cluster: Any = None, caller: Any = None
) -> AbstractContextManager[Executor]:
    """For one owner of one run. `cluster` is a scheduler's address, a Dask cluster, or a client, which stays open."""
    if cluster:
        from fanfold.executors.dask.executor import connected

        return connected(cluster)
    if workers:
        from fanfold.executors.processes import ProcessExecutor

        return nullcontext(ProcessExecutor(workers))
    return nullcontext(_OnThreads(caller))


class _OnThreads:
    """A `ThreadExecutor`, from the first call on. Most runs make none."""

    window = least_window = 0
    cluster = None

    def __init__(self, caller: Any) -> None:
        self._caller = caller

    @cached_property
    def call(self) -> Callable[..., Awaitable[Any]]:
        from fanfold.executors.threads import ThreadExecutor

        return ThreadExecutor(self._caller).call


def check_sendable(function: Any, setup: Any) -> None:
    """Refuses, before anything runs, what no worker could be given."""
    from fanfold.executors.shipping import shipped

    try:
        shipped(function, setup)
    except Halt as problem:
        raise UsageError(str(problem)) from None
