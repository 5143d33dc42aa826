"""Finding a page of items. Paging is by index, and what takes long gives what it has and where to go on."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from fanfold.journal import FanOut, State
from fanfold.journal.insight import InsightReader
from fanfold.web.queries import scans
from fanfold.web.queries.filters import FAILED_INSIDE, ItemFilter

PAGE_ITEMS = 50
_WINDOW = 200_000  # items looked at between two glances at the clock
_PENDING_WINDOW = 2000


class Position(NamedTuple):
    start: int = 0
    before: int | None = None  # instead, the page that ends here


class Page(NamedTuple):
    indexes: list[int]
    before: int | None  # for the page before it, if there may be one
    start: int | None  # for the next
    unsearched: int  # how many items are yet to be looked at
    onward: Position  # where that goes on


def count_in_state(fanout: FanOut, wanted: ItemFilter) -> int:
    if wanted.cause is not None:
        return sum(cause.count for cause in fanout.tally.causes[wanted.cause : wanted.cause + 1])
    if wanted.state == FAILED_INSIDE:
        return fanout.tally.counts[State.WARNED]
    return getattr(fanout, wanted.state) if wanted.state else fanout.total


def of_scan(scan: scans.Scan, at: Position, size: int = PAGE_ITEMS) -> Page:
    found = sorted(islice(scan.after(at.start) if at.before is None else scan.before(at.before), size))
    low, high = (found[0], found[-1] + 1) if found else (edge := at.start if at.before is None else at.before, edge)
    earlier, later = next(scan.before(low), None), next(scan.after(high), None)
    return Page(found, None if earlier is None else low, later, scan.left, at)


def by_state(reader: InsightReader, fanout: FanOut, wanted: ItemFilter, at: Position, size: int = PAGE_ITEMS) -> Page:
    state, backward = wanted.wanted_state, at.before is not None
    lowest = reader.all_ended_before(fanout) if state == "pending" else 0
    beyond = fanout.total if state in (None, "pending") else reader.reach(fanout) * bool(count_in_state(fanout, wanted))
    edge = max(lowest, at.start) if at.before is None else min(beyond, at.before)
    left = range(edge - 1, lowest - 1, -1) if backward else range(edge, beyond)
    window = _PENDING_WINDOW if state == "pending" else _WINDOW
    found: list[int] = []
    deadline = time.monotonic() + scans.SEARCH_SECONDS
    while left and len(found) <= size:
        found += _in_state(reader, fanout, left[:window], wanted, size + 1 - len(found))
        left = left[window:]
        if time.monotonic() > deadline:
            break
    full = len(found) > size
    following = found.pop() if full else left[0] if left else None
    unsearched = 0 if full else len(left)
    if backward:
        before = None if following is None else following + 1
        return Page(sorted(found), before, edge if edge < beyond else None, unsearched, Position(before=before))
    return Page(found, edge if edge > lowest else None, following, unsearched, Position(following or 0))


def _in_state(reader: InsightReader, fanout: FanOut, span: range, wanted: ItemFilter, limit: int) -> Sequence[int]:
    if wanted.wanted_state == "pending":
        return reader.without_ending(fanout, span)[:limit]
    if wanted.wanted_state:
        return reader.in_state(fanout, span, wanted.wanted_state, wanted.cause, limit)
    return span[:limit]
