"""A state store as a whole: its objects, its format, and which runs it holds of each job."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tarfile import TarError
from typing import TypeVar

import msgspec

from fanfold.errors import BusyError, Failure, JournalError, UsageError
from fanfold.replication.compression import zstd
from fanfold.replication.waiting import Waiting
from fanfold.storage.store import Conflict, Entry, Missing, StorageError
from fanfold.storage.uris import is_uri, open_store

T = TypeVar("T")
R = TypeVar("R")

FORMAT = 1
_STAMP = "fanfold.json"


class Stamp(msgspec.Struct):
    format: int


class Listing(msgspec.Struct):
    """A run of a job."""

    run: str
    workflow: str
    started: float
    job: str  # the job's fingerprint
    number: int  # among the job's runs

    @property
    def key(self) -> str:
        return f"jobs/{self.job}/{self.number:010}"


class StateStore:
    """Keys are relative to its place. Methods block."""

    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.place = str(place) if is_uri(place) else os.path.abspath(os.path.expanduser(place))
        self.waiting = Waiting(self.place)
        with self.refusing():
            self._store, self._prefix = open_store(self.place)
            with suppress(Missing):
                if (found := msgspec.json.decode(self.get(_STAMP), type=Stamp).format) > FORMAT:
                    raise UsageError(
                        f"{self.place} was written by a newer Fanfold (format {found}). Upgrade to use it."
                    )

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """For what is asked of the store before a run goes on."""
        try:
            with self.waiting():
                yield
        except Failure as error:
            may_pass = isinstance(error, StorageError) and error.retryable  # so a scheduler should try again
            raise (JournalError if may_pass else UsageError)(f"the state store cannot be used: {error}") from None
        except (ValueError, EOFError, msgspec.DecodeError, TarError, zstd.ZstdError) as error:
            raise UsageError(f"the state store {self.place} is damaged: {error}. Name another place.") from None

    def probe(self) -> float:
        """Refuses a store that cannot be written, or cannot fence an owner. Gives the time by the store's clock."""
        key = f"{self._prefix}probes/{os.urandom(8).hex()}"
        self._store.put(key, b"first")
        try:
            self._store.put_if(key, b"second", None)
        except Conflict:
            now = self._store.head(key).modified.timestamp()
            self.create(_STAMP, msgspec.json.encode(Stamp(FORMAT)))
            return now
        except StorageError as error:
            if error.status not in (400, 501):
                raise
        finally:
            self._store.delete(key)
        raise UsageError(
            f"{self.place} does not heed conditional puts (If-None-Match), so it could not keep two machines from "
            "running one job at once. Upgrade its server, or name another store or a shared folder."
        )

    def latest_of(self, job: str) -> Listing | None:
        keys = self.keys(f"jobs/{job}/")
        return self._listing(keys[-1]) if keys else None

    def listings(self) -> list[Listing]:
        """The newest first."""
        return sorted(in_parallel(self._listing, self.keys("jobs/")), key=lambda each: -each.started)

    def _listing(self, key: str) -> Listing:
        return msgspec.json.decode(self.get(key), type=Listing)

    def add(self, run: str, workflow: str, job: str, after: Listing | None) -> None:
        listing = Listing(run, workflow, time.time(), job, after.number + 1 if after else 1)
        if not self.create(listing.key, msgspec.json.encode(listing)):
            raise BusyError(f"this same job has just been started elsewhere, with the state store {self.place}.")

    def create(self, key: str, content: bytes) -> bool:
        """Whether the object has this content now, and never had another."""
        try:
            self._store.put_if(self._prefix + key, content, None)
        except Conflict:
            return self.get(key) == content  # a request that was sent twice conflicts with itself
        return True

    def put(self, key: str, content: bytes | Path) -> None:
        self._store.put(self._prefix + key, content)

    def get(self, key: str) -> bytes:
        return self._store.get(self._prefix + key)[0]

    def download(self, key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._store.open(self._prefix + key).chunks)

    def entries(self, prefix: str) -> list[Entry]:
        found = (each for each in self._store.list(self._prefix + prefix) if isinstance(each, Entry))
        return [each._replace(key=each.key.removeprefix(self._prefix)) for each in found]

    def keys(self, prefix: str) -> list[str]:
        return [entry.key for entry in self.entries(prefix)]

    def has(self, key: str) -> bool:
        try:
            self._store.head(self._prefix + key)
        except Missing:
            return False
        return True

    def delete(self, keys: Iterable[str]) -> None:
        deque(in_parallel(lambda key: self._store.delete(self._prefix + key), keys), 0)


def in_parallel(call: Callable[[T], R], arguments: Iterable[T], width: int = 16) -> Iterator[R]:
    """The results in order. Only `width` of them are in memory at once."""
    with ThreadPoolExecutor(width, "fanfold-store") as threads:
        ahead: deque[Future[R]] = deque()
        for argument in arguments:
            ahead.append(threads.submit(call, argument))
            if len(ahead) == width:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
