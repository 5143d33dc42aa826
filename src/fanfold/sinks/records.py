"""Results as the records of a database's table, which holds only what succeeded."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

from fanfold.sinks.table import spread
from fanfold.values import OutputType, Row


class Records(NamedTuple):
    """Three lists of one length. A batch's rows have the same place."""

    places: Sequence[int]  # of their items
    sources: Sequence[dict[Any, Any]]
    results: Sequence[dict[Any, Any]]

    def halves(self) -> tuple["Records", "Records"]:
        """The rows of one item stay together. There must be two items."""
        cut = bisect_right(self.places, (self.places[0] + self.places[-1]) // 2)
        return self._part(slice(cut)), self._part(slice(cut, None))

    def _part(self, span: slice) -> "Records":
        return Records(self.places[span], self.sources[span], self.results[span])


def records_of(items: Sequence[Any], results: Sequence[Any], *, batched: bool, result_type: OutputType) -> Records:
    places: Sequence[int] = range(len(items))
    if batched:
        rows = [row for batch in map(Row, places, items, repeat(""), results, repeat(None)) for row in spread(batch)]
        places, items, results = ([row[column] for row in rows] for column in (0, 1, 3))
    if set(map(type, items)) != {dict}:
        items = [item if isinstance(item, dict) else {"item": item} for item in items]
    if result_type != "value" or set(map(type, results)) != {dict}:
        results = [_fields(result, result_type) for result in results]
    return Records(places, items, results)


def _fields(result: Any, result_type: OutputType) -> dict[Any, Any]:
    """A reply's status and a command's exit code say only that it succeeded, and must not land in a user's column."""
    if not isinstance(result, dict):
        return {} if result is None else {"result": result}
    if result_type == "reply" and result.keys() >= {"json", "text"}:
        return body if isinstance(body := result["json"], dict) else {"text": result["text"]} if result["text"] else {}
    return {"stdout": result["stdout"].rstrip("\r\n")} if result_type == "command" and "stdout" in result else result
