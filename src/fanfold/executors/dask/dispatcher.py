"""On the coordinator: gathers calls into chunks, hands those to Dask, and watches the cluster meanwhile."""

import asyncio
import os
import pickle
import shutil
import socket
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, Self

import cloudpickle

from fanfold.errors import DataError, Failure, Halt
from fanfold.executors.chunks import Timing, raise_if_stopping
from fanfold.executors.dask import worker
from fanfold.executors.dask.client import AsyncClient
from fanfold.executors.dask.link import Link, Pending
from fanfold.executors.dask.messages import Call, Chunk, Code, Inputs, Report, Work, versions
from fanfold.executors.requests import ASKER
from fanfold.tasks.base import Context

# A message to the scheduler costs more than a small call. Waiting so long for more calls costs nothing while every
# thread has a chunk in line behind its own.
LINGER_SECONDS = 0.01
PROBE_SECONDS = 1.0  # so long, most calls of a new kind wait for the duration of the first, rather than travel alone
WATCH_SECONDS = 1.0
STOP_SECONDS = 0.05  # how often it looks whether the run is stopping
TRANSFERS_AT_ONCE = 4


class Dispatcher:
    """Lasts as long as one owner's work on a run. No call of that run is on a worker before or after."""

    def __init__(self, client: Any, threads: int, codes: dict[str, Code], run_folder: Path) -> None:
        self.client, self.threads, self.codes = AsyncClient(client), threads, codes
        run = sha256(os.fsencode(f"{socket.gethostname()}:{run_folder}")).hexdigest()[:16]
        self.session = f"{run}-{os.urandom(8).hex()}"
        self.transfers = asyncio.Semaphore(TRANSFERS_AT_ONCE)
        self.chunk_size = 1  # of the work that was last measured
        self._arrivals = run_folder / "arrivals"
        self._loop = asyncio.get_running_loop()
        self._ids = count()
        self._in_flight = 0
        self._queues = defaultdict[Work, list[Pending]](list)
        self._timings = defaultdict[Work, Timing](Timing)
        self._probing_since: dict[Work, float] = {}
        self._links: dict[str, Link] = {}
        self._cancelled: dict[int, Link] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        await self.client.on_workers(worker.dismiss, self.session)
        with suppress(Exception):  # Dask's, if it is closed. The first call will say so
            self.client.dask.subscribe_topic(
                self.session, lambda event: self._loop.call_soon_threadsafe(self._signalled, *event[1])
            )
        self._start(self._watch_cluster())
        self._start(self._watch_for_stop())
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(
            self.client.on_workers(worker.dismiss, self.session),
            self.client.note(worker.note_of(self.session), {}),
            *self._tasks,
            return_exceptions=True,
        )
        with suppress(Exception):
            self.client.dask.unsubscribe_topic(self.session)
        shutil.rmtree(self._arrivals, ignore_errors=True)

    def new_call(self, work: Work, options: Any, inputs: Inputs | None, context: Context) -> Pending:
        call = Call(next(self._ids), options, context.idempotency_key, context.attempt, context.timeout, inputs)
        return Pending(work, call, context, self._arrivals)

    async def send(self, pending: Pending) -> Any:
        """Gives the call's output, its failure's fields and its Outputs."""
        if asker := ASKER.get():
            asker.on_nested_call()
        self._in_flight += 1
        self.enqueue(pending)
        try:
            return await pending.outcome
        finally:
            self._in_flight -= 1
            if pending.link:
                self._cancel(pending.link, pending.call.id)
            if pending.requests:
                await pending.requests.close()

    def enqueue(self, pending: Pending, delay: float = 0) -> None:
        pending.link = None
        if not self._queues:
            self._loop.call_later(LINGER_SECONDS if len(self._links) > 2 * self.threads else delay, self._submit_all)
        self._queues[pending.work].append(pending)

    def _submit_all(self) -> None:
        queues, self._queues = self._queues, defaultdict(list)
        for work, queue in queues.items():
            calls = [pending for pending in queue if not pending.outcome.done()]
            calls = self._hold_back_unmeasured(work, calls)
            try:
                if calls:
                    raise_if_stopping(calls[0].context)
                    self._submit(work, calls)
            except Exception as error:  # Dask has no class of its own for a client that is closed
                for pending in calls:
                    pending.fail(error if isinstance(error, Halt) else _lost(error))

    def _hold_back_unmeasured(self, work: Work, calls: list[Pending]) -> list[Pending]:
        """Gives the calls that go now."""
        now = self._loop.time()
        if self._timings[work].measured or now > self._probing_since.setdefault(work, now) + PROBE_SECONDS:
            return calls
        room = max(0, 2 * self.threads + 1 - len(self._links))
        for pending in calls[room:]:
            self.enqueue(pending, LINGER_SECONDS)
        return calls[:room]

    def _submit(self, work: Work, calls: list[Pending]) -> None:
        # Few calls are spread evenly.
        size = min(self._timings[work].chunk_size, -(-self._in_flight // max(1, self.threads)))
        shared = [pending for pending in calls if not pending.alone]
        groups = [[pending] for pending in calls if pending.alone]
        groups += (shared[at : at + size] for at in range(0, len(shared), size))
        chunks: dict[Link, bytes] = {}
        for group in groups:
            try:
                pickled = cloudpickle.dumps(Chunk(self.session, work, [pending.call for pending in group]))
            except Exception as error:
                if len(group) > 1:
                    groups += ([pending] for pending in group)
                else:
                    group[0].fail(DataError(f"the call cannot be sent to a worker: {error}"))
            else:
                chunks[Link(self, group)] = pickled
        keys, expected = [link.key for link in chunks], [versions()] * len(chunks)
        futures = self.client.dask.map(worker.run_chunk, [*chunks.values()], expected, key=keys, priority=work.depth)
        for link, future in zip(chunks, futures, strict=True):
            link.future, self._links[link.key] = future, link
            self._start(self._follow(link, work))

    async def _follow(self, link: Link, work: Work) -> None:
        from distributed import KilledWorker

        alone = len(link.calls) == 1
        try:
            report: Report | str = pickle.loads(await self.client.call(lambda: link.future))
            if isinstance(report, str):
                raise Halt(report)
            if report.seconds is not None:
                self._timings[work].observe(report.seconds, 1)
                self.chunk_size = self._timings[work].chunk_size
            link.finish(report)
        except KilledWorker:
            if alone:
                link.fail(Failure("every worker that ran it has died", kind="crash", retryable=False))
            else:
                link.finish(None)
        except (Exception, asyncio.CancelledError) as error:
            link.fail(error if isinstance(error, Halt) else _lost(error))
        finally:
            del self._links[link.key]
            link.close()
            link.future.release()

    def _cancel(self, link: Link, id: int) -> None:
        del link.calls[id]
        if not self._cancelled:
            self._start(self._tell_of_cancellations())
        self._cancelled[id] = link

    async def _tell_of_cancellations(self) -> None:
        cancelled, self._cancelled = self._cancelled, {}
        links = {link for link in cancelled.values() if link.key in self._links}
        for link in links:
            if not link.calls:
                link.future.release()  # its worker sees that, and ends it
        if still_needed := [link for link in links if link.calls]:
            await asyncio.gather(*(link.forbid_repeat() for link in still_needed))
            await self.client.on_workers(worker.cancel, self.session, list(cancelled))

    def _signalled(self, key: str, *details: Any) -> None:
        if link := self._links.get(key):
            link.signalled(*details)

    def _any_context(self) -> Context | None:
        calls = (pending for link in self._links.values() for pending in link.calls.values())
        return next((pending.context for pending in calls if not pending.outcome.done()), None)

    async def _watch_for_stop(self) -> None:
        """Only the workers know which calls have started, so it is they who return the others."""
        told = False
        while True:
            await asyncio.sleep(WATCH_SECONDS if told else STOP_SECONDS)
            if not (context := self._any_context()):
                continue
            try:
                raise_if_stopping(context)
            except Halt as stopping:
                await self.client.on_workers(worker.withdraw, self.session)  # again and again, for those that join
                if not told:
                    context.log("the workers start no more calls.", "debug")
                told = True
                for link in () if self.threads else self._links.values():
                    link.fail(stopping)

    async def _watch_cluster(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            try:
                threads = await self.client.count_threads()
            except (OSError, RuntimeError):
                for link in self._links.values():
                    link.fail(Halt("the cluster is lost: its scheduler does not answer"))
                continue
            if self.threads and not threads and (context := self._any_context()):
                context.log("the cluster has no worker left. The run waits for one.", "warning")
            self.threads = threads

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _lost(error: BaseException) -> Halt:
    return Halt(f"the cluster is lost: {str(error) or 'its scheduler does not answer'}")
