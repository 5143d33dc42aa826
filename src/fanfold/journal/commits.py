"""Group commit: all who wait for the disk at about the same time share one sync.

A commit only writes to SQLite's log, and the log is synced apart from it. A quick sync runs on the event loop, since a
thread would have to win the interpreter lock from a busy loop. A slow one runs on a thread, so that it blocks nothing.
If effects take less time than such a sync, it waits for those that the last one released, or they would take turns.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from fanfold.errors import JournalError
from fanfold.journal.schema import guarded
from fanfold.storage.atomic_write import sync

CALM_TURNS = 3
GATHER_SECONDS = 0.002
SLOW_SECONDS = 0.0015
PATIENCE = 0.75  # of a slow sync's time, spent waiting for them
LONGEST_HOLD_SECONDS = 0.05
SYNCS_WITHOUT_PATIENCE = 16  # once they have not come

Waiters = list[asyncio.Future[None]]


class WriteAheadLog:
    """That of a database whose commits do not sync by themselves."""

    def __init__(self, database: Path) -> None:
        self._database = database
        self._descriptor: int | None = None

    def sync(self) -> None:
        with guarded(self._database):
            if self._descriptor is None:
                self._descriptor = os.open(f"{self._database}-wal", os.O_RDONLY)
                sync(self._database.parent)
            if hasattr(fcntl, "F_FULLFSYNC"):  # macOS would leave it in the drive's cache
                fcntl.fcntl(self._descriptor, fcntl.F_FULLFSYNC)
            else:
                os.fdatasync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


class GroupCommit:
    def __init__(self, commit: Callable[[], Callable[[], None] | None]) -> None:
        """`commit` gives the blocking call that makes it durable, unless there was nothing to write."""
        self._commit = commit
        self._waiters: Waiters = []
        self._sync_seconds = 0.0  # a moving average
        self._thread: Executor | None = None
        self.syncing = False
        self.may_stall = False  # a sync goes over the network, so a quick one says nothing of the next
        self._holding: asyncio.TimerHandle | None = None  # the next sync, until `_expected` have joined it
        self._expected = 0
        self._last_commit = 0.0
        self._impatient_syncs = 0

    def wait(self) -> asyncio.Future[None]:
        """Done once all that was written so far is on disk."""
        loop = self._waiters[0].get_loop() if self._waiters else asyncio.get_running_loop()  # which is a system call
        self._waiters.append(waiter := loop.create_future())
        if self._holding:
            if len(self._waiters) >= self._expected:
                self._holding.cancel()
                self._begin(loop)
        elif len(self._waiters) == 1 and not self.syncing:
            self._begin(loop)
        return waiter

    def is_idle(self, seconds: float) -> bool:
        """Whether nobody has asked for a commit for so long."""
        return not (self._waiters or self.syncing) and time.monotonic() - self._last_commit > seconds

    def close(self) -> None:
        """Waits for a sync that is under way."""
        if self._thread:
            self._thread.shutdown()
            self._thread = None

    def _begin(self, loop: asyncio.AbstractEventLoop) -> None:
        self._holding = None
        if self._waiters:
            loop.call_soon(self._gather, loop, time.monotonic() + GATHER_SECONDS, 0, 0)

    def _hold(self, loop: asyncio.AbstractEventLoop, released: int) -> None:
        def give_up() -> None:
            if self._expected - len(self._waiters) > released // 2:
                self._impatient_syncs = SYNCS_WITHOUT_PATIENCE
            self._begin(loop)

        self._impatient_syncs -= 1
        if self._impatient_syncs > 0:
            self._begin(loop)
        else:
            self._expected = len(self._waiters) + released
            self._holding = loop.call_later(min(self._sync_seconds * PATIENCE, LONGEST_HOLD_SECONDS), give_up)

    def _gather(self, loop: asyncio.AbstractEventLoop, deadline: float, seen: int, calm_turns: int) -> None:
        """Effects that have ended need a few turns of the loop to get here. An idle turn costs far less than a sync."""
        calm_turns = calm_turns + 1 if len(self._waiters) == seen else 0
        if calm_turns < CALM_TURNS and time.monotonic() < deadline:
            loop.call_soon(self._gather, loop, deadline, len(self._waiters), calm_turns)
            return
        waiters, self._waiters, self._last_commit = self._waiters, [], time.monotonic()
        try:
            make_durable = self._commit()
        except JournalError as error:
            _release(waiters, error)
            return
        if make_durable is None:
            _release(waiters, None)
        elif self._sync_seconds < SLOW_SECONDS and not self.may_stall:
            _release(waiters, self._timed(make_durable))
        else:
            try:
                self._sync_on_thread(loop, make_durable, waiters)
            except RuntimeError:  # Python is exiting, and its thread pools take no more work
                _release(waiters, self._timed(make_durable))

    def _sync_on_thread(
        self, loop: asyncio.AbstractEventLoop, make_durable: Callable[[], None], waiters: Waiters
    ) -> None:
        from concurrent.futures import ThreadPoolExecutor

        def synced(outcome: asyncio.Future[JournalError | None]) -> None:
            self.syncing = False
            _release(waiters, outcome.result())
            self._hold(loop, len(waiters))

        self._thread = self._thread or ThreadPoolExecutor(1, "fanfold-sync")
        loop.run_in_executor(self._thread, self._timed, make_durable).add_done_callback(synced)
        self.syncing = True

    def _timed(self, make_durable: Callable[[], None]) -> JournalError | None:
        began = time.monotonic()
        try:
            make_durable()
        except JournalError as error:
            return error
        self._sync_seconds += (time.monotonic() - began - self._sync_seconds) / 4
        return None


def _release(waiters: Waiters, failure: JournalError | None) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(failure) if failure else waiter.set_result(None)
