"""A query's rows on their way to a step's output, or to a fan-out."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

from fanfold.errors import Failure, SourceError
from fanfold.sources import Layout, Source, duck
from fanfold.sources.source import Reading
from fanfold.tasks.limits import too_large
from fanfold.values import MAX_VALUE_BYTES, to_json


class Rows:
    """What the last statement gave. It has as much of a DB-API cursor as `items` reads."""

    def __init__(self, columns: Sequence[str] = (), rows: Iterator[Any] | None = None, changed: int = 0) -> None:
        self.description = [(name,) for name in columns]
        self.rows = rows or iter(())
        self.changed = max(changed, 0)

    @classmethod
    def of(cls, cursor: Any) -> "Rows":
        def fetched() -> Iterator[Any]:
            while chunk := cursor.fetchmany(1000):
                yield from chunk

        return cls([column[0] for column in cursor.description], fetched())

    @classmethod
    def of_statement(cls, cursor: Any) -> "Rows":
        """Its rows, or if it has no columns, the number that it changed."""
        return cls.of(cursor) if cursor.description else cls(changed=cursor.rowcount)

    def fetchmany(self, size: int) -> list[Any]:
        return list(islice(self.rows, size))


class Result:
    """Entering `running` starts the query, and leaving it commits. Both methods block."""

    def __init__(self, running: AbstractContextManager[Rows], max_rows: int | None) -> None:
        self._running = running
        self._max_rows = sys.maxsize if max_rows is None else max_rows

    def output(self) -> dict[str, Any]:
        records: list[dict[str, Any]] = []
        size = 0
        with self._running as rows:
            for chunk in self._records(rows):
                if (size := size + len(to_json(chunk))) > MAX_VALUE_BYTES:
                    raise too_large("the query's result", "Stream its rows with `each: {sql: ...}`.")
                records += chunk
        return {"rows": records, "count": len(records) or rows.changed, "columns": duck.column_names(rows)}

    def source(self) -> Source:
        return Source.start(self._reading())

    def _reading(self) -> Reading:
        try:
            with self._running as rows:
                chunks = self._records(rows)
                first = list(islice(chunks, 1))  # most of the wait is for this, and here it can still be cancelled
                yield Layout(columns=duck.column_names(rows))
                yield from first
                yield from chunks
        except Failure as failure:
            raise SourceError(str(failure)) from None

    def _records(self, rows: Rows) -> Iterator[list[dict[str, Any]]]:
        rows.rows = islice(rows.rows, self._max_rows)
        return duck.records(rows)


Take = Callable[[Result], Any]  # `Result.output` or `Result.source`
