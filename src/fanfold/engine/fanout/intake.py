"""Reads a fan-out's source into its item log, before the first item starts. Of a stream it only opens the source."""

import asyncio
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from fanfold import sources
from fanfold.engine.context import Attempt
from fanfold.engine.fanout.fetching import fetcher
from fanfold.engine.fanout.reading import Reading, open_reading
from fanfold.engine.replay import ReplayState
from fanfold.errors import DataError, InputNeeded, SourceError
from fanfold.journal import FanOut, Journal, Shape, StoredList, Tally, repeats
from fanfold.journal.records import Certainty
from fanfold.journal.writer import FIRST_CHUNK_ROWS
from fanfold.plan import Batching, Each, Expr, Feed
from fanfold.sources import Layout
from fanfold.values import Scope, to_text

SPARE_BYTES = 256 << 20  # what reading leaves free, for the results and for everyone else
BYTES_PER_DISK_CHECK = 16 << 20
PIPE_HINT_SECONDS = 2
PIPE_HINT = "the input is a pipe that is still open, and no item starts before it ends. To start them as they come: {}"


class Intake:
    """The source of one fan-out, from asking for it to closing it."""

    def __init__(self, each: Each, path: str, replay: ReplayState, scope: Scope) -> None:
        self._each, self._path, self._replay, self._scope = each, path, replay, scope
        self._journal = replay.run.journal
        self._sample = None if replay.fanout else replay.run.settings.sample
        self.reading: Reading | None = None  # while it is open
        self.feed: Feed | None = None
        self._hint: asyncio.TimerHandle | None = None

    async def take_in(self, earlier: FanOut | None) -> FanOut:
        """`earlier` is the step's last fan-out, if it has read its source before."""
        each, replay, journal = self._each, self._replay, self._journal
        found = await self._ask()
        # What is in a file before the run's first effect is the user's data, even if it looks like a secret.
        sealed = not (self.feed and self.feed.file) or replay.run.has_effects
        streams = bool(self.feed and each.source.stream and not self._sample)
        borrowed_bytes = journal.whole_list_bytes(found) if isinstance(found, StoredList) else 0
        records, size, layout, whole = found if borrowed_bytes else journal.new_list(), borrowed_bytes, Layout(), None
        try:
            if self.feed:
                layout = (reading := await self._open(self.feed)).layout
                if not streams:
                    size, whole = await self._read(reading, records, sealed)
                    await self.close()
            elif type(found) is list and 0 < len(found) <= FIRST_CHUNK_ROWS:  # as most inner fan-outs are
                size = journal.extend(records, found)
            elif not borrowed_bytes:
                size = await _fill(records, found, journal)
        except (SourceError, asyncio.CancelledError):
            journal.drop(records)
            raise
        fields: dict[str, Any] = {}
        if each.source.check_item:
            fields = dict.fromkeys(layout.columns or ())
            for index, record in enumerate(records):
                fields.update(each.source.check_item(record, index))
        stored, batches = records, None
        if batching := each.source.batching:
            await _fill(batches := journal.new_list(), _batches(batching, records, layout, self._scope), journal)
            stored = records if batching.split_failed else batches
        total = min(len(stored), self._sample or len(stored))
        sample_of, sample_is = whole or (len(stored), "exact")
        if whole and stored is batches:
            sample_of = math.ceil(sample_of * total / batches[total - 1][1])
            sample_is = "estimate" if sample_is == "exact" and batching and batching.by == "bytes" else sample_is
        journal.needs_commit = True
        shape = Shape(
            address=replay.address(self._path),
            identity=replay.identity(self._path),
            items=stored.id,
            records=None if stored is records else records.id,
            item_bytes=size // max(1, len(stored if batches is None else batches)),
            layout=msgspec.to_builtins(layout),
            file=journal.roots.shorten(self.feed.file) if self.feed and self.feed.file else None,
            started=time.time(),
            cuts=batches.id if batches is not None and stored is records else None,
            sample_of=sample_of if self._sample else None,
            sample_is=sample_is,
            fields=list(fields),
            result_type=each.result_type,
            parts=await self.store_parts(),
            lineage=(earlier.shape.lineage or earlier.id) if earlier else None,
            first_serial=earlier.shape.first_serial + earlier.total if earlier else 0,
            borrowed=bool(borrowed_bytes),
            once=bool(self.feed and self.feed.once),
            sealed=sealed,
        )
        if each.source.key:
            unopened = FanOut(0, shape, Tally(len(stored), True, 0, 0))
            _check_keys(each.source.key, each.name, partial(journal.items, unopened, 0, len(stored)), self._scope)
        closed = not (streams or each.more)
        return journal.open_fanout(shape, total, outermost=not replay.fanout, closed=closed, reading=streams)

    async def stream(self, fanout: FanOut) -> Reading:
        """The reading that `take_in` has begun, or else a new one from the source's start."""
        if self.reading:
            return self.reading
        if fanout.shape.once and not self._replay.run.settings.has_input:
            raise _input_needed(fanout.shape.address)
        found = await self._ask()
        return await self._open(self.feed or Feed(partial(sources.read_iterable, list(found))))

    async def store_parts(self) -> int | None:
        """The files that the records have come from so far."""
        if not (self.feed and self.feed.parts):
            return None
        journal = self._journal
        await _fill(parts := journal.new_list(), map(journal.roots.shorten, self.feed.parts), journal)
        return parts.id

    async def close(self) -> None:
        if self._hint:
            self._hint.cancel()
        if reading := self.reading:
            self.reading = None
            await reading.close()

    async def _ask(self) -> Any:
        source = self._each.source
        found = await source.read(self._scope, Attempt(self._replay, self._path, self._scope))
        if type(found) is range and (self._sample or source.stream):
            found = Feed(partial(sources.read_iterable, found))
        self.feed = found if isinstance(found, Feed) else None
        return found

    async def _open(self, feed: Feed) -> Reading:
        replay, source = self._replay, self._each.source
        as_it_comes = bool(source.stream or (self._sample and feed.once))
        if feed.once and as_it_comes:
            address = replay.address(self._path)
            if address in replay.run.pipes_read or not replay.run.settings.has_input:
                raise _input_needed(address)
            replay.run.pipes_read.add(address)
        elif feed.once:
            hint = PIPE_HINT.format("stream: true")
            self._hint = replay.run.loop.call_later(PIPE_HINT_SECONDS, replay.log, "warning", self._path, hint)
        fetch = fetcher(self._path, replay)
        self.reading = await open_reading(feed, source, replay.run.settings, fetch, stream=as_it_comes)
        return self.reading

    async def _read(
        self, reading: Reading, records: StoredList, seal: bool
    ) -> tuple[int, tuple[int, Certainty] | None]:
        """Gives the bytes that they took, and if a sample has left some unread, how many records there are."""
        journal, batching = self._journal, self._each.source.batching
        wanted, cutter = self._sample or math.inf, None
        if self._sample and batching and batching.by == "partitions":
            wanted = math.inf
        elif self._sample and batching and not batching.split_failed:
            cutter = sources.Cutter(batching.by, batching.amount(self._scope), reading.layout)
        size = checked = items = 0
        while (chunk := await reading.take()) is not None:
            size += journal.extend(records, chunk, seal=seal) if chunk else 0
            if (items := items + len(cutter.add(chunk) if cutter else chunk)) >= wanted:
                return size, await reading.count(len(records))
            if size - checked > BYTES_PER_DISK_CHECK:
                checked = size
                check_disk(journal.path)
        return size, None


def _input_needed(address: str) -> InputNeeded:
    return InputNeeded(
        f"the input of {address} has not ended, and it was a pipe or a generator. To go on, give it again to the same "
        "command with --resume (in Python, resume=True)."
    )


def _check_keys(key: Expr, name: str, all_items: Callable[[], Iterable[Any]], outer: Scope) -> None:
    scope = dict(outer)

    def keys() -> Iterator[tuple[int, str]]:
        for index, item in enumerate(all_items()):
            scope["index"], scope[name] = index, item
            try:
                text = to_text(key(scope))
            except DataError as error:
                raise SourceError(f"item {index} has no key: {error}") from None
            if not text:
                raise SourceError(f"the key of item {index} is empty. Every item needs one of its own.")
            yield index, text

    if repeat := first_repeat(keys):
        raise SourceError("items {} and {} have the same key, {!r}. Remove one, or use another key.".format(*repeat))


def first_repeat(keys: Callable[[], Iterable[tuple[int, str]]]) -> tuple[int, int, str] | None:
    """Two indexes that have one key, and that key."""
    # Hashes sort faster than the keys. Only where those are equal are the keys compared.
    if suspects := {place for place, _ in islice(repeats(map(hash, map(itemgetter(1), keys()))), 10_000)}:
        seen: dict[str, int] = {}
        for place, (index, text) in enumerate(keys()):
            if place in suspects:
                if text in seen:
                    return seen[text], index, text
                seen[text] = index
    return None


async def _fill(stored: StoredList, elements: Iterable[Any], journal: Journal) -> int:
    size = 0
    for turn, taken in enumerate(journal.fill(stored, elements), 1):
        size += taken
        if turn % 16 == 0:
            check_disk(journal.path)
            await asyncio.sleep(0)
    return size


def check_disk(path: Path) -> None:
    disk = os.statvfs(path)
    if disk.f_bavail * disk.f_frsize < min(SPARE_BYTES, disk.f_blocks * disk.f_frsize // 10):
        raise SourceError(
            "the disk is too full to store all the items. "
            "Free some space (fanfold prune), or set FANFOLD_HOME to a folder on a larger disk."
        )


def _batches(batching: Batching, records: StoredList, layout: sources.Layout, scope: Scope) -> Iterable[list[int]]:
    amount = batching.amount(scope)
    if batching.by == "bytes":
        return map(list, sources.batches_by_bytes(records, layout, amount))
    cut = sources.batches_by_rows if batching.by == "rows" else sources.batches_by_partitions
    return map(list, cut(len(records), amount))
