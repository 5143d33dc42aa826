"""What passes between a pool and one of its worker processes.

Messages are pickled tuples: to the worker on a socket, and back through a pipe, which costs less for many small ones.
A second pipe holds tickets, one for each call of a chunk. The worker takes a ticket before it starts a call, and the
pool can take back those that are left. So the pool always knows which calls have not started, and can move them even
while the worker is stuck.
"""

import pickle
import struct
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import Halt

HEADER = struct.Struct("<BQ")  # of a message: its kind and its size
TICKET_BYTES = 4  # the number of the call's chunk

# To the worker.
DEFINE = 0  # a Definition, and `sys.path`
CHUNK = 1  # its ticket, and for each call: the definition's id, args, kwargs, idempotency key, attempt, timeout
ANSWER = 2  # the request's number, and the pickled pair of result and exception

# From the worker. All concern the oldest call that has no outcome yet.
RESULT = 3  # seconds, value
FAILURE = 4  # seconds, the Failure's fields
ERROR = 5  # seconds, an exception that is not the item's
LOADED = 6  # a definition's id: it is imported and set up, so the call's time starts
NOTICE = 7  # a method of the context that gives nothing back, its args and kwargs
REQUEST = 8  # its number, what is wanted ("ask", "new_folder" or "flush"), and for "ask" the pickled handler


class Unloadable(Halt):
    """A worker cannot import the function, so it was not called."""


class Definition(NamedTuple):
    """A function, as it travels once to each worker."""

    id: str
    code: bytes  # the pickled pair of the function and its setup, each a name or a callable
    max_items_per_worker: int | None
    folder: Path
    run_folder: Path


def copies_folder(run_folder: Path, pid: int) -> str:
    """For the remote files that a worker's running call has opened."""
    return f"{run_folder}/copies-{pid}"


def framed(kind: int, fields: tuple[Any, ...]) -> bytes:
    """The kind stays outside the pickle, so that a message which cannot be read still counts as what it was."""
    data = pickle.dumps(fields)
    return HEADER.pack(kind, len(data)) + data
