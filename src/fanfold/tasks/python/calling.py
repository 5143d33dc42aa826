"""Runs a user's code as one attempt: it sees its context, prints to its log, and fails with a Failure."""

import ast
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from io import IOBase
from types import AsyncGeneratorType, CoroutineType, TracebackType
from typing import Any

from fanfold.errors import DataError, Failure, Halt, JournalError
from fanfold.tasks.current import CURRENT, Current
from fanfold.tasks.python.annotations import types_of
from fanfold.tasks.python.exceptions import failure_of
from fanfold.tasks.python.printing import CAPTURE, Capture
from fanfold.tasks.python.protocol import Unwound
from fanfold.values import SCALARS

_OUR_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep


class Attempt(Current):
    """Inside this block the user's code runs for `context`."""

    function: Any = None
    recorder: Any = None  # of its steps, once it has called one
    failure: Failure | None = None  # that an exception has become
    loops: tuple[Any, ...] = ()  # on which it is awaited
    ended = False
    _rows = 0  # of the list that the function was given

    @property
    def run_loop(self) -> Any:
        """None in a worker."""
        return None

    def __enter__(self) -> None:
        self._capture: Capture | None = None
        self._outer_call = CURRENT.set(self)
        self._outer_capture = CAPTURE.set(self)

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        CAPTURE.reset(self._outer_capture)
        CURRENT.reset(self._outer_call)
        if self._capture:
            self._capture.finish()
        if error is None or isinstance(error, (Halt, JournalError)) or _is_cancellation(error):
            return
        if isinstance(error, Unwound):
            raise Failure("the function was left before its end", kind="unwound") from None
        of_step = self.recorder and self.recorder.escaped(error)
        if isinstance(error, Failure):
            return
        import traceback

        self.context.log("".join(traceback.format_exception(None, error, _users_part(trace))).rstrip(), "debug")
        self.failure = Failure(**of_step.fields() | {"output": None}) if of_step else failure_of(error)
        raise self.failure from error

    def print_to_log(self, stream: str, data: bytes) -> None:
        self._capture = self._capture or Capture(self.context.log)  # only now, since most functions print nothing
        self._capture.print_to_log(stream, data)

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """With stored values, which become what its annotations ask for."""
        if args and type(args[0]) is list:
            self._rows = len(args[0])
        if (types := types_of(function)).restores_arguments:
            args, kwargs = types.arguments(args, kwargs)
        result = self.invoke(function, args, kwargs)
        return _in_order(result, self._rows) if self._rows else result

    def invoke(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A generator gives a list. What an async function gives is still to be passed to `finish`."""
        self.function = function
        with self:
            result = function(*args, **kwargs)
            if hasattr(type(result), "__next__") and not isinstance(result, IOBase):
                result = list(result)
            if self.recorder and not isinstance(result, UNFINISHED):
                self.recorder.check_fanouts()
                self.recorder.check_awaited()
            return result if type(result) in _AS_THEY_ARE else self._marked(result)

    def _marked(self, result: Any) -> Any:
        return restorer.marked(result) if (restorer := types_of(self.function).result) else result

    async def finish(self, started: Any) -> Any:
        self.loops = (sys.modules["asyncio"].get_running_loop(),)
        with self:
            try:
                result = [each async for each in started] if isinstance(started, AsyncGeneratorType) else await started
            except Exception:
                if self.recorder:
                    await self.recorder.wait()
                raise
            if self.recorder:
                if self.recorder.unawaited():  # a task that was made just now has yet to begin
                    await sys.modules["asyncio"].sleep(0)
                await self.recorder.wait()
                await self.recorder.check_fanouts_async()
                self.recorder.check_awaited()
            result = _in_order(result, self._rows) if self._rows else result
            return result if type(result) in _AS_THEY_ARE else self._marked(result)


UNFINISHED = (CoroutineType, AsyncGeneratorType)
_AS_THEY_ARE = SCALARS | set(UNFINISHED)


def _in_order(result: Any, rows: int) -> Any:
    """A batch's results go to its rows by position. A pandas frame's index shows if they have been reordered."""
    if hasattr(result, "sort_index") and len(result) == rows and result.index.dtype.kind == "i":
        index = list(result.index)
        if index != (in_order := list(range(rows))) and sorted(index) == in_order:
            raise DataError(
                "the returned frame has its rows in another order than the list that the function was given. "
                "Return frame.sort_index(), or frame.reset_index(drop=True) if that order is meant."
            )
    return result


def setup_failed(failure: Exception) -> Halt:
    return Halt(f"setup failed: {failure}")


def _is_cancellation(error: BaseException) -> bool:
    """Whether the attempt is being cancelled. A function may also leak the cancellation of a task of its own."""
    asyncio = sys.modules.get("asyncio")  # a worker process starts faster without it
    if asyncio is None or not isinstance(error, asyncio.CancelledError):
        return False
    try:
        return bool(asyncio.current_task().cancelling())
    except RuntimeError:  # on a thread
        return False


def _users_part(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_code.co_filename.startswith(_OUR_PACKAGE):
        trace = trace.tb_next
    return trace


def run_source(source: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run inline Python, and give the value of its last line if that is an expression."""
    variables = {"__name__": "__main__", "args": args, **kwargs}
    module = ast.parse(source, "<source>")
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<source>", "exec"), variables)
    if not isinstance(last, ast.Expr):
        return None
    return eval(compile(ast.Expression(last.value), "<source>", "eval"), variables)
