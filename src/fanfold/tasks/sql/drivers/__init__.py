"""Any other database, through a driver that the user installs. A `Driver` says how that one differs from DB-API."""

import pickle
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from typing import Any, NamedTuple

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.sql import pool
from fanfold.tasks.sql.connection import DRIVERS, Connection
from fanfold.tasks.sql.drivers.base import Driver
from fanfold.tasks.sql.drivers.quoting import check_quoting
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement, refusal

_TRANSACTIONAL = {"SELECT", "WITH", "VALUES", "INSERT", "UPDATE", "DELETE", "MERGE", "UPSERT"}
_OUTSIDE_TRANSACTIONS = {"BEGIN", "START", "COMMIT", "ROLLBACK", "VACUUM", "CALL", "BACKUP", "RESTORE"}
_LEAVE_TRACES = {"TEMP", "TEMPORARY", "SET_CONFIG", "EXEC", "EXECUTE", "USE", "GET_LOCK", "PG_ADVISORY_LOCK"}
_IDLE_SECONDS = 10  # there is no common way to ask whether a connection is alive, so only a recent one is trusted


def driver_for(scheme: str) -> type[Driver]:
    name = DRIVERS.get(scheme) or ("dbapi.AnyModule" if scheme.startswith("dbapi+") else "alchemy.SQLAlchemy")
    module, _, name = name.partition(".")
    return getattr(import_module(f"{__name__}.{module}"), name)  # type: ignore[no-any-return]


def check(on: Connection) -> None:
    """Raises ValueError for a bad URL, and DataError for a missing driver. It connects to nothing."""
    driver_for(on.scheme)(on)


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    return await (await pool.shared(context, on, request, _Server)).execute(request, take)


class _Session(NamedTuple):
    connection: Any
    last_used: list[float]

    def close(self) -> None:
        with suppress(Exception):  # its server may be gone
            self.connection.close()


class _Server(pool.ServerPool):
    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._driver = driver_for(on.scheme)(on)

    @contextmanager
    def run(self, request: Request, execution: pool.Execution) -> Iterator[Rows]:
        driver = self._driver
        for text in request.texts:
            check_quoting("?".join(text.whole.pieces), driver.quoting, self.on.scheme)
        statements = [one for text in request.texts for one in driver.statements_of(text)]
        transaction = self._is_transaction(request)
        with ExitStack() as cleanup:
            session = cleanup.enter_context(self.borrowed(request, execution))
            session.last_used.clear()  # unless all goes well, it is closed
            connection = session.connection
            cleanup.enter_context(self._rolled_back_on_error(connection))
            commits_itself = driver.autocommit(connection, not transaction) and not transaction
            in_own_transaction = False
            for statement in statements[:-1]:
                execution.give_up_if_interrupted()
                with closing(driver.execute(connection, statement, execution)) as results:
                    for rows in results:
                        _hand_over(rows, request)
                if statement.keyword in ("BEGIN", "START", "COMMIT", "ROLLBACK"):
                    in_own_transaction = statement.keyword in ("BEGIN", "START")
                if not (transaction or commits_itself or in_own_transaction):
                    driver.commit(connection)
            execution.give_up_if_interrupted()
            if commits_itself and statements[-1].is_select and driver.streams_only_in_transaction:
                commits_itself = not driver.autocommit(connection, False)
            with closing(driver.execute(connection, statements[-1], execution)) as results:
                if statements[-1].is_select and (len(request.texts[-1].parts) == 1 or not driver.takes_scripts):
                    remaining = (rows := next(results)).rows
                    yield rows
                    if len(statements) > 1:  # giving up the rest would cancel the query, and its transaction with it
                        deque(remaining, 0)
                    if request.max_rows is None and any(further.description for further in results):
                        raise refusal("the query has several results. Put a semicolon between its statements.")
                else:
                    yield _last(results, request, cleanup)
            execution.give_up_if_interrupted()  # not every driver can stop a query
            if not commits_itself:
                driver.commit(connection)
            session.last_used.append(time.monotonic())

    def _is_transaction(self, request: Request) -> bool:
        if not self._driver.has_transactions:
            if request.transaction and len(request.statements) > 1:
                raise refusal(f"{self.on.scheme} has no transactions here. Set `transaction: false`.")
            return False
        if request.transaction is None:
            first, *others = request.statements
            return not any(map(_runs_alone, request.statements)) if others else first.keyword in _TRANSACTIONAL
        return request.transaction

    @contextmanager
    def _rolled_back_on_error(self, connection: Any) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(Exception):  # some drivers commit what is open when they are closed
                connection.rollback()
            raise

    def connect(self) -> _Session:
        try:
            return _Session(self._driver.connect(), [])
        except Exception as error:
            reason = self._driver.message(error)
            denied = any(word in reason.lower() for word in ("password", "authenticat", "login failed", "denied"))
            lasting = denied or isinstance(error, TypeError | ValueError)
            raise Failure(f"cannot connect to {self.on}: {reason}", kind="connection", retryable=not lasting) from None

    def is_alive(self, connection: _Session) -> bool:
        return time.monotonic() - connection.last_used[0] < _IDLE_SECONDS

    def reset(self, connection: _Session, request: Request) -> bool:
        return bool(connection.last_used) and not any(map(_marks_session, request.statements))

    def explain(self, error: Exception) -> Failure | None:
        """Drivers raise much else than DB-API's errors, such as a TypeError for a value that they cannot send."""
        if isinstance(error, Failure):
            return error
        return Failure(self._driver.message(error), kind="sql", retryable=self._driver.may_pass(error))


def _runs_alone(statement: Statement) -> bool:
    """It manages transactions itself, or databases refuse it inside one."""
    of_the_server = statement.keyword in ("CREATE", "ALTER", "DROP") and statement.words & {"DATABASE", "EXTERNAL"}
    return statement.keyword in _OUTSIDE_TRANSACTIONS or bool(of_the_server)


def _marks_session(statement: Statement) -> bool:
    has_own_names = any(mark in piece for piece in statement.pieces for mark in "#@")  # temporary tables, variables
    return statement.keyword not in _TRANSACTIONAL or has_own_names or not statement.words.isdisjoint(_LEAVE_TRACES)


def _hand_over(rows: Rows, request: Request) -> None:
    remaining = rows.rows
    if request.take_earlier:
        request.take_earlier(rows)
    deque(remaining, 0)  # an error may come with any row


def _last(results: Iterator[Rows], request: Request, cleanup: ExitStack) -> Rows:
    """Only the end of a result tells whether it is the last, so each waits in a file."""
    last = None
    for rows in results:
        if last:
            _hand_over(last, request)
        if rows.description:
            rows.rows = _spooled(rows, cleanup)
        last = rows
    return last or Rows()


def _spooled(rows: Rows, cleanup: ExitStack) -> Iterator[Any]:
    file, chunks = cleanup.enter_context(tempfile.SpooledTemporaryFile(1 << 20, prefix="fanfold-")), 0  # noqa: SIM115
    while chunk := rows.fetchmany(1000):
        pickle.dump(chunk, file)
        chunks += 1
    file.seek(0)
    return (row for _ in range(chunks) for row in pickle.load(file))
