"""Group commit: all who wait for the disk at about the same time share one sync.

A commit only writes to SQLite's log, and the log is synced apart from it. A quick sync runs on the event loop, since a
thread would have to win the interpreter lock from a busy loop. A slow one runs on a thread, so that it blocks nothing.
"""

import asyncio
import fcntl
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path

from fanfold.errors import JournalError
from fanfold.journal.folder import sync
from fanfold.journal.schema import guarded

CALM_TURNS = 3
GATHER_SECONDS = 0.002
SLOW_SECONDS = 0.0015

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

    def wait(self) -> asyncio.Future[None]:
        """Done once all that was written so far is on disk."""
        loop = self._waiters[0].get_loop() if self._waiters else asyncio.get_running_loop()  # which is a system call
        if not (self._waiters or self.syncing):
            loop.call_soon(self._gather, loop, time.monotonic() + GATHER_SECONDS, 0, 0)
        self._waiters.append(waiter := loop.create_future())
        return waiter

    def close(self) -> None:
        """Waits for a sync that is under way."""
        if self._thread:
            self._thread.shutdown()
            self._thread = None

    def _gather(self, loop: asyncio.AbstractEventLoop, deadline: float, seen: int, calm_turns: int) -> None:
        """Effects that have ended need a few turns of the loop to get here. An idle turn costs far less than a sync."""
        calm_turns = calm_turns + 1 if len(self._waiters) == seen else 0
        if calm_turns < CALM_TURNS and time.monotonic() < deadline:
            loop.call_soon(self._gather, loop, deadline, len(self._waiters), calm_turns)
            return
        waiters, self._waiters = self._waiters, []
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
            self._sync_on_thread(loop, make_durable, waiters)

    def _sync_on_thread(
        self, loop: asyncio.AbstractEventLoop, make_durable: Callable[[], None], waiters: Waiters
    ) -> None:
        from concurrent.futures import ThreadPoolExecutor

        def synced(outcome: asyncio.Future[JournalError | None]) -> None:
            self.syncing = False
            _release(waiters, outcome.result())
            if self._waiters:
                loop.call_soon(self._gather, loop, time.monotonic() + GATHER_SECONDS, 0, 0)

        self._thread = self._thread or ThreadPoolExecutor(1, "fanfold-sync")
        self.syncing = True
        loop.run_in_executor(self._thread, self._timed, make_durable).add_done_callback(synced)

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
