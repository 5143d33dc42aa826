"""The `kv` task: values that outlast a run, in the home's key-value store."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from fanfold import units
from fanfold.errors import DataError, Failure
from fanfold.storage.key_values import KIND, Namespace, Operation, Outcome, apply
from fanfold.tasks.base import Context, Options, TaskType

T = TypeVar("T")

_OPERATIONS = ("get", "set", "delete", "keys")
_ONE_OF = "give exactly one of `get`, `set`, `delete` and `keys`."


class KvOptions(Options):
    get: str | None = None
    default: Any = None
    set: str | None = None
    value: Any = None
    ttl: str | float | None = None
    overwrite: bool = True
    delete: str | None = None
    keys: str | None = None  # what they start with
    namespace: str = "default"


async def transact(context: Context, namespace: str, work: Callable[[Namespace], T], *, writes: bool = True) -> T:
    """Call `work` on a thread. It is atomic, and its changes are on disk when this returns."""
    committer = await context.shared(_Committer, partial(_Committer, context.run_folder))
    variables = copy_context()
    operation = Operation(namespace, lambda store: variables.run(work, store), writes)
    return cast(T, await committer.add(operation, context))


class _Committer:
    """A run's operations that arrive while one commit is under way share the next."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder = run_folder
        self._waiting: list[tuple[Operation, Context, asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._task:
            self._task.cancel()

    def add(self, operation: Operation, context: Context) -> asyncio.Future[Any]:
        self._waiting.append((operation, context, answer := asyncio.get_running_loop().create_future()))
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._commit_all())
        return answer

    async def _commit_all(self) -> None:
        while batch := [entry for entry in self._waiting if not entry[-1].cancelled()]:
            self._waiting = []
            try:
                outcomes = await asyncio.to_thread(apply, self._run_folder, [operation for operation, _, _ in batch])
            except Exception as error:
                outcomes = [
                    Outcome(error=Failure(**error.fields()) if isinstance(error, Failure) else error) for _ in batch
                ]
            for (_, context, answer), outcome in zip(batch, outcomes, strict=True):
                _settle(outcome, context, answer)


def _settle(outcome: Outcome, context: Context, answer: asyncio.Future[Any]) -> None:
    failure = outcome.error
    try:
        for row in outcome.changes:  # an attempt that has timed out has changed the store all the same
            context.share(KIND, [row.namespace, row.key], list(row), row.expires)
    except Exception as error:
        failure = error
    if not answer.cancelled():
        answer.set_exception(failure) if failure else answer.set_result(outcome.result)


async def perform(options: KvOptions, context: Context) -> Any:
    if sum(getattr(options, name) is not None for name in _OPERATIONS) != 1:
        raise DataError(_ONE_OF, kind="kv")
    if "" in (options.get, options.set, options.delete):
        raise DataError("the key is empty.", kind="kv")

    def work(store: Namespace) -> Any:
        if options.get is not None:
            return found.value if (found := store.get(options.get)) else options.default
        if options.set is not None:
            return _set(store, options.set, options, context.idempotency_key)
        if options.delete is not None:
            return store.delete(options.delete)
        return [entry.key for entry in store.entries(options.keys or "")]

    return await transact(context, options.namespace, work, writes=bool(options.set or options.delete))


def _set(store: Namespace, key: str, options: KvOptions, writer: str) -> bool:
    """Whether the value was stored."""
    try:
        seconds = None if options.ttl is None else units.duration(options.ttl)
    except ValueError as error:
        raise DataError(f"ttl: {error}", kind="kv") from None
    if not options.overwrite and (found := store.get(key)) and found.writer != writer:
        return False
    store.set(key, options.value, ttl_seconds=seconds, writer=writer)
    return True


def check(options: Mapping[str, Any], folder: Path) -> None:
    if sum(name in options for name in _OPERATIONS) > 1:
        raise ValueError(_ONE_OF)
    if "ttl" in options:
        units.duration(options["ttl"])


TASK = TaskType(
    options=KvOptions,
    perform=perform,
    short="get",
    destinations=dict.fromkeys((*_OPERATIONS, "namespace"), "text"),
    check=check,
    stays=True,
)
