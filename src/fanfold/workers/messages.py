"""What passes between the coordinator and a worker. They share no disk, so files travel inside."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec

MOST_BYTES = 1 << 30  # of the files of one call, in each direction


def versions() -> str:
    return f"Fanfold {version('fanfold')} on Python {sys.version_info.major}.{sys.version_info.minor}"


class Content(NamedTuple):
    data: bytes
    mode: int


@dataclass(kw_only=True)
class Call:
    versions: str
    session: str  # calls of one session share what they open
    perform: Callable[..., Any]
    options: Any
    idempotency_key: str
    attempt: int
    timeout: float | None
    folder: str
    files: dict[str, Content | None] = field(default_factory=dict)  # by the coordinator's path; None is a folder
    paths: list[str] = field(default_factory=list)  # text that stands for one of them, or for a folder above some
    modules: dict[str, bytes] | None = None  # Python source, by its path from the function's folder


@dataclass(kw_only=True)
class Reply:
    output: Any = None
    failure: dict[str, Any] | None = None
    halt: str | None = None
    asked: list[tuple[str, tuple[Any, ...], dict[str, Any]]] = field(default_factory=list)  # of the context, in order
    files: dict[str, Content | None] = field(default_factory=dict)  # new or changed, by the coordinator's path
    made: dict[str, Content] = field(default_factory=dict)  # others that the output names, by the worker's path


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Options or an output, with `change` applied to each leaf."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **changed(msgspec.structs.asdict(value), change))
    if type(value) is dict:
        return {key: changed(member, change) for key, member in value.items()}
    return [changed(member, change) for member in value] if type(value) is list else change(value)
