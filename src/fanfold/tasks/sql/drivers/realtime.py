"""Druid and Pinot, through their HTTP APIs. Their Python drivers put a value `*` into a query as code, and can lose or
alter text that has a backslash or a percent sign.
"""

import base64
import datetime as dt
import math
import urllib.error
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from typing import Any, ClassVar

from fanfold.errors import Failure
from fanfold.json_parser import parse_json
from fanfold.tasks.limits import excerpt
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, Results, flag
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement, refusal
from fanfold.tls import system_trust
from fanfold.values import to_json, to_text


class _OverHttp(Driver):
    quoting = (*quoting.CALCITE, *quoting.STANDARD)
    has_transactions = False
    usual_path: ClassVar[str]

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        secure = flag(on.only(("ssl",)), "ssl", self.port == 443)
        self._url = f"http{'s' * secure}://{on.host}/{on.path.rstrip('/') or self.usual_path}"

    def connect(self) -> Any:
        return urllib.request.build_opener(urllib.request.HTTPSHandler(context=system_trust()))

    def send(self, opener: Any, body: Any, method: str = "POST", path: str = "") -> Any:
        data = None if body is None else to_json(body)
        request = urllib.request.Request(self._url + path, data, {"Content-Type": "application/json"}, method=method)
        if self.on.user:
            login = base64.b64encode(f"{self.on.user}:{self.on.password}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            return opener.open(request)
        except urllib.error.HTTPError as error:
            with error:
                message = f"{self.on} answers {error.code}: {excerpt(error.read(1 << 16).decode(errors='replace'))}"
            raise Failure(
                message, kind="sql", status=error.code, retryable=error.code in (429, 502, 503, 504)
            ) from None


class Druid(_OverHttp):
    usual_path = "druid/v2/sql"

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        statement, id = statement.with_lists_spread(), str(uuid.uuid4())
        query = {"query": statement.text(lambda *_: " ? "), "parameters": list(map(_parameter, statement.values))}
        form = {"resultFormat": "arrayLines", "header": True, "context": {"sqlQueryId": id}}
        with (
            execution.stopped_by(lambda: self.send(connection, None, "DELETE", f"/{id}").close()),
            closing(self.send(connection, query | form)) as reply,
        ):
            lines = _until_blank(reply)
            yield Rows(next(lines, ()), lines)


def _until_blank(reply: Any) -> Iterator[Any]:
    """Druid cannot report an error once rows are on their way. It then leaves out the blank line that ends them."""
    for line in reply:
        if line == b"\n":
            return
        if line.endswith(b"\n"):
            yield parse_json(line)
    raise Failure("Druid's answer is cut short.", kind="sql")


def _parameter(value: Any) -> dict[str, Any]:
    if isinstance(value, dt.datetime):
        return {"type": "TIMESTAMP", "value": _milliseconds(value)}
    if isinstance(value, dt.date):
        return {"type": "DATE", "value": value.isoformat()}
    kinds = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", Decimal: "DOUBLE", type(None): "VARCHAR"}
    kind = kinds.get(type(_finite(value)))
    return {"type": kind or "VARCHAR", "value": value if kind else to_text(value)}


class Pinot(_OverHttp):
    """The host is a broker; a controller takes queries at the path `sql`."""

    usual_path = "query/sql"

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        text = statement.with_lists_spread().text(lambda _, value: f" {_literal(value)} ")
        with closing(self.send(connection, {"sql": text})) as reply:
            answer = parse_json(reply.read())
        if problems := answer.get("exceptions"):
            raise refusal(excerpt("; ".join(problem.get("message", "") for problem in problems)))
        unanswered = answer.get("numServersResponded", 0) < answer.get("numServersQueried", 0)
        if unanswered or answer.get("partialResult") or answer.get("numGroupsLimitReached"):
            raise Failure("Pinot's answer is partial: a server did not respond, or a limit was reached.", kind="sql")
        table = answer.get("resultTable") or {"dataSchema": {"columnNames": []}, "rows": []}
        yield Rows(table["dataSchema"]["columnNames"], iter(table["rows"]))

    takes_scripts = True  # a query's options are SET statements before it


def _literal(value: Any) -> str:
    """Pinot binds no parameters."""
    if value is None or isinstance(value, (int, float, Decimal)):
        return "NULL" if value is None else to_text(_finite(value))
    if isinstance(value, dt.datetime):
        return str(_milliseconds(value))
    return "'" + (value.hex() if isinstance(value, bytes) else to_text(value)).replace("'", "''") + "'"


def _milliseconds(moment: dt.datetime) -> int:
    since = moment.replace(tzinfo=moment.tzinfo or dt.UTC) - dt.datetime.fromtimestamp(0, dt.UTC)
    return since // dt.timedelta(milliseconds=1)


def _finite(value: Any) -> Any:
    if isinstance(value, (float, Decimal)) and not math.isfinite(value):
        raise refusal(f"the number {value} cannot be sent to this database.")
    return value
