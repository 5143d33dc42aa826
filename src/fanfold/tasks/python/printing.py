"""Sends what a function prints to the log of its own attempt. Code outside an attempt prints as ever."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from fanfold.tasks.current import RUNS
from fanfold.tasks.lines import Lines
from fanfold.tasks.python.inheriting import let_threads_inherit


class Printer(Protocol):
    def print_to_log(self, stream: str, data: bytes) -> None: ...


CAPTURE: ContextVar[Printer | None] = ContextVar("fanfold.tasks.printing", default=None)
_lock = threading.Lock()
# print() in Python 3.11 holds no reference to sys.stdout while it writes, so a router must never be freed.
_routers: dict[tuple[str, int], "_Router"] = {}


class Capture:
    """Inside this block, what the thread or task prints goes to `log`."""

    __slots__ = ("_log", "_streams", "_token")

    def __init__(self, log: Callable[[str, str], Any]) -> None:
        self._log = log
        self._streams: dict[str, Lines] = {}

    def __enter__(self) -> None:
        self._token = CAPTURE.set(self)

    def __exit__(self, *_: Any) -> None:
        CAPTURE.reset(self._token)
        self.finish()

    def finish(self) -> None:
        for lines in self._streams.values():
            lines.finish()

    def print_to_log(self, stream: str, data: bytes) -> None:
        if stream not in self._streams:
            self._streams[stream] = Lines(self._log, stream)
        token = CAPTURE.set(None)  # the log may print too
        try:
            self._streams[stream].write(data)
        finally:
            CAPTURE.reset(token)


class _Router:
    def __init__(self, name: str, stream: Any) -> None:
        self._name = name
        self.routed_stream = stream

    def write(self, data: Any) -> Any:
        if (capture := CAPTURE.get()) is None or ("bdb" in sys.modules and _in_debugger()):
            return self.routed_stream.write(data)
        encoded = data.encode(errors="backslashreplace") if isinstance(data, str) else bytes(data)
        capture.print_to_log(self._name, encoded)
        return len(data)

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)

    def isatty(self) -> bool:
        return CAPTURE.get() is None and self.routed_stream.isatty()

    @property
    def buffer(self) -> Any:
        return self.routed_stream.buffer if CAPTURE.get() is None else self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.routed_stream, name)


def _in_debugger() -> bool:
    """As after `breakpoint()`. Its prompt, and what is printed at it, are for the terminal."""
    frame = sys._getframe().f_back
    while frame and frame.f_globals.get("__name__") != "bdb":
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name.startswith("dispatch")


@contextmanager
def routed() -> Iterator[None]:
    """Make `Capture` work. Runs may overlap: the last one to end puts the streams back."""
    let_threads_inherit()
    with _lock:
        RUNS.append(None)
        for name in ("stdout", "stderr"):
            if (stream := getattr(sys, name)) is not None and not isinstance(stream, _Router):
                setattr(sys, name, _routers.setdefault((name, id(stream)), _Router(name, stream)))
    try:
        yield
    finally:
        with _lock:
            RUNS.pop()
            for name in ("stdout", "stderr"):
                if not RUNS and isinstance(stream := getattr(sys, name), _Router):
                    setattr(sys, name, stream.routed_stream)
