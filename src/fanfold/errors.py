"""Everything that Fanfold raises on purpose. A message says where, what, and what to do."""

import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any, Literal, NamedTuple, Self


class Position(NamedTuple):
    file: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Located(str):
    """Text from a workflow file, which knows where it was written."""

    at: Position


class FanfoldError(Exception):
    def __init__(self, message: str, at: Position | None = None) -> None:
        super().__init__(f"{at}: {message}" if at and at.file else message)
        self.reason, self.at = message, at


class UsageError(FanfoldError):
    """A command or call that cannot be carried out as asked."""


class NotFound(UsageError):
    """There is no such workflow, run or part of a run."""


class WorkflowError(UsageError):
    """A workflow that is refused before anything runs."""


class BusyError(FanfoldError):
    """Another live process owns the run."""


class JournalError(FanfoldError):
    """The run's records cannot be read or written. It interrupts the run and fails no item."""


class Halt(FanfoldError):
    """No item can get anywhere until the user acts. It interrupts the run and fails no item."""

    run: Any = None  # the `Run`, once it is raised to the program that has started that


class InputNeeded(Halt):
    """A stream's input has not ended, and the command that took the run up does not give it."""


class InputChanged(Halt):
    """A stream's source is read again, and it cannot be told which of its records are new."""


class OverBudget(Halt):
    """Raised before anything is spent."""

    def __init__(self, message: str, unit: str | None = None) -> None:
        super().__init__(message)
        self.unit = unit  # the counter of the run's usage that the budget is for


# What a failure says of the service, when it is not the item's own.
Trouble = Literal[
    "throttled",  # it did nothing, and asks to be called less often
    "unreachable",  # the request has not arrived
    "unavailable",  # it is down, or the connection broke: the request may have arrived
    "denied",  # it refuses the caller, for its credentials or its credit
    "rejected",  # it refuses the request. If it does so to many with one message, the step is at fault
    "unstorable",  # the work was done, and its result is lost
]


class Failure(FanfoldError):
    """An attempt failed. Failures with the same step, `kind`, `status` and wording share a cause."""

    def __init__(
        self,
        message: str,
        at: Position | None = None,
        *,
        kind: str = "error",
        status: int | str | None = None,
        retryable: bool = True,
        retry_after: float | None = None,
        trouble: Trouble | None = None,
        output: Any = None,
    ) -> None:
        super().__init__(message, at)
        self.kind = kind
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.trouble = trouble
        self.output = output
        self.step = ""  # the engine names the innermost step that failed
        self.logged = False
        self.causes: list[Any] = []  # of its items, if the step is a fan-out
        self.replayed = False  # it comes from a checkpoint
        # `causes` if it is a fan-out, `item` if one item stopped that, `handler` if the handler failed too
        self.details: dict[str, Any] = {}

    @property
    def concerns_item(self) -> bool:
        """Whether another item might have fared better."""
        return self.trouble in (None, "rejected", "unstorable") and self.kind not in ("secret", "install")

    def unstorable(self) -> Self:
        self.trouble = "unstorable"
        return self

    def fields(self) -> dict[str, Any]:
        """The arguments that make it again, in another process or after a crash."""
        names = ("kind", "status", "retryable", "retry_after", "trouble", "output")
        return {"message": str(self), **{name: getattr(self, name) for name in names}}

    def describe(self) -> dict[str, Any]:
        """What a handler sees as `error`."""
        own = {"message": str(self), "step": self.step, "kind": self.kind, "status": self.status}
        return {**own, "output": self.output, "causes": [], **self.details}


class DataError(Failure):
    """A value that cannot be computed, stored or spliced. Trying again would not help."""

    def __init__(self, message: str, at: Position | None = None, *, kind: str = "value") -> None:
        super().__init__(message, at, kind=kind, retryable=False)


class SourceError(DataError):
    """A source that cannot be read as items."""

    def __init__(self, message: str, at: Position | None = None) -> None:
        super().__init__(message, at, kind="source")


def timed_out(seconds: float) -> Failure:
    return Failure(f"timed out after {seconds:g}s", kind="timeout")


def suggest(name: object, known: Iterable[object], what: str = "names") -> str:
    """The sentence that follows 'unknown X': the nearest valid name, or else the valid ones."""
    import difflib

    names = {str(each).lower(): str(each) for each in known}
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    if not names:
        return f"There are no {what} here."
    listed = sorted(names.values())
    return f"Valid {what}: {', '.join(listed[:25])}{', ...' if len(listed) > 25 else ''}."


def install_command(package: str) -> str:
    import shlex

    # Another `pip` on the PATH would not have this Fanfold, and would fetch a package of that name.
    return shlex.join([sys.executable, "-m", "pip", "install", package])


def require(module: str, extra: str) -> Any:
    """Import a driver that only an extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise DataError(f"{error}. Install it with: {install_command(f'fanfold[{extra}]')}", kind="install") from None
