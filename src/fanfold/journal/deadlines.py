"""Times by name, which move to a temporary file once they are many, so that memory stays flat."""

import sqlite3

from fanfold.journal import schema

IN_MEMORY = 100_000


class Deadlines:
    """One that has passed may be forgotten, and a name's never moves back."""

    def __init__(self) -> None:
        self._newest: dict[str, float] = {}
        self._db: sqlite3.Connection | None = None
        self._last_stored = 0.0

    def take(self, name: str) -> float:
        """0 if it has none."""
        if (deadline := self._newest.pop(name, 0)) or not self._db:
            return deadline
        try:
            found = self._db.execute("SELECT time FROM deadlines WHERE name = ?", [_encoded(name)]).fetchone()
        except sqlite3.Error as error:
            raise schema.unusable(schema.TEMPORARY, error) from error
        return found[0] if found else 0

    def put(self, name: str, deadline: float, now: float) -> None:
        self._newest[name] = deadline
        if len(self._newest) < IN_MEMORY:
            return
        if self._last_stored <= now:
            self.close()
        self._newest = {name: deadline for name, deadline in self._newest.items() if deadline > now}
        if len(self._newest) > IN_MEMORY // 2:
            self._store()

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _store(self) -> None:
        with schema.guarded(schema.TEMPORARY):
            self._db = self._db or schema.temporary("deadlines (name BLOB PRIMARY KEY, time REAL) WITHOUT ROWID")
            rows = ((_encoded(name), self._newest[name]) for name in sorted(self._newest))
            self._db.executemany("INSERT OR REPLACE INTO deadlines VALUES (?, ?)", rows)
        self._last_stored = max(self._last_stored, max(self._newest.values()))
        self._newest.clear()


def _encoded(name: str) -> bytearray:
    return bytearray(name, "utf-8", "surrogatepass")
