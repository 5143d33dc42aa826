"""Named locks, which hold across all runs of a home. A slot is a locked file, so it ends with its holder."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fanfold.engine.replay import MISSING, ReplayState
from fanfold.errors import Failure
from fanfold.journal import Part
from fanfold.plan import Lock, Step
from fanfold.values import Scope, to_text

POLL_SECONDS = 0.05


@asynccontextmanager
async def holding(lock: Lock, step: Step, replay: ReplayState, scope: Scope) -> AsyncIterator[None]:
    run, name, path = replay.run, to_text(lock.name(scope)), replay.prefix + step.id
    wait = lock.wait or replay.recall(path, Part.LOCK, step, scope) is not MISSING  # one that was let in stays in
    queue = run.locks.setdefault(name, asyncio.Semaphore(lock.limit))  # so that this run's steps need not poll
    if wait or not queue.locked():
        async with queue:
            while (slot := run.folder.take_slot(name, lock.limit)) is None and wait:
                await asyncio.sleep(POLL_SECONDS)
            if slot:
                with slot:
                    if not wait:
                        replay.decide(path, Part.LOCK, step, lambda scope: None, scope)
                    replay.pinned += 1
                    try:
                        yield
                    finally:
                        replay.pinned -= 1
                return
    failure = Failure(f"{name!r} is already held {lock.limit} times", kind="lock")
    replay.note_failure(path, Part.LOCK, step, scope, failure)
    raise failure
