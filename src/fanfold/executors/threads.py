"""The executor of a run without workers: an async function runs on the event loop, and a plain one on a thread.

A plain function that may have to be ended, for its time-out or since it is suspected of crashing, gets a process.
"""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from fanfold.errors import Failure, UsageError
from fanfold.executors.requests import Requests
from fanfold.executors.shipping import Shipments, name_of
from fanfold.tasks.base import Context, Executor, Function
from fanfold.tasks.current import Handler, call_has_ended
from fanfold.tasks.python import loading, printing
from fanfold.tasks.python.calling import UNFINISHED, Attempt, setup_failed
from fanfold.tasks.threads import Threads, outlast

if TYPE_CHECKING:
    from fanfold.executors.caller_loop import CallerLoop

_A_PROCESS_FOR_EACH_CALL = 1 << 16


class _Runtime:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.loop, self.thread = asyncio.get_running_loop(), threading.get_ident()
        self.setups: dict[int, tuple[object, asyncio.Task[Any]]] = {}  # by the id of each, with it


@asynccontextmanager
async def _open_runtime() -> AsyncIterator[_Runtime]:
    with printing.routed():
        async with Threads() as threads:
            runtime = _Runtime(threads)
            try:
                yield runtime
            finally:
                for _, setting_up in runtime.setups.values():
                    setting_up.cancel()
                await asyncio.gather(*(task for _, task in runtime.setups.values()), return_exceptions=True)


class _LocalAttempt(Attempt):
    __slots__ = ("_runtime", "requests")

    def __init__(self, context: Context, runtime: _Runtime, resource: Any = None) -> None:
        self.context, self._runtime, self.resource = context, runtime, resource
        self.requests: Requests | None = None

    @property
    def run_loop(self) -> asyncio.AbstractEventLoop:
        return self._runtime.loop

    def _request(self, handler: Handler[Any], args: tuple[Any, ...], *, blocking: bool) -> Future[Any]:
        if blocking and threading.get_ident() == self._runtime.thread:
            raise UsageError("this would block the run's event loop. In an async function, use the awaitable form.")
        return asyncio.run_coroutine_threadsafe(self._answer(handler, args), self._runtime.loop)

    async def _answer(self, handler: Handler[Any], args: tuple[Any, ...]) -> Any:
        if self.ended:
            raise call_has_ended()
        self.requests = self.requests or Requests()
        return await self.requests.start(handler(self.context, *args))  # type: ignore[arg-type]


class _Prepared:
    """What is known of a function. `target` is None until it is imported."""

    __slots__ = ("has_name", "is_async", "is_set_up", "resource", "target")

    def __init__(self, function: Function, _: Context) -> None:
        self.target: Callable[..., Any] | None = None
        self.is_async = False
        self.has_name = not any(callable(name_of(part)) for part in (function.target, function.setup))
        self.is_set_up, self.resource = function.setup is None, None


class ThreadExecutor:
    window = least_window = 0
    cluster = None

    def __init__(self, caller: "CallerLoop | None" = None) -> None:
        self._caller = caller
        self._runtime: _Runtime | None = None
        self._functions = Shipments(_Prepared)
        self._processes: Executor | None = None

    async def call(self, function: Function, args: list[Any], kwargs: dict[str, Any], context: Context) -> Any:
        if (runtime := self._runtime) is None:
            runtime = self._runtime = await context.shared(_Runtime, _open_runtime)
        if function.max_items_per_worker:
            return await self._in_process(function, args, kwargs, context)
        prepared = self._functions.of(function, context)
        if (target := prepared.target) is None:
            target = await _load(function.target, context, runtime)
            prepared.is_async = inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)
            prepared.has_name &= not prepared.is_async and not inspect.iscoroutinefunction(inspect.unwrap(target))
            prepared.target = target
        must_end = context.timeout is not None or context.isolated
        if must_end and prepared.has_name:
            from fanfold.executors.wire import Unloadable

            with suppress(Unloadable):
                return await self._in_process(function, args, kwargs, context)
            prepared.has_name = False
            context.clock(running=True)
        if not prepared.is_set_up:
            prepared.resource, prepared.is_set_up = await _set_up(function.setup, context, runtime, self._caller), True
        attempt = _LocalAttempt(context, runtime, prepared.resource)
        try:
            if prepared.is_async:
                result = attempt.call(target, args, kwargs)
            elif must_end:
                result = await _to_its_end(runtime.threads.submit(attempt.call, target, args, kwargs), attempt)
            else:
                result = await runtime.threads.submit(attempt.call, target, args, kwargs)
            return await _finish(attempt, result, self._caller) if type(result) in UNFINISHED else result
        finally:
            attempt.ended = True
            if attempt.requests:
                await attempt.requests.close()

    async def _in_process(self, function: Function, args: list[Any], kwargs: dict[str, Any], context: Context) -> Any:
        from fanfold.executors.processes import ProcessExecutor

        self._processes = self._processes or ProcessExecutor(_A_PROCESS_FOR_EACH_CALL)
        return await self._processes.call(function, args, kwargs, context)


def _finish(attempt: _LocalAttempt, started: Any, caller: "CallerLoop | None") -> Awaitable[Any]:
    return caller.run(attempt.finish(started), started) if caller else attempt.finish(started)


async def _to_its_end(future: asyncio.Future[Any], attempt: _LocalAttempt) -> Any:
    """A call that is cancelled keeps its slot, or calls that timed out would pile up beyond the concurrency."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        attempt.ended = True
        if attempt.requests:
            attempt.requests.cancel()
        await outlast(future)
        raise


async def _load(function: Any, context: Context, runtime: _Runtime) -> Callable[..., Any]:
    def load() -> Callable[..., Any]:
        try:
            return loading.load(str(function), context.folder)
        except ValueError as error:
            raise Failure(str(error), kind="import", retryable=False) from None

    if callable(function):
        return function  # type: ignore[no-any-return]
    return await runtime.threads.submit(_LocalAttempt(context, runtime).call, load, (), {})  # type: ignore[no-any-return]


async def _set_up(setup: Any, context: Context, runtime: _Runtime, caller: "CallerLoop | None") -> Any:
    """Once for all calls, and outside their time-outs."""

    async def run() -> Any:
        attempt = _LocalAttempt(context, runtime)
        try:
            result = await runtime.threads.submit(attempt.call, function, (), {})
            return await _finish(attempt, result, caller) if type(result) in UNFINISHED else result
        except Failure as failure:
            raise setup_failed(failure) from None

    context.clock(running=False)
    function = await _load(setup, context, runtime)
    if id(function) not in runtime.setups:
        runtime.setups[id(function)] = function, asyncio.create_task(run())
    resource = await asyncio.shield(runtime.setups[id(function)][1])
    context.clock(running=True)
    return resource
