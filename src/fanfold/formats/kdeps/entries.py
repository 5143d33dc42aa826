"""The output of a resource with items: a list that stays on disk."""

from array import array
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

from fanfold.values import LazyList


def entries_of(ended: dict[str, Any]) -> Any:
    """From the output of a fan-out."""
    if ended["success"] == ended["total"]:
        return ended["results"]
    return _Entries(ended["items"], ended["total"] - ended["skipped"])


class _Entries(LazyList):
    """The results of the items that were not skipped, failed ones included."""

    def __init__(self, rows: LazyList, length: int) -> None:
        self._rows, self._length = rows, length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return (row["result"] for row in self._rows if row["state"] != "skipped")

    def __getitem__(self, place: Any) -> Any:
        if isinstance(wanted := range(self._length)[place], range):
            return list(islice(self, wanted.start, wanted.stop))
        return self._rows[self._places[wanted]]["result"]

    @cached_property
    def _places(self) -> "array[int]":
        return array("q", (row["index"] for row in self._rows if row["state"] != "skipped"))
