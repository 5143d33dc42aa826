"""Batches that are halved when they fail, until the bad rows stand alone. The items, and the counts, are rows.

A group of rows has its checkpoints under its name. Once it has any, those rows never again run in a larger group.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from fanfold.engine.fanout.entries import Entry
from fanfold.engine.fanout.item import Halve, ItemRunner
from fanfold.engine.replay import ReplayState, effects_done
from fanfold.errors import UsageError
from fanfold.journal import Cause, FanOut, Journal, State, item_key
from fanfold.journal.identities import serial_of
from fanfold.journal.writer import CHUNK_ROWS
from fanfold.values import Scope

Rows = list[tuple[int, Any]]
Ending = tuple[int, int, bytes | str, Cause | None]
_NAME = re.compile(r"(\d+)-rows-(\d+)-(\d+)")


class Group(NamedTuple):
    """Rows that have run together."""

    size: int
    first: int
    last: int
    name: str


def all_cuts(fanout: FanOut, journal: Journal) -> Iterator[list[int]]:
    """Ask for one only if it is there. A stream's may have been appended since the last."""
    assert fanout.shape.cuts is not None
    place = 0
    while True:
        chunk = next(journal.chunks(fanout.shape.cuts, place, place + CHUNK_ROWS))
        place += len(chunk)
        yield from chunk


def in_batches(rows: Iterator[Entry], cuts: Iterator[list[int]], *, fresh: bool) -> Iterator[Entry]:
    """Each batch, under its first index, with those of its rows that have yet to end."""
    cut = [0, 0]

    def batch_of(entry: Entry) -> int:
        while entry[0] >= cut[1]:
            cut[:] = next(cuts)
        return cut[0]

    for start, entries in groupby(rows, batch_of):
        yield start, [(index, row) for index, row, _ in entries], not fresh


def forget_chosen(fanout: FanOut, journal: Journal) -> None:
    """What was recorded for the groups that hold a chosen row. The rest of their batches keep theirs."""
    for key, groups in _recorded_groups(fanout, journal):
        for group in groups:
            if _chosen_in(group, fanout, journal):
                journal.forget_under(key, group.name)


def check_chosen(fanout: FanOut, journal: Journal, ids: Collection[str]) -> None:
    """Unfinished rows that share a recorded effect go on together. Apart, each part would have to repeat it."""
    for key, groups in _recorded_groups(fanout, journal):
        taken: set[int] = set()  # by the smaller groups that these rows have run in since
        for group in reversed(groups):
            rows = set(range(group.first, group.last + 1)) - taken
            taken |= rows
            if rows.isdisjoint(chosen := _chosen_in(group, fanout, journal)):
                continue
            pages = journal.rows(fanout, group.first, group.last + 1)
            unfinished = {row.index for page in pages for row in page if row.state not in ("success", "skipped")}
            if rows & unfinished - chosen and (done := effects_done(journal, key, group.name, ids)):
                raise UsageError(
                    f"{done[0]!r} has succeeded for rows {group.first} to {group.last} together, and would run again "
                    "for the rows that are left out. Nothing was run. Retry all that have failed, which keeps it; or "
                    "choose all of those rows; or add `split_repeats: true`."
                )


def _recorded_groups(fanout: FanOut, journal: Journal) -> Iterator[tuple[int, list[Group]]]:
    """Those of each batch, with its key."""
    for key, prefixes in groupby(sorted(journal.prefixes_in(fanout)), itemgetter(0)):
        yield key, _groups(name for _, name in prefixes)


def _chosen_in(group: Group, fanout: FanOut, journal: Journal) -> set[int]:
    base = item_key(fanout.id)
    return {key - base for key in journal.chosen_keys(base + group.first, base + group.last + 1)}


async def run_batch(items: ItemRunner, replay: ReplayState, outer: Scope, rows: Rows) -> list[Ending]:
    return await _run(items, replay, outer, rows, _groups(path for path, _ in replay.checkpoints))


async def _run(items: ItemRunner, replay: ReplayState, outer: Scope, rows: Rows, earlier: list[Group]) -> list[Ending]:
    indexes = [index for index, _ in rows]
    inner = [group for group in earlier if len(rows) > group.size == len(_places(group, indexes))]
    if not inner:
        try:
            return await _run_together(items, replay, outer, rows)
        except Halve:
            pass
    cut = len(rows) // 2
    for places in (_places(group, indexes) for group in inner):
        if places.start < cut < places.stop:
            cut = places.start or places.stop
            break
    return await _run(items, replay, outer, rows[:cut], inner) + await _run(items, replay, outer, rows[cut:], inner)


async def _run_together(items: ItemRunner, replay: ReplayState, outer: Scope, rows: Rows) -> list[Ending]:
    first, indexes = rows[0][0], [index for index, _ in rows]
    replay.flush()
    replay.begin(replay.key, first, replay.checkpoints, replay.began)
    replay.prefix = _name(indexes)
    if items.fanout.shape.lineage:
        replay.renamed = replay.prefix, _name([serial_of(items.journal, items.fanout, index) for index in indexes])
    scope = {**outer, items.each.name: [row for _, row in rows], "index": first, "steps": dict(outer["steps"])}
    if (outcome := await items.run(replay, scope)) is None:
        return []
    state, packed, cause = outcome
    codec = items.journal.codec
    result = replay.last_effect[1] if isinstance(packed, str) else codec.unpack(packed)
    spread = state <= State.WARNED and isinstance(result, list) and len(result) == len(rows)
    results = map(codec.pack, result) if spread else [codec.pack(result)] * len(rows)
    return [(index, state, packed, cause) for index, packed in zip(indexes, results, strict=True)]


def _places(group: Group, indexes: list[int]) -> range:
    return range(bisect_left(indexes, group.first), bisect_right(indexes, group.last))


def _groups(paths: Iterable[str]) -> list[Group]:
    """Those that have checkpoints with these paths, the largest first."""
    groups = []
    for name in {path.partition(".")[0] for path in paths}:
        if match := _NAME.match(name):
            groups.append(Group(int(match[1]), int(match[2]), int(match[3]), f"{name}."))
    return sorted(groups, reverse=True)


def _name(numbers: list[int]) -> str:
    """The same only for the same rows."""
    name = f"{len(numbers)}-rows-{numbers[0]}-{numbers[-1]}"
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        name += "-" + blake2b(repr(numbers).encode(), digest_size=6).hexdigest()
    return f"{name}."
