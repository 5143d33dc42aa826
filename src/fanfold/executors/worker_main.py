"""The inside of a worker process. It runs one call at a time, and sends each outcome before it starts the next."""

import os
import pickle
import select
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import cache, partial
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from fanfold.errors import DataError, Failure, FanfoldError, UsageError
from fanfold.executors import wire
from fanfold.tasks.current import NOTICES, Handler, call_has_ended
from fanfold.tasks.python import loading, printing
from fanfold.tasks.python.calling import UNFINISHED, Attempt, setup_failed
from fanfold.tasks.python.plain import plain
from fanfold.values import SCALARS

if TYPE_CHECKING:
    from concurrent.futures import Future

_REMOTE_FILES = "fanfold.storage.remote_file"  # imported once one has been among the arguments


class Connection:
    """To the pool. A thread receives, so that an answer reaches whichever thread or task waits for it."""

    def __init__(self) -> None:
        # The socket arrives as standard input. It is moved, so that the function and its children cannot read it.
        self._socket = socket.socket(fileno=os.dup(0))
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        self._tickets, self._messages, *outputs = descriptors = socket.recv_fds(self._socket, 1, 4)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.unread_output, self._next_ticket = _watch(outputs), _watch([self._tickets])
        self.definitions: dict[str, wire.Definition] = {}
        self._chunks = SimpleQueue[tuple[bytes, list[Any]]]()
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers = count()
        self._sending = threading.RLock()
        threading.Thread(target=self._receive, daemon=True).start()

    def calls(self) -> Iterator[Any]:
        current, calls = b"", iter(list[Any]())
        while True:
            try:
                ticket = os.read(self._tickets, wire.TICKET_BYTES)
            except BlockingIOError:
                self._next_ticket(None)
                continue
            if not ticket:
                return
            while ticket != current:  # what is passed over has been taken back
                current, chunk = self._chunks.get()
                calls = iter(chunk)
            yield next(calls)

    def send(self, kind: int, *fields: Any) -> None:
        data = wire.framed(kind, fields)
        with self._sending:
            written = os.write(self._messages, data)
            while written < len(data):  # a signal came in between
                written += os.write(self._messages, data[written:])

    def request(self, wanted: str, payload: bytes = b"") -> "Future[Any]":
        from concurrent.futures import Future

        number, future = next(self._numbers), Future[Any]()
        future.set_running_or_notify_cancel()
        self._waiting[number] = future
        self.send(wire.REQUEST, number, wanted, payload)
        return future

    def _receive(self) -> None:
        try:
            stream = self._socket.makefile("rb")
            while header := stream.read(wire.HEADER.size):
                kind, size = wire.HEADER.unpack(header)
                self._accept(kind, *pickle.loads(stream.read(size)))
        finally:
            os._exit(1)  # the pool is gone, or has sent what cannot be read

    def _accept(self, kind: int, first: Any, second: Any) -> None:
        if kind == wire.CHUNK:
            self._chunks.put((first, second))
        elif kind == wire.DEFINE:
            self.definitions[first.id] = first
            sys.path[:] = dict.fromkeys([*second, *sys.path])
        else:
            try:
                result, error = pickle.loads(second) if second else (None, call_has_ended())
            except Exception as fault:
                result, error = None, DataError(f"the answer cannot be read in the worker: {fault}")
            future = self._waiting.pop(first)
            future.set_exception(error) if error else future.set_result(result)


def _watch(descriptors: list[int]) -> Callable[[float | None], Any]:
    """A function that waits so many milliseconds for one of them to be readable."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return poller.poll


class Loaded(NamedTuple):
    function: Callable[..., Any]
    resource: Any


class WorkerContext:
    """The part of `tasks.Context` that a function can use in another process."""

    __slots__ = ("attempt", "connection", "definition", "ended", "idempotency_key", "timeout")

    def __init__(
        self, connection: Connection, definition: wire.Definition, key: str, attempt: int, timeout: float | None
    ) -> None:
        self.connection, self.definition = connection, definition
        self.idempotency_key, self.attempt, self.timeout = key, attempt, timeout
        self.ended = False

    def __getattr__(self, name: str) -> Any:
        if name in NOTICES:
            return partial(self._notify, name)
        if name in ("folder", "run_folder"):
            return getattr(self.definition, name)
        raise AttributeError(f"current() has no {name!r} in a worker process")

    def _notify(self, name: str, *args: Any, **kwargs: Any) -> None:
        self.connection.send(wire.NOTICE, name, args, kwargs)

    def add(self, item: Any) -> None:
        self._notify("add", plain(item))

    def new_folder(self) -> Path:
        return Path(self.connection.request("new_folder").result())

    async def shared(self, key: object, create: object) -> NoReturn:
        raise UsageError("a function in a worker process cannot use the run's shared resources.")


class WorkerAttempt(Attempt):
    __slots__ = ()

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = self.call(function, args, kwargs)
        return _runner().run(self.finish(result), context=copy_context()) if type(result) in UNFINISHED else result

    def run_with_copies(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """It fetches the remote files that it opens for itself, and keeps them only as long as it runs."""
        from fanfold.storage.remote_file import keeping_copies

        with keeping_copies(wire.copies_folder(self.context.run_folder, os.getpid()), [args, kwargs]):
            return self.run(function, args, kwargs)

    def _request(self, handler: Handler[Any], args: tuple[Any, ...], *, blocking: bool) -> "Future[Any]":
        import cloudpickle

        context: WorkerContext = self.context
        if context.ended:  # the pool would take the request for one of the next call
            raise call_has_ended()
        return context.connection.request("ask", cloudpickle.dumps((handler, args)))


def serve() -> None:
    connection = Connection()
    functions: dict[str, Loaded] = {}
    resources: dict[int, Any] = {}
    os.register_at_fork(after_in_child=lambda: printing.CAPTURE.set(None))  # it must not write to our pipe
    with printing.routed():
        for id, args, kwargs, key, number, timeout in connection.calls():
            attempt = WorkerAttempt()
            context = attempt.context = WorkerContext(connection, connection.definitions[id], key, number, timeout)
            began = perf_counter()
            try:
                if id not in functions:
                    functions[id] = _load(attempt, resources)
                    connection.send(wire.LOADED, id)
                    began = perf_counter()
                function, attempt.resource = functions[id]
                run = attempt.run_with_copies if _REMOTE_FILES in sys.modules else attempt.run
                kind, value = wire.RESULT, run(function, args, kwargs)
                if type(value) not in SCALARS:
                    value = plain(value)
            except Failure as failure:
                kind, value = wire.FAILURE, _fields(failure)
            except FanfoldError as error:
                kind, value = wire.ERROR, error
            context.ended = True
            if connection.unread_output(0):  # from C code or a subprocess. It must not count as the next call's
                connection.request("flush").result()
            connection.send(kind, perf_counter() - began, value)


def _load(attempt: WorkerAttempt, resources: dict[int, Any]) -> Loaded:
    definition: wire.Definition = attempt.context.definition
    attempt.resource = None
    try:
        loading.search_in(definition.folder)
        parts = pickle.loads(definition.code)
        function, setup = (loading.load(part, definition.folder) if isinstance(part, str) else part for part in parts)
    except Exception as error:
        raise wire.Unloadable(f"a worker cannot load the function: {error}") from None
    if setup and id(setup) not in resources:  # the entry holds it too, so that its id stays its own
        try:
            resources[id(setup)] = setup, attempt.run(setup, (), {})
        except Failure as failure:
            raise setup_failed(failure) from None
    return Loaded(function, resources[id(setup)][1] if setup else None)


@cache
def _runner() -> Any:
    import asyncio

    return asyncio.Runner()  # one loop for all calls, so that a function can keep its connections


def _fields(failure: Failure) -> Any:
    try:
        return plain(failure.fields())
    except DataError as error:
        return error.fields()
