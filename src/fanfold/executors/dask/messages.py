"""What passes between the coordinator and a worker. They share no disk, so files travel inside."""

import hashlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from fanfold.executors.dask.freight import Crate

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


def digest(path: str | Path, size: int = sys.maxsize) -> bytes:
    """Of a file's first `size` bytes."""
    summed = hashlib.sha256()
    with open(path, "rb") as file:
        while data := file.read(min(size, 1 << 20)):
            summed.update(data)
            size -= len(data)
    return summed.digest()


class Change(NamedTuple):
    """A file that a call wrote."""

    name: str  # of its pieces
    seen: bytes | None  # the digest of the copy that the call started with
    appended: bool  # then the pieces hold only what was added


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
    files: set[str] = field(default_factory=set)  # by the coordinator's paths, as all below
    folders: set[str] = field(default_factory=set)
    crate: Crate | None = None  # the files. Without it, the worker asks for them
    appends: set[str] = field(default_factory=set)  # files that the command adds to, which need not exist yet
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
    withdrawn: bool = False  # likewise, since the run is stopping
    asked: list[Request] = field(default_factory=list)
    files: dict[str, Change] = field(default_factory=dict)  # by the coordinator's path
    folders: list[str] = field(default_factory=list)
    removed: dict[str, bytes] = field(default_factory=dict)  # with the digests that they had
    made: dict[str, str] = field(default_factory=dict)  # others that the output names: worker's path to pieces' name
    crate: Crate | None = None  # the files, unless the coordinator has fetched them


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
