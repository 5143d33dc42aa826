"""The program that a watchdog becomes when its owner has died. It exits once the owner's children are gone."""

import json
import os
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 10  # a process that is stuck in the kernel must not block a resume for ever


def end_orphans(table: int, marker: str, name: str) -> None:
    slots = memoryview(os.pread(table, os.fstat(table).st_size, 0)).cast("q")
    groups = {slot for slot in slots if slot > 0}
    # The owner died while it started these, so they are known only by a variable in their environment.
    unnamed = {f"{name}-{-slot}" for slot in slots if slot < 0}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (groups or unnamed) and time.monotonic() < deadline:
        for group in groups:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        time.sleep(0.02)  # also lets a child that is just starting show its environment
        groups, unnamed = _living(groups, marker, unnamed), set()


def _living(groups: set[int], marker: str, unnamed: set[str]) -> set[int]:
    import psutil

    living = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            group = os.getpgid(process.pid)
            ours = group in groups or (unnamed and process.environ().get(marker) in unnamed)
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                living.add(group)
    return living


def undo(notes: Iterable[Path]) -> None:
    """Each holds the command that removes what a task has outside its process group, such as a container."""
    import subprocess

    for note in sorted(notes, reverse=True):  # the latest first
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):  # a note that is cut short came before its task
            command = json.loads(note.read_bytes())
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=30, check=False)
        note.unlink(missing_ok=True)


if __name__ == "__main__":
    end_orphans(int(sys.argv[1]), *sys.argv[2:4])
    undo(Path(sys.argv[4]).glob("undo-*"))
