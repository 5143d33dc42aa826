"""What a task leaves outside its process group, such as a container, is undone however the task ends.

The command that undoes it is first noted in the run's folder, where the watchdog finds it if the owner dies.
"""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fanfold.tasks.base import Context
from fanfold.tasks.process.launcher import Launcher
from fanfold.tasks.process.orphans import undo


@asynccontextmanager
async def undone_by(context: Context, *command: str) -> AsyncIterator[None]:
    await Launcher.of(context)  # and so a watchdog
    note = context.run_folder / f"undo-{time.time_ns()}-{os.urandom(4).hex()}"
    note.write_text(json.dumps(command), encoding="ascii")
    try:
        yield
    finally:
        await asyncio.shield(asyncio.to_thread(undo, [note]))
