"""Trino, through its own client."""

import getpass
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fanfold.errors import Failure, require
from fanfold.tasks.base import Context
from fanfold.tasks.limits import excerpt
from fanfold.tasks.sql import pool
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request
from fanfold.tls import new_context

trino = require("trino", "trino")
requests = require("requests", "trino")


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    return await (await pool.shared(context, on, request, _Server)).execute(request, take)


class _Server(pool.Pool):
    """Trino's session lives in the client, so each query has its own, and nothing is kept between them."""

    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        session = [name for name, _ in on.settings if name.startswith("session.")]
        settings = on.only(("ssl", "verify", "timezone", "source", *session))
        secure = settings.get("ssl", str(bool(on.password) or on.host.endswith(":443"))).lower() == "true"
        if on.password and not secure:
            raise ValueError(f"{on}: Trino takes a password only over TLS. Leave out the password, or ssl=false.")
        catalog, _, schema = on.path.partition("/")
        user, verify = on.user or getpass.getuser(), settings.get("verify", "true")
        self._properties = {name.removeprefix("session."): settings[name] for name in session}
        self._verify = {"true": True, "false": False}.get(verify.lower(), verify)
        self._trust = new_context() if secure and self._verify is True else None  # its own: urllib3 changes it
        self._settings = {
            "host": f"{'https' if secure else 'http'}://{on.host}",
            "user": user,
            "auth": trino.auth.BasicAuthentication(user, on.password) if on.password else None,
            "catalog": catalog or None,
            "schema": schema or None,
            "source": settings.get("source", "fanfold"),
            "timezone": settings.get("timezone"),
        }

    def _http_session(self) -> Any:
        session = requests.Session()
        session.verify = self._verify
        if self._trust:
            session.get_adapter("https://").poolmanager.connection_pool_kw["ssl_context"] = self._trust
        return session

    @contextmanager
    def run(self, request: Request, execution: pool.Execution) -> Iterator[Rows]:
        connection = trino.dbapi.connect(
            session_properties=dict(self._properties), http_session=self._http_session(), **self._settings
        )
        try:
            if request.transaction:  # few connectors have them, so only on request
                connection.start_transaction()
            cursor = connection.cursor()
            with execution.stopped_by(cursor.cancel), _closing(cursor):
                for statement in request.statements:
                    if cursor.query is not None:
                        if request.take_earlier:
                            request.take_earlier(_rows(cursor))
                        for _row in cursor:  # a statement ends only once it has been read
                            pass
                    execution.give_up_if_interrupted()
                    cursor.execute(statement.text(lambda number, value: "?"), statement.values)
                yield _rows(cursor)
                execution.give_up_if_interrupted()  # a cancelled query may end as if it had no more rows
            connection.commit()
        finally:
            if connection.transaction:
                with suppress(Exception):  # Trino has given it up already if a statement failed
                    connection.rollback()
            connection.close()

    def explain(self, error: Exception) -> Failure | None:
        errors = trino.exceptions
        if isinstance(error, errors.TrinoQueryError):
            passing = error.error_type != "USER_ERROR"
            return Failure(error.message, kind="sql", status=error.error_name, retryable=passing)
        if isinstance(error, errors.OperationalError | errors.HttpError | OSError):
            reason = (
                found[1] if (found := re.search(r"\[Errno -?\d+\] ([^'\")]+)", str(error))) else excerpt(str(error))
            )
            passing = not re.search(r"error 40[0-4]", reason)
            return Failure(f"cannot query {self.on}: {reason}", kind="connection", retryable=passing)
        return Failure(str(error), kind="sql", retryable=False) if isinstance(error, errors.Error) else None

    def close(self) -> None:
        """Nothing is kept open."""


@contextmanager
def _closing(cursor: Any) -> Iterator[None]:
    """Ends a query whose rows were not all read."""
    try:
        yield
    finally:
        with suppress(trino.exceptions.Error, trino.exceptions.HttpError):
            cursor.close()


def _rows(cursor: Any) -> Rows:
    if cursor.update_type:
        return Rows(changed=cursor.rowcount)
    rows = Rows.of(cursor)
    if any("row(" in column.type_code for column in cursor.description):
        rows.rows = map(_plain, rows.rows)
    return rows


def _plain(value: Any) -> Any:
    """A ROW is a map, or a list if its fields have no names."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if not isinstance(value, (list, tuple)):
        return value
    members = [_plain(member) for member in value]
    names = value.__annotations__["names"] if isinstance(value, trino.types.NamedRowTuple) else [None]
    return dict(zip(names, members, strict=True)) if all(names) else members
