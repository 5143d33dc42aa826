"""Questions to a run's database. Each reads a page in a short transaction, so that a live run is never held up."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import msgspec

from fanfold.errors import UsageError, suggest
from fanfold.journal import migrations, schema
from fanfold.journal.codec import NOTHING, Codec
from fanfold.journal.metadata import RunMetadata
from fanfold.journal.migrations import result_type_of_format_1
from fanfold.journal.paths import Roots
from fanfold.journal.records import Checkpoint, Checkpoints, FanOut, LogLine, Part, Shape, State, Tally, item_key
from fanfold.journal.vault import Vault
from fanfold.journal.views import VIEWS, StoredList
from fanfold.values import OutputType, Row

PAGE_ROWS = 2000
PAGE_BYTES = 2 << 20
SMALL_BATCH_BYTES = 1 << 18  # larger batches stay on disk

# A result that is text names the step whose output it is, so that a large one is stored once.
_OUTCOMES = """
SELECT key, state, error, CASE typeof(result)
    WHEN 'text' THEN (SELECT value FROM checkpoints WHERE item = key AND path = result AND part = 0) ELSE result END
FROM items WHERE key >= ? AND key < ?"""

Outcome = tuple[int, int, str | None, Any]  # index, state, error, result
_row = partial(tuple.__new__, Row)
_STATE_NAMES = (*State.NAMES, "pending")
_PENDING = (0, len(State.NAMES), None, NOTHING)


class Reader:
    def __init__(
        self, path: Path, vault: Vault | None = None, db: sqlite3.Connection | None = None, *, eager: bool = False
    ) -> None:
        self._eager = eager  # lazy lists are read whole, for values that outlive the reader
        self.path = path
        self.codec = Codec(self._follow, vault)
        self._db = db or migrations.open_to_read(path)
        self._last_chunk: tuple[int, int, list[Any]] = (0, 0, [])  # neighbouring batches are cut from one chunk
        self.metadata = RunMetadata(self._read_entry, self._write_entry)
        self.roots = self.codec.roots = Roots(path.parents[2], path.parent, self.metadata.project)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def codec_with(self, roots: Roots | None, vault: Vault | None) -> Codec:
        """For values that are kept outside the run."""
        codec = Codec(self._follow, vault)
        codec.roots = roots
        return codec

    def fanout(self, id: int) -> FanOut:
        return self._fanouts("id = ?", id)[0]

    def known_results(self, fanout: int) -> list[bytes] | None:
        """The packed results of a fan-out in which all succeeded, if they are at hand without a query."""
        return None

    def revision(self, fanout: int) -> int:
        return self.fanout(fanout).tally.revision

    def outermost_fanouts(self) -> list[FanOut]:
        return self._fanouts("outermost")

    def inner_fanouts(self, outer: FanOut) -> Iterator[FanOut]:
        """At any depth, the oldest first."""
        prefix, after = f"{outer.shape.address}[", outer.id
        while page := self._fanouts("id IN (SELECT id FROM fanouts WHERE id > ? ORDER BY id LIMIT 1000)", after):
            yield from (fanout for fanout in page if fanout.shape.address.startswith(prefix))
            after = page[-1].id

    def fanout_at(self, address: str) -> FanOut | None:
        found = self._fanouts("instr(shape, ?)", address.encode())
        return next((fanout for fanout in reversed(found) if fanout.shape.address == address), None)

    def checkpoints(self, item: int, prefix: str = "") -> Checkpoints:
        sql = "SELECT path, part, state, round, step, reads, request, value FROM checkpoints WHERE item = ?"
        rows = self.query(f"{sql} AND path >= ?2 AND path < ?2 || char(0x10FFFF)", item, prefix)
        return {row[:2]: Checkpoint._make(row[2:]) for row in rows}

    def tokens(self) -> Iterator[tuple[str, Any]]:
        """The address and the token of each task that is suspended."""
        sql = f"SELECT item, path, value FROM checkpoints WHERE part = {Part.TOKEN} AND state = {State.SUCCESS}"
        address = cache(lambda id: self.fanout(id).shape.address)
        for item, path, value in self.query(f"{sql} ORDER BY item"):
            fanout, index = divmod(item, item_key(1))
            yield f"{address(fanout)}[{index}].{path}" if fanout else path, self.codec.unpack(value)

    def chunks(self, id: int, start: int, stop: int) -> Iterator[list[Any]]:
        """The elements of a stored list from `start` to `stop`, a piece at a time."""
        key, end = item_key(id, start), item_key(id, stop)
        while key < end:
            first, after, elements = self._last_chunk
            if not first <= key < after:
                ((first, data),) = self.query(
                    "SELECT key, data FROM chunks WHERE key <= ? ORDER BY key DESC LIMIT 1", key
                )
                elements = self.codec.unpack(data)
                self._last_chunk = (first, after := first + len(elements), elements)
            yield elements[key - first : end - first]
            key = after

    def stored_list(self, id: int) -> StoredList:
        sql = "SELECT ifnull(sum(count), 0) FROM chunks WHERE key >= ? AND key < ?"
        return StoredList(self, id, 0, self.query(sql, item_key(id), item_key(id + 1))[0][0])

    def details(self, fanout: FanOut, start: int, stop: int) -> dict[int, dict[str, Any]]:
        """By index, for items that have ended: which version of the workflow made the row, and when."""
        base, sql = (
            item_key(fanout.id),
            "SELECT key, version, began, ended, state FROM items WHERE key >= ? AND key < ?",
        )
        return {
            key - base: {"version": version, "ended": ended, "seconds": ended - began, "reused": state == State.REUSED}
            for key, version, began, ended, state in self.query(sql, base + start, base + stop)
        }

    def end_times(self, fanout: FanOut, start: int, stop: int, limit: int) -> list[tuple[int, float]]:
        """The first indexes from `start` to `stop` that have ended, and when."""
        sql = "SELECT key - ?1, ended FROM items WHERE key >= ?1 + ?2 AND key < ?1 + ?3 ORDER BY key LIMIT ?4"
        return self.query(sql, item_key(fanout.id), start, stop, limit)

    def whole_list_bytes(self, stored: StoredList) -> int:
        """The size of a stored list, or 0 if this is only a stretch of one."""
        sql = "SELECT sum(count), sum(length(data)) FROM chunks WHERE key >= ? AND key < ?"
        if stored.start:
            return 0
        ((count, size),) = self.query(sql, item_key(stored.id), item_key(stored.id + 1))
        return int(size) if count == len(stored) else 0

    def items(self, fanout: FanOut, start: int, stop: int) -> Iterator[Any]:
        """Items in input order. A batch is a list of its records."""
        items = chain.from_iterable(self.chunks(fanout.shape.items, start, stop))
        if (records := fanout.shape.records) is None:
            return items
        batches = (StoredList(self, records, first, after) for first, after in items)
        return map(list, batches) if self._eager or fanout.shape.item_bytes <= SMALL_BATCH_BYTES else batches

    def unfinished(self, fanout: FanOut, first: int, total: int) -> Iterator[tuple[int, Any, bool]]:
        """Each item in this stretch that has no row: its index, itself, and whether any of its steps are recorded."""
        base = item_key(fanout.id)
        if fanout.tally.listed and not first:
            sql = "SELECT key FROM chosen WHERE key >= ? AND key < ? AND key NOT IN (SELECT key FROM items) LIMIT 2000"
            start = base
            while keys := self.query(sql, start, base + total):
                for (key,) in keys:
                    yield key - base, next(self.items(fanout, key - base, key - base + 1)), True
                start = keys[-1][0] + 1
            return
        for start in range(first, total, PAGE_ROWS):
            stop = min(start + PAGE_ROWS, total)
            span = (base + start, base + stop)
            ((count,),) = self.query("SELECT count(*) FROM items WHERE key >= ? AND key < ?", *span)
            if count == stop - start:
                continue
            done = {key for (key,) in self.query("SELECT key FROM items WHERE key >= ? AND key < ?", *span)}
            begun = {
                key
                for (key,) in self.query("SELECT DISTINCT item FROM checkpoints WHERE item >= ? AND item < ?", *span)
            }
            for index, item in enumerate(self.items(fanout, start, stop), start):
                if base + index not in done:
                    yield index, item, base + index in begun

    def result_type(self, fanout: FanOut) -> OutputType:
        if fanout.shape.result_type:
            return fanout.shape.result_type
        results = (row.result for page in self.rows(fanout) for row in page if row.result is not None)
        return result_type_of_format_1(next(results, None))

    def outcomes(
        self, fanout: FanOut, start: int = 0, stop: int | None = None, *, only: str = ""
    ) -> Iterator[list[Outcome]]:
        """Pages of the items that have ended, in input order. `only` is an SQL condition on their state."""
        base = item_key(fanout.id)
        sql = f"{_OUTCOMES} {only and 'AND'} {only} ORDER BY key"
        while rows := self._page(sql, base + start, base + (stop or fanout.total)):
            keys, states, errors, packed = zip(*rows, strict=True)
            indexes = [key - base for key in keys]
            yield list(zip(indexes, states, errors, self.codec.unpack_all(packed), strict=True))
            start = indexes[-1] + 1

    def every_nth_success(self, fanout: FanOut, n: int) -> list[int]:
        """The indexes of the first item that has a result, and of every nth after it."""
        sql = f"""SELECT key - ?1 FROM (
            SELECT key, row_number() OVER (ORDER BY key) - 1 AS place
            FROM items WHERE key >= ?1 AND key < ?2 AND state <= {State.REUSED}) WHERE place % ?3 = 0"""
        return [index for (index,) in self.query(sql, item_key(fanout.id), item_key(fanout.id + 1), n)]

    def keys_with_results(self, start: int, stop: int) -> list[int]:
        """Of the items that succeeded, or whose result was reused."""
        query = "SELECT key FROM items WHERE key >= ? AND key < ? AND state <= ? ORDER BY key"
        return [key for (key,) in self.query(query, start, stop, State.REUSED)]

    def rows(self, fanout: FanOut, start: int = 0, stop: int | None = None) -> Iterator[list[Row]]:
        """Pages with a row for every item, the pending ones too."""
        base, total = item_key(fanout.id), min(stop or fanout.total, fanout.total)
        most = max(1, min(PAGE_ROWS, PAGE_BYTES // max(1, fanout.shape.item_bytes)))
        items = self.items(fanout, start, total)
        while start < total:
            stop = min(start + most, total)
            if ended := self._page(f"{_OUTCOMES} ORDER BY key", base + start, base + stop):
                stop = ended[-1][0] - base + 1  # large results cut a page short
            if len(ended) < stop - start:
                found = {row[0]: row for row in ended}
                ended = [found.get(key, _PENDING) for key in range(base + start, base + stop)]
            _, states, errors, packed = zip(*ended, strict=True)
            names, results = map(_STATE_NAMES.__getitem__, states), self.codec.unpack_all(packed)
            yield list(map(_row, zip(range(start, stop), items, names, results, errors, strict=False)))
            start = stop

    def failed_rows(self, fanout: FanOut, *, chosen_only: bool = False) -> Iterator[list[Row]]:
        failed = f"state >= 4 AND state = {State.FAILED}"  # the first uses the index
        for ended in self.outcomes(fanout, only=failed + " AND key IN (SELECT key FROM chosen)" * chosen_only):
            for index, _, error, result in ended:
                yield [Row(index, next(self.items(fanout, index, index + 1)), "failed", result, error)]

    def logs(self, after: int = 0, *, item: int | None = None) -> Iterator[list[LogLine]]:
        sql = "SELECT rowid, time, level, address, item, text FROM logs WHERE rowid > ?"
        sql += "" if item is None else f" AND item = {item:d}"
        while rows := self._page(f"{sql} ORDER BY rowid", after):
            yield list(map(LogLine._make, rows))
            after = rows[-1][0]

    def last_checkpoint(self) -> int:
        """Grows with every one that is recorded."""
        return int(self.query("SELECT ifnull(max(rowid), 0) FROM checkpoints")[0][0])

    def last_log(self) -> int:
        return int(self.query("SELECT ifnull(max(rowid), 0) FROM logs")[0][0])

    def _fanouts(self, where: str, *parameters: Any) -> list[FanOut]:
        rows = self.query(f"SELECT id, shape, tally FROM fanouts WHERE {where} ORDER BY id", *parameters)
        decode = msgspec.msgpack.decode
        return [FanOut(id, decode(shape, type=Shape), decode(tally, type=Tally)) for id, shape, tally in rows]

    def _follow(self, reference: list[Any]) -> Sequence[Any]:
        kind, *fields = reference
        view: Sequence[Any] = VIEWS[kind](self, *fields)
        return list(view) if self._eager else view

    def _read_entry(self, name: str) -> Any:
        rows = self.query("SELECT value FROM metadata WHERE name = ?", name)
        return self.codec.unpack_setting(rows[0][0]) if rows else None

    def _write_entry(self, name: str, value: Any) -> None:
        raise TypeError("only the owner of a run writes to it")

    def _before_reading(self) -> None:
        """The writer has rows to put in first."""

    def query(self, sql: str, *parameters: Any) -> list[Any]:
        self._before_reading()
        try:
            return self._db.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise schema.unusable(self.path, error) from error

    def _page(self, sql: str, *parameters: Any) -> list[Any]:
        """The first rows of a query whose last column may be large."""
        self._before_reading()
        rows, size = [], 0
        with schema.guarded(self.path), closing(self._db.execute(sql, parameters)) as cursor:
            for row in islice(cursor, PAGE_ROWS):
                rows.append(row)
                if (size := size + len(row[-1])) > PAGE_BYTES:
                    break
        return rows


def find_fanout(reader: Reader, step: str | None, fanouts: list[FanOut]) -> FanOut:
    """One of the outermost `fanouts` by its id, or any by its address. The default is the last."""
    named = [fanout for fanout in fanouts if step is None or f".{fanout.shape.address}".endswith(f".{step}")]
    if found := (named[-1] if named else step and reader.fanout_at(step)):
        return found
    if step is None:
        raise UsageError("the run has no items: no fan-out has started in it. See: fanfold status")
    hint = suggest(step, (fanout.shape.address for fanout in fanouts), "fan-outs")
    raise UsageError(f"the run has no fan-out {step!r}. {hint} An inner one is written outer[3].inner.")
