"""A run's folder. Only the holder of its lock writes the database, and the lock ends with its holder."""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fanfold.errors import BusyError
from fanfold.journal.schema import guarded
from fanfold.storage.atomic_write import replacing, sync


def sync_tree(folder: Path) -> None:
    """Files go to disk before the rows that name them."""
    with guarded(folder):
        for path in (*folder.rglob("*"), folder, folder.parent):
            if path.is_file() or path.is_dir():
                sync(path)


class Origin(NamedTuple):
    """Of a run that is kept in a state store."""

    place: str
    workflow: str
    job: str  # its fingerprint
    disk: str  # tells this copy of the run from others


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.name
        self.home = path.parent.parent
        self.database = path / "journal.db"
        self.files = path / "files"
        self._lock = path / "lock"
        self._cancel = path / "cancel"
        self._secrets = path / "secrets.json"
        self._origin = path / "origin.json"

    @contextmanager
    def owned(self) -> Iterator[None]:
        with self.locked():
            # The files of commands that were killed may hold secrets.
            for left in (self._cancel, *self.path.glob("command-*"), *self.path.glob("reply-*")):
                left.unlink(missing_ok=True)
            yield

    @contextmanager
    def locked(self) -> Iterator[None]:
        with guarded(self.path):
            lock = self._lock.open("ab")
        with lock:
            # Someone who only asks whether the run is live holds the lock for an instant.
            for _ in range(10):
                if _try_lock(lock.fileno(), fcntl.LOCK_EX):
                    break
                time.sleep(0.01)
            else:
                raise BusyError(
                    f"run {self.id} is in use by another process. Wait for it, or: fanfold cancel {self.id}"
                )
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)  # a process forked by a function would keep it otherwise

    def is_live(self) -> bool:
        try:
            with self._lock.open("rb") as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def take_slot(self, name: str, slots: int) -> BinaryIO | None:
        """One of the home's slots of that name, held until the file is closed; None if all are taken."""
        folder = self.home / "locks"
        with guarded(folder):
            folder.mkdir(0o700, exist_ok=True)
            for slot in range(slots):
                file = (folder / f"{sha256(name.encode()).hexdigest()[:32]}.{slot}").open("ab")
                if _try_lock(file.fileno(), fcntl.LOCK_EX):
                    return file
                file.close()
        return None

    def idle_seconds(self) -> float:
        """How long ago anything was recorded."""
        return time.time() - max((path.stat().st_mtime for path in self.path.glob("journal.db*")), default=0)

    def remove(self) -> None:
        import shutil

        with guarded(self.path):
            shutil.rmtree(self.path)

    def request_cancel(self) -> None:
        with guarded(self.path):
            self._cancel.touch()

    def cancel_requested(self) -> bool:
        return self._cancel.exists()

    def origin(self) -> Origin | None:
        return Origin(**json.loads(self._origin.read_bytes())) if self._origin.exists() else None

    def keep_origin(self, place: str, workflow: str, job: str) -> Origin:
        earlier = self.origin()
        if (origin := Origin(place, workflow, job, earlier.disk if earlier else os.urandom(8).hex())) != earlier:
            with guarded(self._origin), replacing(self._origin) as draft:
                draft.write_text(json.dumps(origin._asdict()))
        return origin

    def secrets(self) -> dict[str, str]:
        return dict(json.loads(self._secrets.read_bytes())) if self._secrets.exists() else {}

    def keep_secrets(self, secrets: Mapping[str, str]) -> None:
        with guarded(self._secrets):
            if not secrets:
                self._secrets.unlink(missing_ok=True)
                return
            draft = self._secrets.with_suffix(".new")
            with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                json.dump(secrets, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._secrets)
            sync(self.path)


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
