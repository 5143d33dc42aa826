"""Keeps a run's copy in the state store up to date, for as long as this process owns the run.

The engine's thread only copies each commit's frames. The journal's sync thread sends them, and nobody who waits for the
commit goes on before that. Heartbeats and compaction have a thread each.
"""

import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count, takewhile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self

from fanfold.errors import JournalError
from fanfold.journal import Journal, RunFolder, Vault, schema
from fanfold.replication import archives, pages, redaction, shared
from fanfold.replication.lease import BEATS_A_LEASE, Lease
from fanfold.replication.local_copy import restore_files, restore_working_folders
from fanfold.replication.log import LARGE_BLOCKS_AT_ONCE, RunLog, Snapshot
from fanfold.replication.place import in_parallel
from fanfold.storage import key_values
from fanfold.storage.store import StorageError

# The log is compacted once it is dearer to fetch than the snapshot, so all snapshots together cost no more than it did.
REQUEST_BYTES = 64 << 10  # what could be fetched in the time that one more request takes
LEAST_LOG_BYTES = 8 << 20


class Replica:
    def __init__(self, log: RunLog, folder: RunFolder, disk: str) -> None:
        self.log, self.lease = log, Lease(log, disk)
        self._folder, self._disk = folder, disk
        self._tail = pages.LogTail(folder.database)
        self._unsent: deque[pages.Frames | Path | Snapshot] = deque()
        self._sending = threading.RLock()
        self._names = count()
        self._vault = Vault()
        self._listings: dict[Path, archives.Listing] = {}  # of the working folders, as the store has them
        self._logged_bytes = 0  # by this owner, since the last snapshot began
        self._snapshot: Snapshot | None = None  # stored, and not in a record yet
        self._compactor: threading.Thread | None = None
        self._compacting = self._has_committed = False
        self._closing = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="fanfold-heartbeat", daemon=True)

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_waiting()
        self._closing.set()
        self._heart.join()
        if self._compactor:
            self._compactor.join()
        with suppress(JournalError):  # the lease then runs out
            if self._has_committed and not self._unsent:
                self.publish()
            if self.lease.last.number:
                self.lease.append(lease_seconds=0)

    def publish(self) -> None:
        """The journal's shared records, for other runs. The journal must be as the store has it."""
        before = self.lease.last.published
        with self._or_fail():
            if (published := self.lease.patiently(shared.publish, self.log.store, self._folder, before)) != before:
                self.lease.append(published=published)

    def read_shared(self, kind: str, take: Callable[[Iterator[bytes]], None]) -> None:
        def read() -> None:
            with shared.merged(self.log.store, kind, self._folder.path) as values:
                take(values)

        with self._or_fail(), self.log.store.refusing():
            self.lease.patiently(read)

    @property
    def is_overdue(self) -> bool:
        return self.lease.silence > self.lease.seconds / 2

    def stop_waiting(self) -> None:
        self.lease.impatient.set()

    def fetch_files(self) -> None:
        with self.log.store.refusing():
            restore_files(self.log, self.lease.last, self._folder, self._disk)
            restore_working_folders(self.log, self.lease.last, self._folder, self._disk)

    def restore_secrets(self) -> None:
        with schema.guarded(self._folder.path):
            redaction.restore_secrets(self._folder.path, self._vault)

    def follow(self, journal: Journal) -> None:
        """From before its first commit."""
        journal.replicate(self)
        self._vault = journal.vault
        journal.before_commit.append(self._between_commits)
        if self.lease.last.disk != self._disk:
            journal.metadata.moves += 1
        self.read_shared(key_values.KIND, lambda values: key_values.fill(self._folder.path, _readable(values, journal)))

    def keep_files(self, folder: Path) -> None:
        self._unsent.append(folder)

    def keep_changes(self, folder: Path) -> None:
        root, place = self._folder.path, f"folders/{folder.name}"
        with self._or_fail():
            before = self._listings.pop(folder, {})
            if not folder.exists():
                keys = self.lease.patiently(self.log.store.keys, self.log.key(f"{place}/"))
                self.lease.patiently(self.log.store.delete, keys)
                return
            with NamedTemporaryFile(dir=root, prefix="archive-") as archive:
                listing = archives.pack_changes(root, folder, before, Path(archive.name), self._vault)
                self._put(self._new_name(place, self.lease.last.number), Path(archive.name))
            self._listings[folder] = listing

    def take_commit(self) -> None:
        with self._or_fail():
            if frames := self._tail.take():
                self._unsent.append(frames)

    def _between_commits(self) -> None:
        if self.lease.failure:
            raise self.lease.failure
        if self._snapshot:  # only here is it sure that every commit that it holds is in the queue before it
            self._unsent.append(self._snapshot)
            self._snapshot = None

    def send(self) -> None:
        with self._sending, self._or_fail():
            self._send([self._unsent.popleft() for _ in range(len(self._unsent))])

    @contextmanager
    def _or_fail(self) -> Iterator[None]:
        """After one commit is lost no other may follow, or the stored pages would not fit together."""
        if self.lease.failure:
            raise self.lease.failure
        try:
            with schema.guarded(self._folder.path):
                yield
        except JournalError as error:
            self.lease.failure = error
            raise

    def _send(self, unsent: list[pages.Frames | Path | Snapshot]) -> None:
        if folders := [each for each in unsent if isinstance(each, Path)]:
            with NamedTemporaryFile(dir=self._folder.path, prefix="archive-") as archive:
                archives.pack(self._folder.path, folders, Path(archive.name), self._vault)
                self._put(self._new_name("files", self.lease.last.number), Path(archive.name))
        changes: dict[str, Any] = {}
        if snapshot := next((each for each in unsent if isinstance(each, Snapshot)), None):
            changes["snapshot"] = snapshot
        if commits := [each for each in unsent if isinstance(each, pages.Frames)]:
            blocks = chain.from_iterable(frames.blocks() for frames in commits)
            changes |= self._pages(blocks) | {"database_bytes": commits[-1].database_bytes, "disk": self._disk}
            self._has_committed = True
        if changes or (self._has_committed and self.is_overdue):
            self.lease.append(**changes)
        self._compact_if_due(has_new_snapshot=snapshot is not None)

    def _pages(self, blocks: Iterator[pages.Block]) -> dict[str, Any]:
        """The usual commit is one block, which travels in its record."""
        first = next(blocks)
        if second := next(blocks, None):
            stored = self._store(chain([first, second], blocks), self.lease.last.number)
            self._logged_bytes += stored.size
            return {"blocks": stored.blocks}
        self._logged_bytes += len(packed := first.pack())
        return {"pages": packed}

    def _store(self, blocks: Iterable[pages.Block], after: int) -> Snapshot:
        def put(block: pages.Block) -> tuple[str, int]:
            self._put(name := self._new_name("pages", after), packed := block.pack())
            return name, len(packed)

        stored = dict(in_parallel(put, blocks, LARGE_BLOCKS_AT_ONCE))
        return Snapshot(after, tuple(stored), sum(stored.values()))

    def _new_name(self, kind: str, after: int) -> str:
        return f"{kind}/{after + 1:012}-{self.lease.last.owner}-{next(self._names):09}"

    def _put(self, name: str, content: bytes | Path) -> None:
        self.lease.patiently(self.log.store.put, self.log.key(name), content)

    def _compact_if_due(self, *, has_new_snapshot: bool) -> None:
        last = self.lease.last
        log_bytes = self._logged_bytes + (last.number - last.snapshot.after) * REQUEST_BYTES
        if has_new_snapshot:
            self._compacting = False
            self._in_background(self._delete_compacted)
        elif self._has_committed and not self._compacting and log_bytes > max(LEAST_LOG_BYTES, last.snapshot.size):
            self._compacting, self._logged_bytes = True, 0
            self._in_background(lambda: self._take_snapshot(last.number))

    def _in_background(self, work: Callable[[], None]) -> None:
        def after_the_last(earlier: threading.Thread | None) -> None:
            if earlier:
                earlier.join()
            with suppress(JournalError, StorageError, OSError, sqlite3.Error):  # the log only stays longer
                work()

        self._compactor = threading.Thread(target=after_the_last, args=[self._compactor], name="fanfold-compaction")
        self._compactor.start()

    def _take_snapshot(self, after: int) -> None:
        blocks = takewhile(lambda _: not self._closing.is_set(), pages.snapshot(self._folder.database))
        snapshot = self._store(blocks, after)
        if not self._closing.is_set():
            self._snapshot = snapshot

    def _delete_compacted(self) -> None:
        self.log.delete_compacted(self.lease.last)

    def _beat(self) -> None:
        lease, seconds = self.lease, self.lease.seconds / BEATS_A_LEASE
        with suppress(JournalError):  # the next commit raises it again
            while not self._closing.wait(seconds / 2):
                if lease.last.number and lease.silence > seconds / 2:
                    lease.append()
                    if self._sending.acquire(blocking=False):
                        try:
                            self.send()  # heartbeats are compacted too
                        finally:
                            self._sending.release()
                with suppress(StorageError, JournalError):
                    if self._has_committed and self.log.store.has(self.log.key("cancel")):
                        self._folder.request_cancel()


def _readable(values: Iterator[bytes], journal: Journal) -> Iterator[Any]:
    """Without those that hold a secret which this run is not given."""
    for value in values:
        try:
            yield journal.codec.unpack(value)
        except JournalError as error:
            journal.log("warning", "", None, f"an entry of the key-value store is left out: {error}")
