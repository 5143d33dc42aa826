"""Being a run's owner. The engine runs on another thread and another loop than the caller's, so that it works
beside that, and a slow terminal holds up no item. The calling thread is free to watch, and to take the signals."""

import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, Protocol, Self

import uvloop

from fanfold.api.batches import cancel_outstanding
from fanfold.api.shared_loop import is_on_shared_loop, run_shared
from fanfold.api.status import Status, is_done
from fanfold.api.view import RunView
from fanfold.engine import Supervisor
from fanfold.journal import Journal

WATCH_SECONDS = 0.1


class Watcher(Protocol):
    def started(self, run: RunView) -> None:
        """Before anything runs."""

    def tick(self, run: RunView) -> None:
        """Ten times a second. If it raises, the run is interrupted."""

    def interrupted(self, times: int) -> None:
        """A signal has come. With a watcher that is the end of it; without, it is raised again afterwards."""


class Owner:
    """Holds a run's lock until the run has ended or is interrupted. Without a supervisor there is nothing to do."""

    def __init__(self, run: RunView, holding: ExitStack, journal: Journal, supervisor: Supervisor | None) -> None:
        self.run = run
        self.ended: Future[Status] = Future()  # its last status, once the lock is free
        self.signals: list[int] = []  # that have come while it ran to its end
        self._holding = holding
        self._journal = journal
        self._supervisor = supervisor
        self.ended.set_running_or_notify_cancel()

    def start(self, *, shared: bool = False) -> Self:
        """On the process's shared loop, or else on one of its own."""
        threading.Thread(
            target=copy_context().run, args=[self._work, run_shared if shared else uvloop.run], name="fanfold"
        ).start()
        return self

    def interrupt(self) -> None:
        """The first call lets effects in flight finish; the second ends them."""
        if self._supervisor:
            self._supervisor.interrupt()

    def run_to_end(self, watcher: Watcher | None = None) -> RunView:
        received = self.signals

        def on_signal(number: int) -> None:
            received.append(number)
            self.interrupt()

        if watcher:
            watcher.started(self.run)
        with _signals(on_signal):
            self.start(shared=not is_on_shared_loop())
            told = 0
            try:
                while not wait([self.ended], WATCH_SECONDS).done:
                    if watcher and len(received) > told:
                        watcher.interrupted(told := len(received))
                    if watcher:
                        watcher.tick(self.run)
            except BaseException:
                self.interrupt()
                wait([self.ended])
                raise
        self.ended.result()
        if received and not watcher:
            signal.raise_signal(received[0])
        return self.run

    def _work(self, run_on_loop: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        run = self.run
        try:
            with self._holding:
                if self._supervisor:
                    run_on_loop(self._supervisor.run())
                status = run.status(live=False)
                if status["batches"] and status["state"] not in ("interrupted", "cancelled"):  # `cancel` sees to those
                    cancel_outstanding(self._journal, give_up=False)
                    status = run.status(live=False)
                if is_done(status):
                    run.folder.keep_secrets({})
                if status["state"] != "interrupted":
                    run.catalogue.update(run.id, status)
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(status)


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
