"""Being a run's owner. The engine gets a thread and a loop of its own, so that it works beside any loop of the
caller's, and a slow terminal holds up no item. The calling thread watches, and takes the signals."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import Protocol

import uvloop

from fanfold.api.view import Run
from fanfold.engine import Supervisor

WATCH_SECONDS = 0.1


class Watcher(Protocol):
    def started(self, run: Run) -> None:
        """Before anything runs."""

    def tick(self, run: Run) -> None:
        """Ten times a second. If it raises, the run is interrupted."""

    def interrupted(self, times: int) -> None:
        """A signal has come. With a watcher that is the end of it; without, it is raised again afterwards."""


def drive(run: Run, supervisor: Supervisor, watcher: Watcher | None, *, retry: bool) -> int | None:
    """Walk the run until it ends or is interrupted. Gives the signal that interrupted it."""
    ended: Future[None] = Future()
    received: list[int] = []

    def work() -> None:
        try:
            ended.set_result(uvloop.run(supervisor.run(retry=retry)))
        except BaseException as error:
            ended.set_exception(error)

    def on_signal(number: int) -> None:
        received.append(number)
        supervisor.interrupt()

    if watcher:
        watcher.started(run)
    with _signals(on_signal):
        thread = threading.Thread(target=copy_context().run, args=[work], name="fanfold")
        thread.start()
        told = 0
        try:
            while not wait([ended], WATCH_SECONDS).done:
                if watcher and len(received) > told:
                    watcher.interrupted(told := len(received))
                if watcher:
                    watcher.tick(run)
        finally:
            if not ended.done():
                supervisor.interrupt()
            thread.join()
    ended.result()
    return received[0] if received else None


@contextmanager
def _signals(handle: Callable[[int], None]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # not under nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, lambda number, frame: handle(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
