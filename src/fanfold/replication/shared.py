"""Records that outlive their run, such as those of `reuse` and the key-value store.

A run adds them to its journal, so they are part of its commits. Once its owner lets go, or has been taken over, they
are published in an object for each kind. Other runs merge these, and the latest record of each key stands.
"""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgpack

from fanfold.journal import RunFolder, schema
from fanfold.replication.compression import zstd
from fanfold.replication.place import StateStore, in_parallel
from fanfold.storage.store import Missing

MOST_OBJECTS = 8  # of one kind, before a reader merges them into one
_COLUMNS = "key, time, expires, value"
_MERGE = """INSERT INTO records VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
    SET time = excluded.time, expires = excluded.expires, value = excluded.value WHERE excluded.time >= time"""


def publish(store: StateStore, folder: RunFolder, published: int) -> int:
    """Those of the journal after the first so many. Gives how many it has."""
    with closing(schema.connect(folder.database)) as db:
        for (kind,) in db.execute("SELECT DISTINCT kind FROM shared WHERE rowid > ?", [published]).fetchall():
            rows = db.execute(
                f"SELECT {_COLUMNS} FROM shared WHERE rowid > ? AND kind = ? ORDER BY rowid", [published, kind]
            )
            _put(store, kind, rows, folder.path)
        return int(db.execute("SELECT ifnull(max(rowid), 0) FROM shared").fetchone()[0])


@contextmanager
def merged(store: StateStore, kind: str, scratch: Path) -> Iterator[Iterator[bytes]]:
    """The latest value of each key, in order of key."""
    with closing(sqlite3.connect("")) as db:
        db.execute(f"CREATE TABLE records ({_COLUMNS}, PRIMARY KEY (key))")
        while (keys := _read_all(store, kind, db, scratch)) is None:
            pass
        db.execute("DELETE FROM records WHERE expires < ?", [time.time()])
        if len(keys) > MOST_OBJECTS:  # two who do this at once leave two objects, and lose nothing
            _put(store, kind, db.execute("SELECT * FROM records ORDER BY key"), scratch)
            store.delete(keys)
        yield (value for (value,) in db.execute("SELECT value FROM records ORDER BY key"))


def _read_all(store: StateStore, kind: str, db: sqlite3.Connection, scratch: Path) -> list[str] | None:
    """The objects that it has read; None if someone else has just merged them."""

    def fetch(key: str) -> Path:
        store.download(key, path := Path(folder, key.rpartition("/")[2]))
        return path

    with TemporaryDirectory(dir=scratch, prefix="archive-") as folder:
        try:
            for path in in_parallel(fetch, keys := store.keys(f"shared/{kind}/")):
                with zstd.open(path) as file:
                    db.executemany(_MERGE, msgpack.Unpacker(file, max_buffer_size=0))
        except Missing:
            return None
    return keys


def _put(store: StateStore, kind: str, rows: Iterable[Any], scratch: Path) -> None:
    with TemporaryDirectory(dir=scratch, prefix="archive-") as folder:
        with zstd.open(path := Path(folder, "records"), "wb", level=1) as file:
            for row in rows:
                file.write(msgpack.packb(row))
        store.put(f"shared/{kind}/{time.time_ns()}-{os.urandom(4).hex()}", path)
