"""Threads that a function starts, and work that it gives to a thread pool, belong to its attempt.

Python gives a thread an empty context, so a step that is called there would go unrecorded. Outside an attempt these
two methods work as ever.
"""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from fanfold.tasks.current import CURRENT, Current

# The path of a failed call, until the thread or task that made it goes on to another.
LAST_FAILURE: ContextVar[str | None] = ContextVar("fanfold.tasks.last_failure", default=None)


@cache
def let_threads_inherit() -> None:
    from concurrent.futures import ThreadPoolExecutor

    start, submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start_within(self: threading.Thread) -> None:
        if (attempt := CURRENT.get()) is not None:
            self.run = partial(_within, attempt, self.run)  # type: ignore[method-assign]
        start(self)

    def submit_within(self: ThreadPoolExecutor, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (attempt := CURRENT.get()) is None:
            return submit(self, fn, *args, **kwargs)
        # The pool's thread may outlive the attempt, and serve others.
        return _within(None, submit, self, partial(_within, attempt, fn), *args, **kwargs)

    threading.Thread.start = start_within  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_within  # type: ignore[method-assign, assignment]


def _within(attempt: Current | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outer, last_failure = CURRENT.set(attempt), LAST_FAILURE.set(None)
    try:
        return function(*args, **kwargs)
    finally:
        CURRENT.reset(outer)
        LAST_FAILURE.reset(last_failure)
