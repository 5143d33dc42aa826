"""On the coordinator: hands calls to Dask, and listens to them while they run."""

import asyncio
import os
import pickle
import shutil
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
from fanfold.executors.dask import agent
from fanfold.executors.dask.freight import Crate, Dock, Load
from fanfold.executors.dask.messages import Call, Reply, Request
from fanfold.executors.dask.post import Post
from fanfold.tasks import Context

LISTEN_SECONDS = 1.0  # the logs of a shorter call come with its reply
STOP_SECONDS = 0.05  # how often it looks whether the run is stopping
CRATES_AT_ONCE = 4
ANSWER_SECONDS = 5  # for all workers, one of which may be frozen. A process takes up to 2 to end.
SILENCE_SECONDS = 60  # after which a scheduler counts as lost, though its connection stands


@dataclass
class _Trip:
    context: Context
    reply: asyncio.Future[bytes]
    arrivals: str
    loads: list[Load]
    transfer: asyncio.Task[None] | None = None
    fault: Exception | None = None  # why `reply` was cancelled
    started: float = field(default_factory=time.monotonic)
    heard: dict[bytes, int] = field(default_factory=dict)  # how many requests of each reply were passed on

    def pass_on(self, id: bytes, requests: list[Request]) -> None:
        self.heard[id] = self.heard.get(id, 0) + len(requests)
        for name, args, kwargs in requests:
            getattr(self.context, name)(*args, **kwargs)

    def give_up(self, fault: Exception) -> None:
        self.fault = fault
        self.reply.cancel()


def _start(context: Context) -> None:
    """Raises if the run is stopping. The clock stays off: the worker times a call, so Dask's queue does not count."""
    context.clock(running=True)
    context.clock(running=False)


class Courier:
    """Lasts as long as one owner's work on a run. No call of that run is on a worker before or after."""

    def __init__(self, client: Any, threads: int, run_folder: Path) -> None:
        self._client, self._post = client, Post(client, threads)
        self._run = sha256(os.fsencode(f"{socket.gethostname()}:{run_folder}")).hexdigest()[:16]
        self.session = self._run + os.urandom(8).hex()
        self._trips: dict[str, _Trip] = {}
        self._crates = asyncio.Semaphore(CRATES_AT_ONCE)
        self._deserted = False
        self.arrivals = run_folder / "arrivals"  # has a folder for each call whose files are on their way back

    async def __aenter__(self) -> Self:
        await self._ask_workers(agent.dismiss, self._run)
        loop = asyncio.get_running_loop()
        with suppress(Exception):  # Dask's, if it is closed. The first call will say so
            self._client.subscribe_topic(self.session, lambda event: loop.call_soon_threadsafe(self._answer, *event[1]))
        self._watchers = [asyncio.create_task(watch()) for watch in (self._listen, self._withdraw)]
        return self

    async def __aexit__(self, *_: object) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await self._ask_workers(agent.dismiss, self._run)
        with suppress(Exception):
            self._client.unsubscribe_topic(self.session)
        shutil.rmtree(self.arrivals, ignore_errors=True)

    async def send(self, call: Call, context: Context, loads: list[Load], arrivals: str) -> Reply:
        """The worker asks for `loads` if the call has no crate. Large files that come back go under `arrivals`."""
        _start(context)
        key, sent = f"fanfold-{os.urandom(16).hex()}", cloudpickle.dumps(call)
        trip = self._trips[key] = _Trip(context, self._on_client(self._post.exchange, key, sent), arrivals, loads)
        try:
            reply: Reply = pickle.loads(await trip.reply)
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():  # type: ignore[union-attr]
                raise
            if trip.fault:
                raise trip.fault from None
            raise Halt("the cluster is lost: its scheduler does not answer") from None
        finally:
            del self._trips[key]
            if trip.transfer:
                trip.transfer.cancel()
        trip.pass_on(reply.id, reply.asked[trip.heard.get(reply.id, 0) :])
        if reply.withdrawn:
            _start(context)
        return reply

    def _answer(self, key: str, worker: str, ticket: str, outward: bool) -> None:
        if trip := self._trips.get(key):
            dock = Dock(trip.arrivals, [] if outward else trip.loads)
            if trip.transfer:  # to a worker that is lost
                trip.transfer.cancel()
            trip.transfer = asyncio.create_task(self._transfer(trip, dock, worker, ticket))

    async def _transfer(self, trip: _Trip, dock: Dock, worker: str, ticket: str) -> None:
        """If the worker is lost on the way, Dask runs the call elsewhere, and that worker asks anew."""
        theirs: Crate = []
        while True:
            async with self._crates:
                try:
                    ours = await asyncio.to_thread(dock.swap, theirs)
                except OSError as error:
                    return trip.give_up(error)
                sent = pickle.dumps(ours)
                answers = await self._ask_workers(agent.visit, ticket, sent, seconds=SILENCE_SECONDS, workers=[worker])
            if not any(answers) or not ((theirs := pickle.loads(answers[0])) or ours):
                return None
            del ours, sent, answers  # while it waits for its next turn

    async def _withdraw(self) -> None:
        """Only the workers know which calls have started, so it is they who turn the others back."""
        told = False
        while True:
            await asyncio.sleep(LISTEN_SECONDS if told else STOP_SECONDS)
            if not (oldest := next(iter(self._trips.values()), None)):
                continue
            try:
                _start(oldest.context)
            except Halt as stopping:
                await self._ask_workers(agent.withdraw, self.session)  # again and again, for those that join
                if not told:
                    oldest.context.log("the workers start no more calls.", "debug")
                told = True
                for trip in self._trips.values() if self._deserted else ():
                    trip.give_up(stopping)

    async def _listen(self) -> None:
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
            if not workers and not self._deserted:
                oldest.context.log("the cluster has no worker left. The run waits for one.", "warning")
            self._deserted = not workers
            heard = {id: count for trip in self._trips.values() for id, count in trip.heard.items()}
            for news in await self._ask_workers(agent.overhear, self.session, heard):
                for key, id, requests in news:
                    if key in self._trips:
                        self._trips[key].pass_on(id, requests)

    async def _ask_workers(
        self, function: Callable[..., Any], *args: Any, seconds: float | None = None, workers: list[str] | None = None
    ) -> list[Any]:
        """The answers that come in time. A worker or a scheduler that gives none is Dask's to notice."""
        if self._client.status == "running":
            with suppress(OSError, RuntimeError):
                asking = self._on_client(self._client.run, function, *args, workers=workers, on_error="ignore")
                return list((await asyncio.wait_for(asking, seconds or ANSWER_SECONDS)).values())
        return []

    def _on_client(self, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> asyncio.Future[Any]:
        """On its own loop, a client's methods are coroutines, and so need no thread each."""

        async def call() -> Any:
            return await method(*args, **kwargs)

        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self._client.loop.asyncio_loop))
