"""The shapes of what a run records."""

from typing import Any, Final, NamedTuple

import msgspec

INDEX_BITS = 32


def item_key(owner: int, index: int = 0) -> int:
    return owner << INDEX_BITS | index


class State:
    """How an item or a step ended. Plain integers, since SQLite binds those fastest."""

    SUCCESS: Final = 0
    WARNED: Final = 1  # a success with a tolerated failure inside
    REUSED: Final = 2
    SKIPPED: Final = 3
    FAILED: Final = 4
    CANCELLED: Final = 5
    NAMES: Final = ("success", "success", "skipped", "skipped", "failed", "cancelled")


class StepRecord(NamedTuple):
    state: int
    round: int
    digest: int
    value: bytes


class LogLine(NamedTuple):
    id: int
    time: float
    level: str
    address: str
    item: int | None  # the index in the outermost fan-out
    text: str


class Cause(msgspec.Struct):
    """Failures of one step, kind and status, with the first of them as a sample."""

    step: str
    kind: str
    status: int | str | None
    message: str
    index: int
    count: int = 0


class Shape(msgspec.Struct, frozen=True):
    """What is fixed about a fan-out once its items are stored."""

    address: str
    total: int
    items: int  # the id of the stored list; of [start, stop] pairs if the items are batches
    records: int | None  # the id of the list that the batches are cut from
    item_bytes: int  # on average
    layout: dict[str, Any]
    file: str | None
    started: float
    cuts: int | None = None  # the id of the list of batches, if those are split on failure and the items are rows
    sample_of: int | None = None  # how many items the source has, if only the first run
    fields: list[str] = []  # all that `Each.check_item` met


class CrashWatch(msgspec.Struct, array_like=True):
    open: bool = False  # items are running; found so at a resume, the owner has died
    place: list[int] = msgspec.field(default_factory=list)  # the first unfinished item, and how far it had come
    last_step: int = 0
    done: int = 0
    count: int = 0  # of crashes in a row at that place
    alone: int | None = None  # the suspect that is running
    nests: bool = False


class Tally(msgspec.Struct):
    """What changes. It commits with the items' rows."""

    round: int  # in which the results last changed
    considered: int  # the last round for which it is settled which items run again
    good_before: int = 0  # how many had succeeded or been skipped when that round began
    chosen_only: bool = False  # the user has picked them
    listed: bool = False  # the items to run are those in the table `chosen`
    crash: CrashWatch = msgspec.field(default_factory=CrashWatch)
    busy_seconds: float = 0  # summed over the items
    slowest: list[tuple[float, int]] = msgspec.field(default_factory=list)  # a heap of seconds and index
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * len(State.NAMES))
    causes: list[Cause] = msgspec.field(default_factory=list)
    stop: bytes | None = None  # the packed error of the item that stopped it


class FanOut(msgspec.Struct):
    id: int
    shape: Shape
    tally: Tally

    @property
    def success(self) -> int:
        return self.tally.counts[State.SUCCESS] + self.tally.counts[State.WARNED]

    @property
    def failed(self) -> int:
        return self.tally.counts[State.FAILED]

    @property
    def skipped(self) -> int:
        return self.tally.counts[State.SKIPPED] + self.tally.counts[State.REUSED]

    @property
    def cancelled(self) -> int:
        return self.tally.counts[State.CANCELLED]

    @property
    def pending(self) -> int:
        return self.shape.total - sum(self.tally.counts)

    @property
    def causes(self) -> list[Cause]:
        """The commonest first."""
        return sorted((cause for cause in self.tally.causes if cause.count), key=lambda cause: -cause.count)

    def describe_causes(self, first: int = 1) -> list[dict[str, Any]]:
        return [{"cause": number, **msgspec.structs.asdict(cause)} for number, cause in enumerate(self.causes, first)]
