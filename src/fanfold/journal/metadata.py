"""What a run knows of itself, beside its items and checkpoints. Each entry is a row, read and written whole."""

from collections.abc import Callable
from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

T = TypeVar("T")


class About(TypedDict):
    workflow: str
    started: float
    served: bool
    labels: dict[str, str]  # that it was started with
    source: str | None  # of a job without a workflow file
    trigger: NotRequired[str | None]  # its id. The whole trigger may be large


class Project(TypedDict):
    """The folder in which the run was started. Paths under it are stored relative to it."""

    folder: str
    home: NotRequired[str | None]  # where the home is within it, if it is
    inode: NotRequired[int]  # which a rename keeps
    first: NotRequired[str]  # its place when format 1 stored whole paths


class Command(TypedDict):
    """One time that a process has owned the run."""

    action: Literal["start", "resume", "retry", "cancel"]
    options: dict[str, Any]  # those that choose what runs again
    began: float
    ended: float | None  # None while it is live, or if it was killed
    repeated: int  # effects that had succeeded, and ran again
    unused_calls: NotRequired[int]  # recorded calls of functions that their replay did not make
    changed_variables: list[str]  # of the environment, whose new values it accepted


class Ending(TypedDict):
    state: str
    time: NotRequired[float]
    error: NotRequired[str]
    step: NotRequired[str]
    kind: NotRequired[str]
    effects: NotRequired[bool]
    stale: NotRequired[list[str]]


class Halted(TypedDict):
    message: str
    budget: bool
    unit: NotRequired[str]  # of that budget
    bad_input: NotRequired[bool]  # a stream's input is not the one that the run began with
    as_asked: NotRequired[bool]  # nothing is wrong: a retry has run the items that were chosen


class Outstanding(TypedDict):
    """A remote job that is neither collected nor cancelled."""

    label: str  # by which its service knows it
    steps: list[str]  # that wait for it


class Entry(Generic[T]):
    def __init__(self, default: Callable[[], T] | None = None) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, metadata: "RunMetadata", owner: type) -> T:
        value = metadata.read(self._name)
        return self._default() if value is None and self._default else value

    def __set__(self, metadata: "RunMetadata", value: T) -> None:
        metadata.write(self._name, value)


class RunMetadata:
    about = Entry[About]()
    project = Entry[Project]()
    definition = Entry[dict[str, Any]]()  # a `formats.Definition`
    outline = Entry[dict[str, Any]]()
    versions = Entry[list[str]](list)  # a digest of each text of the workflow that it has run on
    known_steps = Entry[dict[str, list[Any]]](dict)  # for `plan.identity`
    migrated = Entry[bool](bool)  # it was stored in format 1, and has not been resumed since
    migrated_digests = Entry[list[int]](list)  # today's digests of the steps that it had then

    given = Entry[Any]()  # the inputs as they were given
    inputs = Entry[dict[str, Any]](dict)  # with their types and defaults
    trigger = Entry[dict[str, Any]](dict)
    labels = Entry[dict[str, dict[str, str]]](dict)  # by the step whose children have them; "" for the run
    settings = Entry[dict[str, Any]](dict)  # those that hold until others are given
    variables = Entry[dict[str, str | None]](dict)  # a digest of each environment variable that it names
    called_variables = Entry[list[str]](list)  # of those, the ones that a function's calls have turned out to read
    secrets_read = Entry[list[str]](list)

    round = Entry[int](int)  # of the latest start, retry or update
    last_round = Entry[int](int)  # of that, or of any attempt since
    stale_effects = Entry[Literal["rerun", "keep"] | None]()  # what the user has chosen for that round
    history = Entry[list[Command]](list)

    moves = Entry[int](int)  # how often it has gone on from its state store on another disk
    needed_files = Entry[list[str]](list)  # in its folder, which its steps change and a state store does not get

    running = Entry[list[Any]](list)  # fan-out, index and start of the items that have been in flight the longest
    origins_answered = Entry[list[str]](list)
    outages = Entry[dict[str, float]](dict)  # since when each origin has been down, while the run is live
    usage = Entry[dict[str, float]](dict)
    outstanding = Entry[dict[str, Outstanding]](dict)
    cache_hits = Entry[int](int)  # outputs that came from the home's cache
    saved = Entry[list[Any]](list)
    altered = Entry[dict[Any, list[str]]](dict)  # by saved file, what it could not hold as it was
    workflow_files = Entry[list[str]](list)
    files_named = Entry[list[str]](list)  # as in `Plan`
    reused = Entry[dict[str, list[str]]](dict)  # by fan-out, the oldest and the newest run whose results it has taken
    sinks = Entry[list[str]](list)
    sample = Entry[list[dict[str, Any]]](list)
    sample_resumable = Entry[bool](bool)  # the command of the whole job can find it
    halt = Entry[Halted | None]()
    outputs = Entry[Any](dict)
    end = Entry[Ending | None]()

    def __init__(self, read: Callable[[str], Any], write: Callable[[str, Any], None]) -> None:
        self.read = read
        self.write = write
