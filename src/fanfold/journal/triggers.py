"""What a server keeps in a home: its token, and how far each trigger has got.

A firing is recorded in the same transaction that moves its trigger on, and stays until its run exists.
"""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from sqlite3 import Connection
from typing import Any, BinaryIO, NamedTuple, Self

from fanfold.journal import schema
from fanfold.journal.catalogue import Catalogue, Entry
from fanfold.journal.codec import Codec

TRIGGERS = """
CREATE TABLE triggers (name TEXT PRIMARY KEY, rule TEXT, reached REAL, firing TEXT, data BLOB, run TEXT);
CREATE TABLE objects (trigger TEXT, key TEXT, etag TEXT NOT NULL, PRIMARY KEY (trigger, key)) WITHOUT ROWID;
"""


class ServedHome(Catalogue):
    def make(self) -> None:
        self.new_folder().remove()

    def kept_open(self) -> AbstractContextManager[Connection]:
        """SQLite folds its log back in whenever the last connection closes, which would be twice for every run."""
        with self.exclusively():
            return closing(self.opened())

    def token(self) -> str:
        """Made at first use, for its owner's eyes only."""
        path = self.home / "token"
        with self.exclusively(), schema.guarded(path):
            path.touch(0o600)
            if not path.read_text().strip():
                path.write_text(secrets.token_urlsafe(32) + "\n")
            return path.read_text().strip()

    def claim(self, trigger: str) -> BinaryIO | None:
        """The right to fire a trigger, until the file is closed; None while another server has it."""
        return self.folder("server").take_slot(f"\0trigger {trigger}", 1)

    def unfinished(self) -> list[Entry]:
        return self._entries("summary IS NULL", limit=None)[::-1]

    def ended_after(self, time: float) -> list[Entry]:
        """In order of their end."""
        found = self._entries("json_extract(summary, '$.ended') > ?", time, limit=None)
        return sorted(found, key=lambda entry: (entry.summary or {})["ended"])

    def expired(self, ended_before: float, keep: int, *, spare_after: float) -> list[Entry]:
        """Served runs that are too old or too many. Successes are counted apart, so they push out no failure."""
        where = """rowid IN (
            SELECT place FROM (
                SELECT rowid AS place, json_extract(summary, '$.ended') AS ended, row_number() OVER (
                    PARTITION BY json_extract(summary, '$.state') = 'success' ORDER BY rowid DESC) AS nth
                FROM runs WHERE json_extract(summary, '$.served'))
            WHERE ended < ? AND (ended < ? OR nth > ?))"""
        return self._entries(where, spare_after, ended_before, keep, limit=2000)


class Firing(NamedTuple):
    id: str
    trigger: dict[str, Any]


class TriggerRecords:
    """Those of one trigger, for the holder of its claim."""

    def __init__(self, home: ServedHome, name: str) -> None:
        self._path, self._name = home.home / "triggers.db", name
        self._codec = Codec(list, None)
        with home.exclusively(), schema.guarded(self._path):
            self._path.touch(0o600)
            self._db = schema.connect(self._path, TRIGGERS)
        with self._changing() as db:
            db.execute("INSERT OR IGNORE INTO triggers (name) VALUES (?)", [name])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def reached(self, rule: str) -> float | None:
        """The time up to which a schedule is dealt with; None if it had another rule then."""
        kept, reached = self._read("rule, reached")
        return reached if kept == rule else None

    def reach(self, rule: str | None, time: float, fire: dict[str, Any] | None = None) -> None:
        with self._changing(fire) as db:
            db.execute("UPDATE triggers SET rule = ?, reached = ? WHERE name = ?", (rule, time, self._name))

    def etags(self) -> dict[str, str]:
        with schema.guarded(self._path):
            return dict(self._db.execute("SELECT key, etag FROM objects WHERE trigger = ?", [self._name]))

    def see(self, etags: Mapping[str, str], gone: Iterable[str], fire: dict[str, Any] | None) -> None:
        name = self._name
        with self._changing(fire) as db:
            db.executemany("DELETE FROM objects WHERE trigger = ? AND key = ?", ((name, key) for key in gone))
            db.executemany("REPLACE INTO objects VALUES (?, ?, ?)", ((name, *each) for each in etags.items()))

    def pending(self) -> Firing | None:
        id, data = self._read("firing, data")
        return Firing(id, self._codec.unpack(data)) if id else None

    def settle(self, run: str | None) -> None:
        """The pending firing has this run, or will never have one."""
        with self._changing() as db:
            db.execute("UPDATE triggers SET firing = NULL, data = NULL, run = ? WHERE name = ?", (run, self._name))

    def last_run(self) -> str | None:
        return self._read("run")[0]  # type: ignore[no-any-return]

    def _read(self, columns: str) -> Any:
        with schema.guarded(self._path):
            return self._db.execute(f"SELECT {columns} FROM triggers WHERE name = ?", [self._name]).fetchall()[0]

    @contextmanager
    def _changing(self, fire: dict[str, Any] | None = None) -> Iterator[Connection]:
        with schema.guarded(self._path), self._db as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            if fire:
                firing = (os.urandom(16).hex(), self._codec.pack(fire), self._name)
                db.execute("UPDATE triggers SET firing = ?, data = ? WHERE name = ?", firing)
