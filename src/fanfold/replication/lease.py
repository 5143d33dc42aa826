"""Owning a run in a state store: claiming it, appending to its log, showing signs of life, and letting go."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import BusyError, JournalError, UsageError
from fanfold.replication.log import Record, RunLog
from fanfold.replication.waiting import logger
from fanfold.storage.store import StorageError

T = TypeVar("T")

LEASE_VARIABLE = "FANFOLD_LEASE"
BEATS_A_LEASE = 6
LEASES_OF_PATIENCE = 10  # with a store that is down


class Lease:
    def __init__(self, log: RunLog, disk: str) -> None:
        self.log, self._disk = log, disk
        self.seconds = _lease_seconds()
        self.last = Record(owner=f"{disk}-{os.urandom(4).hex()}", lease_seconds=self.seconds, disk=disk)
        self._written = _now()
        self.failure: JournalError | None = None  # after which nothing more is written
        self.impatient = threading.Event()  # once it is set, a request that fails is not made again
        self._appending = threading.Lock()

    @property
    def silence(self) -> float:
        """Seconds since its last record was sent. Only the wall clock counts a machine's sleep."""
        return max(time.monotonic() - self._written[0], time.time() - self._written[1])

    def claim(self, store_time: float) -> None:
        """For the holder of the local run's lock. Raises BusyError if the run's owner is heard from."""
        (last, written), log = self.log.head(), self.log
        silence = last.lease_seconds - max(0, store_time - written - 1)  # a bucket's clock has whole seconds
        if silence > 0 and not last.owner.startswith(self._disk):  # on this disk, the lock shows that it is dead
            logger.warning("Run %s has another owner. Waiting up to %.0f s to hear from it.", log.run, silence)
            deadline = time.monotonic() + silence
            while time.monotonic() < deadline and not log.store.has(log.record_key(last.number + 1)):
                time.sleep(last.lease_seconds / 100)
        claim = replace(last, number=last.number + 1, owner=self.last.owner, lease_seconds=self.seconds)
        claim = replace(claim, fences=last.fences + (claim.number,) * bool(last.lease_seconds), blocks=(), pages=b"")
        sent = _now()
        # Compaction frees old numbers, so a claim that was slow to arrive counts only if it is the last record.
        if not log.append(claim) or log.head().record.number != claim.number:
            raise BusyError(
                f"run {log.run} is still going elsewhere. Wait for it, or end it: "
                f"fanfold cancel {log.run} --state-store {log.store.place}"
            )
        self.last, self._written = claim, sent

    def append(self, *, blocks: tuple[str, ...] = (), pages: bytes = b"", **changes: Any) -> None:
        with self._appending:
            record = replace(self.last, number=self.last.number + 1, blocks=blocks, pages=pages, **changes)
            sent = _now()
            if not self.patiently(self.log.append, record):
                self.failure = TakenOver(
                    f"run {self.log.run} has been taken over by another process, which had not heard from this one "
                    f"for {self.seconds:g} s. Nothing more is recorded here."
                )
                raise self.failure
            self.last, self._written = record, sent

    def patiently(self, request: Callable[..., T], *arguments: Any) -> T:
        """Trouble that lasts raises JournalError, which interrupts the run."""
        deadline, pauses = time.monotonic() + LEASES_OF_PATIENCE * self.seconds, 0
        while not self.failure:
            try:
                with self.log.store.waiting():
                    return request(*arguments)
            except StorageError as error:
                if time.monotonic() > deadline or self.impatient.is_set():
                    self.failure = JournalError(
                        f"the state store is down, so run {self.log.run} is interrupted: {error} "
                        "Once it is back, give the command again with --resume."
                    )
                elif not pauses:
                    logger.warning("The run is paused until the state store is back: %s", error)
            pauses += 1
            self.impatient.wait(min(0.05 * 2 ** min(pauses, 10), self.seconds / BEATS_A_LEASE))
        raise self.failure


class TakenOver(JournalError, BusyError):
    """The run goes on elsewhere."""


def _now() -> tuple[float, float]:
    return time.monotonic(), time.time()


def _lease_seconds() -> float:
    try:
        if (seconds := units.duration(os.environ.get(LEASE_VARIABLE) or 30)) > 0:
            return seconds
    except ValueError:
        pass
    raise UsageError(f"{LEASE_VARIABLE} must be a time above zero, such as 30s.")
