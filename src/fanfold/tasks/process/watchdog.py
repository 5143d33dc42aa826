"""Ends the children of an owner that died.

The owner keeps its children's process groups in a table on disk, so the watchdog sleeps through the run: it is a
shell that reads a pipe from the owner, and starts `orphans.py` when that pipe closes. The table is also a lock,
which the watchdog inherits and a resume waits for.
"""

import fcntl
import os
import sys
from pathlib import Path

from fanfold.tasks.process.orphans import undo

MARKER = "FANFOLD_CHILD"
_SCRIPT = "trap '' HUP INT TERM; read _; exec \"$@\""
_watching: set["Watchdog"] = set()


class Watchdog:
    def __init__(self, run_folder: Path) -> None:
        import subprocess

        self._name = os.urandom(8).hex()
        self._path = run_folder / f"watchdog-{self._name}"
        self._table = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self._table, fcntl.LOCK_EX)
        listening, self._alive = os.pipe()
        orphans = [sys.executable, "-P", str(Path(__file__).with_name("orphans.py"))]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "fanfold-watchdog", *orphans, str(self._table), MARKER, self._name, run_folder],
            stdin=listening,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._table],
            start_new_session=True,
        )
        os.close(listening)
        self._serial = 0
        _watching.add(self)

    def expect(self, slot: int) -> str:
        """Announce a child. The result, as its MARKER variable, identifies it until `watch` gives its id."""
        self._serial += 1
        self.watch(slot, -self._serial)
        return f"{self._name}-{self._serial}"

    def watch(self, slot: int, group: int) -> None:
        """Note the process group in `slot`, a small number that no other live child has. 0 clears it."""
        os.pwrite(self._table, group.to_bytes(8, sys.byteorder, signed=True), slot * 8)

    def dismiss(self) -> None:
        self._process.kill()
        self._process.wait()
        self._path.unlink(missing_ok=True)
        self._let_go()

    def _let_go(self) -> None:
        _watching.discard(self)
        os.close(self._alive)
        os.close(self._table)


def _after_fork() -> None:
    # A fork made by a user's function would hold the pipe open, and hide the owner's death.
    for watchdog in list(_watching):
        watchdog._let_go()


os.register_at_fork(after_in_child=_after_fork)


def wait_for_orphans(run_folder: Path) -> None:
    """Block until the children of the run's earlier owners are gone."""
    for path in run_folder.glob("watchdog-*"):
        with path.open("rb") as table:
            fcntl.flock(table, fcntl.LOCK_EX)
        path.unlink()
    undo(run_folder.glob("undo-*"))  # what is left if the watchdog died too
