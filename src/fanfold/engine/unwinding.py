"""The ways in which a walk is left without having failed. No handler, `retry` or `allow_failure` sees them."""

import asyncio
from collections.abc import Collection
from typing import Any


class Unwind(BaseException):
    """Steps that run beside the one that raised it go on to their end."""


class Suspended(Unwind):
    """The item leaves memory, and is walked again once `wake` is done."""

    def __init__(self, wake: asyncio.Future[Any], token: Any = None) -> None:
        self.wake, self.token = wake, token


class Stale(Unwind):
    """The item fails before its next effect."""

    def __init__(self, path: str, cause: str) -> None:
        why = "reads values that may have changed" if cause == path else f"may depend on {cause!r}, which has run again"
        choices = "Retry with --downstream to run it again, or with --keep-stale to keep its result."
        super().__init__(f"{path!r} has succeeded, but {why}. {choices}")
        self.path = path


class SampleEnded(Unwind):
    """An effect outside the fan-outs must not act on a sample as if it were the whole."""


class ItemsLeft(Unwind):
    """A retry has run the items that were chosen, and others are still pending."""


def any_of(wakes: Collection[asyncio.Future[Any]]) -> asyncio.Future[Any]:
    first = asyncio.get_running_loop().create_future()

    def end(_: object) -> None:
        if not first.done():
            first.set_result(None)

    for wake in wakes:
        wake.add_done_callback(end)
    return first
