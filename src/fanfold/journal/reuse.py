"""A home's latest result for each key. The records outlive their runs, so `prune` loses none."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Self

import msgspec

from fanfold.journal import schema
from fanfold.journal.commits import WriteAheadLog

SCHEMA = """
CREATE TABLE results (
    key BLOB NOT NULL UNIQUE, content BLOB NOT NULL, run TEXT NOT NULL, fragile INTEGER NOT NULL, result BLOB NOT NULL
);
"""


class ReuseRecords:
    def __init__(self, home: Path) -> None:
        self._path = home / "reuse.db"
        with schema.guarded(self._path):
            self._path.touch(0o600)
            self._db = schema.connect(self._path, SCHEMA)
            self._db.execute("PRAGMA synchronous = NORMAL")  # `sync` does that
            self._db.execute("PRAGMA cache_size = -32000")  # keys are hashes, so look-ups land all over the index
        self._log, self._unsynced = WriteAheadLog(self._path), False
        self._ask = self._db.cursor().execute
        self._new: list[tuple[bytes, bytes, str, bool, bytes]] = []
        self._files: dict[bytes, tuple[Callable[[], bytes], bytes, bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._db), closing(self._log):
            for key, (state, first, counted) in self._files.items():
                if (last := state()) != first:
                    self.keep(key, last, "", False, counted)
            self.commit()
            self.sync()

    def find(self, key: bytes) -> Any:
        """Its content's digest, its run, whether the result needs a closer look, and the result; or None."""
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")  # until the next commit: one lock for many look-ups
            sql = "SELECT content, run, fragile, result FROM results WHERE key = ?"
            return self._ask(sql, (bytearray(key),)).fetchone()  # bytes are slower to bind
        except sqlite3.Error as error:
            raise schema.unusable(self._path, error) from error

    def keep(self, key: bytes, content: bytes, run: str, fragile: bool, result: bytes) -> None:
        self._new.append((key, content, run, fragile, result))

    def before_runs(self, key: bytes, state: Callable[[], bytes]) -> bytes:
        """A file's state; or, if it is just as a run has left it, the state that it had before runs wrote to it."""
        if key not in self._files:
            now, found = state(), self.find(key)
            self._files[key] = state, now, found[3] if found and found[0] == now else now
        return self._files[key][2]

    def commit(self) -> None:
        with schema.guarded(self._path):
            self._db.commit()
            if self._new:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", sorted(self._new))
                self._db.commit()
                self._new.clear()
                self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            self._log.sync()


def repeats(keys: Iterable[int]) -> Iterator[tuple[int, int]]:
    """The place of each key that occurs more than once, and how often it came before. They are sorted on disk."""
    rest = iter(keys)
    with schema.guarded(Path("the temporary folder")), closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE keys (key)")
        while some := list(islice(rest, 5000)):
            db.execute("INSERT INTO keys SELECT value FROM json_each(?)", (msgspec.json.encode(some).decode(),))
        yield from db.execute(
            "SELECT rowid - 1, row_number() OVER (PARTITION BY key ORDER BY rowid) - 1 FROM keys "
            "WHERE key IN (SELECT key FROM keys GROUP BY key HAVING count(*) > 1)"
        )
