"""The shapes of what a run records."""

from collections.abc import Sequence
from itertools import count
from typing import Any, Final, Literal, NamedTuple

import msgspec

from fanfold.values import OutputType

INDEX_BITS = 32

Carry = Literal["nothing", "checkpoints", "rows"]  # what unchanged items keep from the reading of their source before
Certainty = Literal["exact", "estimate", "minimum"]  # of a number of items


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


class Part:
    """What a checkpoint holds of its step. A path that ends in a dot, or is empty, is that of a call or an item."""

    OUTPUT: Final = 0
    CONDITION: Final = 1  # whether `when` held, or `while` before a pass
    UNTIL: Final = 2
    ATTEMPT: Final = 3  # the one that comes next: its number, its round, its earliest start, and the first one's start
    TIMEOUT: Final = 4
    LOCK: Final = 5
    ALLOWED: Final = 6  # its failure was allowed, in this round
    TOKEN: Final = 7  # what its task left when it suspended
    FANOUT: Final = 8  # the id of its fan-out
    SAVE_PATH: Final = 9
    SAVED: Final = 10
    OUTPUTS: Final = 11  # of a workflow
    SKIP: Final = 12
    VERDICT: Final = 13  # whether `succeeds_when` held
    FOUND: Final = 14  # the items that its effect has added
    WARNED: Final = 15  # whether its function has gone on past failed items of a nested fan-out


class Standing:
    """The states that only a checkpoint has. Its others are State.SUCCESS and State.FAILED."""

    REPEATED: Final = 1  # a success of an effect that had run before, with whatever outcome
    VOID: Final = 5  # it is kept only so that the items of its fan-out keep their identities


class Checkpoint(NamedTuple):
    state: int
    round: int  # the newest that had begun when it was recorded
    step: int  # a digest of the step's text, and of the code and the variables that this names
    reads: int  # a digest of the values that it read; 0 if that is not known
    request: int  # a digest of what an effect was asked to do; 0 likewise
    value: bytes


Checkpoints = dict[tuple[str, int], Checkpoint]  # by path and part


class LogLine(NamedTuple):
    id: int
    time: float
    level: str
    address: str
    item: int | None  # the index in the outermost fan-out
    text: str


class Cause(msgspec.Struct):
    """Failures that are alike, with the first of them as a sample."""

    step: str
    kind: str
    status: int | str | None
    message: str
    index: int
    count: int = 0
    pattern: str | None = None  # the fixed part of the message
    inner: "list[Cause]" = []  # if the step is a fan-out, the causes of its items, summed over these failures
    number: int = 0  # fixed by the first retry that meets it. Until then it follows the counts

    def describe(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("step", "kind", "status", "message", "index", "count")}
        inner = [cause.describe() for cause in sorted(self.inner, key=lambda cause: -cause.count)]
        return fields | {"inner": inner} if inner else fields


class Shape(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What is fixed about a fan-out."""

    address: str  # such as orders[3].lines
    identity: str  # the same with the serial number of each enclosing item in place of its index
    items: int  # the id of its item log; of [start, stop] pairs if the items are batches
    records: int | None  # the id of the list that the batches are cut from
    item_bytes: int  # on average
    layout: dict[str, Any]
    file: str | None
    started: float
    cuts: int | None = None  # the id of the list of batches, if those are split on failure and the items are rows
    sample_of: int | None = None  # how many items the source has, if only the first run
    sample_is: Certainty = "exact"
    fields: list[str] = []  # all that `ItemSource.check_item` met
    result_type: OutputType | None = None  # format 1 did not store it
    # An item's serial number is its index in the step's first fan-out. If the step has read its source again since:
    lineage: int | None = None  # the id of that first one
    first_serial: int = 0  # of the items that are new in this one
    carry: Carry = "nothing"  # for the items that are appended to it
    parts: int | None = None  # the id of the list of the files whose records the items are
    sink: str | None = None  # the name of the one that has all its results
    borrowed: bool = False  # its item log is a list of the run that others read too
    # Of a stream:
    once: bool = False  # its source is a pipe or a generator
    sealed: bool = True  # secrets are looked for in its records
    found: int | None = None  # the id of the list of [start, stop] pairs of the items that were found, and not read


class CrashWatch(msgspec.Struct, array_like=True):
    open: bool = False  # items are running; found so at a resume, the owner has died
    place: list[int] = msgspec.field(default_factory=list)  # the first unfinished item, and how far it had come
    last_step: int = 0
    done: int = 0
    count: int = 0  # of crashes in a row at that place
    alone: int | None = None  # the suspect that is running
    nests: bool = False


class Tally(msgspec.Struct, omit_defaults=True):
    """What changes. It commits with the items' rows."""

    total: int  # of the items in its log so far
    closed: bool  # the log's end marker: no item will be added
    revision: int  # the round in which its results last changed, after it had given them
    considered: int  # the last round for which it is settled which items run again
    reading: bool = False  # it is a stream whose input has not ended
    found: int = 0  # of the total, those that items have added
    duplicates: int = 0  # records that the stream's latest reading has passed over, since their key was stored
    good_before: int | None = None  # how many had succeeded or been skipped when it last gave its results
    chosen_only: bool = False  # the user has picked them
    restarted_at: float = 0  # of those, until they have run: no result from before then is taken for them
    listed: bool = False  # the items to run are those in the table `chosen`
    crash: CrashWatch = msgspec.field(default_factory=CrashWatch)
    busy_seconds: float = 0  # summed over the items
    slowest: list[tuple[float, int]] = msgspec.field(default_factory=list)  # a heap of seconds and index
    counts: list[int] = msgspec.field(default_factory=lambda: [0] * len(State.NAMES))
    causes: list[Cause] = msgspec.field(default_factory=list)
    stop: bytes | None = None  # the packed error of the item that stopped it
    suspended: int = 0  # of the pending items, while the run is live
    blocked: int = 0  # likewise, by the limits of their `per` value
    # By index, the first batches whose result is a list of another length: how many rows, and how many results.
    uneven: dict[int, tuple[int, int]] = msgspec.field(default_factory=dict)
    # Of an outermost one, once it has ended: why the inner items of its successful items have failed.
    tolerated: list[Cause] = msgspec.field(default_factory=list)


class FanOut(msgspec.Struct):
    id: int
    shape: Shape
    tally: Tally

    @property
    def total(self) -> int:
        return self.tally.total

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
        return self.tally.total - sum(self.tally.counts)

    @property
    def has_work(self) -> bool:
        return self.tally.reading or self.pending > 0

    @property
    def causes(self) -> list[Cause]:
        """The commonest first."""
        return sorted((cause for cause in self.tally.causes if cause.count), key=lambda cause: -cause.count)

    def describe_causes(self, among: "Sequence[FanOut]" = ()) -> list[dict[str, Any]]:
        """`among` are all the fan-outs that share the numbers."""
        numbered = numbered_causes(among or [self])
        return [{"cause": number, **cause.describe()} for number, fanout, cause in numbered if fanout is self]


def numbered_causes(fanouts: Sequence[FanOut]) -> list[tuple[int, FanOut, Cause]]:
    """A number is never given to another cause, so `retry --cause 2` means the same after `retry --cause 1`."""
    free = count(1 + max((cause.number for fanout in fanouts for cause in fanout.tally.causes), default=0))
    return [(cause.number or next(free), fanout, cause) for fanout in fanouts for cause in fanout.causes]
