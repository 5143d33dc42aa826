"""What a running function and its run say to each other about a recorded call.

A step's body runs where it is called, since its arguments may be a client or `self`. So the function announces the
call, the run answers `Go` for each attempt and is told its outcome, and at last the run answers `Done` or `Failed`.
"""

from typing import Any

from msgspec import Struct

from fanfold.errors import Failure


class Declaration(Struct, frozen=True):
    """A step, with its options as their parsers read them."""

    name: str
    place: str = ""  # tells it from others of its name, and is the same wherever its project is
    version: int = 0
    retry: int = 0
    rate: float | None = None
    timeout: float | None = None
    quota: str | None = None
    cache: float | None = None  # the greatest age
    cache_version: Any = None


class Go(Struct, frozen=True):
    idempotency_key: str
    attempt: int
    timeout: float | None  # the function keeps to it
    context: Any = None  # the attempt's own, in the run's process


class Done(Struct, frozen=True):
    output: Any


class Failed(Struct, frozen=True):
    path: str
    failure: Failure


class Stop(Struct, frozen=True):
    """The function has to end: with this error, or else to be called again later."""

    error: Exception | None = None


Reply = Go | Done | Failed | Stop


class Unwound(BaseException):
    """Ends a function whose run is stopping or whose item is suspended. It is called again, and its steps replay."""
