"""Columns as a data frame. One whose values no single type holds exactly is text, as in a saved table."""

import datetime as dt
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from typing import Any, NamedTuple

from fanfold.errors import UsageError
from fanfold.journal import Journal
from fanfold.values import Array, File, frame_records, to_text

Columns = dict[str, list[Any]]


class Index(NamedTuple):
    """Of the pandas frame that the items came from."""

    labels: Any
    columns: list[str]  # the items' fields that were made of it
    dtypes: tuple[tuple[str, Any], ...] = ()  # of its columns. They are not stored with the run

    def is_default(self) -> bool:
        return not self.columns and bool(self.labels.equals(_library("pandas").RangeIndex(len(self.labels))))

    def stored(self, journal: Journal) -> dict[str, Any]:
        deque(journal.fill(labels := journal.new_list(), self.labels), 0)
        return {"labels": labels, "names": list(self.labels.names), "columns": self.columns}

    @classmethod
    def restored(cls, labels: Sequence[Any], names: list[Any], columns: list[str]) -> "Index":
        pandas = _library("pandas")
        if len(names) > 1:
            return cls(pandas.MultiIndex.from_tuples(list(map(tuple, labels)), names=names), columns)
        return cls(pandas.Index(list(labels), name=names[0]), columns)


def index_of(source: Any) -> Index | None:
    if not ((pandas := sys.modules.get("pandas")) and isinstance(source, (pandas.DataFrame, pandas.Series))):
        return None
    if isinstance(source, pandas.Series):
        return Index(source.index, [])
    first: dict[Any, Any] = next(iter(frame_records(source.head(1)) or ()), {})
    dtypes = tuple((str(name), dtype) for name, dtype in source.dtypes.items())
    return Index(source.index, [str(name) for name in first if name not in source.columns], dtypes)


def to_pandas(columns: Columns, index: Index | None) -> Any:
    pandas = _library("pandas")

    def column(cells: list[Any]) -> Any:
        kinds = set(map(type, cells))
        if kinds in ({int, type(None)}, {bool, type(None)}):  # floats would lose digits
            with suppress(TypeError, OverflowError):
                return pandas.Series(cells, dtype="Int64" if int in kinds else "boolean")
        if Array in kinds:
            cells = [_library("numpy").asarray(cell) if type(cell) is Array else cell for cell in cells]
        return pandas.Series(cells, dtype=None if _is_uniform(cells) else object)

    if index and len(index.labels) < len(columns["state"]):  # items have added others, which have no label
        index = None
    dropped = index.columns if index else ()
    frame = pandas.DataFrame({name: column(_plain(cells)) for name, cells in columns.items() if name not in dropped})
    if index:
        for name, dtype in index.dtypes:  # stored values have only an offset for a zone, and no categories
            if name in frame and isinstance(dtype, pandas.DatetimeTZDtype):
                frame[name] = pandas.to_datetime(frame[name], utc=True).astype(dtype)
            elif name in frame and isinstance(dtype, pandas.CategoricalDtype):
                frame[name] = frame[name].astype(dtype)
        frame.index = index.labels[: len(frame)]  # a sample has only the first
    return frame


def to_arrow(columns: Columns) -> Any:
    pyarrow = _library("pyarrow")

    def column(cells: list[Any]) -> Any:
        dtype = _array_type(cells)
        return pyarrow.array(cells, dtype and pyarrow.list_(getattr(pyarrow, dtype)()))

    return pyarrow.table({name: _exactly(column, cells) for name, cells in columns.items()})


def to_polars(columns: Columns) -> Any:
    polars = _library("polars")

    def column(cells: list[Any]) -> Any:
        if dtype := _array_type(cells):
            kind = getattr(polars, dtype.capitalize().replace("Ui", "UI"), polars.Float32)
            return polars.Series([cell and list(cell) for cell in cells], dtype=polars.List(kind))
        if any(isinstance(cell, (dict, list)) for cell in cells):  # a Series would go by the first alone
            return polars.from_dicts([{"it": cell} for cell in cells], infer_schema_length=None)["it"]
        return polars.Series(cells, strict=False)

    return polars.DataFrame({name: _exactly(column, cells) for name, cells in columns.items()})


def _exactly(column: Callable[[list[Any]], Any], cells: list[Any]) -> Any:
    if _is_uniform(cells := _plain(cells)):
        with suppress(Exception):  # each library has errors of its own for values that it has no type for
            return column(cells)
    return column([None if cell is None else to_text(cell) for cell in cells])


def _is_uniform(cells: list[Any]) -> bool:
    """Whether they have one type at every depth, so that a library changes none to fit the others."""
    present = [cell for cell in cells if cell is not None]
    kinds = set(map(type, present))
    if kinds == {Array}:
        return True
    if kinds <= {list, Array}:
        return not kinds or _is_uniform([member for cell in present for member in cell])
    if kinds == {dict}:
        keys = set().union(*present)
        return all(isinstance(key, str) and _is_uniform([cell.get(key) for cell in present]) for key in keys)
    if kinds <= {int, float}:
        limit = 2**53 if float in kinds else 2**63
        return all(-limit <= cell < limit for cell in present if type(cell) is int)
    if kinds == {Decimal}:
        return all(cell.is_finite() and len(cell.as_tuple().digits) + abs(cell.adjusted()) < 38 for cell in present)
    if kinds == {dt.datetime}:
        return len({cell.tzinfo is None for cell in present}) == 1
    return len(kinds) == 1


def _plain(cells: list[Any]) -> list[Any]:
    return [cell.path if isinstance(cell, File) else cell for cell in cells]


def _array_type(cells: list[Any]) -> str | None:
    kinds = {getattr(cell, "dtype", None) for cell in cells if cell is not None}
    return kinds.pop() if len(kinds) == 1 else None


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise UsageError(f"this needs the package {name}, which is not installed.") from None
