"""The call that a user's function is running for."""

import os
import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold.errors import UsageError
from fanfold.tasks.base import Context

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Handler = Callable[..., Awaitable[T]]

# The methods of a context that give nothing back, and so reach the run from a worker too.
NOTICES = ("log", "hide", "spend", "add", "tell_calls")


class Current:
    """What a function sees of its attempt: the members of its `Context`, its `resource`, and a way to the run."""

    __slots__ = ("context", "resource")

    context: Any
    resource: Any  # what `setup` returned

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def ask(self, handler: Handler[T], *args: Any) -> T:
        """Run `handler(context, *args)` on the run's event loop, wherever this call is, and wait for its outcome.

        The handler gets the attempt's real `Context`, and is cancelled if the call ends first. From a worker, the
        handler, its arguments and its outcome are pickled.
        """
        return self._request(handler, args, blocking=True).result()

    async def ask_async(self, handler: Handler[T], *args: Any) -> T:
        """`ask` for an async function."""
        import asyncio

        return await asyncio.wrap_future(self._request(handler, args, blocking=False))

    def _request(self, handler: Handler[T], args: tuple[Any, ...], *, blocking: bool) -> "Future[T]":
        raise NotImplementedError


# With `__getattr__`, Python would take several times as long over each of an attempt's own attributes.
for _name in {*vars(Context), *NOTICES}:
    if not _name.startswith("_"):
        setattr(Current, _name, property(attrgetter(f"context.{_name}")))


class _NoRun:
    """The context of a function that is called directly, as by a test. Each call is new work, and so has a new key."""

    attempt, timeout = 1, None

    def __init__(self) -> None:
        self.idempotency_key = os.urandom(16).hex()

    def log(self, text: str, level: str = "info") -> None:
        print(text, file=sys.stderr)

    def __getattr__(self, name: str) -> Any:
        if name in NOTICES:
            return lambda *args, **kwargs: None
        raise AttributeError(f"outside a run, current() has no {name!r}")


CURRENT: ContextVar[Current | None] = ContextVar("fanfold.tasks.current", default=None)
RUNS: list[None] = []  # one for each in this process that calls functions


def current() -> Current:
    """The attempt that called this function, with its `idempotency_key`, `attempt`, `resource` and `log`.

    Outside a run it is a first attempt with a key of its own, so that a test can call the function directly.
    """
    if (attempt := CURRENT.get()) is not None:
        return attempt
    if RUNS:  # a made-up key could let a payment be made twice
        raise UsageError(
            "a run is going on, but this thread is not part of any of its calls. "
            "Call current() in the run's function, and pass on what is needed."
        )
    attempt = Current()
    attempt.context, attempt.resource = _NoRun(), None
    return attempt


def call_has_ended() -> UsageError:
    return UsageError("the call that this belongs to has ended. Wait for the threads and tasks that a function starts.")
