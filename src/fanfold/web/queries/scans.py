"""Reading all items for a filter, a little at each request, so that no page waits long and no match is lost."""

import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

from fanfold.api.display import Display
from fanfold.journal import FanOut
from fanfold.journal.insight import InsightReader
from fanfold.values import Row
from fanfold.web.queries.filters import Columns, ItemFilter, cell_text, matching

SEARCH_SECONDS = 0.25
FEW_VALUES = 12
LONGEST_VALUE = 80
KEPT_SCANS = 4  # each holds a byte for every item
ABANDONED_SECONDS = 30


class Distribution(NamedTuple):
    column: str
    counts: list[tuple[str, int]]  # the commonest first


class ValueCounts:
    """How often each value comes, in the columns that have few."""

    def __init__(self) -> None:
        self.rows = 0
        self._counts: dict[str, Counter[str] | None] = {}

    def add(self, columns: Columns, rows: list[Row]) -> None:
        self.rows += len(rows)
        for name, cells in columns.items():
            if (counts := self._counts.setdefault(name, Counter())) is not None:
                self._counts[name] = counts if _add_column(counts, name, cells, rows) else None

    def distributions(self) -> list[Distribution]:
        """Not of a column whose values all differ or are all the same."""
        found = []
        for name, counts in self._counts.items():
            if counts and name not in ("state", "error"):
                whole = counts + Counter({"": self.rows - counts.total()})  # rows without the column
                if 1 < len(whole) < self.rows:
                    found.append(Distribution(name, whole.most_common()))
        return found


def _add_column(counts: Counter[str], name: str, cells: Sequence[Any], rows: list[Row]) -> bool:
    """Whether the column still has few values, all of them short, plain and free of credentials."""
    if any(issubclass(kind, Sized) and kind is not str for kind in set(map(type, cells))):
        return False
    texts = list(map(cell_text, cells))
    new = set(texts) - counts.keys()
    counts.update(texts)
    return len(counts) <= FEW_VALUES and all(
        len(text) <= LONGEST_VALUE and Display(rows[texts.index(text)].item).text(text, name) == text for text in new
    )


class Scan:
    def __init__(self, fanout: FanOut, wanted: ItemFilter) -> None:
        self.values = ValueCounts()
        self.failed = 0
        self.total = fanout.total
        self.counts = list(fanout.tally.counts)  # when it began
        self._wanted = wanted
        self._marks = bytearray()  # 1 for each item that matches, as far as it has come
        self._cost_seconds, self._advanced = 0.0, time.monotonic()
        self._lock = threading.Lock()

    @property
    def count(self) -> int:
        return self.values.rows

    @property
    def left(self) -> int:
        return max(0, self.total - len(self._marks))

    def advance(self, reader: InsightReader, fanout: FanOut, seconds: float) -> None:
        with self._lock:
            began = time.monotonic()
            for rows, columns, stop in matching(reader, fanout, self._wanted, len(self._marks)) if self.left else ():
                self._marks += bytes(stop - len(self._marks))
                for row in rows:
                    self._marks[row.index] = 1
                    self.failed += row.state == "failed"
                self.values.add(columns, rows)
                self._advanced = time.monotonic()
                if self._advanced - began > seconds:
                    break
            self._cost_seconds += time.monotonic() - began

    def after(self, start: int) -> Iterator[int]:
        while (start := self._marks.find(1, start)) >= 0:
            yield start
            start += 1

    def before(self, stop: int) -> Iterator[int]:
        while (stop := self._marks.rfind(1, 0, stop)) >= 0:
            yield stop

    def holds_for(self, fanout: FanOut) -> bool:
        """Once further items have ended, it holds while it is in use, and for ten times as long as it took."""
        if (self.total, self.counts) == (fanout.total, fanout.tally.counts):
            return True
        return time.monotonic() - self._advanced < (ABANDONED_SECONDS if self.left else 10 * self._cost_seconds)


class Scans:
    def __init__(self) -> None:
        self._scans: OrderedDict[Hashable, Scan] = OrderedDict()
        self._lock = threading.Lock()

    def advanced(self, reader: InsightReader, fanout: FanOut, wanted: ItemFilter) -> Scan:
        key = (reader.path, reader.metadata.round, fanout.id, wanted)
        with self._lock:
            scan = self._scans.pop(key, None)
            self._scans[key] = scan = scan if scan and scan.holds_for(fanout) else Scan(fanout, wanted)
            if len(self._scans) > KEPT_SCANS:
                self._scans.popitem(last=False)
        scan.advance(reader, fanout, SEARCH_SECONDS)
        return scan
