"""On the coordinator: a Dask client, used from the run's event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

ANSWER_SECONDS = 5  # for all workers, one of which may be frozen. A process takes up to 2 to end.
SILENCE_SECONDS = 60  # after which a scheduler counts as lost, though its connection stands


class AsyncClient:
    def __init__(self, client: Any) -> None:
        self.dask = client

    def call(self, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """On its own loop, a client's methods are coroutines, and so need no thread each."""

        async def call() -> Any:
            return await method(*args, **kwargs)

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self.dask.loop.asyncio_loop))

    async def count_threads(self) -> int:
        """Raises OSError or RuntimeError if the scheduler is lost."""
        async with asyncio.timeout(SILENCE_SECONDS):
            return sum((await self.call(self.dask.nthreads)).values())

    async def on_workers(self, function: Callable[..., Any], *args: Any, only: str | None = None) -> list[Any]:
        """The answers that come in time. A worker or a scheduler that gives none is Dask's to notice."""
        asking = {"workers": only and [only], "on_error": "ignore"}
        answers = await self._in_time(
            SILENCE_SECONDS if only else ANSWER_SECONDS, self.dask.run, function, *args, **asking
        )
        return list(answers.values()) if answers else []

    async def note(self, keys: list[str], value: Any) -> None:
        """Leave a value with the scheduler, where a worker can look it up."""
        await self._in_time(ANSWER_SECONDS, self.dask.set_metadata, keys, value)

    async def _in_time(self, seconds: float, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.dask.status == "running":
            with suppress(OSError, RuntimeError):
                async with asyncio.timeout(seconds):  # `wait_for` can lose a cancellation
                    return await self.call(method, *args, **kwargs)
        return None
