"""On the coordinator: hands calls to Dask, and listens to them while they run."""

import asyncio
import os
import pickle
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import cloudpickle

from fanfold.errors import Halt
from fanfold.tasks import Context
from fanfold.workers import agent
from fanfold.workers.messages import Call, Reply, Request
from fanfold.workers.post import Post

LISTEN_SECONDS = 1.0  # the logs of a shorter call come with its reply
ANSWER_SECONDS = 5  # for all workers, one of which may be frozen. A process takes up to 2 to end.
SILENCE_SECONDS = 60  # after which a scheduler counts as lost, though its connection stands


@dataclass
class _Trip:
    context: Context
    reply: asyncio.Future[bytes]
    started: float = field(default_factory=time.monotonic)
    heard: dict[bytes, int] = field(default_factory=dict)  # how many requests of each reply were passed on

    def pass_on(self, id: bytes, requests: list[Request]) -> None:
        self.heard[id] = self.heard.get(id, 0) + len(requests)
        for name, args, kwargs in requests:
            getattr(self.context, name)(*args, **kwargs)


class Courier:
    """Lasts as long as one owner's work on a run. No call of that run is on a worker before or after."""

    def __init__(self, client: Any, threads: int, run_folder: Path) -> None:
        self._client, self._post = client, Post(client, threads)
        self._run = sha256(os.fsencode(f"{socket.gethostname()}:{run_folder}")).hexdigest()[:16]
        self.session = self._run + os.urandom(8).hex()
        self._trips: dict[str, _Trip] = {}

    async def __aenter__(self) -> Self:
        await self._ask_workers(agent.dismiss, self._run)
        self._listener = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.cancel()
        await self._ask_workers(agent.dismiss, self._run)

    async def send(self, call: Call, context: Context) -> Reply:
        key, sent = f"fanfold-{os.urandom(16).hex()}", cloudpickle.dumps(call)
        trip = self._trips[key] = _Trip(context, self._on_client(self._post.exchange, key, sent))
        try:
            reply: Reply = pickle.loads(await trip.reply)
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():  # type: ignore[union-attr]
                raise
            raise Halt("the cluster is lost: its scheduler does not answer") from None
        finally:
            del self._trips[key]
        trip.pass_on(reply.id, reply.asked[trip.heard.get(reply.id, 0) :])
        return reply

    async def _listen(self) -> None:
        deserted = False
        while True:
            await asyncio.sleep(LISTEN_SECONDS)
            oldest = next(iter(self._trips.values()), None)
            if not oldest or time.monotonic() - oldest.started < LISTEN_SECONDS:
                continue
            try:
                workers = await asyncio.wait_for(self._on_client(self._client.nthreads), SILENCE_SECONDS)
            except (OSError, RuntimeError):
                for trip in self._trips.values():
                    trip.reply.cancel()
                continue
            if not workers and not deserted:
                oldest.context.log("the cluster has no worker left. The run waits for one.", "warning")
            deserted = not workers
            heard = {id: count for trip in self._trips.values() for id, count in trip.heard.items()}
            for news in await self._ask_workers(agent.overhear, self.session, heard):
                for key, id, requests in news:
                    if key in self._trips:
                        self._trips[key].pass_on(id, requests)

    async def _ask_workers(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """The answers that come in time. A worker or a scheduler that gives none is Dask's to notice."""
        if self._client.status == "running":
            with suppress(OSError, RuntimeError):
                asking = self._on_client(self._client.run, function, *args, on_error="ignore")
                return list((await asyncio.wait_for(asking, ANSWER_SECONDS)).values())
        return []

    def _on_client(self, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """On its own loop, a client's methods are coroutines, and so need no thread each."""

        async def call() -> Any:
            return await method(*args, **kwargs)

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop))
