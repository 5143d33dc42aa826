"""An item that takes the whole process down with it must not hold up its fan-out for ever.

After two crashes at the same place, the items that were in flight run one at a time, each named on disk first and
with its functions in a process of their own. If the run dies even so, the item that was named has done it.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import chain, islice
from typing import Protocol

from fanfold.engine.fanout.entries import Entry
from fanfold.engine.replay import ReplayState
from fanfold.journal import FanOut, Journal, item_key

CRASHES_BEFORE_SEARCH = 2
CULPRIT = "the whole run died three times with this item in flight, the last time while it ran alone"


class Window(Protocol):
    fanout: FanOut
    journal: Journal
    parent: ReplayState
    concurrency: int

    async def run_alone(self, entry: Entry) -> None: ...
    def fail(self, entry: Entry, message: str) -> None: ...


@asynccontextmanager
async def watch_for_crashes(window: Window, queue: Iterator[Entry], *, fresh: bool) -> AsyncIterator[Iterator[Entry]]:
    """Gives the rest of the queue, once the suspects are through."""
    fanout, journal, parent = window.fanout, window.journal, window.parent
    crash = fanout.tally.crash
    if parent.fanout:
        parent.fanout.tally.crash.nests = True  # its items make progress inside, and the inner fan-out has a search
    suspects = [] if fresh else list(islice(queue, window.concurrency))
    if suspects and crash.open and not (crash.nests or parent.cancelling):
        first, done = suspects[0][0], sum(fanout.tally.counts)
        place, last_step = [first, len(journal.checkpoints(item_key(fanout.id, first)))], journal.last_checkpoint()
        # Items that had only their row left to write are no progress.
        stuck = place == crash.place or (last_step == crash.last_step and done - crash.done <= window.concurrency)
        crash.count = crash.count + 1 if stuck else 1
        crash.place, crash.last_step, crash.done = place, last_step, done
    else:
        crash.count = 0
    crash.open = True
    journal.touch(fanout)
    try:
        if culprits := [entry for entry in suspects if entry[0] == crash.alone]:
            window.fail(culprits[0], CULPRIT)
            parent.log("failure", f"{fanout.shape.address}[{crash.alone}]".removeprefix(parent.address("")), CULPRIT)
            suspects.remove(culprits[0])
            crash.count = 0
        elif crash.count >= CRASHES_BEFORE_SEARCH:
            while suspects:
                crash.alone = suspects[0][0]
                journal.touch(fanout)
                await journal.committed()
                await window.run_alone(suspects.pop(0))
            crash.count = 0
        crash.alone = None
        journal.touch(fanout)
        journal.needs_commit = True
        yield chain(suspects, queue) if suspects else queue
    finally:
        crash.open, crash.alone = False, None
        journal.touch(fanout)
