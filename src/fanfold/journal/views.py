"""Lists that stay in the database, and are read a page at a time."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from fanfold.journal.codec import Referable
from fanfold.journal.records import State

if TYPE_CHECKING:
    from fanfold.journal.reader import Reader


class _View(Referable):
    def __getitem__(self, place: Any) -> Any:
        wanted = range(len(self))[place]
        if isinstance(wanted, int):
            return next(self._from(wanted))
        if wanted.step < 0:
            return list(self)[place]
        return list(islice(self._from(wanted.start), 0, max(0, wanted.stop - wanted.start), wanted.step))

    def __iter__(self) -> Iterator[Any]:
        return self._from(0)

    @abstractmethod
    def _from(self, start: int) -> Iterator[Any]: ...


class StoredList(_View):
    """A stretch of a stored list."""

    def __init__(self, reader: Reader, id: int, start: int, stop: int) -> None:
        self.reference = ["list", id, start, stop]
        self.reader, self.id, self.start, self.stop = reader, id, start, stop

    def grow(self, count: int) -> None:
        self.stop = self.reference[-1] = self.stop + count

    def __len__(self) -> int:
        return self.stop - self.start

    def _from(self, start: int) -> Iterator[Any]:
        return chain.from_iterable(self.reader.chunks(self.id, self.start + start, self.stop))


class Results(_View):
    """The results of a fan-out's successful and reused items."""

    def __init__(self, reader: Reader, fanout: int) -> None:
        self.reference = ["results", fanout]
        self.reader, self.fanout = reader, fanout

    def __len__(self) -> int:
        if known := self.reader.known_results(self.fanout):
            return len(known)
        return sum(self.reader.fanout(self.fanout).tally.counts[: State.SKIPPED])

    def _from(self, start: int) -> Iterator[Any]:
        if known := self.reader.known_results(self.fanout):
            return iter(self.reader.codec.unpack_all(known[start:]))
        fanout = self.reader.fanout(self.fanout)
        first, skip = (start, 0) if len(self) == fanout.shape.total else (0, start)
        pages = self.reader.outcomes(fanout, first, only=f"state <= {State.REUSED}")
        return islice((outcome[3] for page in pages for outcome in page), skip, None)


class Rows(_View):
    """Every row of a fan-out, as a map."""

    def __init__(self, reader: Reader, fanout: int) -> None:
        self.reference = ["rows", fanout]
        self.reader, self.fanout = reader, fanout

    def __len__(self) -> int:
        return self.reader.fanout(self.fanout).shape.total

    def inputs(self) -> StoredList:
        shape = self.reader.fanout(self.fanout).shape
        return self.reader.stored_list(shape.records or shape.items)

    def _from(self, start: int) -> Iterator[Any]:
        return (row._asdict() for page in self.reader.rows(self.reader.fanout(self.fanout), start) for row in page)


VIEWS: dict[str, Any] = {"list": StoredList, "results": Results, "rows": Rows}
