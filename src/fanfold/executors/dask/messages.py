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

from fanfold.executors.dask.file_transfer import Piece
from fanfold.values import File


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
        "fanfold": str(Path(__file__).parents[2]),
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
    """What travels once to each worker for a function."""

    function: bytes  # as `shipping.shipped` gives it
    max_items_per_worker: int | None
    modules: dict[str, bytes]  # the user's source files, by their paths from a folder on `sys.path`


@dataclass(kw_only=True)
class Inputs:
    """What a call needs of the coordinator's disk, by the coordinator's paths."""

    files: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    pieces: list[Piece] | None = None  # the files. Without them, the worker asks for them
    appends: set[str] = field(default_factory=set)  # files that the command adds to, which need not exist yet
    replaces: dict[str, tuple[int, int]] = field(default_factory=dict)  # older outputs, with their sizes and times
    paths: list[str] = field(default_factory=list)  # text that stands for one of them, or for a folder above some
    remote: dict[str, Any] = field(default_factory=dict)  # files in stores, by the folders that the text has for them
    landmarks: dict[str, str] = field(default_factory=dict)  # those of the coordinator that the options hold


@dataclass(kw_only=True)
class Outputs:
    """What a call did to its copy of that disk."""

    files: dict[str, Change] = field(default_factory=dict)  # by the coordinator's path
    folders: list[str] = field(default_factory=list)
    removed: dict[str, bytes] = field(default_factory=dict)  # with the digests that they had
    made: dict[str, str] = field(default_factory=dict)  # others that the output names: worker's path to pieces' name
    pieces: list[Piece] | None = None  # the files, unless they have gone ahead


class Call(msgspec.Struct, gc=False):
    id: int
    options: Any  # for a function, the list of its args and its kwargs
    idempotency_key: str
    attempt: int
    timeout: float | None
    inputs: Inputs | None = None


class Work(NamedTuple):
    """What the calls of a chunk have in common."""

    task: Callable[..., Any] | str  # a task's `perform`, or the id of a function's Code
    folder: str
    has_files: bool
    depth: int  # how many calls wait for each


class Chunk(NamedTuple):
    session: str  # chunks of one session share what they open
    work: Work
    calls: list[Call]


# A message from a chunk is the pickle of its kind, the id of a call, and these.
OUTCOME = 0  # output, failure's fields, Outputs
HALT = 1  # the exception
RETURNED = 2  # nothing: the call has not started, and is to be sent again
NOTICE = 3  # a method of the context that gives nothing back, its args and kwargs
REQUEST = 4  # its number, what is wanted ("ask", "code", "read" or "write"), and what goes with that


class Report(NamedTuple):
    """The messages that the coordinator has not yet confirmed. So one that is lost on the way is sent again."""

    execution: str  # Dask may run a chunk twice
    first: int  # how many messages came before these
    messages: list[bytes]
    seconds: float | None = None  # that a call took


def changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Options or an output, with `change` applied to each leaf."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **changed(msgspec.structs.asdict(value), change))
    if type(value) is dict:
        return {key: changed(member, change) for key, member in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([changed(member, change) for member in value])
    return [changed(member, change) for member in value] if type(value) is list else change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    changed(value, found.append)
    return found


def is_local(value: Any) -> bool:
    """Whether it is a file of this disk. One in a store travels as its address, and is fetched where it is read."""
    return type(value) is File
