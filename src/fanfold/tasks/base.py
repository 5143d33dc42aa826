"""What a task is: typed options in, an output or a Failure out. A task never writes a run's state."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import force_setattr

from fanfold.units import Budget
from fanfold.values import File

if TYPE_CHECKING:
    from asyncio import Future  # a worker process starts faster without it

T = TypeVar("T")
Perform = Callable[[Any, "Context"], Awaitable[Any]]


class Options(Struct, kw_only=True, forbid_unknown_fields=True):
    """Base of a task's long form. A field without a default is required."""


class Function(Struct, frozen=True, gc=False):
    """A user's function. It and its `setup` are each a callable, or a name such as `tasks.py:enrich`."""

    target: Any
    setup: Any = None
    max_items_per_worker: int | None = None


class Executor(Protocol):
    """Where a run's calls are carried out: on threads, in local processes or on a cluster."""

    @property
    def window(self) -> int:
        """How many calls should be in flight now to keep the workers busy. 0 if there are no workers."""

    @property
    def least_window(self) -> int:
        """The same, for calls that are too long to travel in chunks."""

    @property
    def cluster(self) -> "Cluster | None":
        """Itself, if whole tasks can move to its workers."""

    def call(self, function: Function, args: list[Any], kwargs: dict[str, Any], context: "Context") -> Awaitable[Any]:
        """What the function returns. If this is cancelled, the call is ended first, wherever that is possible."""


class Cluster(Executor, Protocol):
    def perform(self, perform: Perform, options: Any, context: "Context") -> Awaitable[Any]:
        """Carry out a task on a worker, which imports `perform` by its name."""


class RemoteJobs(Protocol):
    """Work that a service does for the run, and bills, whether or not a process waits for it."""

    def get(self, name: str) -> Any:
        """None if nothing is kept."""

    def keep(self, name: str, record: Any) -> None: ...

    def outstanding(self) -> Collection[str]:
        """The names of those that are open."""

    def open(self, name: str, label: str, steps: Collection[str]) -> None:
        """Until it is closed, the run cannot be replaced or pruned, nor lose these steps."""

    def close(self, name: str) -> None: ...


class Context(Protocol):
    """What one attempt may ask of its run. `log` may be called from any thread; the rest on the event loop."""

    @property
    def idempotency_key(self) -> str:
        """The same on every attempt of one step for one item, across resume and retry."""

    @property
    def attempt(self) -> int:
        """From 1."""

    @property
    def timeout(self) -> float | None:
        """The step's limit in seconds. The engine enforces it by cancelling `perform`."""

    @property
    def folder(self) -> Path:
        """What relative paths in the options are relative to."""

    @property
    def run_folder(self) -> Path:
        """The run's own folder, which only its owner can read."""

    @property
    def isolated(self) -> bool:
        """The item is suspected of crashing the run, so code that could do that should get a process of its own."""

    @property
    def executor(self) -> Executor:
        """Where functions run."""

    def add(self, item: Any) -> None:
        """A further item for the enclosing fan-out, once this one has succeeded. From any thread."""

    def clock(self, *, running: bool) -> None:
        """Stop the time-out's clock while waiting for a turn, or start it anew. That raises if the run is stopping."""

    def files(self) -> list[File]:
        """The file values that the step can see."""

    def hide(self, credential: str, made: bool = True) -> None:
        """Mask a credential wherever it turns up. Data keeps a short one that the task has not `made` or fetched."""

    @property
    def usage(self) -> Mapping[str, float]:
        """What the run's tasks have spent so far."""

    @property
    def budget(self) -> Budget | None:
        """The one that was given for the run. A task that would pass it raises OverBudget."""

    def spend(self, **amounts: float) -> None:
        """Add to the run's usage, also in an attempt that goes on to fail."""

    @property
    def token(self) -> Any:
        """What this attempt left when it last suspended; None if it has not."""

    @property
    def discarded_token(self) -> Any:
        """In place of `token`, what it left before the step or a value that it reads was changed; otherwise None."""

    def suspend(self, token: Any, wake: "Future[Any]") -> NoReturn:
        """Record the token and free the slot. `perform` is called again once `wake` is done, or after a resume."""

    async def committed(self) -> None:
        """Wait until all that the run has recorded so far, such as tokens, is on disk."""

    async def idle(self) -> None:
        """Wait until all that could start has ended or suspended."""

    @property
    def cancelled(self) -> bool:
        """The run is being cancelled. For a killed run, `perform` is then called only if it has a token."""

    @property
    def interrupted(self) -> bool:
        """The run stops without having ended, and can be resumed."""

    @property
    def step(self) -> str:
        """Its address, without the indexes of items and passes."""

    @property
    def remote_jobs(self) -> RemoteJobs: ...

    def share(self, kind: str, key: Any, value: Any, expires: float | None = None) -> None:
        """A record for the later runs of the run's state store, if it has one. It commits with the step."""

    def needs_file(self, name: str) -> None:
        """The step has changed this file in the run's folder, so the run cannot go on where that is missing."""

    def new_folder(self) -> Path:
        """An empty folder that lasts as long as the run's records, for files that the output names."""

    def log(self, text: str, level: str = "info") -> None:
        """Record whole lines, without the last line end. Levels: debug, info, warning, error, stdout, stderr."""

    async def shared(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> T:
        """The run's one resource under `key` (a pool, a session): made at first use, closed when the run ends."""


class Altered:
    """A context with some of its members replaced."""

    def __init__(self, context: Context, **changes: Any) -> None:
        self.__dict__.update(changes, _context=context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class TaskType(Struct, frozen=True, kw_only=True):
    """A kind of effect. Other packages offer theirs under the entry point group `fanfold.tasks`."""

    options: type[Options]
    perform: Callable[[Any, Context], Awaitable[Any]]
    short: str  # the option that the short form fills
    # Where data lands in an option (a name from `templates.Destination`). Options left out take plain values.
    destinations: Mapping[str, str] = {}
    # Called at load with the options that hold no template, and the workflow's folder. Raises ValueError.
    check: Callable[[Mapping[str, Any], Path], None] | None = None
    # On a cluster too it runs in the run's own process: it needs the budget, this disk, or one resource for the run.
    stays: bool = False
    chunked: bool = False  # all that it does is `executor.call`, so its items may fill the executor's whole window
    origin: Callable[[Any], str] | None = None  # the service that these options reach. Default: one for each step
    tuning: tuple[str, ...] = ()  # options that change no output, so that changing them is no edit of the step
    variables: tuple[str, ...] = ()  # environment variables that it reads. They must be the same on a resume
    concurrency: int | None = None  # the default of a fan-out whose only effect it is, if it joins items' requests
    local: bool = True  # for `cache`: its output may depend on the project's folder, and on files that its text names
    describe: Callable[[Any], str] | None = None  # its options as a dry run prints them, if not one to a line
    on_cache_hit: Callable[[Any], Any] | None = None  # changes an output that comes from the cache

    def __post_init__(self) -> None:
        # Formats call a built-in task's `perform` directly, so those that can move are marked `portable` instead.
        if not self.stays and not getattr(self.perform, "__module__", "").startswith("fanfold."):
            force_setattr(self, "perform", partial(_wherever, self.perform))


def _wherever(perform: Perform, options: Any, context: Context) -> Awaitable[Any]:
    cluster = context.executor.cluster
    return cluster.perform(perform, options, context) if cluster else perform(options, context)


def portable(perform: Perform) -> Perform:
    """Lets a task's `perform` run on a cluster's worker, which imports it by its name."""

    @wraps(perform)
    def wherever(options: Any, context: Context) -> Awaitable[Any]:
        cluster = context.executor.cluster
        return cluster.perform(wherever, options, context) if cluster else perform(options, context)

    return wherever
