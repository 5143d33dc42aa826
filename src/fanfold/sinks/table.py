"""Results as a table: the source's columns, the result's fields, `state` and `error`. No value is overwritten."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from fanfold.sinks.outputs import command_columns, reply_columns
from fanfold.sources.source import Columns, Layout, chunked
from fanfold.values import LazyList, OutputType, Row, to_text

T = TypeVar("T")
Pages = Callable[[], Iterable[list[Row]]]
Maps = Sequence[dict[Any, Any]]

# Columns that Fanfold names. They are tuples so that no field of the data can be mistaken for one.
_ITEM, _RESULT = ("item",), ("result",)


class _Part(NamedTuple):
    items: Maps
    results: Maps
    states: Sequence[str]
    errors: Sequence[str | None]


class _Widened(Exception):
    """A row has a field for which the table that is being written has no column."""


class Table:
    def __init__(
        self, pages: Pages, layout: Layout, *, batched: bool, result_type: OutputType, ignore_case: bool
    ) -> None:
        self._pages = pages
        self._batched = batched
        self._result_type = result_type
        self._fold: Callable[[str], str] = str.lower if ignore_case else str
        self._item_keys: dict[Any, None] = dict.fromkeys(layout.columns or ())
        self._result_keys: dict[Any, None] = {}

    def write(self, writer: Callable[[list[str], Iterator[Columns]], T]) -> T:
        """The first page nearly always shows every column. If it does not, `writer` is made to start again."""
        self._add_keys(islice(self._parts(), 1))
        while True:
            with suppress(_Widened):
                return writer(self._names(), self._columns())

    def _columns(self) -> Iterator[Columns]:
        for part in (parts := self._parts()):
            try:
                cells = [*_transposed(part.items, self._item_keys), *_transposed(part.results, self._result_keys)]
            except _Widened:
                self._add_keys(chain([part], parts))
                raise
            yield [*cells, part.states, part.errors]

    def _add_keys(self, parts: Iterable[_Part]) -> None:
        for part in parts:
            self._item_keys |= dict.fromkeys(chain.from_iterable(part.items))
            self._result_keys |= dict.fromkeys(chain.from_iterable(part.results))

    def _parts(self) -> Iterator[_Part]:
        pages = self._pages()
        for page in chunked(chain.from_iterable(map(spread, chain.from_iterable(pages)))) if self._batched else pages:
            if page:
                _, items, states, results, errors = zip(*page, strict=True)
                maps = [item if isinstance(item, dict) else {_ITEM: item} for item in items]
                yield _Part(maps, list(map(self._fields, results)), states, errors)

    def _fields(self, result: Any) -> dict[Any, Any]:
        if not isinstance(result, dict):
            return {} if result is None else {_RESULT: result}
        if self._result_type == "reply":
            return reply_columns(result)
        if self._result_type == "command":
            columns = command_columns(result).items()
            return {key: value for key, value in columns if value or key == "stdout" or key in self._result_keys}
        return result

    def _names(self) -> list[str]:
        taken = {""}

        def claim(keys: Iterable[Any], prefix: str) -> list[str]:
            names = []
            for key in keys:
                name = key[0] if isinstance(key, tuple) else to_text(key)
                while self._fold(name.strip()) in taken:
                    name = prefix + name
                taken.add(self._fold(name.strip()))
                names.append(name)
            return names

        # `state` and `error` are named before the result's fields, so that a reply cannot change what they mean.
        source, own = claim(self._item_keys, "item."), claim(("state", "error"), "fanfold.")
        return source + claim(self._result_keys, "result.") + own


def _transposed(maps: Maps, keys: dict[Any, None]) -> Iterable[Sequence[Any]]:
    if len(keys) > 1 and set(map(len, maps)) == {len(keys)}:
        with suppress(KeyError):  # usually every map has every key, and then no Python runs for each cell
            return zip(*map(itemgetter(*keys), maps), strict=True)
    if not keys.keys() >= set().union(*maps):
        raise _Widened
    return ([each.get(key) for each in maps] for key in keys)


def spread(batch: Row) -> Iterator[tuple[Any, ...]]:
    """A row for each record of a batch."""
    records = batch.item if isinstance(batch.item, (list, LazyList)) else [batch.item]
    one_each = isinstance(batch.result, (list, LazyList)) and len(batch.result) == len(records)
    results = batch.result if one_each else repeat(batch.result)
    return zip(repeat(batch.index), records, repeat(batch.state), results, repeat(batch.error))
