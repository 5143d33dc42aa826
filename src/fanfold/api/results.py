"""A fan-out's results as a program wants them: a list of typed values, or a data frame."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn

from fanfold.api import frames
from fanfold.errors import DataError, Failure
from fanfold.journal import FanOut, State
from fanfold.sources import Layout
from fanfold.values import OutputType, Row

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
    R = TypeVar("R", default=Any)
else:
    from typing import TypeVar

    T, R = TypeVar("T"), TypeVar("R")


class Outcome(NamedTuple):
    fanout: FanOut
    result_type: OutputType
    function: Callable[..., Any] | None  # whose return annotation describes the results


class Results(ABC, Generic[T, R]):
    """Where a run has several fan-outs, `step` picks one by its id or address. The default is the last."""

    @abstractmethod
    def pages(self, step: str | None = None, *, failed: bool = False) -> Iterator[list[Row]]: ...

    @abstractmethod
    def raise_for_failures(self) -> None:
        """Raise `Failure` unless every item has succeeded or was skipped."""

    @abstractmethod
    def _outcome(self, step: str | None) -> Outcome:
        """Once it has ended."""

    def _index(self) -> frames.Index | None:
        return None

    def values(self, step: str | None = None) -> list[R]:
        """One result for each item, or for each row of a batch, in order and as the return annotation says.

        Raises `Failure` if an item has none.
        """
        from fanfold.tasks.python.annotations import types_of

        self.raise_for_failures()
        fanout, _, function = self._outcome(step)
        if skipped := fanout.tally.counts[State.SKIPPED]:
            _lacking(f"{skipped:,} of {fanout.total:,} items were skipped, and have no result")
        for index, (rows, results) in fanout.tally.uneven.items():
            _lacking(f"the batch at {index} gave {results:,} results for {rows:,} rows")
        values: list[Any] = []
        for page in self.pages(step):
            if fanout.shape.records is None:
                values += [row.result for row in page]
            else:
                values += chain.from_iterable(map(_of_batch, page))
        is_batched = fanout.shape.records is not None or fanout.shape.cuts is not None
        restore = function and (types_of(function).element() if is_batched else types_of(function).result)
        for index, value in enumerate(values) if restore else ():
            try:
                values[index] = restore(value)  # type: ignore[misc]
            except DataError as error:
                raise DataError(f"result {index}: {error}", kind=error.kind) from error.__cause__
        return values

    def to_pandas(self, step: str | None = None) -> Any:
        """A row for each item, with the columns of a saved table. If the source was a frame, it has that index."""
        return frames.to_pandas(self._columns(step), self._index())

    def to_polars(self, step: str | None = None) -> Any:
        """A row for each item, with the columns of a saved table."""
        return frames.to_polars(self._columns(step))

    def to_arrow(self, step: str | None = None) -> Any:
        """A row for each item, with the columns of a saved table."""
        return frames.to_arrow(self._columns(step))

    def _columns(self, step: str | None) -> dict[str, list[Any]]:
        fanout, result_type, _ = self._outcome(step)
        layout, batched = Layout(columns=fanout.shape.layout.get("columns")), fanout.shape.records is not None

        def collect(names: list[str], pages: Iterator[Any]) -> dict[str, list[Any]]:
            columns: dict[str, list[Any]] = {name: [] for name in names}
            for page in pages:
                for column, cells in zip(columns.values(), page, strict=True):
                    column += cells
            return columns

        from fanfold.sinks.table import Table

        table = Table(lambda: self.pages(step), layout, batched=batched, result_type=result_type, ignore_case=False)
        return table.write(collect)


def failure_of(total: int, failed: int, left: int, causes: list[dict[str, Any]]) -> Failure | None:
    """`left` are the items that are pending or cancelled."""
    for cause in causes:
        rest = f", and {left:,} have not ended" if left else ""
        return Failure(
            f"{failed:,} of {total:,} items failed{rest}. Item {cause['index']}: {cause['message']}", kind="items"
        )
    return Failure(f"{left:,} of {total:,} items have not ended.", kind="items") if left else None


def _of_batch(row: Row) -> list[Any]:
    if not isinstance(row.result, list) or len(row.result) != len(row.item):
        _lacking(f"the batch at {row.index} did not give a list with one result for each of its rows")
    return row.result


def _lacking(why: str) -> NoReturn:
    raise DataError(f"values() gives one result for each item, but {why}. Use results().", kind="items")
