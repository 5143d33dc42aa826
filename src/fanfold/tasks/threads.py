"""Blocking calls on daemon threads, so that a call which never returns cannot keep the process from exiting."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Self, TypeVar

T = TypeVar("T")


_Call = tuple["asyncio.Future[Any] | None", Callable[..., Any], tuple[Any, ...]]


class Threads:
    """A pool with as many threads as it has ever had calls at once, up to `most`. Use it from the event loop only."""

    def __init__(self, most: int = sys.maxsize) -> None:
        self._loop = asyncio.get_running_loop()
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._outcomes: deque[tuple[asyncio.Future[Any], Any, BaseException | None]] = deque()
        self._delivering = False
        self._size = self._busy = 0
        self._most = most

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for _thread in range(self._size):
            self._calls.put(None)

    @property
    def waiting(self) -> int:
        """How many calls no thread has taken yet."""
        return self._calls.qsize()

    def submit(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Cancelling the future abandons the call, which goes on."""
        if self._busy >= self._size:
            self._grow()
        self._busy += 1
        future = self._loop.create_future()
        self._calls.put((future, function, args))
        return future

    def post(self, function: Callable[..., None], *args: Any) -> None:
        """For a pool with `most`: a call that raises nothing, and whose end need not wake the loop."""
        self._grow()
        self._calls.put((None, function, args))

    def _grow(self) -> None:
        try:
            if self._size < self._most:
                threading.Thread(target=self._work, name="fanfold-task", daemon=True).start()
                self._size += 1
        except RuntimeError:  # the system has no more threads to give: wait for one of ours
            if not self._size:
                raise

    def _work(self) -> None:
        while call := self._calls.get():
            self._perform(*call)
            del call  # an idle thread must not keep a large item alive

    def _perform(self, future: asyncio.Future[Any] | None, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        if future is None:
            function(*args)
            return
        try:
            self._outcomes.append((future, None if future.cancelled() else function(*args), None))
        except BaseException as error:
            self._outcomes.append((future, None, error))
        # Waking the loop costs more than a small call, so one wake-up delivers all that are ready.
        if not self._delivering:
            self._delivering = True
            with suppress(RuntimeError):  # an abandoned call may outlive the loop
                self._loop.call_soon_threadsafe(self._deliver)

    def _deliver(self) -> None:
        self._delivering = False
        while self._outcomes:
            future, result, error = self._outcomes.popleft()
            self._busy -= 1
            if future.cancelled():
                continue
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)


async def outlast(future: asyncio.Future[Any], seconds: float | None = None) -> None:
    """Wait for a call whose outcome no longer matters."""
    await asyncio.wait([future], timeout=seconds)
    if future.done():
        future.exception()
