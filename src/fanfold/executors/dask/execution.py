"""On a worker: one run of one chunk. Its calls run in turn, and those behind a slow one are returned."""

import asyncio
import os
import pickle
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

from fanfold.errors import DataError, Halt
from fanfold.executors.chunks import CHUNK_SECONDS, SLOW_SECONDS
from fanfold.executors.dask import messages
from fanfold.executors.dask.messages import Call, Chunk, Report
from fanfold.executors.dask.session import SESSIONS, Session
from fanfold.executors.dask.worker_attempt import NotStarted, Operation, WorkerAttempt
from fanfold.executors.processes import Pool

LOG_SECONDS = 1.0  # the logs of a shorter call come with its outcome
LONGEST_CHUNK_SECONDS = 10 * SLOW_SECONDS  # for calls that are each not slow, but far slower than was expected

EXECUTIONS: dict[str, "Execution"] = {}


class Execution:
    def __init__(self, chunk: Chunk, signal: Callable[[bool], None], wake_thread: Callable[[], None]) -> None:
        self.id, self.chunk = os.urandom(8).hex(), chunk
        self.has_nested_calls = False  # so its thread must be given back to Dask
        self._signal, self._wake_thread = signal, wake_thread
        self._outbox: list[bytes] = []
        self._confirmed = self._fetched = 0  # how many messages came before those, and how many were handed over
        self._signalled = self._moves_files = self._is_late = False
        self._unreported_outcomes = False
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._numbers = count()
        self._waiting = deque(chunk.calls)
        self._running: dict[int, asyncio.Task[None]] = {}
        self._cancelled: set[int] = set()
        self._pool: Pool | None = None
        self._ended = 0
        self._began = self._progressed = self._reported = monotonic()

    async def run(self, parent_folder: str, may_run: Callable[[], Awaitable[bool]]) -> Report:
        session = SESSIONS.get(self.chunk.session) or Session(self.chunk.session, parent_folder)
        EXECUTIONS[self.id] = self
        try:
            with session.in_use():
                seconds = await self._run_calls(session) if len(self.chunk.calls) == 1 or await may_run() else None
            return Report(self.id, self._confirmed, self._outbox, seconds)
        finally:
            del EXECUTIONS[self.id]

    async def _run_calls(self, session: Session) -> float | None:
        """Gives the seconds that a call took."""
        task = self.chunk.work.task
        if not isinstance(task, str):
            return await self._watched(session, task)
        definition = await session.definition(task, partial(self.request, None, "code", task))
        async with session.process() as pool:
            self._pool = pool
            seconds = await self._watched(session, lambda given, it: pool.call(definition, given[0], given[1], it))
            return seconds if self.chunk.work.has_files else pool.timing.seconds

    async def _watched(self, session: Session, operation: Operation) -> float | None:
        """Plain calls of a function are handed to its process all at once, where they wait their turn."""
        in_turn = self.chunk.work.has_files or not self._pool
        self._began = self._progressed = monotonic()
        self._check()
        try:
            async with asyncio.TaskGroup() as calls:
                while self._waiting:
                    if (call := self._waiting.popleft()).id not in self._cancelled:
                        self._running[call.id] = calls.create_task(self._run_call(call, session, operation))
                        if in_turn:
                            await asyncio.wait([self._running[call.id]])
        finally:
            self._next_check.cancel()
        return (monotonic() - self._began) / self._ended if self._ended else None

    async def _run_call(self, call: Call, session: Session, operation: Operation) -> None:
        try:
            outcome = await WorkerAttempt(call, self.chunk, session, self).run(operation)
            self._ended += 1
            try:
                self.send(messages.OUTCOME, call.id, *outcome)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                failure = DataError(f"the output cannot leave the worker: {error}")
                self.send(messages.OUTCOME, call.id, None, failure.fields(), None)
        except NotStarted:
            self._return(call)
        except Exception as error:  # a Halt, or the journal's error from a handler
            self.send(messages.HALT, call.id, error if isinstance(error, Halt) else Halt(str(error)))
        finally:
            del self._running[call.id]
        self._progressed, self._unreported_outcomes = monotonic(), True

    def _check(self) -> None:
        self._next_check = asyncio.get_running_loop().call_later(CHUNK_SECONDS, self._check)
        now = monotonic()
        if now - self._progressed > SLOW_SECONDS or now - self._began > LONGEST_CHUNK_SECONDS:
            self._return_waiting_calls()
        has_news = self._confirmed + len(self._outbox) > self._fetched
        if has_news and ((self._is_late and self._unreported_outcomes) or now - self._reported > LOG_SECONDS):
            self._tell_coordinator()

    def _return_waiting_calls(self) -> None:
        self._is_late = True
        while self._waiting:
            self._return(self._waiting.popleft())
        if self._pool and len(self._running) > 1:
            self._pool.withdraw(NotStarted("the call before it is slow"))

    def _return(self, call: Call) -> None:
        self.send(messages.RETURNED, call.id)
        self._unreported_outcomes = True

    def cancel(self, ids: list[int]) -> None:
        self._cancelled.update(ids)
        for id in self._running.keys() & ids:
            self._running[id].cancel()

    def send(self, *message: Any) -> None:
        self._outbox.append(pickle.dumps(message))

    async def request(self, call: int | None, wanted: str, payload: Any = None) -> Any:
        number = next(self._numbers)
        self._answers[number] = asyncio.get_running_loop().create_future()
        self._moves_files = wanted in ("read", "write")
        self.send(messages.REQUEST, call, number, wanted, payload)
        self._tell_coordinator()
        try:
            return await self._answers[number]
        finally:
            del self._answers[number]

    def _tell_coordinator(self) -> None:
        if not self._signalled:
            self._signalled = True
            self._signal(self._moves_files)

    def exchange(self, received: int, answers: dict[int, Any], has_nested_calls: bool) -> Report:
        if received > self._confirmed:
            del self._outbox[: received - self._confirmed]
            self._confirmed = received
        for number in answers.keys() & self._answers.keys():
            if not self._answers[number].done():
                self._answers[number].set_result(answers[number])
        if has_nested_calls:
            self.has_nested_calls = True
            self._wake_thread()
        self._signalled = self._unreported_outcomes = False
        self._fetched, self._reported = self._confirmed + len(self._outbox), monotonic()
        return Report(self.id, self._confirmed, list(self._outbox))
