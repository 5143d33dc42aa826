"""A page of items. Paging is by index, and a search that takes long gives what it has and where to go on."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from fanfold.api.previews import line
from fanfold.errors import DataError
from fanfold.journal import FanOut, State
from fanfold.journal.insight import SHOWN_BYTES, InsightReader
from fanfold.values import to_json

STATES = ("success", "failed", "skipped", "cancelled", "pending")
PAGE_ITEMS = 50
SEARCH_SECONDS = 0.25
_WINDOW = 200_000  # items looked at between two glances at the clock
_SLOW_WINDOW = 2000


@dataclass(frozen=True, kw_only=True)
class Wanted:
    state: str | None = None
    cause: int | None = None  # its place in the fan-out, which stays the same as the counts change
    text: str = ""
    start: int = 0
    before: int | None = None  # instead, the page that ends here


class Brief(NamedTuple):
    number: int
    state: str
    item: str
    outcome: str  # its result or its error
    seconds: float | None


class Page(NamedTuple):
    rows: list[Brief]
    before: int | None  # for the page before it, if there may be one
    start: int | None  # for the next
    unsearched: int  # how many items a search has yet to look at before the page is full


def brief(reader: InsightReader, fanout: FanOut, index: int, running: dict[int, float]) -> Brief:
    item = line(next(reader.items(fanout, index, index + 1)))
    if (ending := reader.ending(fanout, index)) is None:
        began = running.get(index)
        return Brief(index, "running" if began else "pending", item, "", began and time.time() - began)
    result = ending.result or b"\xc0"
    shown = ending.error or (reader.codec.unpack(result) if len(result) <= SHOWN_BYTES else result)
    seconds = ending.ended - ending.began if ending.began else None
    return Brief(index, State.NAMES[ending.state], item, line(shown, 240), seconds)


def page(reader: InsightReader, fanout: FanOut, wanted: Wanted, running: dict[int, float]) -> Page:
    total, backward = fanout.total, wanted.before is not None
    state = "failed" if wanted.cause is not None else wanted.state
    lowest = reader.all_ended_before(fanout) if state == "pending" else 0
    beyond = total if state in (None, "pending") else reader.reach(fanout) if getattr(fanout, state or "") else 0
    edge = max(lowest, wanted.start) if wanted.before is None else min(beyond, wanted.before)
    left = range(edge - 1, lowest - 1, -1) if backward else range(edge, beyond)
    size = _SLOW_WINDOW if wanted.text or state == "pending" else _WINDOW
    found: list[int] = []
    deadline = time.monotonic() + SEARCH_SECONDS
    while left and len(found) <= PAGE_ITEMS:
        found += islice(_matching(reader, fanout, left[:size], state, wanted), PAGE_ITEMS + 1 - len(found))
        left = left[size:]
        if time.monotonic() > deadline:
            break
    full = len(found) > PAGE_ITEMS
    onward = found.pop() if full else left[0] if left else None
    rows = [brief(reader, fanout, index, running) for index in sorted(found)]
    unsearched = 0 if full else len(left)
    if backward:
        return Page(rows, None if onward is None else onward + 1, edge if edge < beyond else None, unsearched)
    return Page(rows, edge if edge > lowest else None, onward, unsearched)


def _matching(reader: InsightReader, fanout: FanOut, span: range, state: str | None, wanted: Wanted) -> Iterator[int]:
    indexes: Sequence[int] = span
    if state == "pending":
        indexes = reader.without_ending(fanout, span)
    elif state:
        indexes = reader.in_state(fanout, span, state, wanted.cause, -1 if wanted.text else PAGE_ITEMS + 1)
    if wanted.text and indexes:
        holding = _holding(reader, fanout, *sorted((indexes[0], indexes[-1])), text=wanted.text)
        return (index for index in indexes if index in holding)
    return iter(indexes)


def _holding(reader: InsightReader, fanout: FanOut, first: int, last: int, *, text: str) -> set[int]:
    """The items whose input, result or error holds the text, in any case."""
    needle = to_json(text).decode()[1:-1].casefold()

    def holds(value: Any) -> bool:
        try:
            return needle in to_json(value).decode().casefold()
        except DataError:
            return False

    found = {index for index, item in enumerate(reader.items(fanout, first, last + 1), first) if holds(item)}
    for outcomes in reader.outcomes(fanout, first):
        found.update(index for index, _, error, result in outcomes if holds(error or "") or holds(result or ""))
        if outcomes[-1][0] >= last:
            break
    return found
