"""PostgreSQL, through psycopg."""

import os
import re
import select
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from fanfold.errors import Failure, require
from fanfold.tasks.base import Context
from fanfold.tasks.sql import pool, postgres_values
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement, refusal

if TYPE_CHECKING:
    import psycopg
else:
    psycopg = require("psycopg", "postgres")

_PLANNED = {"SELECT", "WITH", "VALUES", "TABLE", "INSERT", "UPDATE", "DELETE", "MERGE"}  # the rest bind no parameters
_LEAVE_TRACES = {"SET_CONFIG", "TEMP", "TEMPORARY", "PG_ADVISORY_LOCK", "PG_TRY_ADVISORY_LOCK"}
_OF_THE_SESSION = {"PREPARE", "LISTEN", "DECLARE", "DO"}
_OUTSIDE_TRANSACTIONS = {"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "VACUUM", "REINDEX", "CLUSTER", "CALL"}
# By SQLSTATE: connections, deadlocks and serialization, resources, locks, and a server that is stopping.
_MAY_PASS = ("08", "40", "53", "55P03", "57P")
# DISCARD ALL, spelled out as its manual does, since it cannot share a message with another statement.
_DISCARD_ALL = (
    "CLOSE ALL; SET SESSION AUTHORIZATION DEFAULT; RESET ALL; UNLISTEN *; SELECT pg_advisory_unlock_all(); "
    "DISCARD TEMP; DISCARD SEQUENCES; DO $$ DECLARE own text; BEGIN "
    # A pooler keeps prepared statements of its own in the session.
    "FOR own IN SELECT name FROM pg_prepared_statements WHERE from_sql LOOP EXECUTE format('DEALLOCATE %I', own); "
    "END LOOP; END $$"
)


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    return await (await pool.shared(context, on, request, Server)).execute(request, take)


class Server(pool.ServerPool):
    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._pooled = False  # a pooler stands between, and may give each transaction another session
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
            connection = cleanup.enter_context(self.borrowed(request, execution))
            cleanup.enter_context(execution.stopped_by(connection.cancel_safe))
            pinned = self._pooled and _needs_one_session(request.statements)
            if pinned:
                cleanup.enter_context(_one_session(connection))
            elif transaction:
                cleanup.enter_context(connection.transaction())
            for statement in earlier:
                execution.give_up_if_interrupted()
                cursor = connection.execute(*bound(statement, connection))
                if request.take_earlier:
                    request.take_earlier(Rows.of_statement(cursor))
                if pinned and not transaction:
                    connection.execute("COMMIT AND CHAIN")
            execution.give_up_if_interrupted()
            if declares or (self._pooled and last.is_select):  # a cursor lives in one, and so does a description
                cleanup.enter_context(connection.transaction())
            if declares:
                cursor = cleanup.enter_context(psycopg.RawServerCursor(connection, "fanfold"))
                yield Rows.of(cursor.execute(*bound(last, connection)))
            elif request.copy_file:
                yield _copied(connection, last, request.copy_file)
            elif last.is_select:
                yield streamed(connection, last, cleanup)
            else:
                yield Rows.of_statement(connection.execute(*bound(last, connection)))

    def connect(self) -> Any:
        try:
            connection = psycopg.connect(
                f"postgresql://{self.on.host}",
                autocommit=True,
                prepare_threshold=None,  # which poolers such as PgBouncer would lose
                cursor_factory=psycopg.RawCursor,
                **self._settings,
            )
            # A pooler makes up the process number that it greets with.
            self._pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
        except psycopg.Error as error:
            reason = str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            lasting = "authentication" in str(error) or "does not exist" in reason or "password" in reason
            raise Failure(f"cannot connect to {self.on}: {reason}", kind="connection", retryable=not lasting) from None
        postgres_values.register(connection)
        return connection

    def is_alive(self, connection: Any) -> bool:
        news = select.poll()
        news.register(connection, select.POLLIN)
        return not news.poll(0)  # all that a server says to an idle client is goodbye

    def reset(self, connection: Any, request: Request) -> bool:
        if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            return False
        if self._pooled:  # which remembers some settings for its client, such as the time zone
            return not any(map(_marks_session, request.statements))
        try:
            if any(one.keyword not in _PLANNED or _marks_session(one) for one in request.statements):
                connection.execute("DISCARD ALL")
        except psycopg.Error:
            return False
        return True

    def explain(self, error: Exception) -> Failure | None:
        if not isinstance(error, psycopg.Error):
            return error if isinstance(error, Failure) else None
        message, state = str(error).strip(), error.sqlstate
        if isinstance(error, psycopg.errors.IndeterminateDatatype):
            message += ". Put a cast after that value, such as ::text."
        retryable = state.startswith(_MAY_PASS) if state else isinstance(error, psycopg.OperationalError)
        return Failure(message, kind="sql", status=state, retryable=retryable)


def _marks_session(statement: Statement) -> bool:
    if statement.keyword == "SET":
        return statement.words.isdisjoint(("LOCAL", "TRANSACTION", "CONSTRAINTS")) or "SESSION" in statement.words
    return statement.keyword in _OF_THE_SESSION or not statement.words.isdisjoint(_LEAVE_TRACES)


def _runs_alone(statement: Statement) -> bool:
    """It manages transactions itself, or PostgreSQL refuses it inside one."""
    if statement.keyword == "DO":
        return re.search(r"\b(COMMIT|ROLLBACK)\s*(;|AND\b)", statement.text(), re.IGNORECASE) is not None
    whole_server = statement.keyword not in _PLANNED and statement.words & {"CONCURRENTLY", "DATABASE", "SYSTEM"}
    return statement.keyword in _OUTSIDE_TRANSACTIONS or bool(whole_server)


def _needs_one_session(statements: list[Statement]) -> bool:
    marking = [one for one in statements if _marks_session(one) and not _runs_alone(one)]
    if marking and (alone := next(filter(_runs_alone, statements), None)):
        raise refusal(
            f"behind a pooler such as PgBouncer, what this query's {marking[0].keyword} leaves in the session would "
            f"reach other clients, since its {alone.keyword} ends the transaction. Use SET LOCAL, put {alone.keyword} "
            "in a step of its own, or connect to PostgreSQL directly."
        )
    return bool(marking)


@contextmanager
def _one_session(connection: Any) -> Iterator[None]:
    """A pooler lends a session until the end of the message that ends a transaction, so that message also cleans it."""
    connection.execute("BEGIN")
    try:
        yield
    except BaseException:
        with suppress(psycopg.Error):
            connection.execute(f"ROLLBACK; {_DISCARD_ALL}")
        raise
    connection.execute(f"COMMIT; {_DISCARD_ALL}")


def streamed(connection: Any, statement: Statement, cleanup: ExitStack) -> Rows:
    """One round trip, unlike a server-side cursor, and yet a result that is too large is never held whole."""
    cursor = connection.cursor()
    rows = cleanup.enter_context(closing(cursor.stream(*bound(statement, connection))))
    if first := list(islice(rows, 1)):
        return Rows([column.name for column in cursor.description], chain(first, rows))
    described = connection.pgconn.describe_prepared(b"")
    return Rows([described.fname(n).decode(connection.info.encoding) for n in range(described.nfields)])


def _copied(connection: Any, statement: Statement, path: os.PathLike[str]) -> Rows:
    reads, cursor = "STDIN" in statement.words, connection.cursor()
    with open(path, "rb" if reads else "wb") as file, cursor.copy(bound(statement, connection)[0]) as copy:
        if reads:
            shutil.copyfileobj(file, copy)
        else:
            file.writelines(copy)
    return Rows(changed=cursor.rowcount)


def bound(statement: Statement, connection: Any) -> tuple[str, list[Any] | None]:
    if statement.keyword in _PLANNED:
        return statement.text(), [postgres_values.adapted(value) for value in statement.values] or None
    literal = psycopg.sql.Literal
    return statement.text(lambda _, value: literal(postgres_values.adapted(value)).as_string(connection)), None
