"""A database's table as the sink of a fan-out. An upsert can be repeated, so a crash never leaves a row twice."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from fanfold.errors import Failure
from fanfold.sinks.records import records_of
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.sql import connection
from fanfold.tasks.sql.tables.columns import check_keys, check_spelling, columns_for
from fanfold.tasks.sql.tables.keys import Key
from fanfold.tasks.sql.tables.writer import TableWriter, check_connection
from fanfold.tasks.threads import Threads
from fanfold.values import OutputType

T = TypeVar("T")


class TableOptions(Options):
    table: str
    on: str
    upsert: str | list[str]


async def open_sink(options: TableOptions, context: Context) -> "TableSink":
    """All fan-outs of the run that name one table share a connection to it."""
    keys = (options.upsert,) if isinstance(options.upsert, str) else tuple(options.upsert)
    place = (options.table, options.on, keys, context.folder, context.run_folder)
    return await context.shared((__name__, place), lambda: TableSink(TableWriter(*place)))


class TableSink:
    def __init__(self, writer: TableWriter) -> None:
        self.name, self.is_local = writer.name, writer.is_local
        self._writer = writer
        self._threads = Threads()
        self._turn = asyncio.Lock()
        self._is_checked = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._threads:
            if not self._turn.locked():  # or a write that was given up still has the connection
                await self._threads.submit(self._writer.close)

    @property
    def is_new(self) -> bool:
        return self._writer.is_new

    def keys_of(self, records: Sequence[Any], start: int = 0) -> list[Key]:
        return self._writer.source_keys.of(records, start)

    def check_fields(self, fields: Sequence[str], *, are_all: bool) -> None:
        if are_all:
            check_keys(self._writer.keys, fields)
        elif self.is_new:
            check_spelling(self._writer.keys, fields)

    def check_result(self, item: Any, result: Any, *, batched: bool, result_type: OutputType) -> None:
        if (records := records_of([item], [result], batched=batched, result_type=result_type)).places:
            columns_for(records, self._writer.keys)

    async def check(self) -> None:
        if not self._is_checked:
            await self._in_turn(self._writer.check)
            self._is_checked = True

    async def write(
        self, items: Sequence[Any], results: Sequence[Any], *, batched: bool, result_type: OutputType
    ) -> dict[int, Failure]:
        records = records_of(items, results, batched=batched, result_type=result_type)
        return await self._in_turn(partial(self._writer.write, records))

    async def _in_turn(self, call: Callable[[], T]) -> T:
        await self._turn.acquire()
        future = self._threads.submit(call)
        future.add_done_callback(lambda _: self._turn.release())
        return await asyncio.shield(future)


def _check(options: Mapping[str, Any], folder: Path) -> None:
    if "upsert" in options and not options["upsert"]:
        raise ValueError("`upsert` names the column that tells the table's rows apart.")
    if (on := options.get("on")) is not None and not connection.is_name(on):
        check_connection(on)


# It is no task, but a workflow gives it its options in the same way.
TASK = TaskType(
    options=TableOptions, perform=open_sink, short="table", destinations={"table": "text", "on": "url"}, check=_check
)
