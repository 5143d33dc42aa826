"""Embedded DuckDB.

The default database is a file in the run's folder: a step that made a table counts as done, so the table must
still be there after a crash.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import duckdb

from fanfold.errors import Failure
from fanfold.sources import duck
from fanfold.sources.duck_values import are_plain, exact_query
from fanfold.tasks.base import Context
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.pool import Execution, Pool
from fanfold.tasks.sql.result import Rows, Take
from fanfold.tasks.sql.statements import Request, Statement, refusal
from fanfold.templates.splice.sql_text import tokens
from fanfold.values import File

_READS = {"SELECT", "SET", "VARIABLE_SET", "LOAD"}
_TRANSACTIONAL = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "DROP", "ALTER"}
_ABOUT_TABLES = {"SHOW", "DESCRIBE", "DESC", "SUMMARIZE", "PRAGMA"}
_STATUS_COLUMNS = (["Count"], ["Success"])  # how DuckDB answers a statement that returns no rows
_MAY_PASS = {"IOException", "HTTPException", "TransactionException", "OutOfMemoryException", "ConnectionException"}
_PATH_AFTER = {"COPY": ("TO",), "ATTACH": ("ATTACH", "DATABASE", "EXISTS"), "EXPORT": ("DATABASE", "TO")}
_PATH_AFTER["IMPORT"] = _PATH_AFTER["EXPORT"]
_LIKE_INFINITY = (date.min, date.max, datetime.min, datetime.max)
_REMEMBERED = 256
_WEB = re.compile(r"https?://")
_NEEDS_HTTPFS = re.compile(r"\b(s3[an]?|gcs|gs|r2|hf)://")


async def execute(on: Connection, request: Request, context: Context, take: Take) -> Any:
    on = on.located(request.folder, context.run_folder)
    pool = await context.shared(on, lambda: _Database(on, request.pool_size))
    return await pool.execute(request, take)


class _Database(Pool):
    """Keeps a database open for the run. Each query has a connection of its own, so none sees another's settings.

    Without a path, each has a database of its own too.
    """

    def __init__(self, on: Connection, size: int) -> None:
        super().__init__(on, size)
        self._keeper: Any = None
        self._plain: set[str] = set()  # queries that gave no times, since asking first takes longer than a short one
        self._opening = threading.Lock()
        # DuckDB fails one of two transactions that touch the same row, so writers take turns.
        self._writing = threading.Lock()

    @contextmanager
    def run(self, request: Request, execution: Execution) -> Iterator[Rows]:
        with ExitStack() as cleanup:
            connection = cleanup.enter_context(self._connect(request))
            cleanup.enter_context(execution.stopped_by(connection.interrupt))
            steps = [
                (parsed, statement)
                for statement in _without_httpfs(request)
                for parsed in connection.extract_statements(_anchored(statement, request.folder))
            ]
            kinds = [parsed.type.name for parsed, _ in steps]
            returns = any("RETURNING" in statement.words for _, statement in steps)
            if self.on.path and (returns or not _READS.issuperset(kinds)):
                cleanup.enter_context(execution.holding(self._writing))
                cleanup.callback(connection.close)  # rolls back before the next writer starts
            transaction = request.transaction
            if transaction is None:  # or another attempt would repeat the first half
                transaction = (len(kinds) > 1 or returns) and _TRANSACTIONAL.issuperset(kinds)
            if transaction:
                connection.begin()
            rows = Rows()
            for number, (parsed, statement) in enumerate(steps):
                if number and request.take_earlier:
                    request.take_earlier(rows)
                execution.give_up_if_interrupted()
                rows = _execute(connection, parsed, statement, transaction, self._plain)
            yield rows
            if transaction:
                connection.commit()

    def _connect(self, request: Request) -> Any:
        with self._opening:
            if self.on.path and self._keeper is None:
                self._keeper = duck.connect(self.on.path, request.folder)
        if self._keeper is None:
            connection = duck.connect(None, request.folder)
        else:  # a cursor is a connection of its own, and has no progress bar to turn off
            connection = self._keeper.cursor()
            connection.execute("SET file_search_path = ?", [str(request.folder)])
        if _mentions(request, _WEB):
            with self._opening:
                if not connection.filesystem_is_registered("http"):
                    connection.register_filesystem(_web())
        return connection

    def explain(self, error: Exception) -> Failure | None:
        return explain(error)

    def close(self) -> None:
        if self._keeper is not None:
            self._keeper.close()


def explain(error: Exception) -> Failure | None:
    if not isinstance(error, duckdb.Error):
        return None
    status, message = type(error).__name__, str(error)
    if "Traceback (most recent call last)" in message:  # Python code runs inside DuckDB only to read the web
        cause = message.strip().rpartition("\n")[2]
        return Failure(f"a URL in the query cannot be read: {cause}", kind="network")
    return Failure(message, kind="sql", status=status, retryable=status in _MAY_PASS)


def _execute(connection: Any, parsed: Any, statement: Statement, in_transaction: bool, plain: set[str]) -> Rows:
    given, numbers = statement.values, (int(name) for name in parsed.named_parameters if name.isdigit())
    values = {str(n): _local(given[n - 1]) for n in numbers if 0 < n <= len(given)}
    changes = statement.keyword == "WITH" and not statement.is_select
    if parsed.type.name == "SELECT" and statement.keyword not in _ABOUT_TABLES and not changes:
        if parsed.query in plain:
            if are_plain(str(type) for _, type, *_ in connection.execute(parsed, values).description):
                return Rows.of(connection)
            plain.discard(parsed.query)  # its table or its values have changed
        if not (exact := _exact_query(connection, parsed, values, in_transaction)) and len(plain) < _REMEMBERED:
            plain.add(parsed.query)
        return Rows.of(connection.execute(exact or parsed, values))
    connection.execute(parsed, values)
    if parsed.type.name != "SELECT" and duck.column_names(connection) in _STATUS_COLUMNS:
        return Rows(changed=sum(count or 0 for (count,) in connection.fetchall()))
    rows = Rows.of(connection)
    rows.rows = _never_infinite(rows.rows)
    return rows


def _exact_query(connection: Any, parsed: Any, values: dict[str, Any], in_transaction: bool) -> str | None:
    try:
        described = connection.execute(f"DESCRIBE {parsed.query}", values).fetchall()
    except duckdb.Error:
        if not in_transaction:  # which the error has ended
            connection.execute(parsed, values)  # for a message that quotes the query as it is written
        raise
    text = "".join(token.text for token in tokens(parsed.query) if token.text != ";")
    return exact_query(connection, text, [(name, type) for name, type, *_ in described])


def _never_infinite(rows: Iterator[Any]) -> Iterator[Any]:
    """For a statement that cannot be put inside another, which would tell."""
    for row in rows:
        if any(value in _LIKE_INFINITY for value in row if isinstance(value, date)):
            raise refusal(
                "this statement returns the year 1 or 9999, which is also how DuckDB hands over `infinity`. "
                "Cast that column to text: ::varchar."
            )
        yield row


def _local(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, File) else list(map(_local, value)) if type(value) is list else value


def _mentions(request: Request, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(str(part)) for one in request.statements for part in (*one.pieces, *one.values))


def _without_httpfs(request: Request) -> list[Statement]:
    """That extension has to be downloaded, and the web is read without it. Object stores are not."""
    needless = [one for one in request.statements if one.keyword in ("INSTALL", "LOAD", "FORCE") and _is_httpfs(one)]
    if not needless or _mentions(request, _NEEDS_HTTPFS):
        return request.statements
    return [one for one in request.statements if one not in needless]


def _is_httpfs(statement: Statement) -> bool:
    return "httpfs" in statement.pieces[0].lower()


def _anchored(statement: Statement, folder: Path) -> str:
    """The text, with a relative path that it writes to put under `folder`: DuckDB's search path is only for reading."""
    text = statement.text()
    if not (keywords := _PATH_AFTER.get(statement.keyword)):
        return text
    pieces, depth = [], 0
    for token in tokens(text):
        depth += (token.text == "(") - (token.text == ")")
        is_path = token.kind == "literal" and not depth and token.keyword in keywords
        if is_path and not re.match(r"'(/|~|\w*:|'$)", token.text):
            pieces.append("'" + os.path.join(folder.absolute(), "").replace("'", "''") + token.text[1:])
        else:
            pieces.append(token.text)
    return "".join(pieces)


def _web() -> Any:
    from fsspec.implementations.http import HTTPFileSystem

    from fanfold.tls import system_trust

    class Web(HTTPFileSystem):  # type: ignore[misc]
        def modified(self, path: str) -> datetime:
            return datetime.now(UTC)  # DuckDB insists on knowing, and this keeps it from serving an old copy

    # A file is fetched whole, since many servers send no ranges.
    return Web(cache_type="all", client_kwargs={"trust_env": True}, ssl=system_trust())
