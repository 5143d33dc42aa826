"""On the Dask client's own loop: submits calls and fetches replies, many to a message when the workers are busy."""

import asyncio
from typing import Any

from fanfold.errors import Failure, Halt
from fanfold.executors.dask import agent
from fanfold.executors.dask.messages import versions

# A message to the scheduler costs more than a small call. Waiting so long for company costs nothing while every
# thread has a call in line behind its own.
LINGER_SECONDS = 0.03


class Post:
    def __init__(self, client: Any, threads: int) -> None:
        self._client, self._threads = client, threads
        self._outbox: dict[str, bytes] = {}
        self._futures: dict[str, Any] = {}
        self._running = 0  # or in line
        self._collection: asyncio.Future[Exception | None] | None = None

    async def exchange(self, key: str, sent: bytes) -> bytes:
        from distributed import KilledWorker

        try:
            self._outbox[key] = sent
            if refusal := await self._next_collection():
                raise refusal
            self._running += 1
            try:
                await self._futures[key].exception()
            finally:
                self._running -= 1
            await self._next_collection()
            return bytes(await self._futures[key])  # Dask joins the fetches that start together
        except KilledWorker:
            raise Failure("every worker that ran it has died", kind="crash", retryable=False) from None
        except Exception as error:
            raise Halt(f"the cluster is lost: {str(error) or type(error).__name__}") from None
        finally:
            self._outbox.pop(key, None)
            if future := self._futures.pop(key, None):
                future.release()  # if it is still running, the worker sees that and ends it

    def _next_collection(self) -> asyncio.Future[Exception | None]:
        if not self._collection:
            loop = asyncio.get_running_loop()
            self._collection = loop.create_future()
            loop.call_later(LINGER_SECONDS if self._running > 2 * self._threads else 0, self._collect, self._collection)
        return asyncio.shield(self._collection)

    def _collect(self, collection: asyncio.Future[Exception | None]) -> None:
        outbox, self._outbox, self._collection = self._outbox, {}, None
        try:
            if outbox:
                futures = self._client.map(agent.execute, [*outbox.values()], [versions()] * len(outbox), key=[*outbox])
                self._futures.update(zip(outbox, futures, strict=True))
        except Exception as error:
            collection.set_result(error)
        else:
            collection.set_result(None)
