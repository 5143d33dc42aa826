"""The `python` task: a function, on the event loop, on a thread or in a worker process."""

import asyncio
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import DataError, Failure, Halt
from fanfold.tasks.base import Context, Options, TaskType, portable
from fanfold.tasks.python import loading, printing
from fanfold.tasks.python.calling import Attempt, call, finish, run_source
from fanfold.tasks.threads import Threads, outlast

_ONE_OF = "give either `function` or `source`."


class PythonOptions(Options):
    function: Any = None
    source: str | None = None
    args: list[Any] = []  # noqa: RUF012
    kwargs: dict[str, Any] = {}  # noqa: RUF012


class _Runtime(NamedTuple):
    threads: Threads
    functions: dict[tuple[str, Path], Callable[..., Any]]  # so that one run sees one version of a file


@asynccontextmanager
async def _open_runtime() -> AsyncIterator[_Runtime]:
    with printing.routed():
        async with Threads() as threads:
            yield _Runtime(threads, {})


@portable
async def perform(options: PythonOptions, context: Context) -> Any:
    threads, functions = await context.shared(_Runtime, _open_runtime)
    function, args, kwargs = options.function, options.args, options.kwargs
    if (function is None) == (options.source is None):
        raise DataError(_ONE_OF)
    if function is None:
        function, args, kwargs = run_source, [options.source, args, kwargs], {}
    if context.workers:
        return await _call_in_turn(function, args, kwargs, context)
    if not callable(function):
        key = (str(function), context.folder)
        if key not in functions:
            functions[key] = await threads.submit(call, _load, key, {}, context)
        function = functions[key]

    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        with Attempt(context):
            return await finish(function(*args, **kwargs))
    if context.timeout is None and not context.isolated:
        result = await threads.submit(call, function, args, kwargs, context)
    else:
        result = await _call_apart(function, args, kwargs, options, context, threads)
    if inspect.iscoroutine(result) or inspect.isasyncgen(result):  # from a lambda or a decorator
        with Attempt(context):
            return await finish(result)
    return result


async def _call_in_turn(function: Any, args: list[Any], kwargs: dict[str, Any], context: Context) -> Any:
    from fanfold.tasks.python.workers import NeedsThread, Workers

    workers = await context.shared(Workers, Workers)
    turns = await context.shared(_call_in_turn, lambda: nullcontext(asyncio.Semaphore(context.workers or 1)))
    if callable(function):
        function = await context.shared(
            (shipped, id(function)), lambda: nullcontext(loading.reference_to(function) or shipped(function))
        )
    context.clock(running=False)
    async with turns:
        context.clock(running=True)
        try:
            return await workers.call(function, args, kwargs, context)
        except NeedsThread as error:
            raise Halt(f"a worker cannot load the function: {error}") from None


def shipped(function: Callable[..., Any]) -> bytes:
    """A function that no other process could import, with a copy of all that it refers to."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise Halt(f"the function cannot be sent to a worker: {error}. Define it in a module of its own.") from None


async def _call_apart(
    function: Callable[..., Any],
    args: list[Any],
    kwargs: dict[str, Any],
    options: PythonOptions,
    context: Context,
    threads: Threads,
) -> Any:
    from fanfold.tasks.python.workers import NeedsThread, Workers

    reference = options.function if isinstance(options.function, str) else loading.reference_to(function)
    if reference and not inspect.iscoroutinefunction(inspect.unwrap(function)):
        workers = await context.shared(Workers, Workers)
        try:
            return await workers.call(reference, args, kwargs, context)
        except NeedsThread:
            pass
    future = threads.submit(call, function, args, kwargs, context)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await outlast(future)  # or calls that timed out would pile up beyond the concurrency
        raise


def _load(reference: str, folder: Path) -> Callable[..., Any]:
    try:
        return loading.load(reference, folder)
    except ValueError as error:
        raise Failure(str(error), kind="import", retryable=False) from None


def check(options: Mapping[str, Any], folder: Path) -> None:
    function, source = options.get("function"), options.get("source")
    if function is not None and source is not None:
        raise ValueError(_ONE_OF)
    if function is not None and not callable(function):
        stderr = sys.stderr
        with printing.routed(), printing.Capture(lambda text, _: stderr.write(text + "\n")):
            loading.load(str(function), folder)
    if isinstance(source, str):
        try:
            compile(source, "<source>", "exec")
        except SyntaxError as error:
            raise ValueError(f"line {error.lineno} of the source is not valid Python: {error.msg}") from None


TASK = TaskType(
    options=PythonOptions, perform=perform, short="function", destinations={"source": "python"}, check=check
)
