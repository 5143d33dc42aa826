"""One event loop for the life of the process, so that a module's semaphore or client serves run after run."""

import asyncio
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process: its thread does not survive a fork


def run_shared(work: Coroutine[Any, Any, T]) -> T:
    """From another thread, whose context it gets."""
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = uvloop.new_event_loop()
            threading.Thread(target=Context().run, args=[_serve, loop], name="fanfold-loop", daemon=True).start()
    return asyncio.run_coroutine_threadsafe(work, loop).result()


def is_on_shared_loop() -> bool:
    return (running := asyncio._get_running_loop()) is not None and running is _loops.get(os.getpid())


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # from a task that a user's function has started
            loop.run_forever()
