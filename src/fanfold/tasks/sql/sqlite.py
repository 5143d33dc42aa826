"""SQLite, through the standard library. Each query has a connection of its own, so none sees another's settings."""

import datetime as dt
import marshal
import math
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from itertools import chain
from typing import Any

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.sql import pool
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement, refusal
from fanfold.values import to_text

_OUTSIDE_TRANSACTIONS = {"BEGIN", "COMMIT", "END", "ROLLBACK", "VACUUM", "PRAGMA", "ATTACH", "DETACH"}
_MAY_PASS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_FULL", "SQLITE_NOMEM", "SQLITE_PROTOCOL")
_LOCK_WAIT_SECONDS = 30


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    on = on.located(request.folder, context.run_folder)
    return await (await pool.shared(context, on, request, Database)).execute(request, take)


class Database(pool.Pool):
    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._writing = threading.Lock()  # SQLite's own lock is polled, and can starve a writer

    @contextmanager
    def run(self, request: Request, execution: pool.Execution) -> Iterator[Rows]:
        *earlier, last = request.statements
        writes = not all(one.is_select and "REPLACE" not in one.words for one in request.statements)
        transaction = request.transaction
        if transaction is None:
            transaction = bool(earlier) and not any(one.keyword in _OUTSIDE_TRANSACTIONS for one in request.statements)
        with ExitStack() as cleanup:
            with ExitStack() as session:
                if writes:
                    session.enter_context(execution.holding(self._writing))
                connection = session.enter_context(closing(self._connect(request)))
                session.enter_context(execution.stopped_by(connection.interrupt))
                # In any other mode a source that is still being read would lock its own items' writes out.
                spools = request.streams and (writes or _journal_mode(connection) != "wal")
                if transaction:
                    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                for statement in earlier:
                    execution.give_up_if_interrupted()
                    with closing(_execute(connection, statement)) as cursor:
                        if request.take_earlier:
                            request.take_earlier(Rows.of_statement(cursor))
                execution.give_up_if_interrupted()
                with closing(_execute(connection, last)) as cursor:
                    rows = Rows.of_statement(cursor)
                    if spools:
                        rows.rows = _spooled(rows, request.max_rows, cleanup)
                    else:
                        yield rows
                if transaction:
                    connection.execute("COMMIT")
            if spools:
                yield rows

    def _connect(self, request: Request) -> sqlite3.Connection:
        # A mistyped path would otherwise leave an empty database behind, and the message "no such table".
        first = request.statements[0]
        if first.is_select and "FROM" in first.words and self.on.path and not os.path.exists(self.on.path):
            message = f"there is no database {self.on.path}. Check the path."
            raise Failure(message, kind="connection", retryable=False)
        return connect(self.on.path)

    def explain(self, error: Exception) -> Failure | None:
        return explain(error, self.on.path)

    def close(self) -> None:
        """Nothing is kept open."""


def connect(path: str) -> sqlite3.Connection:
    return sqlite3.connect(
        path,
        timeout=_LOCK_WAIT_SECONDS,
        isolation_level=None,
        check_same_thread=False,  # a source is opened on one thread and read on another
    )


def explain(error: Exception, path: str) -> Failure | None:
    if not isinstance(error, sqlite3.Error):
        return error if isinstance(error, Failure) else None
    status = getattr(error, "sqlite_errorname", "")
    message = f"{path}: {error}" if status in ("SQLITE_CANTOPEN", "SQLITE_NOTADB") else str(error)
    return Failure(message, kind="sql", status=status or None, retryable=status.startswith(_MAY_PASS))


def _journal_mode(connection: sqlite3.Connection) -> str:
    return str(connection.execute("PRAGMA journal_mode").fetchone()[0])


def _execute(connection: sqlite3.Connection, statement: Statement) -> sqlite3.Cursor:
    statement = statement.with_lists_spread()
    return connection.execute(statement.text(lambda *_: "?"), list(map(adapted, statement.values)))


def _spooled(rows: Rows, max_rows: int | None, cleanup: ExitStack) -> Iterator[Any]:
    """The rows by way of a temporary file, so that the database is free while they are used."""
    file = cleanup.enter_context(tempfile.TemporaryFile(prefix="fanfold-"))  # noqa: SIM115
    sizes: list[int] = []
    while (max_rows is None or len(sizes) * 1000 < max_rows) and (chunk := rows.fetchmany(1000)):
        sizes.append(file.write(marshal.dumps(chunk)))
    file.seek(0)
    return chain.from_iterable(marshal.loads(file.read(size)) for size in sizes)


def adapted(value: Any) -> Any:
    """As one of SQLite's five types. What is none of them is text, which keeps every digit."""
    if value is None or isinstance(value, (str, bytes)):
        return value
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 63 else str(value)
    if isinstance(value, float):
        if math.isnan(value):
            raise refusal("SQLite has no NaN, and would store null.")
        return value
    if isinstance(value, Decimal) and value == Decimal(repr(float(value))):
        return float(value)
    return value.isoformat(" ") if isinstance(value, dt.datetime) else to_text(value)  # as its date functions write it
