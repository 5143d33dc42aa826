"""The `kv` task: values that outlast a run, in the home's key-value store."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from fanfold import units
from fanfold.errors import DataError
from fanfold.storage.key_values import KIND, Namespace, transaction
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
    """Call `work` on a thread, in one transaction."""

    def call() -> T:
        with transaction(context.run_folder, namespace, writes=writes) as store:
            result = work(store)
        for row in store.changes:  # from here, since an attempt that has timed out changes the store all the same
            loop.call_soon_threadsafe(context.share, KIND, [row.namespace, row.key], list(row), row.expires)
        return result

    loop = asyncio.get_running_loop()

    # SQLite's writers wait for each other by sleeping, so a run's own take turns here.
    async with await context.shared(transact, lambda: nullcontext(asyncio.Lock())):
        return await asyncio.to_thread(call)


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
