"""Runs a user's code as one attempt: it sees its context, prints to its log, and fails with a Failure."""

import ast
import os
import sys
import traceback
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from io import IOBase
from types import TracebackType
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.current import CURRENT
from fanfold.tasks.python.printing import Capture

_OUR_FOLDER = os.path.dirname(__file__)


class Attempt(Capture):
    __slots__ = ("_context", "_outer")

    def __init__(self, context: Context) -> None:
        super().__init__(context.log)
        self._context = context

    def __enter__(self) -> None:
        super().__enter__()
        self._outer = CURRENT.set(self._context)

    def __exit__(self, *raised: Any) -> None:
        CURRENT.reset(self._outer)
        super().__exit__()
        _, error, trace = raised
        if error is not None and not isinstance(error, Failure) and not _is_cancellation(error):
            self._context.log("".join(traceback.format_exception(None, error, _users_part(trace))).rstrip(), "debug")
            raise Failure(describe(error), kind=type(error).__name__) from error


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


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
    while trace and trace.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        trace = trace.tb_next
    return trace


def call(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], context: Context) -> Any:
    with Attempt(context):
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) and not isinstance(result, IOBase) else result


async def finish(started: Any) -> Any:
    return [member async for member in started] if isinstance(started, AsyncGenerator) else await started


def run_source(source: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Run inline Python, and give the value of its last line if that is an expression."""
    variables = {"__name__": "__main__", "args": args, **kwargs}
    module = ast.parse(source, "<source>")
    last = module.body.pop() if module.body and isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, "<source>", "exec"), variables)
    if not isinstance(last, ast.Expr):
        return None
    return eval(compile(ast.Expression(last.value), "<source>", "eval"), variables)
