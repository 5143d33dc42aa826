"""What loading finds in a workflow. A loader goes on after an obstacle, so that one report has them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import NamedTuple, Self

from fanfold.errors import Position, UsageError, WorkflowError

TRUST = "data used as code"


class Obstacle(NamedTuple):
    at: Position | None
    reason: str
    kind: str  # equal wherever the same thing is in the way, so that a report can count the files that it blocks

    def __str__(self) -> str:
        return f"{self.at}: {self.reason}" if self.at and self.at.file else self.reason


class Unsupported(WorkflowError):
    """An obstacle whose message names its step or value, and so cannot serve as its kind."""

    def __init__(self, message: str, at: Position | None, *, kind: str) -> None:
        super().__init__(message, at)
        self.kind = kind


class Findings:
    """As a context manager it raises `Refused` at its end, if an obstacle was collected or ends the block."""

    def __init__(self) -> None:
        self.obstacles: dict[Obstacle, None] = {}
        self.notices: dict[str, None] = {}
        self.needs_trust: dict[str, None] = {}  # the steps to give to --trust-data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, WorkflowError):
            self.add(error)
        elif error:
            return
        self.refuse_if_blocked()

    def refuse_if_blocked(self) -> None:
        if self.obstacles:
            raise Refused(self) from None

    @contextmanager
    def collecting(self, step: str | None = None) -> Iterator[None]:
        """An obstacle ends only this block. `step` is its name for --trust-data."""
        try:
            yield
        except WorkflowError as error:
            self.add(error, step)

    def add(self, error: WorkflowError, step: str | None = None) -> None:
        if isinstance(error, Refused):
            self.notices |= error.findings.notices
            self.needs_trust |= error.findings.needs_trust
        for obstacle in obstacles_in(error):
            if step and "--trust-data STEP" in obstacle.reason:
                self.needs_trust[step] = None
                reason = obstacle.reason.replace("--trust-data STEP", f"--trust-data {step}")
                obstacle = Obstacle(obstacle.at, reason, TRUST)
            self.obstacles[obstacle] = None

    def notice(self, at: Position, text: str) -> None:
        """Of something that does not stop a run."""
        self.notices[f"{at}: {text}"] = None

    def withdraw(self, at: Position, text: str) -> None:
        """A notice of what has turned out to be an obstacle."""
        self.notices.pop(f"{at}: {text}", None)


class Refused(WorkflowError):
    def __init__(self, findings: Findings) -> None:
        super().__init__("\n".join(map(str, findings.obstacles)))
        self.findings = findings


def obstacles_in(error: UsageError) -> list[Obstacle]:
    if isinstance(error, Refused):
        return list(error.findings.obstacles)
    kind = error.kind if isinstance(error, Unsupported) else error.reason.partition(". ")[0].removesuffix(".")
    return [Obstacle(error.at, error.reason, kind)]
