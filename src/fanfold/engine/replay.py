"""Checkpoints: recording them, and deciding whether one stands. No other module decides that.

A resume walks the plan again from the top, and looks each step up by its path. A checkpoint holds a digest of its step
and one of the values that it read, and stands while both are the same. Three rules are added to that:

- Every retry, of the run or of a step, begins a new *round*, in which earlier failures are discarded.
- An effect does not run again for a changed value unless its request has changed too.
- An effect that follows one that ran again may depend on it through a file. It is *stale*, and the user has to choose.
  Outside items, an effect that has changed is only ever stale.
"""

import asyncio
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from msgspec import Struct

from fanfold.engine.execution import Execution
from fanfold.engine.unwinding import Stale
from fanfold.errors import DataError, Failure, JournalError
from fanfold.journal import NOTHING, Checkpoint, Checkpoints, FanOut, Journal, Part, Standing, State
from fanfold.journal.identities import serial_of
from fanfold.journal.records import Carry
from fanfold.plan import Each, Expr, ScopePath, Step, has_effects, steps_in
from fanfold.templates import find_field
from fanfold.values import Scope

if TYPE_CHECKING:
    from fanfold.engine.quotas import Quota

MISSING: Any = object()
NO_CHECKPOINTS: Checkpoints = {}
_NO_EFFECT = ("", MISSING)
_NOTHING_READ = 1  # a digest of 0 is one that format 1 did not store
_TRAIL = 1 << 32
CALL_MARK = "#"  # in the path of a call that a function has made, between its name and the digest of its arguments


class Rerun(Struct, frozen=True):
    """An effect that has run again, or a fan-out whose results have changed."""

    round: int
    path: str
    is_fanout: bool


class Horizon(NamedTuple):
    round: int  # of the retry or the attempt that is going on
    failures_from: int  # those of earlier rounds are discarded
    successes_from: int = 0


class ReplayState:
    """Where the walk stands within one item, or within the run itself. A lane uses one for item after item."""

    __slots__ = (
        *("began", "cancelling", "checkpoints", "depth", "detached", "fanout", "horizon", "index", "isolated", "key"),
        *("last_effect", "latest", "outermost", "pinned", "prefix", "recording", "release_slot", "renamed", "run"),
        *("found", "restarted_at"),
        *("hold_value", "per", "quota", "tolerant", "unwritten", "warned", "_rejected", "_reruns", "_start", "_trail"),
    )

    def __init__(self, run: Execution, parent: "ReplayState | None" = None, fanout: FanOut | None = None) -> None:
        self.run, self.fanout = run, fanout
        round = parent.horizon.round if parent else run.round
        self.horizon: Horizon = Horizon(round, round)
        self.outermost: int | None = parent.outermost_index if parent else None  # the index in the outermost fan-out
        self.depth: int = parent.depth if parent else 0  # of calls
        self.cancelling: bool = parent.cancelling if parent else run.cancelled  # nothing new may start
        self.prefix = ""  # of the paths within a call or a pass
        self.renamed: tuple[str, str] | None = None  # a prefix, and what stands for it in idempotency keys
        self.isolated = False
        self.pinned = 0  # steps around this point that cannot be left and entered again, such as a lock's
        self.recording = True  # without an effect or a wait, an item is never resumed half way
        # From the enclosing fan-outs: the `per` value, the quota, and whether failures are expected.
        self.per: str | None = parent.per if parent else None
        self.quota: Quota | None = parent.quota if parent else None
        self.tolerant: bool = parent.tolerant if parent else False
        # When the user rejected the results of this item, or of one around it; else 0.
        self.restarted_at: float = max(parent.restarted_at, fanout.tally.restarted_at) if parent and fanout else 0
        self.hold_value: Callable[[float], None] | None = None  # keeps the other items of its `per` value from starting
        self.release_slot: Callable[[], None] | None = None
        self.detached: list[asyncio.Task[None]] = []  # shared with its forks
        self.unwritten: list[tuple[str, int, int, int, int, Any, Any]] = []
        inherited = parent._reruns if parent and parent.fanout else {}
        self._start: tuple[int, Mapping[str, Rerun]] = (parent.trail() if parent else run.inputs_digest, inherited)
        self.begin(0, 0, NO_CHECKPOINTS)

    def begin(self, key: int, index: int, checkpoints: Checkpoints, began: float = 0) -> None:
        self.key, self.index, self.checkpoints, self.began = key, index, checkpoints, began
        self.warned = False
        self.found: list[Any] = []  # the items that it adds to its fan-out; shared with its forks
        if self.recording:
            self._trail, self._reruns = self._start  # the first is a checksum of all outputs so far
            self.latest = 0  # the round of the newest outcome so far
            self.last_effect: tuple[str, Any] = _NO_EFFECT  # its path and its output
            self._rejected: tuple[Collection[str], int] | None = None
            self.unwritten.clear()

    def reload(self) -> None:
        """Before steps are walked a second time."""
        self.flush()
        self.checkpoints = self.checkpoints or {}  # never the shared empty one
        self.checkpoints.update(self.run.journal.checkpoints(self.key, self.prefix))

    def fork(self) -> "ReplayState":
        self.flush()
        branch = self._copy()
        branch.unwritten = []
        return branch

    def for_call(self, path: str, checkpoints: Checkpoints) -> "ReplayState":
        """For a call that a function makes. All that it reads is in its path, so no other can make it stale."""
        call = self._copy()
        call.prefix, call.checkpoints, call.unwritten, call.detached, call._reruns = path, checkpoints, [], [], {}
        return call

    def _copy(self) -> "ReplayState":
        """Several times quicker than `copy.copy`."""
        copy = ReplayState.__new__(ReplayState)
        any(map(setattr, repeat(copy), self.__slots__, _slots_of(self)))
        return copy

    def join(self, branch: "ReplayState") -> None:
        self._trail = crc32(branch.trail().to_bytes(8), self.trail())
        self._reruns = {**self._reruns, **branch._reruns}
        self.latest = max(self.latest, branch.latest)
        self.warned |= branch.warned

    # Addresses

    def address(self, path: str) -> str:
        return f"{self.fanout.shape.address}[{self.index}].{path}" if self.fanout else path

    def identity(self, path: str) -> str:
        """Its address, with nothing in it that depends on where an item stands in its source."""
        if not self.fanout:
            return path
        path = path.replace(*self.renamed, 1) if self.renamed else path
        return f"{self.fanout.shape.identity}[{serial_of(self.run.journal, self.fanout, self.index)}].{path}"

    @property
    def outermost_index(self) -> int | None:
        return self.index if self.outermost is None and self.fanout else self.outermost

    def log(self, level: str, path: str, text: str) -> None:
        self.run.journal.log(level, self.address(path), self.outermost_index, text)

    # Steps without effects

    def decide(self, path: str, part: int, step: Step, expr: Expr, scope: Scope) -> Any:
        """The expression's value, worked out once however often the item is walked."""
        if self.checkpoints:
            try:
                if (value := self.recall(path, part, step, scope)) is not MISSING:
                    return value
            except JournalError:  # it held a secret that has changed or gone. The expression knows what it meant
                pass
        if not self.recording:
            return expr(scope)
        read = _values_read(step, scope)
        try:
            value = expr(scope)
        except Failure as failure:
            self._note(path, part, State.FAILED, step, read, failure.fields())
            raise
        self._note(path, part, State.SUCCESS, step, read, value)
        return value

    def recall(self, path: str, part: int, step: Step, scope: Scope) -> Any:
        """What the step gave, or MISSING if it has to run. Raises its failure if that is what it gave."""
        checkpoint = self._in_force(path, part)
        if checkpoint is None or self._edited(checkpoint, step) or self._reads_changed(checkpoint, step, scope):
            return MISSING
        return self._replay(checkpoint, part)

    def note_failure(self, path: str, part: int, step: Step, scope: Scope, failure: Failure) -> None:
        self._note(path, part, State.FAILED, step, _values_read(step, scope), failure.fields())

    # Markers, which say how far a round has got

    def recall_marker(self, path: str, part: int) -> Any:
        checkpoint = self._in_force(path, part)
        if checkpoint is None or checkpoint.round < self.horizon.failures_from:
            return MISSING
        return self.run.journal.codec.unpack(checkpoint.value)

    def mark(self, path: str, part: int, value: Any, state: int = State.SUCCESS) -> None:
        if self.recording:
            self.unwritten.append((path, part, state, self.run.journal.round, 0, MISSING, value))
            self.run.unwritten.add(self)

    def skips(self, condition: Expr, scope: Scope) -> bool:
        """Whether the item is skipped, asked once in each round."""
        if not self.checkpoints or (holds := self.recall_marker(self.prefix, Part.SKIP)) is MISSING:
            self.mark(self.prefix, Part.SKIP, holds := bool(condition(scope)))
        return bool(holds)

    def begin_attempt(self, round: int, *, afresh: bool) -> None:
        self.horizon = Horizon(max(round, self.horizon.round), round, round if afresh else self.horizon.successes_from)

    def begin_handler(self) -> None:
        """A handler belongs to the outcome that it follows, so it runs again after a newer one."""
        self.horizon = self.horizon._replace(successes_from=max(self.horizon.successes_from, self.latest))

    def recall_allowed(self, path: str) -> bool:
        """A failure that was allowed is settled, and is not discarded."""
        if checkpoint := self._in_force(path, Part.ALLOWED):
            self.horizon = self.horizon._replace(failures_from=self.run.journal.codec.unpack(checkpoint.value))
        return checkpoint is not None

    def settle_failure(self, path: str, failures_from: int | None) -> None:
        """None if the step's outcome is no allowed failure any more."""
        self.mark(path, Part.ALLOWED, failures_from, Standing.VOID if failures_from is None else State.SUCCESS)
        if self.run.has_effects:  # or the item could fail before another effect has it written
            self.flush()

    def rejected_before(self) -> Checkpoint | None:
        """The item's verdict of an earlier round, if that was that it does not meet `succeeds_when`."""
        verdict = self._in_force(self.prefix, Part.VERDICT)
        earlier = verdict and verdict.round < self.horizon.failures_from and not self._rejected
        return verdict if earlier and verdict and not self.run.journal.codec.unpack(verdict.value) else None

    def walk_again(self, rejected: Collection[str], verdict: Checkpoint) -> None:
        """From the item's start, without what these effects gave up to that verdict."""
        self.reload()
        self.begin(self.key, self.index, self.checkpoints, self.began)
        self._rejected = {self.prefix + path for path in rejected}, verdict.round
        self.run.journal.new_round()

    # Effects

    def recall_effect(self, path: str, step: Step, scope: Scope, request: Callable[[], tuple[int, bool]]) -> Any:
        """As `recall`. `request` gives its digest today, and whether it is made with the time or random numbers."""
        checkpoint = self._in_force(path, Part.OUTPUT)
        if checkpoint is None or self._is_rejected(path, checkpoint):
            return MISSING
        changed, in_doubt = self._edited(checkpoint, step), False
        if not changed and self._reads_changed(checkpoint, step, scope):
            digest, varies = request()
            changed = digest != checkpoint.request
            in_doubt = changed and (not checkpoint.reads or (varies and step.reads is None))
        if checkpoint.state == State.FAILED:
            if changed:
                return MISSING
        elif (changed and self.fanout and not in_doubt) or (
            (cause := path if changed else self._overtaken_by(checkpoint, [step])) and not self._keeps(path, cause)
        ):
            return MISSING
        elif cause and self.run.stale_effects == "keep":
            self._renew(path, Part.OUTPUT, checkpoint, step, scope, request()[0])
        if checkpoint.state == Standing.REPEATED:
            self._ran_again(step, Rerun(checkpoint.round, path, is_fanout=False))
        self.latest = max(self.latest, checkpoint.round)
        self.last_effect = path, self._replay(checkpoint)
        if found := self.checkpoints.get((path, Part.FOUND)):
            self.found += self.run.journal.codec.unpack(found.value)
        if warned := self.checkpoints.get((path, Part.WARNED)):
            self.warned |= self.run.journal.codec.unpack(warned.value)
        return self.last_effect[1]

    def repeats_request(self, path: str, step: Step, request: int) -> bool:
        """Whether this very request has succeeded for the item, and so is made again only for a new outcome."""
        earlier = self.checkpoints.get((path, Part.OUTPUT))
        if earlier is None or earlier.state == State.FAILED:
            return False
        return earlier.request == request and not self._edited(earlier, step)

    def reads_digest(self, step: Step, scope: Scope) -> int:
        """Before an effect starts. What led to it is written now, so that no commit holds the one without the other."""
        if self.unwritten:
            self.flush()
        return self._digest(_values_read(step, scope))

    def record_effect(
        self, path: str, step: Step, reads: int, request: int, output: Any, found: Sequence[Any], warned: bool = False
    ) -> Any:
        """Write its output and the items that it has found, and give the output back as a replay would."""
        journal, state = self.run.journal, State.SUCCESS
        try:
            packed = journal.codec.pack(output)
        except DataError as error:
            raise error.unstorable() from None
        earlier = self.checkpoints.get((path, Part.OUTPUT)) if self.checkpoints else None
        if found or (earlier and (path, Part.FOUND) in self.checkpoints):
            if not self.fanout:
                raise DataError("current().add adds an item to a fan-out, and this step is in none.", step.at)
            self._write(path, Part.FOUND, State.SUCCESS, journal.round, 0, 0, 0, journal.codec.pack(found))
            self.found += found
        if warned or (earlier and (path, Part.WARNED) in self.checkpoints):
            self._write(path, Part.WARNED, State.SUCCESS, journal.round, 0, 0, 0, journal.codec.pack(warned))
            self.warned |= warned
        if earlier and earlier.round >= self.horizon.successes_from:
            state = Standing.REPEATED
            self.run.repeated += earlier.state != State.FAILED
            self._ran_again(step, Rerun(journal.round, path, is_fanout=False))
        self.latest = journal.round
        self._write(path, Part.OUTPUT, state, journal.round, step.digest ^ step.version, reads, request, packed)
        self.last_effect = path, journal.codec.unpack(packed)
        return self.last_effect[1]

    def record_failure(self, path: str, step: Step, reads: int, request: int, failure: Failure) -> None:
        self.latest, packed = self.run.journal.round, self.run.journal.codec.pack(failure.fields())
        self._write(path, Part.OUTPUT, State.FAILED, self.latest, step.digest ^ step.version, reads, request, packed)

    def recall_token(self, path: str, step: Step, scope: Scope) -> Any:
        """What the step's task left when it suspended; None if it has not."""
        checkpoint = self._in_force(path, Part.TOKEN)
        if checkpoint is None or self._edited(checkpoint, step) or self._reads_changed(checkpoint, step, scope):
            return None
        return self.run.journal.codec.unpack(checkpoint.value)

    def last_token(self, path: str) -> Any:
        """Whether or not it still stands."""
        checkpoint = self.checkpoints.get((path, Part.TOKEN))
        return self.run.journal.codec.unpack(checkpoint.value) if checkpoint else None

    def has_failed_so(self, failure: Failure) -> bool:
        """Whether the item had this failure before the run was taken up."""
        unpack = self.run.journal.codec.unpack
        earlier = (unpack(each.value) for each in self.checkpoints.values() if each.state == State.FAILED)
        return any((fields["kind"], fields["status"]) == (failure.kind, failure.status) for fields in earlier)

    def was_suspended(self) -> bool:
        return any(part == Part.TOKEN and each.state != Standing.VOID for (_, part), each in self.checkpoints.items())

    def record_token(self, path: str, step: Step, reads: int, token: Any) -> None:
        """None once the attempt has ended."""
        journal, state = self.run.journal, Standing.VOID if token is None else State.SUCCESS
        self._write(
            path, Part.TOKEN, state, journal.round, step.digest ^ step.version, reads, 0, journal.codec.pack(token)
        )
        if token is None:
            self.checkpoints.pop((path, Part.TOKEN), None)

    # Fan-outs

    def recall_fanout(self, path: str, step: Step, each: Each, scope: Scope) -> tuple[FanOut | None, Carry | None]:
        """Its earlier fan-out, and what of that is kept if the source has to be read again."""
        if (checkpoint := self.checkpoints.get((path, Part.FANOUT))) is None:
            return None, "nothing"
        journal = self.run.journal
        fanout = journal.fanout(journal.codec.unpack(checkpoint.value))
        if not self._in_force(path, Part.FANOUT):
            return fanout, "nothing"
        if fanout.shape.sample_of is not None and not self.run.settings.sample:  # the run goes on with all items
            return fanout, "checkpoints" if has_effects(each) else "nothing"
        changed = self._edited(checkpoint, step) or self._reads_changed(checkpoint, step, scope)
        follows = self._overtaken_by(checkpoint, [])
        if not has_effects(each):
            return fanout, "nothing" if changed or follows else None
        unread = self._overtaken_by(checkpoint, [step, *steps_in(each)], fanouts_too=True)
        cause = (fanout.success and unread) if self.fanout else path if changed else follows
        if cause and not self._keeps(path, cause):
            return fanout, "nothing" if unread else "checkpoints"
        if changed and self.fanout:
            return fanout, "checkpoints" if self.run.stale_effects == "rerun" else "rows"
        if cause and self.run.stale_effects == "keep":
            self._renew(path, Part.FANOUT, checkpoint, step, scope, 0)
        self.latest = max(self.latest, checkpoint.round)
        return fanout, None

    def record_fanout(self, path: str, step: Step, scope: Scope, fanout: FanOut) -> None:
        journal = self.run.journal
        self.latest, reads = journal.round, self.reads_digest(step, scope)
        self._write(
            path,
            Part.FANOUT,
            State.SUCCESS,
            self.latest,
            step.digest ^ step.version,
            reads,
            0,
            journal.codec.pack(fanout.id),
        )

    def pass_fanout(self, path: str, step: Step, fanout: FanOut) -> None:
        """It has ended, and the steps after it work on its results."""
        revision = fanout.tally.revision
        self._trail = crc32(b"%d %d" % (fanout.id, revision), self.trail())
        if revision:
            self.latest = max(self.latest, revision)
            self._ran_again(step, Rerun(revision, path, is_fanout=True))

    # Writing

    def trail(self) -> int:
        """What a step is taken to read if it does not say: every output before it."""
        self.flush()
        return self._trail

    def rewind(self, trail: int) -> None:
        self.flush()
        self._trail = trail

    def flush(self) -> None:
        """Steps without effects are written only once an effect or a commit follows them."""
        unwritten, codec = self.unwritten, self.run.journal.codec
        written = 0
        try:
            for path, part, state, round, step, read, value in unwritten:
                written += 1
                if read is MISSING:
                    self._write(path, part, state, round, step, 0, 0, codec.pack(value))
                else:
                    self._write(path, part, state, round, step, self._digest(read), 0, codec.pack_private(value))
        finally:
            del unwritten[:written]

    def flush_for_commit(self) -> None:
        """A value that cannot be stored is left to fail the item's next effect."""
        waiting = self.unwritten.copy()
        try:
            self.flush()
        except DataError:
            self.unwritten.insert(0, waiting[-len(self.unwritten) - 1])

    def _note(self, path: str, part: int, state: int, step: Step, read: list[Any] | None, value: Any) -> None:
        if self.recording:
            round = self.run.journal.round
            self.latest = self.latest if value is None else round
            self.unwritten.append((path, part, state, round, step.digest ^ step.version, read, value))
            self.run.unwritten.add(self)

    def _write(
        self, path: str, part: int, state: int, round: int, step: int, reads: int, request: int, value: bytes
    ) -> None:
        self.run.journal.add_checkpoint(self.key, path, part, state, round, step, reads, request, value)
        if part <= Part.UNTIL and state != State.FAILED and value != NOTHING:
            self._trail = crc32(value, self._trail)

    def _renew(self, path: str, part: int, old: Checkpoint, step: Step, scope: Scope, request: int) -> None:
        """As if it had been recorded now, so that it is stale no more."""
        journal, reads = self.run.journal, self.reads_digest(step, scope)
        journal.add_checkpoint(
            self.key, path, part, State.SUCCESS, journal.round, step.digest ^ step.version, reads, request, old.value
        )

    def _digest(self, read: list[Any] | None) -> int:
        return self._trail | _TRAIL if read is None else self.run.journal.digest(read) if read else _NOTHING_READ

    # Deciding

    def _in_force(self, path: str, part: int) -> Checkpoint | None:
        checkpoint = self.checkpoints.get((path, part))
        if checkpoint is None or checkpoint.state == Standing.VOID or checkpoint.round < self.horizon.successes_from:
            return None
        return (
            None if checkpoint.state == State.FAILED and checkpoint.round < self.horizon.failures_from else checkpoint
        )

    def _edited(self, checkpoint: Checkpoint, step: Step) -> bool:
        if checkpoint.round >= self.run.round or checkpoint.step == (today := step.digest ^ step.version):
            return False  # a bare resume sees no edit, not even of the code that it has to load anew
        migrated = not checkpoint.reads and (checkpoint.step == step.digest or today in self.run.migrated_digests)
        return not migrated

    def _reads_changed(self, checkpoint: Checkpoint, step: Step, scope: Scope) -> bool:
        if not checkpoint.reads:
            return checkpoint.round < self.latest and (step.reads is None or bool(step.reads.paths))
        if checkpoint.round >= max(self.horizon.round, self.latest):
            return False
        return checkpoint.reads != self.reads_digest(step, scope)

    def _is_rejected(self, path: str, checkpoint: Checkpoint) -> bool:
        if self._rejected is None:
            return False
        paths, round = self._rejected
        return checkpoint.round <= round and _is_among(path, paths)

    def _overtaken_by(self, checkpoint: Checkpoint, readers: list[Step], *, fanouts_too: bool = False) -> str | None:
        """The path of something before it that has run again since, and that none of these steps reads."""
        newer = {name: rerun for name, rerun in self._reruns.items() if rerun.round > checkpoint.round}
        if not newer:
            return None
        read = {
            path[1]
            for step in readers
            if step.reads
            for path in step.reads.paths
            if path[:1] == ("steps",) and path[1:]
        }
        for name, rerun in newer.items():
            is_read = name in read or rerun.path.partition(".")[0] in read
            if not is_read or (rerun.is_fanout and not (self.fanout or fanouts_too)):
                return rerun.path
        return None

    def _keeps(self, path: str, cause: str) -> bool:
        """Whether the output of a stale step is used all the same."""
        if self.run.stale_effects is None:
            if self.fanout:
                raise Stale(path, cause)
            self.run.stale.append(path)
        return self.run.stale_effects != "rerun"

    def _ran_again(self, step: Step, rerun: Rerun) -> None:
        if step.name not in self._reruns or self._reruns[step.name].round <= rerun.round:
            self._reruns = {**self._reruns, step.name: rerun}

    def _replay(self, checkpoint: Checkpoint, part: int = Part.OUTPUT) -> Any:
        value = self.run.journal.codec.unpack(checkpoint.value)
        if value is not None:
            self.latest = max(self.latest, checkpoint.round)
        if checkpoint.state == State.FAILED:
            raise _restored(value)
        if value is not None and part <= Part.UNTIL:
            self._trail = crc32(checkpoint.value, self.trail())
        return value


_slots_of = attrgetter(*ReplayState.__slots__)


def effects_done(
    journal: Journal, key: int, prefix: str, ids: Collection[str], rejected: Collection[str] = ()
) -> list[str]:
    """The names of the steps with these ids, and of functions' calls, that have succeeded under an item's prefix."""
    done = []
    for (path, part), checkpoint in journal.checkpoints(key, prefix).items():
        if part in (Part.OUTPUT, Part.FANOUT) and checkpoint.state not in (State.FAILED, Standing.VOID):
            name, is_call, _ = path.rpartition(".")[2].partition(CALL_MARK)
            if (is_call or name in ids) and not _is_among(path.removeprefix(prefix), rejected):
                done.append(name)
    return done


def unused_calls(checkpoints: Checkpoints, prefix: str, was_made: Callable[[str], bool]) -> int:
    """How many recorded calls of the function under this prefix it has not made this time."""
    return sum(
        part in (Part.OUTPUT, Part.FANOUT) and checkpoint.state not in (State.FAILED, Standing.VOID)
        for (path, part), checkpoint in checkpoints.items()
        if path.startswith(prefix) and path.count(CALL_MARK, len(prefix)) == 1 and not was_made(path)
    )


def recall_to_debug(checkpoints: Checkpoints, path: str, version: int) -> Checkpoint | None:
    """What a retry would replay of a function's call: a success, or a failure that it has caught."""
    checkpoint, allowed = checkpoints.get((path, Part.OUTPUT)), checkpoints.get((path, Part.ALLOWED))
    if checkpoint is None or checkpoint.step != version:
        return None
    return checkpoint if checkpoint.state != State.FAILED or (allowed and allowed.state == State.SUCCESS) else None


def _is_among(path: str, paths: Collection[str]) -> bool:
    from fanfold.plan.lineage import ANY_PASS

    return path in paths or re.sub(r"\[\d+\]", ANY_PASS, path) in paths


def _values_read(step: Step, scope: Scope) -> list[Any] | None:
    if step.reads is None:
        return None
    return [value_at(scope, path) for path in step.reads.paths] if step.reads.paths else []


def value_at(value: Any, path: ScopePath) -> Any:
    """As far along the path as there are maps. What is not there counts as null."""
    for name in path:
        if not isinstance(value, dict):
            break
        value = value.get(name if name in value else find_field(value, name))
    return dict(value) if len(path) == 1 and isinstance(value, dict) else value  # `steps` goes on changing


def _restored(fields: dict[str, Any]) -> Failure:
    failure = Failure(**{name: value for name, value in fields.items() if name != "throttled"})  # a field of format 1
    failure.logged = failure.replayed = True
    return failure
