"""The attempt that a user's function is running for."""

from contextvars import ContextVar

from fanfold.errors import UsageError
from fanfold.tasks.base import Context

CURRENT: ContextVar[Context] = ContextVar("fanfold.tasks.current")


def current() -> Context:
    """The context of the attempt that called this function, with its `idempotency_key`, `attempt` and `log`."""
    try:
        return CURRENT.get()
    except LookupError:
        raise UsageError("current() works only inside a function that a run has called.") from None
