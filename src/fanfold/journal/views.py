"""Lists that stay in the database, and are read a page at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, Protocol

from fanfold.journal.codec import Codec, Referable
from fanfold.journal.records import FanOut, State
from fanfold.values import Row

BLOCK = 32  # elements that a look-up by index reads, and keeps for the next
COPIED_BYTES = 4096  # of the results of an inner fan-out that are stored again, in that of its item


class Store(Protocol):
    """What the lists ask of a `Reader`."""

    codec: Codec

    def fanout(self, id: int) -> FanOut: ...
    def revision(self, fanout: int) -> int: ...
    def known_results(self, fanout: int) -> list[bytes] | None: ...
    def chunks(self, id: int, start: int, stop: int) -> Iterator[list[Any]]: ...
    def stored_list(self, id: int) -> "StoredList": ...
    def every_nth_success(self, fanout: FanOut, n: int) -> list[int]: ...
    def outcomes(self, fanout: FanOut, start: int, stop: int | None, *, only: str) -> Iterator[list[Any]]: ...
    def rows(self, fanout: FanOut, start: int, stop: int | None) -> Iterator[list[Row]]: ...


class _View(Referable):
    _block: tuple[int, list[Any]] = (-1, [])

    def __getitem__(self, place: Any) -> Any:
        wanted = range(len(self))[place]
        if isinstance(wanted, int):
            start = wanted - wanted % BLOCK
            if self._block[0] != start or wanted - start >= len(self._block[1]):
                self._block = start, list(self._span(start, min(start + BLOCK, len(self))))
            return self._block[1][wanted - start]
        if wanted.step < 0:
            return list(self)[place]
        return list(islice(self._span(wanted.start, wanted.stop), 0, None, wanted.step)) if wanted else []

    def __iter__(self) -> Iterator[Any]:
        return self._span(0, len(self)) if len(self) else iter(())

    @abstractmethod
    def _span(self, start: int, stop: int) -> Iterator[Any]: ...


class StoredList(_View):
    """A stretch of a stored list."""

    def __init__(self, store: Store, id: int, start: int, stop: int) -> None:
        self.reference = ["list", id, start, stop]
        self.store, self.id, self.start, self.stop = store, id, start, stop

    def grow(self, count: int) -> None:
        self.stop = self.reference[-1] = self.stop + count

    def __len__(self) -> int:
        return self.stop - self.start

    def _span(self, start: int, stop: int) -> Iterator[Any]:
        return chain.from_iterable(self.store.chunks(self.id, self.start + start, self.start + stop))


class _OfFanOut(_View):
    """It is made once its fan-out has ended, and sees that as it was then."""

    KIND: str

    def __init__(self, store: Store, id: int) -> None:
        self.reference = [self.KIND, id]
        self.store, self.id = store, id

    @cached_property
    def _fanout(self) -> FanOut:
        return self.store.fanout(self.id)

    @property
    def revision(self) -> int:
        return self.store.revision(self.id)


class Results(_OfFanOut):
    """The results of a fan-out's successful and reused items."""

    KIND = "results"

    def __len__(self) -> int:
        if known := self.store.known_results(self.id):
            return len(known)
        return sum(self._fanout.tally.counts[: State.SKIPPED])

    def at_hand(self) -> list[Any] | None:
        known = self.store.known_results(self.id)
        return self.store.codec.unpack_all(known) if known and sum(map(len, known)) <= COPIED_BYTES else None

    @cached_property
    def _block_starts(self) -> list[int]:
        return self.store.every_nth_success(self._fanout, BLOCK)

    def _span(self, start: int, stop: int) -> Iterator[Any]:
        if known := self.store.known_results(self.id):
            return iter(self.store.codec.unpack_all(known[start:stop]))
        after: int | None
        if len(self) == self._fanout.total:
            first, after, skip = start, stop, 0
        elif (start, stop) == (0, len(self)):
            first, after, skip = 0, None, 0
        else:
            starts, next_block = self._block_starts, -(-stop // BLOCK)
            first, skip = starts[start // BLOCK], start % BLOCK
            after = starts[next_block] if next_block < len(starts) else None
        pages = self.store.outcomes(self._fanout, first, after, only=f"state <= {State.REUSED}")
        return islice((outcome[3] for page in pages for outcome in page), skip, skip + stop - start)


class Rows(_OfFanOut):
    """Every row of a fan-out, as a map."""

    KIND = "rows"

    def __len__(self) -> int:
        return self._fanout.total

    def inputs(self) -> StoredList:
        return self.store.stored_list(self._fanout.shape.records or self._fanout.shape.items)

    def _span(self, start: int, stop: int) -> Iterator[Any]:
        return (row._asdict() for page in self.store.rows(self._fanout, start, stop) for row in page)


VIEWS: dict[str, Any] = {"list": StoredList, Results.KIND: Results, Rows.KIND: Rows}
