"""What all steps of a run share while one process walks it."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from fanfold.engine.limits import Gate, RateLimiter, forever
from fanfold.engine.services import Services
from fanfold.errors import Halt
from fanfold.journal import Journal, RunFolder
from fanfold.plan import Plan, Step
from fanfold.tasks.base import Executor
from fanfold.tasks.resources import Resources

if TYPE_CHECKING:
    from fanfold.cache import ReuseRecords
    from fanfold.engine.quotas import Quota

EFFECTS_AT_ONCE = 256  # or the largest `concurrency`


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The options of a command, as their parsers read them. `plan.options` says what each means."""

    action: Literal["start", "resume", "retry", "cancel"] = "start"
    concurrency: int | None = None
    rate: float | None = None
    sample: int | None = None
    budget: tuple[float, str | None] | None = None
    workers: int | None = None
    cluster: Any = None
    state_store: str | None = None
    update: bool = False
    cause: int | None = None
    where: str | None = None
    indexes: list[int] | None = None  # the items of `step` to run, in place of `where`. With none, only stale steps run
    from_start: bool = True  # else the chosen items keep their checkpoints
    step: str | None = None
    result: str | None = None  # in place of a job's own, as is the next
    succeeds_when: str | None = None
    downstream: bool = False
    keep_stale: bool = False
    has_input: bool = False  # the command is the job's own, so a pipe that it names is the job's input
    items: Any = None  # the iterable of a job that reads it while it runs
    items_loop: asyncio.AbstractEventLoop | None = None  # that an async one belongs to
    caller: Any = None  # the `CallerLoop` on which async functions run, if not on the run's own

    @property
    def reloads(self) -> bool:
        """Whether the workflow is read from disk again, and a new round begins."""
        return self.action == "retry" or self.update

    @property
    def chooses(self) -> bool:
        return (self.cause, self.where, self.indexes) != (None, None, None)


class Execution:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        journal: Journal,
        settings: Settings,
        executor: Executor,
        idle_seconds: float,
        new_calls: Callable[[Any], Any],
    ) -> None:
        metadata = journal.metadata
        self.plan = plan
        self.folder = folder
        self.copies_folder = str(folder.path / "remote")  # of remote files
        self.journal = journal
        self.settings = settings
        self.executor = executor
        self.loop = asyncio.get_running_loop()
        self.thread = threading.get_ident()
        self.resources = Resources()

        self.round = metadata.round
        self.stale_effects = metadata.stale_effects
        self.migrated_digests = frozenset(metadata.migrated_digests)
        self.inputs_digest = journal.digest(metadata.inputs) & 0xFFFFFFFF
        self.unwritten: set[Any] = set()  # replay states that have checkpoints to write before the next commit
        self.lanes: set[Any] = set()  # those of the items in flight

        self.last_active = time.monotonic() - idle_seconds  # of an earlier owner, so that rates hold across a resume
        self.gate = Gate(EFFECTS_AT_ONCE)
        self.idle = asyncio.Event()  # set when all that could start is suspended
        self.rate_limiters: dict[int, RateLimiter] = {}
        self.services = Services(journal, self.gate.is_busy, self.begin_stop)
        self.resources.callback(self.services.close)
        self._quotas: dict[str, Quota] = {}
        self.locks: dict[str, asyncio.Semaphore] = {}

        self.owner = object()
        self.new_calls = new_calls  # handed in, since those are steps, and steps have contexts
        self.called_steps: dict[Any, tuple[str, Step]] = {}

        self.memory: dict[str, Any] = {}
        self.reuse: ReuseRecords | None = None
        self.files_opened: set[str] = set()  # the real paths of those that templates have read
        self.files_to_save: set[str] = set()  # by the fan-outs that are at work
        self.source_files: dict[int, Sequence[int]] = {}  # by fan-out, their sorted hashes
        self.usage = metadata.usage
        self.secrets_read = metadata.secrets_read
        self.observations = 0  # of the time, random numbers, the environment or a file

        self.halt: Halt | None = None
        self.interrupted = False
        self.cancelled = settings.action == "cancel"
        self.has_effects = False
        self.pipes_read: set[str] = set()  # by the address of their fan-out. Another reading would miss their start
        self.repeated = self.unused_calls = 0
        self.sampled: dict[str, dict[str, Any]] = {}
        self.stale: list[str] = []
        journal.before_commit.append(self._write_checkpoints)

    def quota(self, name: str, per_second: float) -> "Quota":
        if name not in self._quotas:
            from fanfold.engine.quotas import Quota

            self._quotas[name] = self.resources.enter_context(Quota(self.folder.home, name))
        return self._quotas[name].join(per_second)

    def begin_stop(self, halt: Halt) -> None:
        self.halt = self.halt or halt
        self.gate.closed = True

    async def stop(self, halt: Halt) -> Any:
        """Interrupt the run. It returns only by being cancelled."""
        self.begin_stop(halt)
        await forever()

    def _write_checkpoints(self) -> None:
        while self.unwritten:
            self.unwritten.pop().flush_for_commit()
