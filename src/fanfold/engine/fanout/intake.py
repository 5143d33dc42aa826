"""Reads a fan-out's source into its item log, and closes that before the first item starts."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from fanfold import sources
from fanfold.engine.context import Attempt
from fanfold.engine.replay import ReplayState
from fanfold.errors import DataError, SourceError, suggest
from fanfold.journal import FanOut, Journal, Shape, StoredList, Tally, repeats
from fanfold.plan import Batching, Each, Expr, Feed, ItemSource
from fanfold.tasks.threads import Threads
from fanfold.templates import find_field
from fanfold.values import Scope, to_text

SPARE_BYTES = 256 << 20  # what reading leaves free, for the results and for everyone else
BYTES_PER_DISK_CHECK = 16 << 20


async def take_in(each: Each, path: str, earlier: FanOut | None, replay: ReplayState, scope: Scope) -> FanOut:
    """`earlier` is the step's last fan-out, if it has read its source before."""
    journal, source = replay.run.journal, each.source
    found = await source.read(scope, Attempt(replay, path, scope))
    layout, file = sources.Layout(), None
    if isinstance(found, StoredList) and (size := journal.whole_list_bytes(found)):
        records = found
    else:
        records = journal.new_list()
        try:
            if isinstance(found, Feed):
                # What is in a file before the run's first effect is the user's data, even if it looks like a secret.
                seal = not found.file or replay.run.has_effects
                file, (layout, size) = found.file, await _read(found, source, records, journal, seal)
            else:
                size = await _fill(records, found, journal)
        except (SourceError, asyncio.CancelledError):
            journal.drop(records)
            raise
    parts = None
    if isinstance(found, Feed) and found.parts:
        await _fill(parts := journal.new_list(), map(journal.roots.shorten, found.parts), journal)
    fields: dict[str, Any] = {}
    if source.check_item:
        fields = dict.fromkeys(layout.columns or ())
        for index, record in enumerate(records):
            fields.update(source.check_item(record, index))
    stored, batches = records, None
    if source.batching:
        await _fill(batches := journal.new_list(), _batches(source.batching, records, layout, scope), journal)
        stored = records if source.batching.split_failed else batches
    journal.needs_commit = True
    sample = None if replay.fanout else replay.run.settings.sample
    shape = Shape(
        address=replay.address(path),
        identity=replay.identity(path),
        items=stored.id,
        records=None if stored is records else records.id,
        item_bytes=size // max(1, len(stored if batches is None else batches)),
        layout=msgspec.to_builtins(layout),
        file=file and journal.roots.shorten(file),
        started=time.time(),
        cuts=batches.id if batches is not None and stored is records else None,
        sample_of=len(stored) if sample else None,
        fields=list(fields),
        result_type=each.result_type,
        parts=parts.id if parts else None,
        lineage=(earlier.shape.lineage or earlier.id) if earlier else None,
        first_serial=earlier.shape.first_serial + earlier.total if earlier else 0,
    )
    if source.key:
        unopened = FanOut(0, shape, Tally(len(stored), True, 0, 0))
        _check_keys(source.key, each.name, partial(journal.items, unopened, 0, len(stored)), scope)
    return journal.open_fanout(shape, min(len(stored), sample or len(stored)), outermost=not replay.fanout)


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
    if suspects := {place for place, _ in islice(repeats(hash(text) for _, text in keys()), 10_000)}:
        seen: dict[str, int] = {}
        for place, (index, text) in enumerate(keys()):
            if place in suspects:
                if text in seen:
                    return seen[text], index, text
                seen[text] = index
    return None


async def _read(
    feed: Feed, declared: ItemSource, records: StoredList, journal: Journal, seal: bool
) -> tuple[sources.Layout, int]:
    opened: list[sources.Source] = []

    def chunks() -> Iterator[list[Any]]:
        opened.append(source := feed.open())
        _check_columns(declared, source.layout.columns)
        yield from source.chunks

    size = checked = 0
    reading = chunks()
    async with Threads() as thread:  # it has only one, and some readers must stay on the one that they began on
        while (chunk := await thread.submit(next, reading, None)) is not None:
            size += journal.extend(records, chunk, seal=seal)
            if size - checked > BYTES_PER_DISK_CHECK:
                checked = size
                check_disk(journal.path)
    return opened[0].layout, size


async def _fill(stored: StoredList, elements: Iterable[Any], journal: Journal) -> int:
    size = 0
    for turn, taken in enumerate(journal.fill(stored, elements), 1):
        size += taken
        if turn % 16 == 0:
            check_disk(journal.path)
            await asyncio.sleep(0)
    return size


def check_disk(path: Path) -> None:
    disk = shutil.disk_usage(path)
    if disk.free < min(SPARE_BYTES, disk.total // 10):
        raise SourceError(
            "the disk is too full to store all the items. "
            "Free some space (fanfold prune), or set FANFOLD_HOME to a folder on a larger disk."
        )


def _check_columns(source: ItemSource, columns: list[str] | None) -> None:
    for name, at in source.columns.items():
        if columns and name not in columns and find_field(columns, name) is None:
            raise SourceError(f"the source has no column {name!r}. {suggest(name, columns, 'columns')}", at)


def _batches(batching: Batching, records: StoredList, layout: sources.Layout, scope: Scope) -> Iterable[list[int]]:
    amount = batching.amount(scope)
    if batching.by == "bytes":
        return map(list, sources.batches_by_bytes(records, layout, amount))
    cut = sources.batches_by_rows if batching.by == "rows" else sources.batches_by_partitions
    return map(list, cut(len(records), amount))
