"""The outputs of steps with `cache`, by their requests. Losing one costs only a request, so none is synced."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from fanfold.journal import schema

FILE = "cache.db"
SCHEMA = "CREATE TABLE outputs (key BLOB NOT NULL UNIQUE, made REAL NOT NULL, output BLOB NOT NULL);"


class StepCache:
    def __init__(self, home: Path) -> None:
        self._path = home / FILE
        with schema.guarded(self._path):
            self._path.touch(0o600)
            self._db = schema.connect(self._path, SCHEMA)
            self._db.execute("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def find(self, key: bytes, made_after: float) -> bytes | None:
        found = self._run("SELECT output FROM outputs WHERE key = ? AND made >= ?", key, made_after).fetchall()
        return found[0][0] if found else None

    def keep(self, key: bytes, output: bytes) -> None:
        self._run("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)", key, time.time(), output)

    def count(self, made_before: float) -> int:
        return int(self._run("SELECT count(*) FROM outputs WHERE made <= ?", made_before).fetchall()[0][0])

    def remove(self, made_before: float) -> int:
        removed = self._run("DELETE FROM outputs WHERE made <= ?", made_before).rowcount
        self._run("VACUUM")
        return removed

    def _run(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        try:
            return self._db.execute(sql, parameters)
        except sqlite3.Error as error:
            raise schema.unusable(self._path, error) from error


def prune_cache(home: Path, made_before: float, *, dry_run: bool) -> int:
    """Gives how many outputs are, or would be, removed."""
    if not (home / FILE).exists():
        return 0
    with closing(StepCache(home)) as cache:
        return cache.count(made_before) if dry_run else cache.remove(made_before)
