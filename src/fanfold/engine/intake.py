"""Reads a fan-out's source into the journal, all of it, before the first item starts."""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from fanfold import sources
from fanfold.engine.context import Attempt
from fanfold.engine.cursor import Cursor
from fanfold.engine.threads import read_in_thread
from fanfold.errors import DataError, SourceError, suggest
from fanfold.journal import FanOut, Journal, Shape, StoredList, Tally, repeats
from fanfold.plan import Batching, Each, Expr, Feed
from fanfold.templates import find_field
from fanfold.values import Scope, to_text

SPARE_BYTES = 256 << 20  # what reading leaves free, for the results and for everyone else
BYTES_PER_DISK_CHECK = 16 << 20


async def take_in(each: Each, path: str, cursor: Cursor, scope: Scope) -> Shape:
    journal = cursor.run.journal
    source = await each.source(scope, Attempt(cursor, path, scope))
    layout, file = sources.Layout(), None
    if isinstance(source, StoredList) and (size := journal.whole_list_bytes(source)):
        records = source
    else:
        records = journal.new_list()
        try:
            if isinstance(source, Feed):
                # What is in a file before the run's first effect is the user's data, even if it looks like a secret.
                seal = not source.file or cursor.run.has_effects
                file, (layout, size) = source.file, await _read(source, each, records, journal, seal)
            else:
                size = await _fill(records, source, journal)
        except (SourceError, asyncio.CancelledError):
            journal.drop(records)
            raise
    fields: dict[str, Any] = {}
    if each.check_item:
        fields = dict.fromkeys(layout.columns or ())
        for index, record in enumerate(records):
            fields.update(each.check_item(record, index))
    stored, batches = records, None
    if each.batching:
        await _fill(batches := journal.new_list(), _batches(each.batching, records, layout, scope), journal)
        stored = records if each.batching.split_failed else batches
    journal.owed = True
    sample = None if cursor.fanout else cursor.run.settings.sample
    shape = Shape(
        address=cursor.address(path),
        total=min(len(stored), sample or len(stored)),
        items=stored.id,
        records=None if stored is records else records.id,
        item_bytes=size // max(1, len(stored if batches is None else batches)),
        layout=msgspec.to_builtins(layout),
        file=file,
        started=time.time(),
        cuts=batches.id if batches is not None and stored is records else None,
        sample_of=len(stored) if sample else None,
        fields=list(fields),
    )
    if each.key:
        _check_keys(each.key, each.name, partial(journal.items, FanOut(0, shape, Tally(0, 0)), 0, len(stored)), scope)
    return shape


def _check_keys(key: Expr, name: str, all_items: Callable[[], Iterable[Any]], outer: Scope) -> None:
    scope = dict(outer)

    def keys() -> Iterator[str]:
        for scope["index"], scope[name] in enumerate(all_items()):
            try:
                text = to_text(key(scope))
            except DataError as error:
                raise SourceError(f"item {scope['index']} has no key: {error}") from None
            if not text:
                raise SourceError(f"the key of item {scope['index']} is empty. Every item needs one of its own.")
            yield text

    # Hashes sort faster than the keys. Only where those are equal are the keys compared.
    if suspects := {index for index, _ in islice(repeats(map(hash, keys())), 10_000)}:
        places: dict[str, int] = {}
        for index, text in enumerate(keys()):
            if index in suspects and (first := places.setdefault(text, index)) != index:
                raise SourceError(
                    f"items {first} and {index} have the same key, {text!r}. Remove one, or use another key."
                )


async def _read(
    feed: Feed, each: Each, records: StoredList, journal: Journal, seal: bool
) -> tuple[sources.Layout, int]:
    opened: list[sources.Source] = []

    def chunks() -> Iterator[list[Any]]:
        opened.append(source := feed.open())
        _check_columns(each, source.layout.columns)
        yield from source.chunks

    size = checked = 0
    async with aclosing(read_in_thread(chunks)) as reading:
        async for chunk in reading:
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


def _check_columns(each: Each, columns: list[str] | None) -> None:
    for name, at in each.columns.items():
        if columns and name not in columns and find_field(columns, name) is None:
            raise SourceError(f"the source has no column {name!r}. {suggest(name, columns, 'columns')}", at)


def _batches(batching: Batching, records: StoredList, layout: sources.Layout, scope: Scope) -> Iterable[list[int]]:
    amount = batching.amount(scope)
    if batching.by == "bytes":
        return map(list, sources.batches_by_bytes(records, layout, amount))
    cut = sources.batches_by_rows if batching.by == "rows" else sources.batches_by_partitions
    return map(list, cut(len(records), amount))
