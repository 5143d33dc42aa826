"""Reads a fan-out's source into the journal, all of it, before the first item starts."""

import asyncio
import shutil
from collections.abc import Iterable, Iterator
from contextlib import aclosing
from pathlib import Path
from typing import Any

import msgspec

from fanfold import items
from fanfold.engine.cursor import Cursor
from fanfold.engine.effects import Attempt
from fanfold.engine.threads import read_in_thread
from fanfold.errors import SourceError, suggest
from fanfold.journal import Journal, Shape, StoredList
from fanfold.plan import Batching, Each, Feed
from fanfold.templates import find_field
from fanfold.values import Scope

SPARE_BYTES = 256 << 20  # what reading leaves free, for the results and for everyone else
BYTES_PER_DISK_CHECK = 16 << 20


async def take_in(each: Each, path: str, cursor: Cursor, scope: Scope) -> Shape:
    journal = cursor.run.journal
    source = await each.source(scope, Attempt(cursor, path, scope))
    layout, file = items.Layout(), None
    if isinstance(source, StoredList) and (size := journal.whole_list_bytes(source)):
        records = source
    else:
        records = journal.new_list()
        try:
            if isinstance(source, Feed):
                file, (layout, size) = source.file, await _read(source, each, records, journal)
            else:
                size = await _fill(records, source, journal)
        except (SourceError, asyncio.CancelledError):
            journal.drop(records)
            raise
    stored = records
    if each.batching:
        await _fill(stored := journal.new_list(), _batches(each.batching, records, layout, scope), journal)
    journal.owed = True
    return Shape(
        address=cursor.address(path),
        total=len(stored),
        items=stored.id,
        records=records.id if each.batching else None,
        item_bytes=size // max(1, len(stored)),
        layout=msgspec.to_builtins(layout),
        file=file,
    )


async def _read(feed: Feed, each: Each, records: StoredList, journal: Journal) -> tuple[items.Layout, int]:
    opened: list[items.Source] = []

    def chunks() -> Iterator[list[Any]]:
        opened.append(source := feed.open())
        _check_columns(each, source.layout.columns)
        yield from source.chunks

    size = checked = 0
    async with aclosing(read_in_thread(chunks)) as reading:
        async for chunk in reading:
            size += journal.extend(records, chunk)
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


def _batches(batching: Batching, records: StoredList, layout: items.Layout, scope: Scope) -> Iterable[list[int]]:
    amount = batching.amount(scope)
    if batching.by == "bytes":
        return map(list, items.batches_by_bytes(records, layout, amount))
    cut = items.batches_by_rows if batching.by == "rows" else items.batches_by_partitions
    return map(list, cut(len(records), amount))
