"""Functions in reusable local processes: a thread can neither be stopped nor use a second core."""

import asyncio
from collections import deque
from hashlib import sha256
from time import monotonic
from typing import Any, Self

from fanfold.errors import Failure, Halt, timed_out
from fanfold.executors import requests, wire
from fanfold.executors.chunks import CHUNK_SECONDS, SLOW_SECONDS, Timing, raise_if_stopping
from fanfold.executors.shipping import Shipments, shipped
from fanfold.executors.worker_process import Answer, Call, Worker
from fanfold.tasks.base import Context, Function
from fanfold.tasks.process.launcher import Launcher


class ProcessExecutor:
    """Calls that a waiting call has started get a pool of their own, so they never wait for that call's worker."""

    cluster = None

    def __init__(self, workers: int) -> None:
        self._size, self.least_window = workers, 2 * workers
        self._pools: dict[int, Pool] = {}  # by depth of nesting
        self._definitions = Shipments(_define)

    @property
    def window(self) -> int:
        pool = self._pools.get(requests.nesting_depth())
        return self.least_window * (pool.timing.chunk_size if pool else 1)

    def call(self, function: Function, args: list[Any], kwargs: dict[str, Any], context: Context) -> Any:
        if (pool := self._pools.get(depth := requests.nesting_depth())) is None:
            return self._open_and_call(depth, function, args, kwargs, context)
        return pool.call(self._definitions.of(function, context), args, kwargs, context)

    async def _open_and_call(self, depth: int, function: Function, args: Any, kwargs: Any, context: Context) -> Any:
        launcher = await Launcher.of(context)
        self._pools[depth] = await context.shared((self, depth), lambda: Pool(launcher, self._size, depth))
        return await self.call(function, args, kwargs, context)


def _define(function: Function, context: Context) -> wire.Definition:
    code = shipped(function.target, function.setup)
    id = sha256(code + repr((function.max_items_per_worker, context.folder)).encode()).hexdigest()[:16]
    return wire.Definition(id, code, function.max_items_per_worker, context.folder, context.run_folder)


class Pool:
    """Up to `size` workers, started when they are needed, and one queue of calls for all of them."""

    def __init__(self, launcher: Launcher, size: int, depth: int = 0, answer: Answer = requests.answer) -> None:
        self.queue = deque[Call]()
        self.timing = Timing()
        self.depth, self.answer = depth, answer
        self.workers: list[Worker] = []
        self._launcher, self._size = launcher, size
        self._loop = asyncio.get_running_loop()
        self._awake = False
        self._next_check: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._size = 0
        for worker in self.workers:
            worker.stop()
        await asyncio.gather(*(worker.ended() for worker in self.workers))

    async def call(self, definition: wire.Definition, args: Any, kwargs: Any, context: Context) -> Any:
        if context.timeout is not None:
            context.clock(running=False)  # `_check` times it, once it runs
        self.queue.append(call := Call(definition, args, kwargs, context, self._loop.create_future()))
        if not self._awake:
            self.wake()
        try:
            return await call.outcome
        finally:
            if call.worker:
                await call.worker.cancel(call)
            if call.requests:
                await call.requests.close()

    def withdraw(self, reason: Exception) -> None:
        """The calls that have not started fail with this."""
        for worker in self.workers:
            worker.take_back()
        while self.queue:
            self.queue.popleft().fail(reason)

    def wake(self) -> None:
        """In a later turn of the loop, so that the calls of this turn travel together."""
        if not self._awake:
            self._awake = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._awake, queue = False, self.queue
        while queue and queue[0].outcome.done():
            queue.popleft()
        if not queue or not self._size:
            return None
        try:
            raise_if_stopping(queue[0].context)
        except Halt as stopping:
            return self.withdraw(stopping)
        # Only short calls wait behind others. Few calls are spread evenly.
        size, slow = self.timing.chunk_size, monotonic() - SLOW_SECONDS
        total = len(queue) + sum(len(worker.calls) for worker in self.workers)
        level = min(2 * size if size > 1 else 1, -(-total // self._size))
        for worker in self.workers:
            if queue and worker.accepts_calls and not worker.calls:
                worker.fill(level)
        while queue and len(self.workers) < self._size and (new := self._start_worker()):
            new.fill(level)
        for worker in sorted(self.workers, key=lambda worker: len(worker.calls)) if queue else ():
            if worker.accepts_calls and (worker.since > slow or not worker.calls):
                worker.fill(level)
        self._next_check = self._next_check or self._loop.call_later(CHUNK_SECONDS, self._check)
        return None

    def _start_worker(self) -> Worker | None:
        try:
            self.workers.append(Worker(self, self._launcher))
        except OSError as error:  # no descriptors are left: the calls wait for the workers that there are
            while self.queue and not self.workers:
                self.queue.popleft().fail(Failure(f"cannot start a worker process: {error}", kind="start"))
            return None
        return self.workers[-1]

    def _check(self) -> None:
        """Frees the calls that wait behind slow ones, and ends those whose time is up."""
        busy = [worker for worker in self.workers if worker.calls and not worker.stopping]
        self._next_check = self._loop.call_later(CHUNK_SECONDS, self._check) if busy else None
        now = monotonic()
        for worker in busy:
            overloaded = len(worker.calls) > 4 * self.timing.chunk_size
            if len(worker.calls) > 1 and (overloaded or worker.since < now - SLOW_SECONDS):
                worker.take_back()
            if worker.is_overdue(now):
                worker.take_back()  # which also reads what has ended meanwhile
                if worker.is_overdue(now):
                    worker.stop(timed_out(worker.calls[0].context.timeout or 0))
