"""The event loop of a program that has started a run without waiting. Its async functions run there."""

import asyncio
import contextvars
import inspect
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from fanfold.errors import Halt

_CHECK_SECONDS = 0.05


class CallerLoop:
    """It is used only if it runs again. A notebook's cell may instead block it until the run has ended."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.is_blocked = False  # by a caller who waits for the run to be cancelled
        self._variables = contextvars.copy_context()
        self._is_used = Future[bool]()
        self._is_used.set_running_or_notify_cancel()

    def decide(self, *, use: bool) -> bool:
        """On that loop's thread. The first decision holds, and is given."""
        if not self._is_used.done():
            self._is_used.set_result(use)
        return self._is_used.result()

    async def run(self, work: Coroutine[Any, Any, Any], started: Any) -> Any:
        """`work` awaits the coroutine `started`."""
        if not (self._is_used.result() if self._is_used.done() else await asyncio.wrap_future(self._is_used)):
            return await work
        here = asyncio.get_running_loop()
        ended: asyncio.Future[asyncio.Task[Any]] = here.create_future()
        tasks: list[asyncio.Task[Any]] = []

        def end(task: asyncio.Task[Any]) -> None:
            with suppress(RuntimeError, asyncio.CancelledError):
                task.exception()  # so that none counts as unseen
            if inspect.iscoroutine(started):  # it may have been cancelled before it began
                started.close()
            here.call_soon_threadsafe(ended.set_result, task)

        def begin() -> None:
            tasks.append(self.loop.create_task(work, context=self._variables.copy()))
            tasks[0].add_done_callback(end)

        try:
            self.loop.call_soon_threadsafe(begin)
            task = await asyncio.shield(ended)
        except RuntimeError:
            work.close()
            raise _closed() from None
        except asyncio.CancelledError:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            while not (ended.done() or self.is_blocked) and self.loop.is_running():
                await asyncio.wait([ended], timeout=_CHECK_SECONDS)
            raise
        if task.cancelled():
            raise _closed()
        return task.result()


def _closed() -> Halt:
    return Halt("the event loop that started the run has ended. Await the run before the program leaves its loop.")
