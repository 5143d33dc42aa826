"""`stream`: reads a source into the item log while the items run, and keeps a bounded lead over them.

A source that is read again must not add an item twice. With a `key`, the stored ones are passed over. Without, the
source must begin with exactly the stored records. Either way, a record that an item has found already is passed over.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import islice
from typing import Any, Protocol

from fanfold import sources
from fanfold.engine.fanout.growth import GrowingLog
from fanfold.engine.fanout.intake import BYTES_PER_DISK_CHECK, check_disk
from fanfold.engine.fanout.reading import Reading
from fanfold.engine.fanout.saving import layout_of
from fanfold.engine.limits import forever
from fanfold.engine.replay import ReplayState
from fanfold.errors import DataError, InputChanged, InputNeeded, SourceError
from fanfold.journal import StoredList
from fanfold.sources.source import CHUNK_BYTES, CHUNK_RECORDS
from fanfold.values import SCALARS, Scope

LEAD_ITEMS = 1000  # that are stored and wait for the scheduler
LEAD_WAITING = 100_000  # that it has put aside: blocked by their `per` value, or suspended
LINGER_SECONDS = 1  # that a pipe's or a generator's batch waits to fill
PAUSE_SECONDS = 0.05
SIGNAL_SECONDS = 0.02


class Consumer(Protocol):
    concurrency: int

    @property
    def backlog(self) -> int:
        """How many stored items it has yet to look at."""

    def notify(self) -> None: ...


class Stream:
    _records: StoredList  # of batches

    def __init__(self, open: Callable[[], Awaitable[Reading]], parent: ReplayState, scope: Scope) -> None:
        self._open, self._run, self._journal, self._scope = open, parent.run, parent.run.journal, scope
        self.is_reading = True
        self.is_quiet = False  # no item is to be expected soon
        self.error: BaseException | None = None  # why it has stopped before the input's end
        self.room = asyncio.Event()
        self._uncut_since: float | None = None
        self._unchecked_bytes = 0

    @asynccontextmanager
    async def feeding(self, log: GrowingLog, consumer: Consumer) -> AsyncIterator[None]:
        self._log, self._consumer, self._fanout = log, consumer, log.fanout
        self._bytes_per_record = max(1, log.fanout.shape.item_bytes)
        task = asyncio.create_task(self._feed())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _feed(self) -> None:
        tally = self._fanout.tally
        try:
            self._prepare_batches()
            try:
                await self._read(await self._open())
            except (SourceError, InputNeeded):
                self._cut_rest()
                raise
            self._cut_rest()
            tally.reading, tally.closed = False, not (self._log.each.more or tally.found)
            self._journal.touch(self._fanout)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # the stored items run first
            self.error = error
        finally:
            self.is_reading = False
            self._consumer.notify()

    async def _read(self, reading: Reading) -> None:
        shape, has_key = self._fanout.shape, bool(self._log.each.source.key)
        if reading.layout.columns != layout_of(self._fanout).columns:
            raise InputChanged(f"the input of {shape.address} has other columns than before. {_OR_ANEW}")
        self._fanout.tally.duplicates = 0
        stored: Iterator[Any] = iter(())
        to_repeat = (
            0 if has_key else len(self._records) if self._cutter else self._fanout.total - self._fanout.tally.found
        )
        if to_repeat:
            stored = iter(self._records) if self._cutter else self._log.items_read()
        position = 0
        while (chunk := await self._next_chunk(reading)) is not None:
            if self._fanout.tally.found and not has_key:
                chunk = self._without_found(chunk)
            start, position = position, position + len(chunk)
            if start < to_repeat:
                repeated, chunk = chunk[: to_repeat - start], chunk[to_repeat - start :]
                self._compare(repeated, list(islice(stored, len(repeated))), start)
                start += len(repeated)
            if chunk:
                self._admit(chunk, start)
            reading.chunk_records = max(1, min(CHUNK_RECORDS, CHUNK_BYTES // self._bytes_per_record))
            await self._wait_for_room()
        if shape.once:  # Ctrl-C also ends the program that writes to a pipe, and that is not the input's end
            await asyncio.sleep(SIGNAL_SECONDS)
            if self._run.gate.closed:
                await forever()
        if position < to_repeat:
            raise InputChanged(
                f"the input of {shape.address} ends after {position:,} records, and this run has stored {to_repeat:,}. "
                f"{self._must_repeat()}"
            )

    def _without_found(self, records: list[Any]) -> list[Any]:
        with suppress(DataError):  # storing them will tell which
            new = self._log.not_found(list(map(self._as_stored, records)) if self._fanout.shape.once else records)
            self._fanout.tally.duplicates += len(records) - len(new)
            return new
        return records

    async def _next_chunk(self, reading: Reading) -> list[Any] | None:
        taking = asyncio.ensure_future(reading.take())
        try:
            while not taking.done():
                since = self._uncut_since if self._fanout.shape.once else None
                seconds = LINGER_SECONDS - (time.monotonic() - since if since else 0)
                await asyncio.wait([taking], timeout=None if self.is_quiet and not since else max(seconds, 0.001))
                if not taking.done():
                    if since:
                        self._cut_rest()
                    else:
                        self._fall_quiet()
        finally:
            if not taking.done():
                taking.cancel()
                await asyncio.wait([taking])
        if self._run.gate.closed:  # the last line of a program that was interrupted too may be cut short
            taking.exception()
            await forever()
        self.is_quiet = False
        return taking.result()

    async def _wait_for_room(self) -> None:
        tally, consumer = self._fanout.tally, self._consumer
        lead = max(2 * consumer.concurrency, 0 if self._cutter and not self._splits else LEAD_ITEMS)
        while (is_full := tally.blocked + tally.suspended >= LEAD_WAITING) or consumer.backlog >= lead:
            if is_full:
                self._fall_quiet()
            self.room.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(PAUSE_SECONDS if is_full else None):
                    await self.room.wait()
            self._uncut_since = self._uncut_since and time.monotonic()  # the source is not what is slow

    def _fall_quiet(self) -> None:
        self.is_quiet = True
        self._consumer.notify()

    def _compare(self, records: list[Any], stored: list[Any], start: int) -> None:
        pack, content_of = self._journal.codec.pack, self._log.content_of
        with suppress(DataError):
            if pack(records) == pack(stored):
                return
        for place, (record, before) in enumerate(zip(records, stored, strict=True), start):
            if content_of(self._as_stored(record)) != content_of(before):
                raise InputChanged(
                    f"record {place:,} of the input of {self._fanout.shape.address} is not the one that this run has "
                    f"stored. {self._must_repeat()}"
                )

    def _must_repeat(self) -> str:
        or_key = "" if self._cutter else " Or add a 'key' and use --resume, which passes over the stored items."
        return f"Without a 'key' it must first repeat the stored items, so nothing was added. {_OR_ANEW}{or_key}"

    def _as_stored(self, record: Any) -> Any:
        codec = self._journal.codec
        return record if type(record) in SCALARS else codec.unpack(codec.pack(record, seal=False))

    def _admit(self, records: list[Any], start: int) -> None:
        """Stores them up to a fault, and raises that."""
        fault = None
        if self._log.each.source.key:
            names = []
            try:
                for record in records:
                    names.append(self._log.name_of(self._as_stored(record) if self._fanout.shape.once else record))
            except DataError as error:
                fault = SourceError(f"record {start + len(names):,} {error}")
            records = self._log.take_new(names, records)
            self._fanout.tally.duplicates += len(names) - len(records)
            self._journal.touch(self._fanout)
        if repeat := self._log.claim_sink_keys(records):
            fault, records = SourceError(f"a record {repeat[1]}"), records[: repeat[0]]
        size = self._store(records) if records else 0
        if fault:
            raise fault
        if (unchecked := self._unchecked_bytes + size) > BYTES_PER_DISK_CHECK:
            check_disk(self._journal.path)
        self._unchecked_bytes = unchecked % BYTES_PER_DISK_CHECK

    def _store(self, records: list[Any]) -> int:
        seal = self._fanout.shape.sealed
        if not self._cutter:
            self._log.note_size(size := self._log.append(records, seal=seal), len(records))
            self._bytes_per_record = size // len(records)
            return size
        before = len(self._records)
        try:
            size = self._journal.extend(self._records, records, seal=seal)
            self._bytes_per_record = size // len(records)
        finally:
            self._cut(self._cutter.add(records[: len(self._records) - before]))
        return size

    # Batches. A record is stored as it comes, and is an item once its batch is cut.

    def _prepare_batches(self) -> None:
        shape, batching = self._fanout.shape, self._log.each.source.batching
        self._cutter, self._splits = None, shape.cuts is not None
        if not batching:
            return
        self._records = self._journal.stored_list(shape.records or shape.items)
        self._cuts = self._journal.stored_list(shape.cuts or shape.items)
        start = self._cuts[-1][1] if self._cuts else 0
        self._cutter = sources.Cutter(batching.by, batching.amount(self._scope), layout_of(self._fanout), start)
        for chunk in self._journal.chunks(self._records.id, start, len(self._records)):
            self._cut(self._cutter.add(chunk))

    def _cut_rest(self) -> None:
        if self._cutter:
            self._cut(self._cutter.rest())

    def _cut(self, spans: list[tuple[int, int]]) -> None:
        assert self._cutter
        if spans:
            self._uncut_since, rows = None, spans[-1][1] - spans[0][0]
            self._journal.extend(self._cuts, list(map(list, spans)))
            self._log.note_size(rows * self._bytes_per_record, len(spans))
            self._log.publish(rows if self._splits else len(spans))
        if self._cutter.has_rest:
            self._uncut_since = self._uncut_since or time.monotonic()


_OR_ANEW = "Give the input as it was, or start anew with --fresh."
