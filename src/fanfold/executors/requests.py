"""On the coordinator: what a running call asks of it with `current().ask`."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from fanfold.errors import DataError
from fanfold.tasks.base import Context

T = TypeVar("T")

# In a handler, and in all that it starts: the requests of the call that is waiting for it.
ASKER: contextvars.ContextVar["Requests | None"] = contextvars.ContextVar("fanfold.executors.asker", default=None)


class Requests:
    """The handlers that are at work for one call. None outlives the call."""

    def __init__(self, depth: int = 0, on_nested_call: Callable[[], None] = lambda: None) -> None:
        self.depth = depth  # of the call: how many others wait for it
        self.on_nested_call = on_nested_call
        self._handlers: set[asyncio.Task[Any]] = set()

    def start(self, handling: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        variables = contextvars.Context()  # not the function's own, whose prints go to its log
        variables.run(ASKER.set, self)
        task = asyncio.create_task(handling, context=variables)
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        return task

    def cancel(self) -> None:
        for task in self._handlers:
            if not task.cancelling():
                task.cancel()

    async def close(self) -> None:
        if self._handlers:
            self.cancel()
            await asyncio.wait(self._handlers)


def nesting_depth() -> int:
    """How many calls wait for one that is made here."""
    return asker.depth + 1 if (asker := ASKER.get()) else 0


def notify(context: Context, method: str, args: Any, kwargs: Any, on_error: Callable[[Exception], None]) -> None:
    """Call a method of the context for a worker, which does not wait for it."""
    try:
        getattr(context, method)(*args, **kwargs)
    except Exception as error:  # as it would have on a thread, it fails the call
        on_error(error)


async def answer(context: Context, request: bytes) -> bytes:
    """A pickled handler with its arguments, to the pickled pair of its result and its exception."""
    import pickle

    import cloudpickle

    outcome: tuple[Any, Exception | None]
    try:
        handler, args = pickle.loads(request)
        outcome = await handler(context, *args), None
    except Exception as error:
        outcome = None, error
    try:
        return bytes(cloudpickle.dumps(outcome))
    except Exception as error:
        what = f"the error {outcome[1]!r}" if outcome[1] else "the answer"
        return pickle.dumps((None, DataError(f"{what} cannot be sent to the worker: {error}")))
