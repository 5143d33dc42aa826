"""A function's side of its recorded calls. `protocol` says what passes between it and the run."""

import asyncio
import concurrent.futures
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from functools import partial, wraps
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from fanfold.errors import DataError, Failure, FanfoldError, UsageError, timed_out
from fanfold.tasks.current import CURRENT, NOTICES, Handler, call_has_ended
from fanfold.tasks.python.calling import Attempt
from fanfold.tasks.python.exceptions import chain_of, raised_again, recorded
from fanfold.tasks.python.inheriting import LAST_FAILURE
from fanfold.tasks.python.plain import plain
from fanfold.tasks.python.protocol import Declaration, Done, Failed, Go, Reply, Stop, Unwound

F = TypeVar("F", bound=Callable[..., Any])

_creating = threading.Lock()


class Body:
    """One call of a step, as it is made."""

    __slots__ = ("args", "function", "kwargs", "raised")

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.raised: BaseException | None = None  # by its latest attempt

    def run(self, attempt: "StepAttempt") -> Any:
        try:
            if (seconds := attempt.context.timeout) is None:
                return attempt.invoke(self.function, self.args, self.kwargs)
            return _on_a_thread(partial(attempt.invoke, self.function, self.args, self.kwargs), seconds)
        except Failure as failure:
            raise self._noted(failure, attempt) from None
        finally:
            attempt.ended = True

    async def run_async(self, attempt: "StepAttempt") -> Any:
        try:
            work = attempt.finish(attempt.invoke(self.function, self.args, self.kwargs))
            if (seconds := attempt.context.timeout) is None:
                return await work
            with suppress(TimeoutError):  # one of its own has become a Failure by now
                return await asyncio.wait_for(work, seconds)
            raise timed_out(seconds)
        except Failure as failure:
            raise self._noted(failure, attempt) from None
        finally:
            attempt.ended = True

    def _noted(self, failure: Failure, attempt: "StepAttempt") -> Failure:
        self.raised = failure.__cause__ if failure is attempt.failure else None
        if self.raised:
            failure.output = recorded(self.raised)
        return failure


class Recorder:
    """For one attempt of a function or a step. Its threads and tasks share it."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self._loop = attempt.run_loop
        self._ids = count()
        self._failures: dict[str, tuple[BaseException, Failure]] = {}  # by path
        self._handled: set[str] = set()  # of those, the ones after which a further call was made
        self._in_flight: set[asyncio.Future[None]] = set()
        self.coroutines: list[tuple[str, Any]] = []  # of its async calls, with their names
        # By the request of each fan-out whose outcome the function has not looked at, what raises if it has failed.
        self.unchecked: dict[concurrent.futures.Future[Reply], Callable[[], None]] = {}

    @classmethod
    def current(cls) -> "Recorder | None":
        """None outside a run."""
        if not isinstance(attempt := CURRENT.get(), Attempt):
            return None
        if attempt.ended:
            raise call_has_ended()
        if attempt.recorder is None:
            with _creating:
                attempt.recorder = attempt.recorder or cls(attempt)
        recorder: Recorder = attempt.recorder
        if last := LAST_FAILURE.get():
            recorder._handled.add(last)
        return recorder

    def refuse_blocking(self, name: str, instead: str) -> None:
        if asyncio._get_running_loop() in self.attempt.loops:
            raise UsageError(f"{name} would block the event loop of an async function. {instead}")

    def call(self, declaration: Declaration, arguments: Any, body: Body) -> Any:
        reply = self._exchange("begin", id := next(self._ids), declaration, arguments)
        while type(reply) is Go:
            try:
                outcome: tuple[Any, Exception | None] = self._sendable(body.run(self._step(id, reply))), None
            except FanfoldError as error:
                outcome = None, error
            reply = self._exchange("report", id, *outcome)
        return self.output(reply, body.raised)

    async def call_async(self, declaration: Declaration, arguments: Any, body: Body) -> Any:
        id, loop = next(self._ids), asyncio.get_running_loop()
        self._in_flight.add(ended := loop.create_future())
        try:
            if loop is self._loop:
                calls = self.attempt.context.calls
                reply = await calls.run_step(declaration, arguments, lambda go: body.run_async(self._step(id, go)))
            else:
                reply = await self._converse(id, declaration, arguments, body)
        finally:
            self._in_flight.remove(ended)
            ended.set_result(None)
        return self.output(reply, body.raised)

    async def _converse(self, id: int, declaration: Declaration, arguments: Any, body: Body) -> Reply:
        try:
            reply = await self._exchange_async("begin", id, declaration, arguments)
            while type(reply) is Go:
                try:
                    outcome: tuple[Any, Exception | None] = (
                        self._sendable(await body.run_async(self._step(id, reply))),
                        None,
                    )
                except FanfoldError as error:
                    outcome = None, error
                reply = await self._exchange_async("report", id, *outcome)
        except asyncio.CancelledError:
            self.attempt.context.tell_calls("abandon", id)
            raise
        return reply

    def request(self, handler: Handler[Reply], *args: Any) -> concurrent.futures.Future[Reply]:
        """For a call that the run carries out itself."""
        return self.attempt._request(handler, args, blocking=False)

    def answer(self, request: concurrent.futures.Future[Reply]) -> Reply:
        try:
            return request.result()
        except concurrent.futures.CancelledError:
            return Stop()

    async def answer_async(self, request: concurrent.futures.Future[Reply]) -> Reply:
        self._in_flight.add(ended := asyncio.get_running_loop().create_future())
        try:
            return await asyncio.wrap_future(request)
        finally:
            self._in_flight.remove(ended)
            ended.set_result(None)

    def output(self, reply: Reply, raised: BaseException | None = None) -> Any:
        """`raised` is the exception behind a failure, unless that is replayed."""
        if isinstance(reply, Done):
            return reply.output
        if isinstance(reply, Failed):
            error = raised or raised_again(reply.failure)
            self._failures[reply.path] = error, reply.failure
            LAST_FAILURE.set(reply.path)
            raise error
        assert isinstance(reply, Stop)
        raise reply.error or Unwound()

    async def wait(self) -> None:
        """For the calls that are still in flight when their function ends, as after one of `gather` has failed."""
        loop = asyncio.get_running_loop()
        while waiting := [each for each in self._in_flight.copy() if each.get_loop() is loop]:
            await asyncio.wait(waiting)

    def unawaited(self) -> list[tuple[str, Any]]:
        """There are none after a failed call, which may well have kept the function from making the others."""
        if self._failures:
            return []
        return [each for each in self.coroutines if inspect.getcoroutinestate(each[1]) == inspect.CORO_CREATED]

    def check_awaited(self) -> None:
        """The function has returned, and would pass for a success without having made the call."""
        if unawaited := self.unawaited():
            for _, coroutine in unawaited:
                coroutine.close()
            name = unawaited[0][0]
            raise UsageError(f"{name} was never awaited, so it has not run. Write: await {name}(...)")

    def check_fanouts(self) -> None:
        """The function has returned. It ends only after its fan-outs, and fails with one that it has not looked at."""
        unchecked = [(request, check) for request, check in self.unchecked.copy().items() if not request.cancelled()]
        for request, _ in unchecked:
            self.answer(request)
        for _, check in unchecked:
            check()

    async def check_fanouts_async(self) -> None:
        for request in self.unchecked.copy():
            if not request.done():
                await self.answer_async(request)
        self.check_fanouts()

    def escaped(self, error: BaseException) -> Failure | None:
        """The function has failed. Tells the run which failed calls it did not get over, so that a retry makes those.

        Gives the call's failure, if that is what the error is.
        """
        links, failures = list(chain_of(error)), self._failures.copy()
        paths = [path for path, (raised, _) in failures.items() if any(raised is link for link in links)]
        if paths:
            beside = (path for path in failures if path not in self._handled and path not in paths)
            self.attempt.context.tell_calls("unsettle", [*paths, *beside])
        return next((failure for raised, failure in failures.values() if raised is error), None)

    def _step(self, id: int, go: Go) -> "StepAttempt":
        return StepAttempt(self.attempt, id, go)

    def _sendable(self, output: Any) -> Any:
        return output if self._loop else plain(output)

    def _exchange(self, method: str, *args: Any) -> Reply:
        if self._loop is None:
            return self.answer(self.request(_exchange, method, *args))
        replies: SimpleQueue[Reply] = SimpleQueue()
        self._post(replies.put, method, args)
        return replies.get()

    async def _exchange_async(self, method: str, *args: Any) -> Reply:
        if self._loop is None:
            return await asyncio.wrap_future(self.request(_exchange, method, *args))
        reply = concurrent.futures.Future[Reply]()
        reply.set_running_or_notify_cancel()
        self._post(reply.set_result, method, args)
        return await asyncio.wrap_future(reply)

    def _post(self, send: Callable[[Reply], None], method: str, args: tuple[Any, ...]) -> None:
        try:
            self.attempt.context.tell_calls(method, send, *args)
        except RuntimeError:  # the run's loop has closed
            send(Stop())


class StepAttempt(Attempt):
    def __init__(self, outer: Attempt, id: int, go: Go) -> None:
        self._outer, self._id = outer, id
        self.context = go.context or _RemoteContext(outer.context, id, go)
        self.resource, self._loop = outer.resource, outer.run_loop

    @property
    def run_loop(self) -> Any:
        return self._loop

    def _request(self, handler: Handler[Any], args: tuple[Any, ...], *, blocking: bool) -> Any:
        if self.ended:
            raise call_has_ended()
        if self.run_loop is None:
            return self._outer._request(_within, (self._id, handler, args), blocking=blocking)
        return self._outer._request(lambda _: handler(self.context, *args), (), blocking=blocking)


class _RemoteContext:
    """That of a step in a worker. What it tells the run goes through the function that has called it."""

    def __init__(self, outer: Any, id: int, go: Go) -> None:
        self._outer, self._id = outer, id
        self.idempotency_key, self.attempt, self.timeout = go.idempotency_key, go.attempt, go.timeout

    def add(self, item: Any) -> None:
        self._outer.tell_calls("notify", self._id, "add", [plain(item)], {})

    def __getattr__(self, name: str) -> Any:
        if name in NOTICES:
            return lambda *args, **kwargs: self._outer.tell_calls("notify", self._id, name, args, kwargs)
        return getattr(self._outer, name)


async def _exchange(context: Any, method: str, *args: Any) -> Reply:
    replies = asyncio.Queue[Reply]()
    context.calls.heed_asker()
    getattr(context.calls, method)(replies.put_nowait, *args)
    reply = await replies.get()
    return replace(reply, context=None) if isinstance(reply, Go) else reply


async def _within(context: Any, id: int, handler: Handler[Any], args: tuple[Any, ...]) -> Any:
    return await handler(context.calls.context_of(id), *args)


def _on_a_thread(work: Callable[[], Any], seconds: float) -> Any:
    """A thread cannot be ended. So one that is late is left behind, and what it gives is dropped."""
    outcome = concurrent.futures.Future[Any]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name="fanfold-step", daemon=True).start()
    if not concurrent.futures.wait([outcome], seconds).done:
        raise timed_out(seconds)
    return outcome.result()


def must_be_awaited(function: F) -> F:
    """For an async function. Only a plain one can see a call that nobody awaits, so that stands in for it."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        recorder, coroutine = Recorder.current(), function(*args, **kwargs)
        if recorder:
            recorder.coroutines.append((call.__name__, coroutine))
        return coroutine

    if sys.version_info >= (3, 12):
        inspect.markcoroutinefunction(call)
    else:
        plain_function: Any = call
        code = plain_function.__code__
        plain_function.__code__ = code.replace(co_flags=code.co_flags | inspect.CO_COROUTINE)
    return cast(F, call)


def unstorable_argument(function: str, name: str, error: DataError) -> DataError:
    why = str(error).partition(". Use")[0]
    advice = f"If it has no bearing on the result, leave it out: @fanfold.step(ignore=[{name!r}])"
    return DataError(
        f"a call of {function} is known by its arguments, but for {name!r} {why}. {advice}", kind="argument"
    )
