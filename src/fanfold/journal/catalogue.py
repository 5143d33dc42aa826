"""A home and the list of its runs. The list is an index: what a run's own database says is the truth."""

import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import JournalError
from fanfold.journal import schema
from fanfold.journal.folder import RunFolder
from fanfold.storage.atomic_write import sync

_ADD = "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, NULL)"


class Entry(NamedTuple):
    id: str
    workflow: str
    identity: str  # equal for runs of the same workflow with the same inputs
    started: float
    summary: dict[str, Any] | None  # kept when the run ends, so that a listing opens no journal


class Catalogue:
    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = Path(home or os.environ.get("FANFOLD_HOME") or ".fanfold").expanduser().absolute()
        self._database = self.home / "catalogue.db"
        self._runs = self.home / "runs"

    def folder(self, id: str) -> RunFolder:
        return RunFolder(self._runs / id)

    def new_folder(self, id: str | None = None) -> RunFolder:
        """A folder for a run that is not listed yet."""
        with schema.guarded(self.home):
            if not self._runs.exists():
                self.home.mkdir(0o700, parents=True, exist_ok=True)
                if not any(self.home.iterdir()):  # a folder that holds other things is not ours to close off
                    self.home.chmod(0o700)
                    (self.home / ".gitignore").write_text("*\n")
                self._runs.mkdir(0o700, exist_ok=True)
                sync(self.home.parent)
            folder = self.folder(id or f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
            folder.path.mkdir(0o700, exist_ok=bool(id))
            sync(self._runs)
        return folder

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keeps two commands from both finding no earlier run, and both starting one."""
        with schema.guarded(self.home):
            lock = (self._runs / "lock").open("ab")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def add(self, id: str, workflow: str, identity: str) -> None:
        row = (id, workflow, identity, time.time())
        self._change(_ADD, *row)
        self._note(row)

    def identify(self, id: str, identity: str) -> None:
        """It is a run of another job from now on."""
        self._change("UPDATE runs SET identity = ? WHERE id = ?", identity, id)
        for row in self._read("SELECT id, workflow, identity, started FROM runs WHERE id = ?", id) or ():
            self._note(row)

    def _note(self, row: tuple[Any, ...]) -> None:
        with schema.guarded(entry := self._runs / row[0] / "entry.json"):
            entry.write_text(json.dumps(row))  # from which a lost list is made again

    def update(self, id: str, summary: Mapping[str, Any] | None) -> None:
        self._change("UPDATE runs SET summary = ? WHERE id = ?", summary and json.dumps(summary), id)

    def remove(self, ids: list[str]) -> None:
        self._change("DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?))", json.dumps(ids))

    def newest(self, limit: int | None = None) -> list[Entry]:
        return self._entries("1", limit=limit)

    @staticmethod
    def sample_identity(whole: str, size: int) -> str:
        return f"{whole}/{size}"

    def newest_like(self, identities: list[str], *, or_sample: bool = False) -> Entry | None:
        like = " OR ".join(["identity BETWEEN ? AND ?"] * len(identities))
        bounds = (bound for each in identities for bound in (each, f"{each}/~" if or_sample else each))
        return next(iter(self._entries(like, *bounds, limit=1)), None)

    def named(self, text: str) -> list[Entry]:
        """The runs whose id starts or ends with the text, or else the newest of the workflow that it names."""
        by_id = self._entries("substr(id, 1, length(?1)) = ?1 OR substr(id, -length(?1)) = ?1", text, limit=5)
        return self._entries("workflow = ?", text, limit=1) or by_id

    def unlisted(self) -> list[RunFolder]:
        """Folders of runs that died before they were listed."""
        listed = {entry.id for entry in self.newest()}
        folders = self._runs.iterdir() if self._runs.exists() else ()
        return [RunFolder(path) for path in folders if path.is_dir() and path.name not in listed]

    def _entries(self, where: str, *parameters: Any, limit: int | None) -> list[Entry]:
        sql = f"SELECT * FROM runs WHERE {where} ORDER BY rowid DESC LIMIT {-1 if limit is None else limit:d}"
        if (rows := self._read(sql, *parameters)) is None:
            with closing(sqlite3.connect(":memory:")) as db:
                db.executescript(schema.CATALOGUE)
                db.executemany(_ADD, self._in_folders())
                rows = db.execute(sql, parameters).fetchall()
        return [Entry._make((*fields, summary and json.loads(summary))) for *fields, summary in rows]

    def _read(self, sql: str, *parameters: Any) -> list[Any] | None:
        """None if the list is missing, damaged, or being made just now."""
        try:
            if self._database.exists():
                with closing(schema.connect(self._database)) as db, schema.guarded(self._database):
                    return db.execute(sql, parameters).fetchall()
        except JournalError as error:
            if not schema.is_damage(error.__cause__):
                raise
        return None

    def _in_folders(self) -> list[Any]:
        rows = []
        for entry in self._runs.glob("*/entry.json"):
            with suppress(OSError, ValueError):
                rows.append(json.loads(entry.read_bytes()))
        return sorted(rows, key=lambda row: row[3])

    def opened(self) -> sqlite3.Connection:
        """For writing. A list that is lost is made again."""
        with schema.guarded(self._database):
            if lost := self._read("SELECT * FROM runs LIMIT 1") is None:
                for path in self.home.glob("catalogue.db*"):
                    path.unlink(missing_ok=True)
            self._database.touch(0o600)
            db = schema.connect(self._database, schema.CATALOGUE)
            db.executemany(_ADD, self._in_folders() if lost else ())
            return db

    def _change(self, sql: str, *parameters: Any) -> None:
        with schema.guarded(self._database), closing(self.opened()) as db:
            db.execute(sql, parameters)
