"""Group commit: all who wait for the disk at about the same time share one sync.

It runs on the event loop's own thread. Whoever waits for one is waiting for the disk anyway, everything that became
ready meanwhile joins the next, and no writer thread has to win the interpreter lock from a busy loop.
"""

import asyncio
import time
from collections.abc import Callable

from fanfold.errors import JournalError

CALM_TURNS = 3
GATHER_SECONDS = 0.002


class GroupCommit:
    def __init__(self, commit: Callable[[], None]) -> None:
        self._commit = commit
        self._waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        """Done once all that was written so far is on disk."""
        loop = asyncio.get_running_loop()
        if not self._waiters:
            loop.call_soon(self._gather, loop, time.monotonic() + GATHER_SECONDS, 0, 0)
        self._waiters.append(waiter := loop.create_future())
        return waiter

    def _gather(self, loop: asyncio.AbstractEventLoop, deadline: float, seen: int, calm_turns: int) -> None:
        """Effects that have ended need a few turns of the loop to get here. An idle turn costs far less than a sync."""
        calm_turns = calm_turns + 1 if len(self._waiters) == seen else 0
        if calm_turns < CALM_TURNS and time.monotonic() < deadline:
            loop.call_soon(self._gather, loop, deadline, len(self._waiters), calm_turns)
        else:
            self._release()

    def _release(self) -> None:
        waiters, self._waiters, failure = self._waiters, [], None
        try:
            self._commit()
        except JournalError as error:
            failure = error
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(failure) if failure else waiter.set_result(None)
