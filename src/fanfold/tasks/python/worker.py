"""The inside of a worker process: takes calls from its owner over a socket, one at a time."""

import datetime as dt
import os
import pickle
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from fanfold.errors import DataError, Failure, UsageError
from fanfold.tasks.python import loading
from fanfold.tasks.python.calling import call, finish
from fanfold.values import Array, File, simplify

HEADER_BYTES = 8
_PLAIN = (type(None), bool, int, float, str, bytes)
_sending = threading.RLock()


def framed(message: Any) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(HEADER_BYTES) + data


@cache
def _owner() -> tuple[BinaryIO, BinaryIO]:
    """The socket arrives as standard input. It is moved, so that the function and its children cannot read it."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return streams


def _send(kind: str, value: Any = None) -> None:
    with _sending:
        _owner()[1].write(framed((kind, value)))
        _owner()[1].flush()


def _receive() -> Any:
    size = int.from_bytes(_owner()[0].read(HEADER_BYTES))
    return pickle.loads(_owner()[0].read(size)) if size else None


def _ask(name: str, *args: Any, **kwargs: Any) -> Any:
    """It waits for the answer: what is printed takes another way, and must not overtake a request to hide it."""
    with _sending:
        _send("ask", (name, args, kwargs))
        return _receive()


@dataclass(frozen=True, slots=True)
class RemoteContext:
    idempotency_key: str
    attempt: int
    timeout: float | None
    folder: Path
    run_folder: Path

    def new_folder(self) -> Path:
        return Path(_ask("new_folder"))

    def log(self, text: str, level: str = "info") -> None:
        _ask("log", text, level)

    def hide(self, credential: str) -> None:
        _ask("hide", credential)

    def spend(self, **amounts: float) -> None:
        _ask("spend", **amounts)

    async def shared(self, key: object, create: object) -> NoReturn:
        raise UsageError("a function in a worker process cannot use the run's shared resources.")


def serve() -> None:
    functions: dict[int, Callable[..., Any]] = {}
    while request := _receive():
        number, introduction, args, kwargs, context = request
        try:
            if introduction:
                functions[number] = _load(context.folder, *introduction)
        except Exception as error:
            _send("unimportable", str(error))
            continue
        try:
            _send(*_outcome(functions[number], args, kwargs, context))
        except DataError as failure:
            _send("failure", _portable(failure.fields()))


def _load(folder: Path, reference: str | bytes, path: list[str]) -> Callable[..., Any]:
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    loading.search_in(folder)
    function = loading.load(reference, folder) if isinstance(reference, str) else pickle.loads(reference)

    def to_the_end(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return (
            _runner().run(finish(result), context=copy_context())
            if isinstance(result, (Coroutine, AsyncGenerator))
            else result
        )

    return to_the_end


@cache
def _runner() -> Any:
    import asyncio

    return asyncio.Runner()  # one loop for all calls, so that a function can keep its connections


def _outcome(*arguments: Any) -> tuple[str, Any]:
    try:
        return "result", _portable(call(*arguments))
    except Failure as failure:
        return "failure", _portable(failure.fields())
    except RecursionError:
        raise DataError("the result is nested too deeply, or holds itself.") from None


def _portable(value: Any) -> Any:
    """The value without the user's own classes, which the owner may be unable to import."""
    if type(value) in _PLAIN or isinstance(value, (Array, Decimal, File, dt.date, dt.time, dt.timedelta)):
        return value
    if type(value) is dict:
        return {_portable(key): _portable(member) for key, member in value.items()}
    if type(value) is list:
        return [_portable(member) for member in value]
    return _portable(simplify(value))
