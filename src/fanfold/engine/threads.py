"""Blocking work, kept off the event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


async def read_in_thread(open: Callable[[], Iterable[T]]) -> AsyncGenerator[T]:
    """Iterate on one thread, a piece at each request. It is a daemon: a stuck read must not hold up an interruption."""
    loop, requests = asyncio.get_running_loop(), SimpleQueue[asyncio.Future[Any] | None]()
    end = object()

    def answer(request: asyncio.Future[Any], piece: Any, error: BaseException | None) -> None:
        if not request.done():
            request.set_exception(error) if error else request.set_result(piece)

    def serve() -> None:
        pieces = None
        while (request := requests.get()) is not None:
            piece, error = None, None
            try:
                pieces = pieces or iter(open())
                piece = next(pieces, end)
            except BaseException as caught:
                error = caught
            with suppress(RuntimeError):  # the loop has closed meanwhile
                loop.call_soon_threadsafe(answer, request, piece, error)

    threading.Thread(target=serve, daemon=True, name="fanfold-files").start()
    try:
        while True:
            requests.put(request := loop.create_future())
            if (piece := await request) is end:
                return
            yield piece
    finally:
        requests.put(None)


async def call_in_thread(function: Callable[[], T]) -> T:
    (result,) = [result async for result in read_in_thread(lambda: [function()])]
    return result
