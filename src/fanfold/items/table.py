"""Results as a table: the source's columns, the result's fields, `state` and `error`. No value is overwritten."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from fanfold.items.source import Layout, chunked
from fanfold.values import LazyList, Row, to_text

Pages = Callable[[], Iterable[list[Row]]]

# Columns that Fanfold names. They are tuples so that no field of the data can be mistaken for one.
_ITEM, _RESULT, _STATUS, _TEXT = ("item",), ("result",), ("status",), ("text",)
_REPLY = frozenset({"status", "headers", "text", "json"})


class Table:
    """Reads the pages once to find the columns, and again for the cells."""

    def __init__(self, pages: Pages, layout: Layout, *, batched: bool, ignore_case: bool) -> None:
        self._pages = pages
        self._batched = batched
        self._item_keys: dict[Any, None] = dict.fromkeys(layout.columns or ())
        self._result_keys: dict[Any, None] = {}
        for items, results, _, _ in self._parts():
            self._item_keys |= dict.fromkeys(chain.from_iterable(items))
            self._result_keys |= dict.fromkeys(chain.from_iterable(results))
        self.names = self._name_columns(str.lower if ignore_case else str)

    def columns(self) -> Iterator[list[Any]]:
        """For each page, one sequence of values for each name."""
        for items, results, states, errors in self._parts():
            yield [*_columns(items, self._item_keys), *_columns(results, self._result_keys), states, errors]

    def _parts(self) -> Iterator[tuple[list[dict[Any, Any]], list[dict[Any, Any]], Any, Any]]:
        pages = self._pages()
        for page in chunked(chain.from_iterable(map(_spread, chain.from_iterable(pages)))) if self._batched else pages:
            if page:
                _, items, states, results, errors = zip(*page, strict=True)
                maps = [item if isinstance(item, dict) else {_ITEM: item} for item in items]
                yield maps, list(map(_fields, results)), states, errors

    def _name_columns(self, fold: Callable[[str], str]) -> list[str]:
        taken = {""}

        def claim(keys: Iterable[Any], prefix: str) -> list[str]:
            names = []
            for key in keys:
                name = key[0] if isinstance(key, tuple) else to_text(key)
                while fold(name.strip()) in taken:
                    name = prefix + name
                taken.add(fold(name.strip()))
                names.append(name)
            return names

        # `state` and `error` are named before the result's fields, so that a reply cannot change what they mean.
        source, own = claim(self._item_keys, "item."), claim(("state", "error"), "fanfold.")
        return source + claim(self._result_keys, "result.") + own


def _columns(maps: list[dict[Any, Any]], keys: dict[Any, None]) -> Iterable[Sequence[Any]]:
    if len(keys) > 1:
        with suppress(KeyError):  # usually every map has every key, and then no Python runs for each cell
            return zip(*map(itemgetter(*keys), maps), strict=True)
    return ([each.get(key) for each in maps] for key in keys)


def _fields(result: Any) -> dict[Any, Any]:
    if not isinstance(result, dict):
        return {} if result is None else {_RESULT: result}
    if "headers" not in result or not result.keys() >= _REPLY:
        return result
    body = result["json"]
    return {_STATUS: result["status"], **(body if isinstance(body, dict) else {_TEXT: result["text"]})}


def _spread(batch: Row) -> Iterator[tuple[Any, ...]]:
    """A row for each record of a batch."""
    records = batch.item if isinstance(batch.item, list | LazyList) else [batch.item]
    one_each = isinstance(batch.result, list | LazyList) and len(batch.result) == len(records)
    results = batch.result if one_each else repeat(batch.result)
    return zip(repeat(batch.index), records, repeat(batch.state), results, repeat(batch.error))
