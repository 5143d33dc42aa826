"""How many effects run at once, and how often something starts."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any


class Gate:
    """The run-wide cap. It counts effects only, so a waiting parent holds nothing and nesting cannot deadlock.

    A function that waits for effects of its own is an effect itself, so each depth of such calls has a cap of its own.
    """

    def __init__(self, cap: int) -> None:
        self.closed = False
        self._cap = cap
        self._taken = defaultdict[int, int](int)  # slots, by depth
        self._waiting = defaultdict[int, deque[asyncio.Future[None]]](deque)  # only while all of them are taken
        self._inside = 0
        self._emptied = asyncio.Event()

    def is_busy(self) -> bool:
        return bool(self._inside)

    def widen(self, cap: int) -> None:
        self._cap = max(self._cap, cap)
        for depth in self._waiting:
            self._admit(depth)

    def try_enter(self, depth: int) -> bool:
        """Without the cost of a coroutine, since there is nearly always room."""
        if self.closed or self._taken[depth] >= self._cap:
            return False
        self._taken[depth] += 1
        self._inside += 1
        return True

    async def enter(self, depth: int) -> None:
        self._waiting[depth].append(turn := asyncio.get_running_loop().create_future())
        self._admit(depth)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._free(depth)
            raise
        if self.closed:
            await forever()
        self._inside += 1

    def leave(self, depth: int) -> None:
        self._inside -= 1
        self._free(depth)
        if self.closed and not self._inside:
            self._emptied.set()

    def step_aside(self) -> None:
        """A function waits for effects of its own. It keeps its slot, but `drain` waits only for those effects."""
        self._inside -= 1
        if self.closed and not self._inside:
            self._emptied.set()

    def step_back(self) -> None:
        self._inside += 1

    def _free(self, depth: int) -> None:
        self._taken[depth] -= 1
        if self._waiting:
            self._admit(depth)

    def _admit(self, depth: int) -> None:
        waiting = self._waiting[depth]
        while waiting and self._taken[depth] < self._cap:
            if not (turn := waiting.popleft()).done():
                self._taken[depth] += 1
                turn.set_result(None)

    async def drain(self) -> None:
        """Let no more effects in, and wait for those inside."""
        self.closed = True
        while self._inside:
            self._emptied.clear()
            await self._emptied.wait()


class RateLimiter:
    """Spaces starts evenly. Time that went unused is never made up for by a burst."""

    # Timers are about this coarse. Such lateness is not held against the next start, or high rates would fall short.
    SLACK_SECONDS = 0.005

    def __init__(self, per_second: float, last_start: float, *, catch_up_seconds: float = 0) -> None:
        self._catch_up = catch_up_seconds  # so much of a longer stall is made up for all the same
        self.per_second = per_second
        self._next = last_start + 1 / per_second
        self._turn = asyncio.Lock()

    async def wait(self) -> None:
        async with self._turn:
            while (early := self._next - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
            self._next += 1 / self.per_second - (min(0, early + self._catch_up) if -early > self.SLACK_SECONDS else 0)


async def forever() -> Any:
    """Until the run's interruption cancels it."""
    await asyncio.Event().wait()


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first error cancels the other tasks, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
