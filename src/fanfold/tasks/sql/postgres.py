"""PostgreSQL, through psycopg."""

import select
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from fanfold.errors import Failure, require
from fanfold.tasks.base import Context
from fanfold.tasks.sql import pool
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement
from fanfold.values import to_json

if TYPE_CHECKING:
    import psycopg
    from psycopg.types import numeric, string
else:
    psycopg = require("psycopg", "postgres")
    numeric, string = psycopg.types.numeric, psycopg.types.string

_PLANNED = {"SELECT", "WITH", "VALUES", "TABLE", "INSERT", "UPDATE", "DELETE", "MERGE"}  # the rest bind no parameters
_LEAVE_TRACES = {"SET_CONFIG", "TEMP", "TEMPORARY", "PG_ADVISORY_LOCK", "PG_TRY_ADVISORY_LOCK"}
_OUTSIDE_TRANSACTIONS = {"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "VACUUM", "REINDEX", "CLUSTER", "CALL"}
# By SQLSTATE: connections, deadlocks and serialization, resources, locks, and a server that is stopping.
_MAY_PASS = ("08", "40", "53", "55P03", "57P")
_RANGES = [f"{of}{kind}" for of in ("int4", "int8", "num", "date", "ts", "tstz") for kind in ("range", "multirange")]


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    return await (await pool.shared(context, on, request, _Server)).execute(request, take)


class _Server(pool.Pool):
    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._idle: list[Any] = []
        known = [option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()]
        given = {"user": on.user, "password": on.password, "dbname": on.path}
        self._settings: dict[str, Any] = {"fallback_application_name": "fanfold", "connect_timeout": 10}
        self._settings |= {name: value for name, value in given.items() if value} | on.only(known)

    @contextmanager
    def run(self, request: Request, execution: pool.Execution) -> Iterator[Rows]:
        *earlier, last = request.statements
        declares = last.is_select and (request.streams or request.max_rows is not None)
        transaction = request.transaction
        if transaction is None:
            transaction = bool(earlier) and not any(map(_runs_alone, request.statements))
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(self._borrowed(request, execution))
            cleanup.enter_context(execution.stopped_by(connection.cancel_safe))
            if transaction:
                cleanup.enter_context(connection.transaction())
            for statement in earlier:
                execution.give_up_if_interrupted()
                cursor = connection.execute(*_bound(statement, connection))
                if request.take_earlier:
                    request.take_earlier(_rows(cursor))
            execution.give_up_if_interrupted()
            if declares:
                cleanup.enter_context(connection.transaction())  # a cursor lives in one
                cursor = cleanup.enter_context(psycopg.RawServerCursor(connection, "fanfold"))
                yield Rows.of(cursor.execute(*_bound(last, connection)))
            elif last.is_select:
                yield _streamed(connection, last, cleanup)
            else:
                yield _rows(connection.execute(*_bound(last, connection)))

    @contextmanager
    def _borrowed(self, request: Request, execution: pool.Execution) -> Iterator[Any]:
        connection = self._take_idle() or self._connect()
        try:
            yield connection
        finally:
            # A cancellation that is still on its way would hit the next query.
            if execution.interrupted or not _reset(connection, request):
                connection.close()
            else:
                self._idle.append(connection)

    def _take_idle(self) -> Any:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            news = select.poll()
            news.register(connection, select.POLLIN)
            if not news.poll(0):  # all that a server says to an idle client is goodbye
                return connection
            connection.close()

    def _connect(self) -> Any:
        try:
            connection = psycopg.connect(
                f"postgresql://{self.on.host}",
                autocommit=True,
                prepare_threshold=None,  # which poolers such as PgBouncer would lose
                cursor_factory=psycopg.RawCursor,
                **self._settings,
            )
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            lasting = "authentication" in str(error) or "does not exist" in reason or "password" in reason
            raise Failure(f"cannot connect to {self.on}: {reason}", kind="connection", retryable=not lasting) from None
        for name in ("inet", "cidr", *_RANGES):  # psycopg's classes for these are not values
            connection.adapters.register_loader(name, string.TextLoader)
        return connection

    def explain(self, error: Exception) -> Failure | None:
        if not isinstance(error, psycopg.Error):
            return error if isinstance(error, Failure) else None
        message, state = str(error).strip(), error.sqlstate
        if isinstance(error, psycopg.errors.IndeterminateDatatype):
            message += ". Put a cast after that value, such as ::text."
        retryable = state.startswith(_MAY_PASS) if state else isinstance(error, psycopg.OperationalError)
        return Failure(message, kind="sql", status=state, retryable=retryable)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _rows(cursor: Any) -> Rows:
    return Rows.of(cursor) if cursor.description else Rows(changed=cursor.rowcount)


def _reset(connection: Any, request: Request) -> bool:
    """Whether the connection is as good as new, so that no step sees another's settings or temporary tables."""
    if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
        return False
    try:
        if any(one.keyword not in _PLANNED or one.words & _LEAVE_TRACES for one in request.statements):
            connection.execute("DISCARD ALL")
    except psycopg.Error:
        return False
    return True


def _runs_alone(statement: Statement) -> bool:
    """It manages transactions itself, or PostgreSQL refuses it inside one."""
    whole_server = statement.keyword not in _PLANNED and statement.words & {"CONCURRENTLY", "DATABASE", "SYSTEM"}
    return statement.keyword in _OUTSIDE_TRANSACTIONS or bool(whole_server)


def _streamed(connection: Any, statement: Statement, cleanup: ExitStack) -> Rows:
    """One round trip, unlike a server-side cursor, and yet a result that is too large is never held whole."""
    cursor = connection.cursor()
    rows = cleanup.enter_context(closing(cursor.stream(*_bound(statement, connection))))
    if first := list(islice(rows, 1)):
        return Rows([column.name for column in cursor.description], chain(first, rows))
    described = connection.pgconn.describe_prepared(b"")
    return Rows([described.fname(n).decode(connection.info.encoding) for n in range(described.nfields)])


def _bound(statement: Statement, connection: Any) -> tuple[str, list[Any] | None]:
    if statement.keyword in _PLANNED:
        return statement.text(), [_adapted(value) for value in statement.values] or None
    return statement.text(lambda _, value: psycopg.sql.Literal(_adapted(value)).as_string(connection)), None


def _adapted(value: Any) -> Any:
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(member, dict) for member in value)):
        return to_json(value).decode()  # text has no type yet, so it suits json, jsonb and text alike
    if type(value) is int and abs(value) < 1 << 31:  # as a smallint, 200 * 200 would overflow
        return numeric.Int4(value)
    return value
