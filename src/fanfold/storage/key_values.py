"""The home's key-value store. It outlasts runs, and a change is on disk when its transaction ends.

A run in a state store has a copy of that store's entries instead, and its journal gets each change.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import DataError, Failure
from fanfold.values import MAX_VALUE_BYTES, from_json, to_json

KIND = "kv"  # of its shared records in a state store
_FILE = "kv.db"
_BUSY_SECONDS = 60
_SCHEMA = """
PRAGMA synchronous = EXTRA;
CREATE TABLE IF NOT EXISTS entries (
    namespace TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, expires REAL, writer TEXT NOT NULL,
    PRIMARY KEY (namespace, key)
);
CREATE INDEX IF NOT EXISTS expiring ON entries (expires) WHERE expires IS NOT NULL;
"""
_LIVE = "SELECT key, value, writer FROM entries WHERE namespace = ? AND (expires IS NULL OR expires > ?)"


class Entry(NamedTuple):
    key: str
    value: Any
    writer: str  # lets a step that runs again after a crash recognise its own write


class Row(NamedTuple):
    namespace: str
    key: str
    json: str | None  # None once it is deleted
    expires: float | None
    writer: str


class Namespace:
    def __init__(self, database: sqlite3.Connection, name: str) -> None:
        self._database, self._name = database, name
        self.changes: list[Row] = []

    def get(self, key: str) -> Entry | None:
        return next(self._select("AND key = ?", key), None)

    def entries(self, prefix: str = "") -> Iterator[Entry]:
        """In order of key."""
        return self._select("AND key BETWEEN ? AND ? ORDER BY key", prefix, prefix + "\U0010ffff")

    def set(self, key: str, value: Any, *, ttl_seconds: float | None = None, writer: str = "") -> None:
        if len(encoded := to_json(value)) > MAX_VALUE_BYTES:
            raise DataError(f"the value of {key!r} is over the limit of 64 MiB. Keep it in a file.", kind="kv")
        now = time.time()
        row = Row(self._name, key, encoded.decode(), None if ttl_seconds is None else now + ttl_seconds, writer)
        self._database.execute("DELETE FROM entries WHERE expires <= ?", (now,))
        self._database.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", row)
        self.changes.append(row)

    def delete(self, key: str) -> bool:
        """Whether it was there."""
        found = self.get(key)
        self._database.execute("DELETE FROM entries WHERE namespace = ? AND key = ?", (self._name, key))
        self.changes.append(Row(self._name, key, None, None, ""))
        return found is not None

    def _select(self, condition: str, *values: str) -> Iterator[Entry]:
        rows = self._database.execute(f"{_LIVE} {condition}", (self._name, time.time(), *values))
        return (Entry(key, from_json(value), writer) for key, value, writer in rows)


class Operation(NamedTuple):
    namespace: str
    work: Callable[[Namespace], Any]
    writes: bool


class Outcome(NamedTuple):
    result: Any = None
    changes: Sequence[Row] = ()
    error: Exception | None = None


def apply(run_folder: Path, operations: Sequence[Operation]) -> list[Outcome]:
    """In order, and with one commit. One that raises changes nothing, and does not keep the others from committing."""
    with _transaction(run_folder, writes=any(operation.writes for operation in operations)) as database:
        return [_apply_one(database, operation) for operation in operations]


def _apply_one(database: sqlite3.Connection, operation: Operation) -> Outcome:
    database.execute("SAVEPOINT operation")
    try:
        outcome = Outcome(operation.work(store := Namespace(database, operation.namespace)), store.changes)
    except sqlite3.Error:  # which may have rolled back the others too
        raise
    except Exception as error:
        database.execute("ROLLBACK TO operation")
        outcome = Outcome(error=error)
    database.execute("RELEASE operation")
    return outcome


@contextmanager
def transaction(run_folder: Path, namespace: str, *, writes: bool = True) -> Iterator[Namespace]:
    with _transaction(run_folder, writes=writes) as database:
        yield Namespace(database, namespace)


@contextmanager
def _transaction(run_folder: Path, *, writes: bool) -> Iterator[sqlite3.Connection]:
    """It blocks, and other writers wait for its end."""
    path = own if (own := run_folder / _FILE).exists() else run_folder.parent.parent / _FILE
    try:
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)) as database, database:
            database.executescript(_SCHEMA)
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield database
    except sqlite3.Error as error:
        raise Failure(f"cannot use the key-value store {path}: {error}.", kind="kv") from None


def fill(run_folder: Path, rows: Iterable[Any]) -> None:
    """Gives the run a store of its own, with just these rows."""
    for stale in run_folder.glob(f"{_FILE}*"):
        stale.unlink()
    with closing(sqlite3.connect(run_folder / _FILE)) as database, database:
        database.executescript(_SCHEMA)
        database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (row for row in rows if Row(*row).json))
