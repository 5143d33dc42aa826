"""A run's connections to one database. Drivers block, so a query runs on a thread and is interrupted from another."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self, TypeVar

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Result, Rows
from fanfold.tasks.sql.statements import Request
from fanfold.tasks.threads import Threads, outlast

T = TypeVar("T")

_PATIENCE_SECONDS = 5  # for a server to confirm a cancellation


class Execution:
    """One request on its way."""

    def __init__(self) -> None:
        self.interrupted = False
        self._stop: Callable[[], object] | None = None

    @contextmanager
    def stopped_by(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stop = stop
        try:
            yield
        finally:
            self._stop = None

    @contextmanager
    def holding(self, lock: "threading.Lock") -> Iterator[None]:
        while not lock.acquire(timeout=0.05):
            self.give_up_if_interrupted()
        try:
            yield
        finally:
            lock.release()

    def interrupt(self) -> None:
        self.interrupted = True
        if stop := self._stop:
            with suppress(Exception):  # it has just ended, or its server is gone
                stop()

    def give_up_if_interrupted(self) -> None:
        if self.interrupted:
            raise Failure("the query was interrupted.", kind="sql")


class Pool(ABC):
    def __init__(self, on: Connection, size: int) -> None:
        self.on = on
        self._threads = Threads()
        self._slots = asyncio.Semaphore(size)
        self._executions: set[Execution] = set()

    @abstractmethod
    def run(self, request: Request, execution: Execution) -> AbstractContextManager[Rows]:
        """Runs the statements. Leaving commits, and frees the connection."""

    @abstractmethod
    def explain(self, error: Exception) -> Failure | None:
        """What an error of the driver means; None for any other."""

    @abstractmethod
    def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._threads:
            for execution in list(self._executions):  # sources that were left half read
                await self._threads.submit(execution.interrupt)
            await self._threads.submit(self.close)

    async def execute(self, request: Request, take: Callable[[Result], T]) -> T:
        await self._slots.acquire()
        self._executions.add(execution := Execution())
        running = self._running(request, execution, asyncio.get_running_loop())
        future = self._threads.submit(take, Result(running, request.max_rows))
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    while not future.done():  # an interrupt that comes between two statements is lost
                        await self._threads.submit(execution.interrupt)
                        await outlast(future, 0.05)
            future.cancel()
            raise

    @contextmanager
    def _running(self, request: Request, execution: Execution, loop: asyncio.AbstractEventLoop) -> Iterator[Rows]:
        try:
            with self.run(request, execution) as rows:
                yield rows
        except Exception as error:
            if (failure := self.explain(error)) is None:
                raise
            failure.args = (self.on.hide(str(failure)),)
            raise failure from None
        finally:
            self._executions.discard(execution)
            with suppress(RuntimeError):  # a source may outlive the loop
                loop.call_soon_threadsafe(self._slots.release)


class ServerPool(Pool):
    """Keeps a connection for the next query, if it is as good as new."""

    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._idle: list[Any] = []

    @abstractmethod
    def connect(self) -> Any: ...

    @abstractmethod
    def is_alive(self, connection: Any) -> bool: ...

    @abstractmethod
    def reset(self, connection: Any, request: Request) -> bool:
        """Whether nothing is left of the request, so that no step sees another's settings or temporary tables."""

    @contextmanager
    def borrowed(self, request: Request, execution: Execution) -> Iterator[Any]:
        connection = self._take_idle() or self.connect()
        try:
            yield connection
        finally:
            # A cancellation that is still on its way would hit the next query.
            if execution.interrupted or not self.reset(connection, request):
                connection.close()
            else:
                self._idle.append(connection)

    def _take_idle(self) -> Any:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if self.is_alive(connection):
                return connection
            connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


async def shared(context: Context, on: Connection, request: Request, create: Callable[[Connection, int], Pool]) -> Pool:
    try:
        return await context.shared((on, request.pool_size), lambda: create(on, request.pool_size))
    except ValueError as error:
        raise Failure(str(error), kind="connection", retryable=False) from None
