"""The owner's side of a run's database. Writes gather in memory, and many share one commit."""

import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from heapq import heappush, heapreplace
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

import msgspec

from fanfold.errors import DataError, JournalError, SourceError
from fanfold.journal import causes, migrations, schema
from fanfold.journal.codec import NOTHING
from fanfold.journal.commits import GroupCommit, WriteAheadLog
from fanfold.journal.digests import digest_of
from fanfold.journal.folder import sync_tree
from fanfold.journal.inserts import Inserts
from fanfold.journal.metadata import Project
from fanfold.journal.paths import Roots
from fanfold.journal.reader import Reader
from fanfold.journal.records import INDEX_BITS, Cause, FanOut, Part, Shape, Standing, State, Tally, item_key
from fanfold.journal.vault import OF_INPUTS, Vault
from fanfold.journal.views import StoredList
from fanfold.values import MAX_VALUE_BYTES

BACKLOG_BYTES = 2 << 20
CHUNK_BYTES = 2 << 20
CHUNK_ROWS = 1000
FIRST_CHUNK_ROWS = 8  # while their size is not known
LOG_PAGES = 4000  # then SQLite moves them into the database, with syncs that do block the loop
SLOWEST_KEPT = 10
SMALL_BYTES = 4096  # of a chunk or a result that is also kept in memory
SMALL_ITEMS = 100
SMALL_KEPT = 256
_INPUTS = ("given", "inputs", "trigger")  # entries of the metadata
_WORKFLOW = ("about", "definition", "outline", "known_steps", "labels")

# Python binds None and bytes several times more slowly than numbers, text and bytearrays. So the rows of which there
# are millions leave their nulls out, and give their values as bytearrays.
_CAUSELESS = "items (key, state, version, began, ended, result)"


class Replica(Protocol):
    """A copy elsewhere, which a commit has to reach in place of the disk."""

    @property
    def is_overdue(self) -> bool:
        """Another may have taken the run over by now. Only a write can tell."""

    def keep_files(self, folder: Path) -> None:
        """They go with the next commit."""

    def keep_changes(self, folder: Path) -> None:
        """Blocks until it has the folder as that is now, or has dropped one that is gone."""

    def restore_secrets(self) -> None:
        """In the files that have come back from it, once the vault is complete."""

    def take_commit(self) -> None:
        """Right after it, on its thread."""

    def send(self) -> None:
        """Blocks until all that it has taken is there."""

    def read_shared(self, kind: str, take: Callable[[Iterator[bytes]], None]) -> None:
        """Blocks while `take` gets the latest value that any run has shared for each key. It may be called again."""

    def stop_waiting(self) -> None:
        """For a store that is down. From any thread."""


class Journal(Reader):
    def __init__(self, path: Path, vault: Vault) -> None:
        self.vault = vault
        self.replica: Replica | None = None
        self.needs_commit = False  # something was observed that has to be on disk before the next effect starts
        self.version = 1  # of the workflow, for the rows written from now on
        self.before_commit: list[Callable[[], None]] = []  # they may write what has to be part of it
        self.before_sync: list[Callable[[], None]] = []  # they put other things on disk first, and may be on a thread
        widths = {"metadata": 2, "chunks": 3, "fanouts": 4, "items": 8, _CAUSELESS: 6, "checkpoints": 9, "logs": 5}
        widths["shared"] = 5
        self._inserts = {table: Inserts(table, width) for table, width in widths.items()}
        self._causeless, self._checkpoints, self._logs = (
            self._inserts[name].cells for name in (_CAUSELESS, "checkpoints", "logs")
        )
        self._changed: dict[int, FanOut] = {}
        self._unwritten_fanouts: dict[int, bool] = {}  # of those, whether each that has no row yet is outermost
        self._revisions: OrderedDict[int, int] = OrderedDict()
        # The newest small lists and fan-outs. Reading one back would force the backlog out, a row at a time.
        self._small_lists: OrderedDict[int, bytes] = OrderedDict()
        self._small_fanouts: OrderedDict[int, list[Any]] = OrderedDict()  # packed results, of successes only
        self._backlog = 0
        self._broken: JournalError | None = None
        self._log, self._commits = WriteAheadLog(path), GroupCommit(self._commit)
        self.committed, self.is_idle = self._commits.wait, self._commits.is_idle
        self._syncing_needed_commit = False
        super().__init__(path, vault, migrations.open_to_write(path))
        self.query("PRAGMA synchronous = NORMAL")  # `_log` is synced in its place
        self.query(f"PRAGMA wal_autocheckpoint = {LOG_PAGES}")
        self.round = self.metadata.last_round  # the newest that has begun
        ((self._last_id,),) = self.query(
            f"SELECT max((SELECT ifnull(max(key), 0) >> {INDEX_BITS} FROM chunks),"
            " (SELECT ifnull(max(id), 0) FROM fanouts))"
        )

    def __exit__(self, *_: object) -> None:
        self._commits.close()
        self._log.close()
        super().__exit__()

    @property
    def awaits_commit(self) -> bool:
        """Whether an effect has to wait for `committed` before it starts."""
        if self.replica and self.replica.is_overdue:
            return True
        return self.needs_commit or (self._syncing_needed_commit and self._commits.syncing)

    def replicate(self, replica: Replica) -> None:
        self.replica, self._commits.may_stall = replica, True

    def keep_files(self, folder: Path) -> None:
        """A folder within the run's, before a record names its files. It blocks, and any thread may call it."""
        sync_tree(folder)
        if self.replica:
            self.replica.keep_files(folder)

    def share(self, kind: str, key: bytes, value: bytes, expires: float | None = None) -> None:
        """A record for the later runs of its state store."""
        self._add("shared", kind, key, time.time(), expires, value)

    def new_round(self) -> int:
        self.round = self.metadata.last_round = self.round + 1
        return self.round

    def set_project(self, project: Project) -> None:
        self._add("metadata", "project", self.codec.pack(project, seal=False))
        self.roots = self.codec.roots = Roots(self.path.parents[2], self.path.parent, project)

    def digest(self, value: Any) -> int:
        return digest_of(value, self.vault, self.roots)

    def new_list(self) -> StoredList:
        self._last_id += 1
        return StoredList(self, self._last_id, 0, 0)

    def extend(self, stored: StoredList, elements: list[Any], *, seal: bool = True) -> int:
        """Append to a stored list. Gives the bytes that it took. Without `seal`, no secrets are looked for."""
        try:
            data = self.codec.pack(elements, CHUNK_BYTES if len(elements) > 1 else MAX_VALUE_BYTES, seal)
        except DataError as error:
            if len(elements) == 1:
                raise SourceError(f"item {len(stored)}: {error}") from None
            half = len(elements) // 2  # too large for one chunk, or the bad element is yet to be found
            return sum(self.extend(stored, part, seal=seal) for part in (elements[:half], elements[half:]))
        self._add("chunks", item_key(stored.id, stored.stop), len(elements), data)
        if not stored.stop and len(data) <= SMALL_BYTES:
            _remember(self._small_lists, stored.id, data)
        else:
            self._small_lists.pop(stored.id, None)
        stored.grow(len(elements))
        return len(data)

    def chunks(self, id: int, start: int, stop: int) -> Iterator[list[Any]]:
        if data := self._small_lists.get(id):
            return iter([self.codec.unpack(data)[start:stop]] if start < stop else [])
        return super().chunks(id, start, stop)

    def known_results(self, fanout: int) -> list[bytes] | None:
        results = self._small_fanouts.get(fanout)
        return results if results and None not in results else None

    def fill(self, stored: StoredList, elements: Iterable[Any]) -> Iterator[int]:
        """Append elements of unknown size, a chunk at each turn. Yields the bytes that each took."""
        rest, count = iter(elements), FIRST_CHUNK_ROWS
        while chunk := list(islice(rest, count)):
            yield (size := self.extend(stored, chunk))
            count = max(1, min(CHUNK_ROWS, count * 8, count * CHUNK_BYTES // 2 // size))

    def copy_list(self, id: int) -> int:
        copy, span = self.new_list().id, (item_key(id), item_key(id + 1))
        sql = "INSERT INTO chunks SELECT key - ?1 + ?3, count, data FROM chunks WHERE key >= ?1 AND key < ?2"
        self.execute(sql, *span, item_key(copy))
        return copy

    def drop(self, stored: StoredList) -> None:
        self.execute("DELETE FROM chunks WHERE key >= ? AND key < ?", item_key(stored.id), item_key(stored.id + 1))

    def open_fanout(
        self, shape: Shape, total: int, *, outermost: bool, closed: bool = True, reading: bool = False
    ) -> FanOut:
        """`total` items are in its log. Unless that is `closed`, more are expected."""
        self._last_id += 1
        fanout = FanOut(self._last_id, shape, Tally(total, closed, revision=0, considered=self.round, reading=reading))
        self._unwritten_fanouts[fanout.id] = outermost
        self._changed[fanout.id] = fanout
        self._grow(256)
        if not outermost and closed and 0 < total <= SMALL_ITEMS:
            _remember(self._small_fanouts, fanout.id, [None] * total)
        return fanout

    def count_appended(self, fanout: FanOut, count: int) -> None:
        """New items must be on disk before any has an effect, since that gets its key from here."""
        tally = fanout.tally
        tally.total, tally.closed, tally.listed = tally.total + count, False, tally.listed and tally.chosen_only
        self._small_fanouts.pop(fanout.id, None)
        self.needs_commit = True
        self.touch(fanout)

    def close_log(self, fanout: FanOut) -> None:
        fanout.tally.closed = True
        self.touch(fanout)

    def revision(self, fanout: int) -> int:
        if fanout not in self._revisions:
            _remember(self._revisions, fanout, super().revision(fanout))
        return self._revisions[fanout]

    def revise(self, fanout: FanOut, round: int) -> None:
        """The steps after it have other results to work on now."""
        fanout.tally.revision = round
        self._revisions.pop(fanout.id, None)
        self.touch(fanout)

    def reshape(self, fanout: FanOut, **changes: Any) -> None:
        fanout.shape = msgspec.structs.replace(fanout.shape, **changes)
        self.execute("UPDATE fanouts SET shape = ? WHERE id = ?", _encode(fanout.shape), fanout.id)

    def retire_fanout(self, id: int) -> None:
        """Its step runs on other items now. The rows stay, since recorded outputs may refer to them."""
        self.execute("UPDATE fanouts SET outermost = 0 WHERE id = ?", id)

    def touch(self, fanout: FanOut) -> None:
        """Its tally has changed."""
        self._changed[fanout.id] = fanout
        self._backlog += 1

    def reopen(self, fanout: FanOut, state: int, *, cause: int | None = None) -> None:
        """Make the failed or the cancelled items pending again, or those of one cause. They keep their checkpoints."""
        tally, span = fanout.tally, (item_key(fanout.id), item_key(fanout.id + 1))
        rows = "FROM items WHERE state >= 4 AND state = ? AND key >= ? AND key < ? AND (?4 IS NULL OR cause = ?4)"
        if tally.counts[state]:
            self.execute(f"INSERT OR IGNORE INTO chosen SELECT key {rows}", state, *span, cause)
            tally.counts[state] -= self.execute(f"DELETE {rows}", state, *span, cause)
        for place, each in enumerate(tally.causes if state == State.FAILED else ()):
            each.count *= cause not in (None, place)
        self.touch(fanout)

    def unchoose(self, fanout: FanOut) -> None:
        self.execute("DELETE FROM chosen WHERE key >= ? AND key < ?", item_key(fanout.id), item_key(fanout.id + 1))

    def restart(self, fanout: FanOut, indexes: Iterable[int], *, forget: bool = True) -> int:
        """Make these items pending again, whatever their state, and `forget` their checkpoints. Gives how many."""
        self._small_fanouts.pop(fanout.id, None)
        span = (item_key(fanout.id), item_key(fanout.id + 1))
        count = sum(self.execute("INSERT INTO chosen VALUES (?)", span[0] + index) for index in indexes)
        chosen = "IN (SELECT key FROM chosen WHERE key >= ? AND key < ?)"
        for state, cause, rows in self.query(
            f"SELECT state, cause, count(*) FROM items WHERE key {chosen} GROUP BY 1, 2", *span
        ):
            fanout.tally.counts[state] -= rows
            if cause is not None:
                fanout.tally.causes[cause].count -= rows
        self.execute(f"DELETE FROM items WHERE key {chosen}", *span)
        for index in list(fanout.tally.uneven):
            if self.query("SELECT 1 FROM chosen WHERE key = ?", span[0] + index):
                del fanout.tally.uneven[index]
        if forget:
            self.forget("SELECT key FROM chosen WHERE key >= ? AND key < ?", *span)
        self.touch(fanout)
        return count

    def forget(self, items: str, *parameters: Any) -> None:
        """The checkpoints of the items that this query gives."""
        self.execute(f"DELETE FROM checkpoints WHERE item IN ({items}) AND part != {Part.FANOUT}", *parameters)
        self.execute(f"UPDATE checkpoints SET state = {Standing.VOID} WHERE item IN ({items})", *parameters)

    def forget_under(self, item: int, prefix: str) -> None:
        under = "item = ?1 AND path >= ?2 AND path < ?2 || char(0x10FFFF)"
        self.execute(f"DELETE FROM checkpoints WHERE {under} AND part != {Part.FANOUT}", item, prefix)
        self.execute(f"UPDATE checkpoints SET state = {Standing.VOID} WHERE {under}", item, prefix)

    def prefixes_in(self, fanout: FanOut) -> list[tuple[int, str]]:
        """Each item's key, with each first part of the paths of its checkpoints."""
        sql = "SELECT DISTINCT item, substr(path, 1, instr(path, '.')) FROM checkpoints WHERE item >= ? AND item < ?"
        return self.query(sql, item_key(fanout.id), item_key(fanout.id + 1))

    def chosen_keys(self, start: int, stop: int) -> list[int]:
        return [key for (key,) in self.query("SELECT key FROM chosen WHERE key >= ? AND key < ?", start, stop)]

    def end_item(
        self,
        fanout: FanOut,
        index: int,
        state: int,
        result: bytes | str = NOTHING,
        cause: Cause | None = None,
        began: float = 0,
        ended: float = 0,
    ) -> None:
        """`result` is a packed value, or the path of the item's step whose output it is."""
        key, tally, seconds = fanout.id << INDEX_BITS | index, fanout.tally, ended - began
        if cause is None:
            self._causeless += (
                key,
                state,
                self.version,
                began,
                ended,
                bytearray(result) if type(result) is bytes else result,
            )
        else:
            cause.message = self.clean(cause.message)
            if cause.pattern is None:
                cause.pattern = causes.fixed_part(cause.message)
            place = causes.count(cause, tally.causes)
            self._inserts["items"].cells += (key, state, self.version, began, ended, place, cause.message, result)
        if (kept := self._small_fanouts.get(fanout.id)) and isinstance(result, bytes):
            kept[index] = result if state <= State.REUSED and len(result) <= SMALL_BYTES else None
        tally.counts[state] += 1
        tally.busy_seconds += seconds
        if len(slowest := tally.slowest) < SLOWEST_KEPT:
            heappush(slowest, (seconds, index))
        elif seconds > slowest[0][0]:
            heapreplace(slowest, (seconds, index))
        self._changed[fanout.id] = fanout
        self._backlog += 64 + len(result)
        if self._backlog > BACKLOG_BYTES:
            self._write()

    def add_checkpoint(
        self, item: int, path: str, part: int, state: int, round: int, step: int, reads: int, request: int, value: bytes
    ) -> None:
        self._checkpoints += (item, path, part, state, round, step, reads, request, bytearray(value))
        self._grow(len(value))

    def log(self, level: str, address: str, item: int | None, text: str) -> None:
        self._logs += (time.time(), level, address, item, self.clean(text))
        self._grow(len(text))

    def clean(self, text: str) -> str:
        """Text that is fit to store: without secrets, and without half characters."""
        return self.vault.mask(text if text.isascii() else text.encode(errors="replace").decode())

    def commit(self) -> None:
        """Blocks until all that was written is on disk. On the event loop, await `committed` instead."""
        self._commits.close()
        self._commit()
        self._sync()

    def _commit(self) -> Callable[[], None] | None:
        try:
            for prepare in self.before_commit:
                prepare()
        except JournalError as error:
            self._broken = error
        self._write()
        self._syncing_needed_commit, self.needs_commit = self.needs_commit, False
        if not self._db.in_transaction:
            return self._sync if self.replica and self.replica.is_overdue else None
        try:
            self._db.execute("COMMIT")
        except sqlite3.Error as error:
            raise self._break(error) from error
        if self.replica:
            self.replica.take_commit()
        return self._sync

    def _sync(self) -> None:
        try:
            for sync in (*self.before_sync, self.replica.send if self.replica else self._log.sync):
                sync()
        except JournalError as error:
            self._broken = error
            raise

    def _write_entry(self, name: str, value: Any) -> None:
        def is_private(secret: str) -> bool:
            """A short secret is taken out only of what it came with. Anywhere else, its text is data."""
            if name in _INPUTS:
                return secret.startswith(OF_INPUTS)
            return name in _WORKFLOW and secret in self.vault.given

        self._add("metadata", name, self.codec.pack(value, is_private=is_private))

    def _add(self, table: str, *cells: Any) -> None:
        self._inserts[table].cells += cells
        self._grow(len(cells[-1]))

    def _grow(self, size: int) -> None:
        self._backlog += 64 + size
        if self._backlog > BACKLOG_BYTES:
            self._write()

    def execute(self, sql: str, *parameters: Any) -> int:
        self._backlog += 1
        self._write()
        try:
            return self._db.execute(sql, parameters).rowcount
        except sqlite3.Error as error:
            raise self._break(error) from error

    def _write(self) -> None:
        """Move the backlog into the open transaction."""
        if self._broken:
            raise self._broken
        if not self._backlog:
            return
        try:
            if not self._db.in_transaction:
                self._db.execute("BEGIN IMMEDIATE")
            for id, fanout in self._changed.items():
                tally = _encode(fanout.tally)
                if (outermost := self._unwritten_fanouts.pop(id, None)) is None:
                    self._db.execute("UPDATE fanouts SET tally = ? WHERE id = ?", (tally, id))
                else:
                    self._inserts["fanouts"].cells += (id, int(outermost), tally, _encode(fanout.shape))
            for inserts in self._inserts.values():
                if inserts.cells:
                    inserts.write(self._db)
        except sqlite3.Error as error:
            raise self._break(error) from error
        self._changed.clear()
        self._backlog = 0

    _before_reading = _write

    def _break(self, error: Exception) -> JournalError:
        # Memory is now ahead of the disk, so nothing more may be written: counts would no longer match rows.
        self._broken = schema.unusable(self.path, error)
        return self._broken


def _encode(record: Shape | Tally) -> bytearray:
    return bytearray(msgspec.msgpack.encode(record))


def _remember(newest: OrderedDict[int, Any], id: int, value: Any) -> None:
    newest[id] = value
    if len(newest) > SMALL_KEPT:
        newest.popitem(last=False)
