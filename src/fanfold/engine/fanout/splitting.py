"""Batches that are halved when they fail, until the bad rows stand alone. The items, and the counts, are rows."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import groupby
from typing import Any

from fanfold.engine.fanout.item import Halve, ItemRunner
from fanfold.engine.replay import ReplayState
from fanfold.journal import Cause, FanOut, Journal, State
from fanfold.journal.identities import serial_of
from fanfold.journal.writer import CHUNK_ROWS
from fanfold.values import Scope

Entry = tuple[int, Any, bool]  # index, item, and whether any of its steps are recorded
Rows = list[tuple[int, Any]]
Ending = tuple[int, int, bytes | str, Cause | None]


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


async def run_halving(items: ItemRunner, replay: ReplayState, outer: Scope, rows: Rows) -> list[Ending]:
    first, indexes = rows[0][0], [index for index, _ in rows]
    replay.flush()
    replay.begin(replay.key, first, replay.checkpoints, replay.began)
    replay.prefix = _name(indexes)
    if items.fanout.shape.lineage:
        replay.renamed = replay.prefix, _name([serial_of(items.journal, items.fanout, index) for index in indexes])
    scope = {**outer, items.each.name: [row for _, row in rows], "index": first, "steps": dict(outer["steps"])}
    try:
        if (outcome := await items.run(replay, scope)) is None:
            return []
    except Halve:
        half = len(rows) // 2
        return await run_halving(items, replay, outer, rows[:half]) + await run_halving(
            items, replay, outer, rows[half:]
        )
    state, packed, cause = outcome
    codec = items.journal.codec
    result = replay.last_effect[1] if isinstance(packed, str) else codec.unpack(packed)
    spread = state <= State.WARNED and isinstance(result, list) and len(result) == len(rows)
    results = map(codec.pack, result) if spread else [codec.pack(result)] * len(rows)
    return [(index, state, packed, cause) for index, packed in zip(indexes, results, strict=True)]


def _name(numbers: list[int]) -> str:
    """The same only for the same rows."""
    name = f"{len(numbers)}-rows-{numbers[0]}-{numbers[-1]}"
    if numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        name += "-" + blake2b(repr(numbers).encode(), digest_size=6).hexdigest()
    return f"{name}."
