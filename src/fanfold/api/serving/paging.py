"""A run, a page at a time."""

from itertools import chain, islice
from typing import Any

from fanfold.api.view import Run
from fanfold.values import Row, loaded


class PagedRun(Run):
    def page(self, step: str | None, start: int, limit: int, *, failed: bool = False) -> tuple[list[Row], int]:
        """At most `limit` rows from the index `start` on, and how many there are in all."""
        with self._reader(eager=True) as reader:
            fanout = self._fanout(reader, step)
            pages = reader.failed_rows(fanout) if failed else reader.rows(fanout, min(start, fanout.shape.total))
            rows = (row for row in chain.from_iterable(pages) if row.index >= start)
            return list(islice(rows, limit)), fanout.failed if failed else fanout.shape.total

    def inputs(self) -> Any:
        with self._reader() as reader:
            return loaded(reader.fact("inputs", {}))

    def entry_file(self) -> str | None:
        with self._reader() as reader:
            return reader.fact("definition")["entry"]  # type: ignore[no-any-return]
