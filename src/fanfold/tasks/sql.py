"""The `sql` task, and the `sql` source that shares its database.

The default database is a file in the run's folder: a step that made a table counts as done, so the table must
still be there after a crash.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from fanfold.errors import Failure, SourceError
from fanfold.items import Source, duck, read_cursor
from fanfold.items.source import Reading
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.limits import too_large
from fanfold.tasks.threads import Threads, outlast
from fanfold.templates import Query
from fanfold.values import MAX_VALUE_BYTES, to_json

T = TypeVar("T")

_READS = {"SELECT", "SET", "VARIABLE_SET", "LOAD"}
_TRANSACTIONAL = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "DROP", "ALTER"}
_STATUS_COLUMNS = (["Count"], ["Success"])  # how DuckDB answers a statement that returns no rows
_MAY_PASS = {"IOException", "HTTPException", "TransactionException", "OutOfMemoryException", "ConnectionException"}


class SqlOptions(Options):
    query: Any  # text, or text and parameters
    database: str | None = None


class _Database:
    """Keeps a database open for the run. Each query has a connection of its own, so none sees another's settings."""

    def __init__(self, name: str, folder: Path) -> None:
        self._place = name, folder
        self.threads = Threads()
        # DuckDB fails one of two transactions that touch the same row, so writers take turns.
        self.writing = threading.Lock()

    async def __aenter__(self) -> Self:
        self._keeper = await self.threads.submit(self.connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self.threads:
            await self.threads.submit(self._keeper.close)

    def connect(self) -> Any:
        return duck.connect(*self._place)


class _Execution:
    """One query on its way: it runs on a thread, and is interrupted from the event loop."""

    def __init__(self, database: _Database, query: Any) -> None:
        self._database = database
        self._text, self._params = Query(query, []) if isinstance(query, str) else Query(*query)
        self._connection: Any = None
        self._interrupted = False

    def interrupt(self) -> None:
        import duckdb

        self._interrupted = True
        if self._connection is not None:
            with suppress(duckdb.ConnectionException):  # it has just ended
                self._connection.interrupt()

    def output(self) -> dict[str, Any]:
        rows: list[dict[str, Any]] = []
        size = 0
        with ExitStack() as cleanup:
            cursor, last = self._start(cleanup)
            if last != "SELECT" and duck.column_names(cursor) in _STATUS_COLUMNS:
                return {"rows": rows, "count": sum(count for (count,) in cursor.fetchall())}
            for chunk in duck.records(cursor):
                if (size := size + len(to_json(chunk))) > MAX_VALUE_BYTES:
                    raise too_large("the query's result", "Stream its rows with `each: {sql: ...}`.")
                rows += chunk
        return {"rows": rows, "count": len(rows)}

    def reading(self) -> Reading:
        import duckdb

        try:
            with ExitStack() as cleanup:
                rows = read_cursor(self._start(cleanup)[0])
                yield rows.layout
                yield from rows.chunks
        except duckdb.Error as error:
            raise SourceError(str(error)) from None

    def _start(self, cleanup: ExitStack) -> tuple[Any, str]:
        """The cursor and the kind of the last statement. `cleanup` commits and disconnects."""
        connection = self._connection = cleanup.enter_context(self._database.connect())
        statements = connection.extract_statements(self._text)
        kinds = [statement.type.name for statement in statements]
        if not kinds:
            raise Failure("the query holds no statement.", kind="sql", retryable=False)
        if not _READS.issuperset(kinds):
            while not self._database.writing.acquire(timeout=0.05):
                self._give_up_if_interrupted()
            cleanup.callback(self._database.writing.release)
            cleanup.callback(connection.close)  # rolls back before the next writer starts
            if len(kinds) > 1 and _TRANSACTIONAL.issuperset(kinds):  # or another attempt would repeat the first half
                cleanup.enter_context(_transaction(connection))
        for statement in statements:
            self._give_up_if_interrupted()
            numbered = (name for name in statement.named_parameters if name.isdigit())
            given = {name: self._params[int(name) - 1] for name in numbered if 0 < int(name) <= len(self._params)}
            connection.execute(statement, given)
        return connection, kinds[-1]

    def _give_up_if_interrupted(self) -> None:
        if self._interrupted:
            raise Failure("the query was interrupted.", kind="sql")


@contextmanager
def _transaction(connection: Any) -> Iterator[None]:
    connection.begin()
    yield
    connection.commit()


async def _execute(options: SqlOptions, context: Context, work: Callable[[_Execution], T]) -> T:
    import duckdb

    name = options.database or str(context.run_folder / "fanfold.duckdb")
    if name == ":memory:":  # a name lets the run's connections share it
        name += context.run_folder.name
    try:
        database = await context.shared((__name__, name, context.folder), lambda: _Database(name, context.folder))
        execution = _Execution(database, options.query)
        future = database.threads.submit(work, execution)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            while not future.done():  # an interrupt that comes between two statements is lost
                execution.interrupt()
                await outlast(future, 0.05)
            raise
    except duckdb.Error as error:
        status = type(error).__name__
        raise Failure(str(error), kind="sql", status=status, retryable=status in _MAY_PASS) from None


async def perform(options: SqlOptions, context: Context) -> dict[str, Any]:
    return await _execute(options, context, _Execution.output)


async def open_source(options: SqlOptions, context: Context) -> Source:
    """The rows of the query's last statement, streamed. Read or close `chunks` to free its connection."""
    return await _execute(options, context, lambda execution: Source.start(execution.reading()))


TASK = TaskType(options=SqlOptions, perform=perform, short="query", destinations={"query": "sql", "database": "text"})
