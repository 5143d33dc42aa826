"""All that the list of a fan-out's items shows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from fanfold.journal import FanOut
from fanfold.values import Row
from fanfold.web.queries import listing
from fanfold.web.queries.filters import FAILED_INSIDE, STATES, ItemFilter, matching
from fanfold.web.queries.listing import Page, Position
from fanfold.web.queries.scans import Scan, Scans, ValueCounts
from fanfold.web.queries.sheet import Sheet, first_values, of_items, timed_row
from fanfold.web.queries.snapshot import RunSnapshot

_scans = Scans()


class ItemList:
    def __init__(
        self,
        snapshot: RunSnapshot,
        fanout: FanOut,
        wanted: ItemFilter,
        at: Position = Position(),  # noqa: B008
        hidden: Sequence[str] = (),
        *,
        counts_values: bool = False,
    ) -> None:
        self.fanout, self.wanted, self.at, self.hidden = fanout, wanted, at, list(hidden)
        self.is_filtered = wanted != ItemFilter()
        self._snapshot, self._reader, self._counts_values = snapshot, snapshot.reader, counts_values

    @cached_property
    def scan(self) -> Scan | None:
        needed = self.wanted.reads_cells or self._counts_values
        return _scans.advanced(self._reader, self.fanout, self.wanted) if needed else None

    @cached_property
    def page(self) -> Page:
        return self._find(self.at, listing.PAGE_ITEMS)

    @cached_property
    def sheet(self) -> Sheet:
        running = self._snapshot.in_flight(self.fanout)
        rows = [timed_row(self._reader, self.fanout, index, running) for index in self.page.indexes]
        return of_items(self._reader, self.fanout, rows, self.hidden)

    @property
    def count(self) -> int:
        return self.scan.count if self.scan else listing.count_in_state(self.fanout, self.wanted)

    @property
    def failed(self) -> int:
        if self.scan:
            return self.scan.failed
        return {"failed": self.count, None: self.fanout.failed}.get(self.wanted.wanted_state, 0)

    @cached_property
    def values(self) -> ValueCounts | None:
        if self.scan:
            return self.scan.values
        return None if self.is_filtered else first_values(self._reader, self.fanout)

    def states(self) -> dict[str, int]:
        counts = {
            each: listing.count_in_state(self.fanout, ItemFilter(state=each)) for each in (*STATES, FAILED_INSIDE)
        }
        return {state: count for state, count in counts.items() if count or state == self.wanted.wanted_state}

    def query(self, **changes: Any) -> dict[str, Any]:
        """For an address of this list, with those changes to its filter."""
        own = {"fanout": self.fanout.id, "hide": self.hidden, "count": 1 if self._counts_values else None}
        return own | replace(self.wanted, **changes).query()

    def around(self, index: int) -> tuple[Page, Page]:
        """The match before the item, and the one after it."""
        return self._find(Position(before=index), 1), self._find(Position(index + 1), 1)

    def pages_of_rows(self) -> Iterator[list[Row]]:
        """Every match, however long that takes."""
        return (found.rows for found in matching(self._reader, self.fanout, self.wanted) if found.rows)

    def _find(self, at: Position, size: int) -> Page:
        if self.scan:
            return listing.of_scan(self.scan, at, size)
        return listing.by_state(self._reader, self.fanout, self.wanted, at, size)
