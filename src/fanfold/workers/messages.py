"""What passes between the coordinator and a worker. They share no disk, so files travel inside."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

MOST_BYTES = 1 << 30  # of the files of one call, in each direction

Request = tuple[str, tuple[Any, ...], dict[str, Any]]  # a method of the context, with its arguments


@cache
def versions() -> str:
    return f"Fanfold {version('fanfold')} on Python {sys.version_info.major}.{sys.version_info.minor}"


def mismatch(worker: str, theirs: str, ours: str) -> str:
    return f"{worker} has {theirs}, and this is {ours}. Install the same on both."


def landmarks() -> dict[str, str]:
    """What a format may write into a command that differs from one machine to the next."""
    return {
        "python": sys.executable,
        "scripts": os.path.dirname(sys.executable),
        "fanfold": str(Path(__file__).parents[1]),
        "path": os.environ.get("PATH", os.defpath),
    }


class Content(NamedTuple):
    data: bytes
    mode: int
    modified_ns: int

    @classmethod
    def of(cls, path: Path) -> "Content":
        status = path.stat()
        return cls(path.read_bytes(), status.st_mode & 0o777, status.st_mtime_ns)


class Code(NamedTuple):
    function: str | bytes  # its name, or its pickle
    modules: dict[str, bytes]  # the user's source files, by their paths from a folder on `sys.path`


@dataclass(kw_only=True)
class Call:
    session: str  # calls of one session share what they open
    perform: Callable[..., Any]
    options: Any
    idempotency_key: str
    attempt: int
    timeout: float | None
    folder: str
    files: dict[str, Content | None] = field(default_factory=dict)  # by the coordinator's path; None is a folder
    paths: list[str] = field(default_factory=list)  # text that stands for one of them, or for a folder above some
    landmarks: dict[str, str] = field(default_factory=dict)  # those of the coordinator that the options hold
    code_id: str | None = None
    code: Code | None = None  # if it is large, only once a worker has asked for it


@dataclass(kw_only=True)
class Reply:
    id: bytes = field(default_factory=lambda: os.urandom(8))  # Dask may run one call twice
    output: Any = None
    failure: dict[str, Any] | None = None
    halt: str | None = None
    needs_code: bool = False  # and so nothing was done
    asked: list[Request] = field(default_factory=list)
    files: dict[str, Content | None] = field(default_factory=dict)  # new or changed, by the coordinator's path
    removed: list[str] = field(default_factory=list)
    made: dict[str, Content] = field(default_factory=dict)  # others that the output names, by the worker's path


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Options or an output, with `change` applied to each leaf."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **changed(msgspec.structs.asdict(value), change))
    if type(value) is dict:
        return {key: changed(member, change) for key, member in value.items()}
    return [changed(member, change) for member in value] if type(value) is list else change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    changed(value, found.append)
    return found
