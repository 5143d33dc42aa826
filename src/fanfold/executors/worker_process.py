"""One worker process, as its pool sees it. It runs one call at a time, so killing it ends no other."""

import asyncio
import os
import pickle
import shutil
import socket
import sys
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

from fanfold.errors import DataError, Failure
from fanfold.executors import wire
from fanfold.executors.chunks import Timing
from fanfold.executors.requests import Requests, notify
from fanfold.tasks.base import Context
from fanfold.tasks.lines import Lines
from fanfold.tasks.process.child import Child, describe_exit
from fanfold.tasks.process.launcher import Command, Launcher

# -P keeps the current folder from hiding the standard library; -u lets what is printed arrive before the result.
_COMMAND = (sys.executable, "-P", "-u", "-c", "from fanfold.executors.worker_main import serve; serve()")
_READ_BYTES = 1 << 16
_MOST_DEFINITIONS = 1000  # a worker that has loaded so many closures is replaced
# Unless a pause is this long, results are read as they come. One read, and so one commit, for many costs far less.
_SHORTEST_PAUSE = 0.002
_SMALL_BYTES = 1 << 14  # more in one read, and a pause could let the pipe fill up

Answer = Callable[[Any, bytes], Coroutine[Any, Any, bytes]]


class Call:
    __slots__ = ("context", "definition", "entry", "outcome", "requests", "worker")

    def __init__(
        self, definition: wire.Definition, args: Any, kwargs: Any, context: Context, outcome: asyncio.Future[Any]
    ) -> None:
        self.definition, self.context, self.outcome = definition, context, outcome
        self.entry = definition.id, args, kwargs, context.idempotency_key, context.attempt, context.timeout
        self.worker: Worker | None = None
        self.requests: Requests | None = None

    def fail(self, error: BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error)


class Owner(Protocol):
    """What a worker needs of its pool."""

    queue: deque[Call]
    timing: Timing
    depth: int
    answer: Answer
    workers: list["Worker"]

    def wake(self) -> None: ...


class Worker:
    def __init__(self, pool: Owner, launcher: Launcher) -> None:
        self.calls = deque[Call]()  # sent, and without an outcome. Only the first can be running
        self.since = 0.0  # when the first became the first, or was loaded
        self.stopping = False
        self._pool = pool
        self._loop = asyncio.get_running_loop()
        self._child: Child | None = None
        self._defined: set[str] = set()
        self._loaded: set[str] = set()
        self._counts = Counter[str]()  # of the calls of each function that has `max_items_per_worker`
        self._used_up = False
        self._context: Context | None = None  # of the last call, for what is printed after it
        self._has_worked = self._has_printed = self._asks = False
        self._pause: asyncio.TimerHandle | None = None
        self._chunks = 0
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._streams = (Lines(self._log, "stdout"), Lines(self._log, "stderr"))
        self._socket, self._theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._tickets, self._messages = os.pipe(), os.pipe()
        os.set_blocking(self._tickets[0], False)
        os.set_blocking(self._messages[0], False)
        self._fault: Exception | None = None  # why it is being stopped
        self._life = asyncio.create_task(self._live(launcher))
        self._life.add_done_callback(self._clean_up)

    @property
    def accepts_calls(self) -> bool:
        return not (self.stopping or self._used_up)

    def is_overdue(self, now: float) -> bool:
        """Whether the running call's time is up. Starting the process, importing and setting up do not count."""
        if not self.calls or (first := self.calls[0]).context.timeout is None:
            return False
        return first.definition.id in self._loaded and now > self.since + first.context.timeout

    def fill(self, level: int) -> None:
        """Take calls from the pool's queue, as one chunk, until it holds so many."""
        queue, chunk, room = self._pool.queue, list[Call](), level - len(self.calls)
        while queue and len(chunk) < room and not self._used_up:
            if (call := queue.popleft()).outcome.done():  # it was cancelled
                continue
            chunk.append(call)
            if (definition := call.definition).id not in self._defined:
                self._defined.add(definition.id)
                self._used_up = len(self._defined) >= _MOST_DEFINITIONS
                self._write(wire.framed(wire.DEFINE, (definition, sys.path)))
            if definition.max_items_per_worker:
                self._counts[definition.id] += 1
                self._used_up |= self._counts[definition.id] >= definition.max_items_per_worker
        if chunk:
            self._send(chunk)

    def _send(self, chunk: list[Call]) -> None:
        self._chunks += 1
        ticket = (self._chunks % (1 << 32)).to_bytes(wire.TICKET_BYTES)
        try:
            message = wire.framed(wire.CHUNK, (ticket, [call.entry for call in chunk]))
        except Exception as error:
            if len(chunk) == 1:
                chunk[0].fail(DataError(f"the arguments cannot be sent to a worker: {error}"))
                self._retire_if_done()
                return
            for call in chunk:
                self._send([call])
            return
        for call in chunk:
            call.worker = self
        if not self.calls:
            self.since = monotonic()
        self.calls += chunk
        self._write(message)
        os.write(self._tickets[1], ticket * len(chunk))

    def take_back(self) -> None:
        """Return the calls that have not started to the front of the pool's queue."""
        with suppress(BlockingIOError):
            for _ in range(len(os.read(self._tickets[0], _READ_BYTES)) // wire.TICKET_BYTES):
                call = self.calls.pop()
                call.worker = None
                self._pool.queue.appendleft(call)
                if call.definition.max_items_per_worker:
                    self._counts[call.definition.id] -= 1
                    self._used_up = False
            self._pool.wake()
        self.read()
        self._retire_if_done()

    async def cancel(self, call: Call) -> None:
        """Ends the call if it is running."""
        self.take_back()
        if call.worker is self:
            self.stop()
            await self.ended()

    def stop(self, fault: Exception | None = None) -> None:
        """The running call, if there is one, fails with `fault` once the process has ended."""
        if not self.stopping:  # a second time would cut its grace short
            self.stopping, self._fault = True, fault
            self._life.cancel()

    async def ended(self) -> None:
        await asyncio.wait([self._life])

    async def _live(self, launcher: Launcher) -> int:
        command = Command(_COMMAND, os.getcwd(), {}, partial(os.dup, self._theirs.fileno()))
        child = await launcher.start(command, None, *(lines.write for lines in self._streams))
        self._theirs.close()
        child.before_reading = self._before_output
        with suppress(OSError):  # it has ended already
            socket.send_fds(self._socket, [b"."], [self._tickets[0], self._messages[1], *child.pipes])
        self._child = child
        self._flush()
        self._listen()
        return await child.wait()

    def _clean_up(self, life: asyncio.Task[int]) -> None:
        fault: BaseException | None = self._fault
        if not life.cancelled():
            fault = life.exception() or _crash(life.result())
        self.stopping = True
        self.read()
        first = self.calls[0] if self.calls and not self._has_worked else None
        self.take_back()
        self._finish_lines()
        # One that never got as far as a call fails its first all the same, or it would be started again for ever.
        if fault and (culprit := self.calls[0] if self.calls else first):
            culprit.fail(fault)
        for call in self.calls:
            call.worker = None
            if self._child:
                shutil.rmtree(wire.copies_folder(call.definition.run_folder, self._child.pid), ignore_errors=True)
        if self._pause:
            self._pause.cancel()
        self._loop.remove_reader(self._messages[0])
        self._loop.remove_writer(self._socket.fileno())
        self._socket.close()
        self._theirs.close()
        self._child = None
        for end in (*self._tickets, *self._messages):
            os.close(end)
        self._pool.workers.remove(self)
        self._pool.wake()

    def _retire_if_done(self) -> None:
        if self._used_up and not self.calls:
            self.stop()

    def _write(self, data: bytes) -> None:
        waiting = bool(self._outgoing)
        self._outgoing += data
        if self._child and not waiting:
            self._flush()

    def _flush(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:  # it has died, which `_live` is about to see
            self._outgoing.clear()
        if self._outgoing:
            self._loop.add_writer(self._socket.fileno(), self._flush)
        else:
            self._loop.remove_writer(self._socket.fileno())

    def _listen(self) -> None:
        self._pause = None
        self._loop.add_reader(self._messages[0], self._on_readable)

    def _on_readable(self) -> None:
        received = self._receive()
        pause = len(self.calls) * self._pool.timing.seconds / 2
        if len(self.calls) > 2 and pause >= _SHORTEST_PAUSE and received < _SMALL_BYTES and not self._asks:
            self._loop.remove_reader(self._messages[0])
            self._pause = self._loop.call_later(pause, self._listen)

    def read(self) -> None:
        """Deal with all that it has sent so far."""
        while self._child and self._receive() == _READ_BYTES:  # less means that it was all
            pass

    def _receive(self) -> int:
        """Gives the number of bytes."""
        try:
            data = os.read(self._messages[0], _READ_BYTES)
        except BlockingIOError:
            return 0
        buffer, calls = self._incoming, self.calls
        buffer += data
        self._has_worked = True
        at, ended, seconds = 0, 0, 0.0
        size, header, read_header = len(buffer), wire.HEADER.size, wire.HEADER.unpack_from
        while (start := at + header) <= size:
            kind, length = read_header(buffer, at)
            if start + length > size:
                break
            at = start + length
            try:
                fields = pickle.loads(buffer[start:at])
            except Exception as error:  # it holds a class that only the worker has
                kind, fields = _unreadable(kind, error)
            if kind > wire.ERROR:
                self._accept(kind, *fields)
                continue
            if self._has_printed:
                self._finish_lines()
            call = calls.popleft()
            call.worker, ended, seconds = None, ended + 1, seconds + fields[0]
            self._context = call.context
            if kind != wire.RESULT:
                call.fail(Failure(**fields[1]) if kind == wire.FAILURE else fields[1])
            elif not call.outcome.done():
                call.outcome.set_result(fields[1])
        del buffer[:at]
        if ended:
            self.since = monotonic()
            self._pool.timing.observe(seconds, ended)
            self._pool.wake()
            self._retire_if_done()
        return len(data)

    def _accept(self, kind: int, *fields: Any) -> None:
        if kind == wire.LOADED:
            self._loaded.add(fields[0])
            self.since = monotonic()
        elif kind == wire.NOTICE:
            self._notify(*fields)
        else:
            self._serve(*fields)

    def _notify(self, name: str, args: Any, kwargs: Any) -> None:
        if self.calls:
            notify(self.calls[0].context, name, args, kwargs, on_error=self.calls[0].fail)
        elif self._context:
            notify(self._context, name, args, kwargs, on_error=lambda _: None)

    def _log(self, text: str, level: str) -> None:
        self._notify("log", (text, level), {})

    def _before_output(self) -> None:
        """It sends no outcome while output is unread. So once its messages are read, output is the running call's."""
        self.read()
        self._has_printed = True

    def _finish_lines(self) -> None:
        self._has_printed = False
        for lines in self._streams:
            lines.finish()

    def _serve(self, number: int, wanted: str, payload: bytes) -> None:
        self._asks = True
        if wanted == "flush":
            if self._child:
                self._child.drain()
            self._finish_lines()
            # Not in this turn, whose reads of the pipes could otherwise get the output of the next call.
            self._loop.call_soon(self._reply, number, pickle.dumps((None, None)))
        elif not self.calls or (call := self.calls[0]).outcome.done():
            self._reply(number, b"")
        else:
            call.requests = call.requests or Requests(self._pool.depth)
            handling = self._pool.answer(call.context, payload) if wanted == "ask" else _new_folder(call.context)
            task = call.requests.start(handling)
            task.add_done_callback(lambda _: self._reply(number, b"" if task.cancelled() else task.result()))

    def _reply(self, number: int, answer: bytes) -> None:
        self._write(wire.framed(wire.ANSWER, (number, answer)))


async def _new_folder(context: Context) -> bytes:
    try:
        return pickle.dumps((context.new_folder(), None))
    except OSError as error:
        return pickle.dumps((None, error))


def _unreadable(kind: int, error: Exception) -> tuple[int, tuple[Any, ...]]:
    """The message that stands for it."""
    problem = f"what the function sent from its process cannot be read: {error}"
    if kind == wire.NOTICE:
        return kind, ("log", (problem, "warning"), {})
    return wire.FAILURE, (0.0, DataError(problem).fields())


def _crash(code: int) -> Failure:
    return Failure(f"the function's process {describe_exit(code)}", kind="crash", status=code)
