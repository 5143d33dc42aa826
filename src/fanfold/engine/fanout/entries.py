"""The items of a fan-out that have not started, as its lanes take them."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from fanfold.journal import FanOut

Entry = tuple[int, Any, bool]  # index, item, and whether any of its steps are recorded


class Entries:
    """All its iterators share one position. One ends with the log, and a new one gives what has been added since."""

    def __init__(self, fanout: FanOut, first: Iterator[Entry], stop: int, span: Callable[[int, int], Iterator[Entry]]):
        """`first` are the entries before `stop`, and `span` gives those of a later stretch."""
        self._fanout, self._current, self._stop, self._span = fanout, first, stop, span

    @property
    def backlog(self) -> int:
        return self._fanout.total - self._stop

    def __iter__(self) -> Iterator[Entry]:
        return chain.from_iterable(self._spans())

    def _spans(self) -> Iterator[Iterator[Entry]]:
        while True:
            yield (current := self._current)
            if current is self._current:  # else another lane has moved on
                if not self.backlog:
                    return
                start, self._stop = self._stop, self._fanout.total
                self._current = self._span(start, self._stop)
