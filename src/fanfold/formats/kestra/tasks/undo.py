"""What a task leaves outside its process group, such as a container, is undone however the task ends.

The command that undoes it is first noted in the run's folder, so that it is still known if the owner dies.
"""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from fanfold.tasks.base import Context
from fanfold.tasks.process.launcher import Launcher

_PATIENCE_SECONDS = 30  # a container engine that hangs must not hold the run for ever


@asynccontextmanager
async def undone_by(context: Context, *command: str) -> AsyncIterator[None]:
    await Launcher.of(context)  # and so a watchdog
    note = context.run_folder / f"undo-{os.urandom(8).hex()}"
    note.write_text(json.dumps(command), encoding="ascii")
    try:
        yield
    finally:
        await asyncio.shield(asyncio.to_thread(_carry_out, note))


def undo_all(run_folder: Path) -> None:
    """For an owner that has died."""
    for note in run_folder.glob("undo-*"):
        _carry_out(note)


def _carry_out(note: Path) -> None:
    with suppress(OSError, ValueError, subprocess.TimeoutExpired):  # a note that is cut short came before its task
        command = json.loads(note.read_bytes())
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_SECONDS, check=False)
    note.unlink(missing_ok=True)
