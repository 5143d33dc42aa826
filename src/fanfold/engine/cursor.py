"""Where the walk stands within one item (or within the run itself), and which of its records still hold.

A step's address is its path, so replay is a look-up. Every retry, of a step or of the whole run, is a new *round*,
and each record carries one. A failure holds only in its own round. A success holds until its step is edited or a
step before it runs again; `floor`, the latest round met on the way here, is how the second is seen.
"""

import asyncio
from copy import copy
from typing import Any

from fanfold.engine.execution import Execution
from fanfold.engine.limits import Pace
from fanfold.errors import Failure
from fanfold.journal import FanOut, SecretChanged, State, StepRecord
from fanfold.plan import Expr, Step
from fanfold.values import Scope

MISSING: Any = object()
NO_RECORDS: dict[str, StepRecord] = {}


class Cursor:
    __slots__ = (
        "began",
        "depth",
        "detached",
        "fanout",
        "floor",
        "index",
        "isolated",
        "keeps_stale",
        "key",
        "last_effect",
        "outermost",
        "owner",
        "prefix",
        "records",
        "round",
        "run",
        "unsaved",
        "warned",
    )

    def __init__(
        self, run: Execution, round: int, owner: FanOut | None = None, *, outermost: int | None = None, depth: int = 0
    ) -> None:
        self.run = run
        self.round = round
        self.owner = owner
        self.fanout = owner.shape.address if owner else ""
        self.isolated = False
        self.outermost = outermost  # the index in the outermost fan-out, if that is not this one
        self.depth = depth  # of calls
        self.prefix = ""
        self.keeps_stale = False  # outside items, an effect is not repeated just because its inputs have changed
        self.unsaved: list[tuple[str, int, int, int, Any]] = []
        self.detached: list[asyncio.Task[None]] = []  # shared with its forks
        self.begin(0, 0, NO_RECORDS)

    def begin(self, key: int, index: int, records: dict[str, StepRecord], began: float = 0) -> None:
        self.began = began
        self.key = key
        self.index = index
        self.records = records
        self.floor = 0
        self.warned = False
        self.last_effect: tuple[str, Any] = ("", MISSING)
        self.unsaved.clear()

    def fork(self) -> "Cursor":
        self.save()
        branch = copy(self)
        branch.unsaved = []
        return branch

    def join(self, branch: "Cursor") -> None:
        branch.save()
        self.floor = max(self.floor, branch.floor)
        self.warned |= branch.warned

    async def await_detached(self) -> None:
        self.save()
        while self.detached:
            await self.detached[0]
            del self.detached[0]

    async def end_detached(self) -> None:
        for child in self.detached:
            child.cancel()
        await asyncio.gather(*self.detached, return_exceptions=True)
        self.detached.clear()

    def address(self, path: str) -> str:
        return f"{self.fanout}[{self.index}].{path}" if self.fanout else path

    @property
    def outermost_index(self) -> int | None:
        return self.index if self.outermost is None and self.fanout else self.outermost

    def log(self, level: str, path: str, text: str) -> None:
        self.run.journal.log(level, self.address(path), self.outermost_index, text)

    async def keep_pace(self, step: Step, rate: Expr, scope: Scope) -> None:
        paces = self.run.paces
        if id(step) not in paces:
            paces[id(step)] = Pace(rate(scope), self.run.last_active)
        self.save()
        await paces[id(step)].wait()

    def recall(self, path: str, digest: int, *, effect: bool = False) -> Any:
        """What the step gave, or MISSING if it has to run. Raises its failure if that is what it gave."""
        if (record := self.records.get(path)) is None:
            return MISSING
        failed = record.state == State.FAILED
        if record.round < self.floor or record.digest != digest:
            if failed or not (effect and self.keeps_stale):
                return MISSING
            self.run.stale.append(path)
        if failed and record.round < self.round:
            return MISSING
        self.floor = max(self.floor, record.round)
        value = self.run.journal.codec.unpack(record.value)
        if failed:
            raise _restore(value)
        return value

    def note(self, path: str, digest: int, value: Any, state: int = State.SUCCESS) -> None:
        """Remember what a step gave. It is written only if the item goes on to wait for something."""
        if self.floor < self.round:
            self.floor = self.round
        self.unsaved.append((path, state, self.floor, digest, value))

    def note_failure(self, path: str, digest: int, failure: Failure) -> None:
        self.note(path, digest, failure.fields(), State.FAILED)

    def decide(self, path: str, digest: int, expr: Expr, scope: Scope) -> Any:
        """The expression's value, worked out once however often the item is walked."""
        if self.records:
            try:
                if (value := self.recall(path, digest)) is not MISSING:
                    return value
            except SecretChanged:  # only the expression knows if it meant the secret or just held its text
                return expr(scope)
        try:
            value = expr(scope)
        except Failure as failure:
            self.note_failure(path, digest, failure)
            raise
        self.note(path, digest, value)
        return value

    def recall_marker(self, path: str) -> Any:
        """A marker holds for one round, and has no bearing on the steps after it."""
        record = self.records.get(path)
        if record is None or record.round < max(self.round, self.floor):
            return MISSING
        return self.run.journal.codec.unpack(record.value)

    def mark(self, path: str, value: Any) -> None:
        self.unsaved.append((path, State.SUCCESS, max(self.round, self.floor), 0, value))

    def settle(self, path: str, condition: Expr, scope: Scope) -> bool:
        """Whether the condition holds, asked once in each round."""
        if (holds := self.recall_marker(path)) is MISSING:
            self.mark(path, holds := bool(condition(scope)))
        return bool(holds)

    def record(self, path: str, digest: int, output: Any) -> Any:
        """Write an effect's output, and give it back as a replay would."""
        journal = self.run.journal
        packed = journal.codec.pack(output)
        output = journal.codec.unpack(packed)
        self.floor = max(self.floor, self.round)
        journal.end_step(self.key, path, State.SUCCESS, self.floor, digest, packed)
        self.last_effect = (path, output)
        return output

    def save(self) -> None:
        """Call before any wait: a commit may come then, and must not hold an effect without what led to it."""
        if self.unsaved:
            journal = self.run.journal
            unsaved, self.unsaved = self.unsaved, []
            for path, state, round, digest, value in unsaved:
                journal.end_step(self.key, path, state, round, digest, journal.codec.pack(value))


def _restore(fields: dict[str, Any]) -> Failure:
    failure = Failure(**{name: value for name, value in fields.items() if name != "throttled"})
    failure.logged = True
    return failure
