"""The runs that a server owns: how many at once, and how they are let go when it stops."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fanfold.api import RunView
from fanfold.api.owner import Owner
from fanfold.errors import FanfoldError
from fanfold.server.service.problems import log


class Overloaded(FanfoldError):
    """The same request may pass later."""


class Stopping(Overloaded):
    """The server takes no new work."""


@dataclass(eq=False)
class _Slot:
    awaited: bool  # a client waits for the run's end
    owner: Owner | None = None  # once it has started
    interrupts: int = 0


class ActiveRuns:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.closed = False
        self.on_end: list[Callable[[Any], None]] = []  # each is given the status
        self._slots: set[_Slot] = set()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._slots)

    def runs(self) -> list[RunView]:
        with self._lock:
            return [slot.owner.run for slot in self._slots if slot.owner]

    def start(self, become_owner: Callable[[], Owner], *, awaited: bool = False) -> Owner:
        """The slot is taken first, so a refusal leaves nothing behind."""
        with self._lock:
            if self.closed:
                raise Stopping("the server is stopping. Try again when it is back.")
            if len(self) >= self.limit:
                raise Overloaded(f"the server is at its limit of {self.limit} runs at once (--max-runs). Try again.")
            self._slots.add(slot := _Slot(awaited))
        try:
            slot.owner = owner = become_owner().start()
        except BaseException:
            self._free(slot)
            raise
        owner.ended.add_done_callback(partial(self._ended, slot, owner))
        return owner

    def drain(self, grace_seconds: float, hurry: threading.Event) -> None:
        """Runs that a client waits for get time to end. The others stop after their effects in flight."""
        with self._lock:
            self.closed = True
        deadline = time.monotonic() + grace_seconds
        while self._slots:
            with self._lock:
                slots = list(self._slots)
            for slot in slots:
                due = 2 if hurry.is_set() else 0 if slot.awaited and time.monotonic() < deadline else 1
                if slot.owner and slot.interrupts < due:
                    slot.interrupts += 1
                    slot.owner.interrupt()
            time.sleep(0.02)

    def _ended(self, slot: _Slot, owner: Owner, _: object) -> None:
        self._free(slot)
        if error := owner.ended.exception():
            bug = None if isinstance(error, FanfoldError) else error
            log.error("run %s was interrupted: %s", owner.run.id, error, exc_info=bug)
        else:
            status = owner.ended.result()
            for tell in self.on_end:
                tell(status)
            cause = status["halt"]["message"] if status["halt"] else status["error"]
            line = f"run {owner.run.id} of {status['workflow']}: {status['state']}"
            log.warning("%s: %s", line, cause) if cause else log.info("%s", line)

    def _free(self, slot: _Slot) -> None:
        with self._lock:
            self._slots.remove(slot)
