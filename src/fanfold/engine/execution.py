"""What all steps of a run share while one process walks it."""

import asyncio
import threading
import time
from typing import Any

import msgspec

from fanfold.engine.limits import Gate, Pace
from fanfold.engine.throttle import Throttle
from fanfold.errors import Halt
from fanfold.journal import Journal, ReuseRecords, RunFolder
from fanfold.plan import Plan
from fanfold.tasks.resources import Resources

EFFECTS_AT_ONCE = 256  # or the largest `concurrency`


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What the user sets from outside. `concurrency` and `rate` replace those of the outermost fan-outs."""

    concurrency: int | None = None
    rate: float | None = None
    sample: int | None = None  # only so many items of each outermost fan-out run
    budget: tuple[float, str | None] | None = None
    workers: int | None = None  # functions run in so many local processes
    cluster: Any = None  # a Dask cluster's address or client; once a run has an owner, the connection
    retry: bool = False  # a new round, in which what did not succeed runs again
    cause: int | None = None  # only the items that failed so
    where: str | None = None  # or those whose rows meet this condition, in the fan-out `step`
    step: str | None = None
    update: bool = False  # unfinished items get today's workflow file
    downstream: bool = False  # run again the effects that ran on results which a retry has since changed


class Execution:
    def __init__(
        self, plan: Plan, folder: RunFolder, journal: Journal, settings: Settings, idle_seconds: float
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.journal = journal
        self.settings = settings
        self.last_active = time.monotonic() - idle_seconds  # of an earlier owner, so that rates hold across a resume
        self.gate = Gate(EFFECTS_AT_ONCE)
        self.paces: dict[int, Pace] = {}
        self.locks: dict[str, asyncio.Semaphore] = {}
        self.memory: dict[str, Any] = {}
        self.throttles: dict[int, Throttle] = {}
        self.lanes: set[Any] = set()  # their cursors
        self.reuse: ReuseRecords | None = None
        self.usage: dict[str, float] = journal.fact("usage", {})
        self.halt: Halt | None = None
        self.has_effects = False
        self.secrets_read: list[str] = journal.fact("secrets_read", [])
        self.sampled: dict[str, dict[str, Any]] = {}
        self.stale: list[str] = []
        self.interrupted = False
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self.resources = Resources()
