"""The stored format, and the one way to open a database in it."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fanfold.errors import JournalError

VERSION = 2

# A `key` is (fan-out or list id << 32 | index), so that rows lie in input order. The run's own steps have item 0.
CHECKPOINTS = """
CREATE TABLE checkpoints (
    item INTEGER NOT NULL, path TEXT NOT NULL, part INTEGER NOT NULL, state INTEGER NOT NULL, round INTEGER NOT NULL,
    step INTEGER NOT NULL, reads INTEGER NOT NULL, request INTEGER NOT NULL, value BLOB NOT NULL,
    UNIQUE (item, path, part)
);
CREATE TABLE identities (
    lineage INTEGER NOT NULL, name BLOB NOT NULL, nth INTEGER NOT NULL, serial INTEGER NOT NULL, item INTEGER NOT NULL,
    content BLOB NOT NULL, earlier INTEGER, same INTEGER, PRIMARY KEY (lineage, name, nth)
) WITHOUT ROWID;
CREATE INDEX identities_by_item ON identities (item);
CREATE TABLE shared (kind TEXT NOT NULL, key BLOB NOT NULL, time REAL NOT NULL, expires REAL, value BLOB NOT NULL);
"""
RUN = f"""
CREATE TABLE metadata (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE chunks (key INTEGER PRIMARY KEY, count INTEGER NOT NULL, data BLOB NOT NULL);
CREATE TABLE fanouts (id INTEGER PRIMARY KEY, outermost INTEGER NOT NULL, tally BLOB NOT NULL, shape BLOB NOT NULL);
CREATE INDEX outermost_fanouts ON fanouts (id) WHERE outermost;
CREATE TABLE items (
    key INTEGER PRIMARY KEY, state INTEGER NOT NULL, version INTEGER NOT NULL, began REAL NOT NULL, ended REAL NOT NULL,
    cause INTEGER, error TEXT, result NOT NULL
);
CREATE INDEX unsuccessful_items ON items (key) WHERE state >= 4;
CREATE TABLE chosen (key INTEGER PRIMARY KEY);
{CHECKPOINTS}
CREATE TABLE logs (time REAL NOT NULL, level TEXT NOT NULL, address TEXT NOT NULL, item INTEGER, text TEXT NOT NULL);
CREATE INDEX logs_by_item ON logs (item);
"""

CATALOGUE = """
CREATE TABLE runs (
    id TEXT NOT NULL UNIQUE, workflow TEXT NOT NULL, identity TEXT NOT NULL, started REAL NOT NULL,
    summary TEXT
);
CREATE INDEX runs_by_identity ON runs (identity);
"""
TEMPORARY = Path("the temporary folder")  # in messages, the place of a `temporary` database


@contextmanager
def guarded(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise unusable(path, error) from error


def temporary(table: str) -> sqlite3.Connection:
    """A database with this one table, which is gone once it is closed."""
    db = sqlite3.connect("")
    db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -16000; CREATE TABLE {table}")
    return db


def is_damage(error: BaseException | None) -> bool:
    return type(error) is sqlite3.DatabaseError or str(error).startswith("no such table")


def unusable(path: Path, error: Exception) -> JournalError:
    if is_damage(error):
        way_out = "remove the run: fanfold prune RUN" if path.name == "journal.db" else "delete it, with its records."
        return JournalError(f"{path} is damaged ({error}). Restore it from a copy, or {way_out}")
    return JournalError(f"{path}: {error}. Check the disk's free space and the folder's permissions.")


def _open(path: Path, how: str) -> tuple[sqlite3.Connection, int]:
    uri = f"{path.absolute().as_uri()}?{how}"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=30, check_same_thread=False)
    return db, db.execute("PRAGMA user_version").fetchone()[0]


def _open_to_read(path: Path) -> tuple[sqlite3.Connection, int]:
    try:
        # A kill while the database was being made leaves a rollback journal, which only a writer can undo.
        return _open(path, "mode=rw" if Path(f"{path}-journal").exists() else "mode=ro")
    except sqlite3.OperationalError:
        # On a full or read-only disk the log's index cannot be made. With nothing in the log it is not needed.
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            raise
        return _open(path, "mode=ro&immutable=1")


def connect(path: Path, schema: str | None = None) -> sqlite3.Connection:
    """Open a database, for reading only unless there is a `schema`, which a new one gets."""
    with guarded(path):
        db, version = _open(path, "mode=rwc") if schema else _open_to_read(path)
        if version > VERSION:
            db.close()
            raise JournalError(f"{path} was written by a newer Fanfold (format {version}). Upgrade to open it.")
        if schema:
            # Without fullfsync, macOS leaves a commit in the drive's cache.
            db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
            if not version:
                db.executescript(f"PRAGMA journal_mode = WAL; BEGIN; {schema} PRAGMA user_version = {VERSION}; COMMIT")
        return db
