"""The owner's side of a run's database. Writes gather in memory, and many share one commit."""

import sqlite3
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from heapq import heappush, heapreplace
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import DataError, JournalError, SourceError
from fanfold.journal import schema
from fanfold.journal.codec import NOTHING
from fanfold.journal.commits import GroupCommit
from fanfold.journal.inserts import Inserts
from fanfold.journal.reader import Reader
from fanfold.journal.records import INDEX_BITS, Cause, FanOut, Shape, State, Tally, item_key
from fanfold.journal.vault import Vault
from fanfold.journal.views import StoredList
from fanfold.values import MAX_VALUE_BYTES

BACKLOG_BYTES = 2 << 20
CHUNK_BYTES = 2 << 20
CHUNK_ROWS = 1000
SLOWEST_KEPT = 10
SMALL_BYTES = 4096  # of a chunk or a result that is also kept in memory
SMALL_ITEMS = 100
SMALL_KEPT = 256

# Python binds None and bytes several times more slowly than numbers, text and bytearrays. So the rows of which there
# are millions leave their nulls out, and give their values as bytearrays.
_CAUSELESS = "items (key, state, version, began, ended, result)"


class Journal(Reader):
    def __init__(self, path: Path, vault: Vault) -> None:
        super().__init__(path, vault, schema.connect(path, schema.RUN))
        self.vault = vault
        self.owed = False  # something was observed that has to be on disk before the next effect starts
        widths = {"facts": 2, "chunks": 3, "fanouts": 4, "items": 8, _CAUSELESS: 6, "steps": 6, "logs": 5}
        self._inserts = {table: Inserts(table, width) for table, width in widths.items()}
        self._causeless, self._steps, self._logs = (self._inserts[name].cells for name in (_CAUSELESS, "steps", "logs"))
        self.version = 1  # of the workflow, for the rows written from now on
        self.before_commit: Callable[[], None] | None = None
        self._changed: dict[int, FanOut] = {}
        # The newest small lists and fan-outs. Reading one back would force the backlog out, a row at a time.
        self._small_lists: OrderedDict[int, bytes] = OrderedDict()
        self._small_fanouts: OrderedDict[int, list[Any]] = OrderedDict()  # packed results, of successes only
        self._backlog = 0
        self.committed = GroupCommit(self.commit).wait
        self._broken: JournalError | None = None
        self._last_round: int = self.fact("last_round", 0)
        ((self._last_id,),) = self._query(
            f"SELECT max((SELECT ifnull(max(key), 0) >> {INDEX_BITS} FROM chunks),"
            " (SELECT ifnull(max(id), 0) FROM fanouts))"
        )

    def new_round(self) -> int:
        self._last_round += 1
        self.set_fact("last_round", self._last_round)
        return self._last_round

    def set_fact(self, name: str, value: Any) -> None:
        self._add("facts", name, self.codec.pack(value))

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
        rest, count = iter(elements), 8
        while chunk := list(islice(rest, count)):
            yield (size := self.extend(stored, chunk))
            count = max(1, min(CHUNK_ROWS, count * 8, count * CHUNK_BYTES // 2 // size))

    def drop(self, stored: StoredList) -> None:
        self._execute("DELETE FROM chunks WHERE key >= ? AND key < ?", item_key(stored.id), item_key(stored.id + 1))

    def open_fanout(self, shape: Shape, round: int, *, outermost: bool) -> FanOut:
        self._last_id += 1
        fanout = FanOut(self._last_id, shape, Tally(round, round))
        self._add("fanouts", fanout.id, outermost, msgspec.msgpack.encode(fanout.tally), msgspec.msgpack.encode(shape))
        if not outermost and 0 < shape.total <= SMALL_ITEMS:
            _remember(self._small_fanouts, fanout.id, [None] * shape.total)
        return fanout

    def retire_fanout(self, id: int) -> None:
        """Its step runs on other items now. The rows stay, since recorded outputs may refer to them."""
        self._execute("UPDATE fanouts SET outermost = 0 WHERE id = ?", id)

    def touch(self, fanout: FanOut) -> None:
        """Its tally has changed."""
        self._changed[fanout.id] = fanout
        self._backlog += 1

    def reopen(self, fanout: FanOut, state: int, *, cause: int | None = None) -> None:
        """Make the failed or the cancelled items pending again, or those of one cause. They keep their steps."""
        tally, span = fanout.tally, (item_key(fanout.id), item_key(fanout.id + 1))
        rows = "FROM items WHERE state >= 4 AND state = ? AND key >= ? AND key < ? AND (?4 IS NULL OR cause = ?4)"
        if tally.counts[state]:
            self._execute(f"INSERT OR IGNORE INTO chosen SELECT key {rows}", state, *span, cause)
            tally.counts[state] -= self._execute(f"DELETE {rows}", state, *span, cause)
        for place, each in enumerate(tally.causes if state == State.FAILED else ()):
            each.count *= cause not in (None, place)
        self.touch(fanout)

    def unchoose(self, fanout: FanOut) -> None:
        self._execute("DELETE FROM chosen WHERE key >= ? AND key < ?", item_key(fanout.id), item_key(fanout.id + 1))

    def restart(self, fanout: FanOut, indexes: Iterable[int]) -> int:
        """Make these items pending again, whatever their state, and forget their steps. Gives how many."""
        self._small_fanouts.pop(fanout.id, None)
        span = (item_key(fanout.id), item_key(fanout.id + 1))
        count = sum(self._execute("INSERT INTO chosen VALUES (?)", span[0] + index) for index in indexes)
        chosen = "IN (SELECT key FROM chosen WHERE key >= ? AND key < ?)"
        for state, cause, rows in self._query(
            f"SELECT state, cause, count(*) FROM items WHERE key {chosen} GROUP BY 1, 2", *span
        ):
            fanout.tally.counts[state] -= rows
            if cause is not None:
                fanout.tally.causes[cause].count -= rows
        self._execute(f"DELETE FROM items WHERE key {chosen}", *span)
        self._execute(f"DELETE FROM steps WHERE item {chosen}", *span)
        self.touch(fanout)
        return count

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
            place = _count(cause, tally.causes)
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

    def end_step(self, item: int, path: str, state: int, round: int, digest: int, value: bytes) -> None:
        self._steps += (item, path, state, round, digest, bytearray(value))
        self._grow(len(value))

    def log(self, level: str, address: str, item: int | None, text: str) -> None:
        self._logs += (time.time(), level, address, item, self.clean(text))
        self._grow(len(text))

    def clean(self, text: str) -> str:
        """Text that is fit to store: without secrets, and without half characters."""
        return self.vault.mask(text if text.isascii() else text.encode(errors="replace").decode())

    def commit(self) -> None:
        if self.before_commit:
            try:
                self.before_commit()
            except JournalError as error:
                self._broken = error
        self._write()
        if self._db.in_transaction:
            try:
                self._db.execute("COMMIT")
            except sqlite3.Error as error:
                raise self._break(error) from error
        self.owed = False

    def _add(self, table: str, *cells: Any) -> None:
        self._inserts[table].cells += cells
        self._grow(len(cells[-1]))

    def _grow(self, size: int) -> None:
        self._backlog += 64 + size
        if self._backlog > BACKLOG_BYTES:
            self._write()

    def _execute(self, sql: str, *parameters: Any) -> int:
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
            for inserts in self._inserts.values():
                if inserts.cells:
                    inserts.write(self._db)
            for id, fanout in self._changed.items():
                self._db.execute(
                    "UPDATE fanouts SET tally = ? WHERE id = ?", (msgspec.msgpack.encode(fanout.tally), id)
                )
        except sqlite3.Error as error:
            raise self._break(error) from error
        self._changed.clear()
        self._backlog = 0

    _before_reading = _write

    def _break(self, error: Exception) -> JournalError:
        # Memory is now ahead of the disk, so nothing more may be written: counts would no longer match rows.
        self._broken = schema.unusable(self.path, error)
        return self._broken


def _remember(newest: OrderedDict[int, Any], id: int, value: Any) -> None:
    newest[id] = value
    if len(newest) > SMALL_KEPT:
        newest.popitem(last=False)


def _count(failure: Cause, causes: list[Cause]) -> int:
    """Add a failure to its cause, and give that cause's place."""
    key = (failure.step, failure.kind, failure.status)
    place = next((at for at, cause in enumerate(causes) if (cause.step, cause.kind, cause.status) == key), len(causes))
    if place == len(causes) or not causes[place].count:
        causes[place : place + 1] = [msgspec.structs.replace(failure, message=failure.message[:1000])]
    causes[place].count += 1
    return place
