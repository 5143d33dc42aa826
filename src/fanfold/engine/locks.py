"""Named locks, which hold across all runs of a home. A slot is a locked file, so it ends with its holder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fanfold.engine.cursor import MISSING, Cursor
from fanfold.errors import Failure
from fanfold.plan import Lock, Step
from fanfold.values import Scope, to_text

POLL_SECONDS = 0.05


@asynccontextmanager
async def holding(lock: Lock, step: Step, cursor: Cursor, scope: Scope) -> AsyncIterator[None]:
    run, name, path = cursor.run, to_text(lock.name(scope)), f"{cursor.prefix}{step.id}^"
    wait = lock.wait or cursor.recall(path, 0) is not MISSING  # a step that was let in before a crash stays in
    queue = run.locks.setdefault(name, asyncio.Semaphore(lock.limit))  # so that this run's steps need not poll
    cursor.save()
    if wait or not queue.locked():
        async with queue:
            while (slot := run.folder.take_slot(name, lock.limit)) is None and wait:
                await asyncio.sleep(POLL_SECONDS)
            if slot:
                with slot:
                    if not wait:
                        cursor.note(path, 0, None)
                    yield
                return
    cursor.note_failure(path, 0, failure := Failure(f"{name!r} is already held {lock.limit} times", kind="lock"))
    raise failure
