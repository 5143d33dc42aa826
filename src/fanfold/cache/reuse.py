"""A home's latest result for each item of each job. The records outlive their runs, so `prune` loses none.

A job is known by its name and its folder. If that folder is gone, it has moved to where that name next turns up.
A run in a state store first fetches its jobs' records from there, and its journal gets each new one.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from fanfold.cache.named_files import EDITED, READ, WRITTEN, NamedFile, content_of, signature_of
from fanfold.journal import Journal, schema
from fanfold.journal.commits import WriteAheadLog

FILE = "reuse.db"
WATCH_SECONDS = 0.5  # between looks at the files that commands name
OBSERVED_ITEMS = 20  # of a job, around which its new files are looked at
SCHEMA = """
CREATE TABLE IF NOT EXISTS jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name BLOB NOT NULL, folder BLOB NOT NULL, root BLOB NOT NULL,
    UNIQUE (name, folder)
);
CREATE TABLE IF NOT EXISTS records (
    job INTEGER NOT NULL, key BLOB NOT NULL, content BLOB NOT NULL, run TEXT NOT NULL, fragile INTEGER NOT NULL,
    result BLOB NOT NULL, UNIQUE (job, key)
);
"""
_KEEP = "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)"


class Job(NamedTuple):
    id: int
    root: str  # paths under this folder count relative to it


class ReuseRecords:
    def __init__(self, home: Path, journal: Journal) -> None:
        self._home, self._path, self._journal = home, home / FILE, journal
        self._kinds: dict[int, str] = {}  # by job, what its records are called in the state store
        with schema.guarded(self._path):
            self._path.touch(0o600)
            self._db = schema.connect(self._path, SCHEMA)
            tables = {name for (name,) in self._db.execute("SELECT name FROM sqlite_master")}
            if "records" not in tables:
                self._db.executescript(SCHEMA)
            self._db.execute("PRAGMA synchronous = NORMAL")  # `sync` does that
            self._db.execute("PRAGMA cache_size = -32000")  # keys are hashes, so look-ups land all over the index
        self.has_format_1 = "results" in tables
        self.jobs: dict[tuple[bytes, str], Job] = {}  # those of this run, by name and folder
        self._log, self._unsynced = WriteAheadLog(self._path), False
        self._ask = self._db.cursor().execute
        self._new: list[tuple[int, bytes, bytes, str, bool, bytes]] = []
        self._files: dict[tuple[int, bytes], NamedFile] = {}
        self._next_watch = 0.0
        self._observed: dict[int, dict[bytes, list[tuple[NamedFile, object]]]] = {}  # by job and item
        self.sources: dict[str, set[str]] = {}  # by step, the runs whose results this one has taken
        self.have_run: set[int] = set()  # the jobs of which items have succeeded in this run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._db), closing(self._log):
            self._watch_files()
            for (job, key), file in self._files.items():
                if file.changed or job not in self.have_run:
                    continue
                if file.recorded == WRITTEN:
                    self.keep(job, key, content_of(file.pattern), "", False, file.counted)  # it counts again
                elif file.signature and file.before in (None, EDITED):
                    self.keep(job, key, READ, "", False, b"")
            self.commit()
            self.sync()

    def job(self, name: bytes, folder: str, project: str) -> Job:
        """`project` is where the command was given. That of a job's first run is its root, if it holds `folder`."""
        if (name, folder) not in self.jobs:
            root = project if Path(folder).is_relative_to(project) else folder
            stored = os.path.relpath(folder, self._home) if self._home.is_relative_to(root) else folder
            id, above = self._register(name, os.fsencode(stored), os.fsencode(os.path.relpath(root, folder)))
            self.jobs[name, folder] = Job(id, os.path.normpath(os.path.join(folder, os.fsdecode(above))))
            if replica := self._journal.replica:
                known_as = blake2b(name + os.fsencode(os.path.relpath(folder, root)), digest_size=16)
                self._kinds[id] = f"reuse-{known_as.hexdigest()}"
                replica.read_shared(self._kinds[id], partial(self._take_shared, id))
        return self.jobs[name, folder]

    def find(self, job: int, key: bytes) -> Any:
        """Its content's digest, its run, whether the result needs a closer look, and the result; or None."""
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN")  # until the next commit: one lock for many look-ups
            sql = "SELECT content, run, fragile, result FROM records WHERE job = ? AND key = ?"
            return self._ask(sql, (job, bytearray(key))).fetchone()  # bytes are slower to bind
        except sqlite3.Error as error:
            raise schema.unusable(self._path, error) from error

    def find_in_format_1(self, key: bytes) -> Any:
        with schema.guarded(self._path):
            return self._ask("SELECT content, run, fragile, result FROM results WHERE key = ?", (key,)).fetchone()

    def keep(self, job: int, key: bytes, content: bytes, run: str, fragile: bool, result: bytes) -> None:
        self._new.append((job, key, content, run, fragile, result))

    def file_state(self, job: int, key: bytes, pattern: str, on_written: Callable[[], None]) -> bytes:
        """Of files that a command may read or write. Once a run has changed them, it stays what it was before."""
        if (job, key) not in self._files:
            signature, now, found = signature_of(pattern), content_of(pattern), self.find(job, key)
            counted = found[3] if found and found[0] in (now, WRITTEN) else now
            recorded = found and found[0]
            before = recorded if recorded in (None, READ, EDITED) else WRITTEN
            self._files[job, key] = NamedFile(pattern, signature, counted, before, recorded)
            if recorded == WRITTEN:
                on_written()
            elif signature and before is None:
                self._observed.setdefault(job, {})
        return self._files[job, key].counted

    def item_starts(self, job: int, item: bytes) -> None:
        if (observed := self._observed.get(job)) is not None and len(observed) < OBSERVED_ITEMS:
            new = (file for (of, _), file in self._files.items() if of == job and file.signature and not file.before)
            observed[item] = [(file, signature_of(file.pattern)) for file in new]

    def item_succeeded(self, job: int, item: bytes) -> None:
        self.have_run.add(job)
        for file, signature in self._observed[job].get(item, ()) if job in self._observed else ():
            file.left_alone = (file.left_alone or 0) + (1 if signature_of(file.pattern) == signature else -1)

    def commit(self) -> None:
        if self._files and self._new and time.monotonic() > self._next_watch:  # not only at the end: it may be killed
            self._watch_files()
        with schema.guarded(self._path):
            self._db.commit()
            if self._new:
                self._db.execute("BEGIN IMMEDIATE")
                self._new.sort(key=lambda record: record[1])  # stable, so the last for a key stays
                self._db.executemany(_KEEP, self._new)
                self._db.commit()
                for record in self._new if self._kinds else ():
                    self._journal.share(self._kinds[record[0]], record[1], msgspec.msgpack.encode(record[1:]))
                self._new.clear()
                self._unsynced = True

    def sync(self) -> None:
        if self._unsynced:
            self._unsynced = False
            self._log.sync()

    def _take_shared(self, job: int, records: Iterator[bytes]) -> None:
        with schema.guarded(self._path), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(_KEEP, ((job, *msgspec.msgpack.decode(record)) for record in records))

    def _watch_files(self) -> None:
        began = time.monotonic()
        for (job, key), file in self._files.items():
            file.changed = file.changed or signature_of(file.pattern) != file.signature
            if file.changed and (cause := file.cause_of_change()) != file.recorded:
                file.recorded = cause
                self.keep(job, key, cause, "", False, file.counted)
        if self.have_run:
            self._next_watch = began + max(WATCH_SECONDS, 50 * (time.monotonic() - began))

    def _register(self, name: bytes, folder: bytes, root: bytes) -> tuple[int, bytes]:
        with schema.guarded(self._path):
            self._db.commit()
            self._db.execute("BEGIN IMMEDIATE")
            known = self._db.execute("SELECT id, folder, root FROM jobs WHERE name = ? ORDER BY id", [name]).fetchall()
            gone = [job for job in known if not os.path.isdir(self._home / os.fsdecode(job[1]))]
            id, was, root = [(None, None, root), *gone, *(job for job in known if job[1] == folder)][-1]
            if was != folder:
                id = self._db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?)", (id, name, folder, root)).lastrowid
                self._unsynced = True
            self._db.commit()
        assert id is not None
        return id, root
