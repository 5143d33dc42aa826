"""MySQL and MariaDB, through PyMySQL."""

import datetime as dt
import math
import re
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit

from fanfold.errors import Failure, require, suggest
from fanfold.json_parser import parse_json
from fanfold.tasks.base import Context
from fanfold.tasks.sql import pool
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement, refusal
from fanfold.templates.splice.sql_text import tokens
from fanfold.values import File, LazyList, to_text

pymysql = require("pymysql", "mysql")

_TRANSACTIONAL = {"SELECT", "WITH", "VALUES", "TABLE", "INSERT", "REPLACE", "UPDATE", "DELETE"}
# Too many connections, shutdown, network, lock wait, deadlock, read-only during a failover, and a lost server.
_MAY_PASS = {1040, 1053, 1158, 1159, 1160, 1161, 1203, 1205, 1213, 1290, 1927, 2002, 2003, 2006, 2013, 4031}
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
# The server drops a client that stops reading for a minute, as a source does while its items are busy.
_SESSION = "SET net_write_timeout = 31536000"
_UNREAD_ROWS = 1000  # fewer are quicker to read than to cancel


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    return await (await pool.shared(context, on, request, Server)).execute(request, take)


class Server(pool.ServerPool):
    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        settings = on.only(("ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "unix_socket", "connect_timeout"))
        address = urlsplit(f"//{on.host}")
        self._settings = {
            "host": address.hostname,
            "port": address.port,
            "unix_socket": settings.get("unix_socket"),
            "user": on.user,
            "password": on.password.encode(),
            "database": on.path or None,
            "connect_timeout": float(settings.get("connect_timeout", 10)),
            "conv": pymysql.converters.conversions | {pymysql.FIELD_TYPE.JSON: parse_json},
            "client_flag": pymysql.constants.CLIENT.FOUND_ROWS,  # count the rows matched, as other databases do
            **_tls(settings),
        }

    @contextmanager
    def run(self, request: Request, execution: pool.Execution) -> Iterator[Rows]:
        *earlier, last = request.statements
        for statement in request.statements:
            _check_quoting("NULL".join(statement.pieces))
        transaction = request.transaction
        if transaction is None:
            transaction = bool(earlier) and all(one.keyword in _TRANSACTIONAL for one in request.statements)
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(self.borrowed(request, execution))
            cancel = partial(self._cancel, connection.thread_id())
            cleanup.enter_context(execution.stopped_by(cancel))
            if transaction:
                connection.begin()
            for statement in earlier:
                execution.give_up_if_interrupted()
                with connection.cursor() as cursor:
                    cursor.execute(_text(statement, cursor))
                    if request.take_earlier:
                        request.take_earlier(Rows.of_statement(cursor))
            execution.give_up_if_interrupted()
            with connection.cursor(pymysql.cursors.SSCursor) as cursor:
                cursor.execute(_text(last, cursor))
                try:
                    yield Rows.of_statement(cursor)
                finally:
                    if last.is_select:
                        _skip_unread(cursor, cancel)
            execution.give_up_if_interrupted()  # some queries answer a cancellation with a result
            if transaction:
                connection.commit()

    def connect(self) -> Any:
        try:
            return pymysql.connect(autocommit=True, init_command=_SESSION, program_name="fanfold", **self._settings)
        except pymysql.Error as error:
            code, message = _code_and_message(error)
            reason = found[1] if (found := re.search(r"\[Errno -?\d+\] (.+)\)$", message)) else message
            raise Failure(
                f"cannot connect to {self.on}: {reason}", kind="connection", retryable=code in _MAY_PASS
            ) from None

    def reset(self, connection: Any, request: Request) -> bool:
        """PyMySQL cannot reset a session, so only one that nothing has marked is kept."""
        in_transaction = connection.server_status & pymysql.constants.SERVER_STATUS.SERVER_STATUS_IN_TRANS
        return connection.open and not in_transaction and not any(map(_marks_session, request.statements))

    def is_alive(self, connection: Any) -> bool:
        with suppress(pymysql.Error):
            connection.ping(reconnect=False)
        return bool(connection.open)

    def _cancel(self, thread: int) -> None:
        with self.connect() as other:
            other.cursor().execute(f"KILL QUERY {thread:d}")

    def explain(self, error: Exception) -> Failure | None:
        if not isinstance(error, pymysql.Error):
            return error if isinstance(error, Failure) else None
        code, message = _code_and_message(error)
        return Failure(message, kind="sql", status=code, retryable=code in _MAY_PASS)


def _code_and_message(error: Exception) -> tuple[int | None, str]:
    return (error.args[0], error.args[1]) if len(error.args) == 2 else (None, str(error))


def _tls(settings: dict[str, str]) -> dict[str, Any]:
    """The modes of MySQL's own client, where a file of certificates to trust turns checking on."""
    implied = "verify_ca" if "ssl_ca" in settings else "required" if "ssl_cert" in settings else "preferred"
    mode = settings.get("ssl_mode", implied).lower()
    if mode not in _SSL_MODES:
        raise ValueError(f"unknown ssl_mode {mode!r}. {suggest(mode, _SSL_MODES, 'modes')}")
    if mode in ("disabled", "preferred"):
        return {"ssl_disabled": mode == "disabled"}
    try:
        context = ssl.create_default_context(cafile=settings.get("ssl_ca"))
        if "ssl_cert" in settings:
            context.load_cert_chain(settings["ssl_cert"], settings.get("ssl_key"))
    except OSError as error:
        raise ValueError(f"ssl_ca, ssl_cert or ssl_key cannot be read: {error.strerror}.") from None
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which the certificates that MySQL makes for itself fail
    context.check_hostname = mode == "verify_identity"
    context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
    return {"ssl": context}


def _marks_session(statement: Statement) -> bool:
    has_variable = any("@" in piece for piece in statement.pieces)
    return statement.keyword not in _TRANSACTIONAL or has_variable or "GET_LOCK" in statement.words


def _skip_unread(cursor: Any, cancel: Any) -> None:
    """A connection takes no other statement until its result has ended."""
    with suppress(pymysql.Error):
        if cursor.connection.open and len(cursor.fetchmany(_UNREAD_ROWS)) == _UNREAD_ROWS:
            cancel()
            cursor.close()


@lru_cache(maxsize=256)
def _check_quoting(text: str) -> None:
    """Data was placed by the quotes and comments of standard SQL. Where MySQL's differ, it could become code."""
    for token in tokens(text):
        if token.text == "#" or re.match(r"--\S", token.text):
            raise refusal("on MySQL, start a comment with `-- ` or `/*`, and write two minus signs as `- -`.")
        if token.kind == "comment" and re.match(r"/\*(.*/\*|M?!.*['\"`#])", token.text, re.DOTALL):
            raise refusal("on MySQL, a comment cannot hold another, nor one that starts with `/*!` a quote.")
        if token.kind in ("dollars", "escaped"):
            raise refusal(f"MySQL has no text that starts like {token.text[:8]}. Use plain single quotes.")
        if token.text[0] == '"' and "\\" in token.text:
            raise refusal("on MySQL, text in double quotes cannot hold a backslash. Use single quotes.")
        if token.kind == "literal" and "\\'" in token.text.replace("\\\\", ""):
            raise refusal("on MySQL, write a quote inside text as '' and not as \\'.")


def _text(statement: Statement, cursor: Any) -> str:
    return statement.with_lists_spread().text(lambda _, value: f" {_literal(value, cursor)} ")


def _literal(value: Any, cursor: Any) -> str:
    """PyMySQL binds nothing on the server: it escapes each value, as the session's mode asks."""
    if isinstance(value, dt.datetime) and value.tzinfo:  # the driver would drop its zone
        return str(cursor.mogrify("CONVERT_TZ(%s, '+00:00', @@session.time_zone)", [value.astimezone(dt.UTC)]))
    return str(cursor.mogrify("%s", [adapted(value)]))


def adapted(value: Any) -> Any:
    if isinstance(value, (float, Decimal)) and not math.isfinite(value):
        raise refusal(f"MySQL has no number {value}.")
    return to_text(value) if isinstance(value, (dict, list, LazyList, File)) else value
