"""The call that a user's function is running for."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold.errors import UsageError

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Handler = Callable[..., Awaitable[T]]


class Current:
    """What a function sees of its attempt: the members of its `Context`, its `resource`, and a way to the run."""

    __slots__ = ("context", "resource")

    context: Any
    resource: Any  # what `setup` returned

    def __getattr__(self, name: str) -> Any:
        return getattr(self.context, name)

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


CURRENT: ContextVar[Current] = ContextVar("fanfold.tasks.current")


def current() -> Current:
    """The attempt that called this function, with its `idempotency_key`, `attempt`, `resource` and `log`."""
    try:
        return CURRENT.get()
    except LookupError:
        raise UsageError("current() works only inside a function that a run has called.") from None


def call_has_ended() -> UsageError:
    return UsageError("the call that this belongs to has ended. Wait for the threads and tasks that a function starts.")
