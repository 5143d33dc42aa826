"""ClickHouse over HTTP, through its own client. Its DB-API cursor would hold a whole result in memory."""

import datetime as dt
import uuid
from contextlib import closing
from decimal import Decimal
from functools import partial
from typing import Any

from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, Results, flag, given, plain_rows
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement
from fanfold.values import to_text

_GIVE_ROWS = {"SELECT", "WITH", "FROM", "SHOW", "DESCRIBE", "DESC", "EXPLAIN", "EXISTS", "CHECK"}
_NO_TIME_LIMIT = 365 * 86400  # the step has its own


class ClickHouse(Driver):
    needs = ("clickhouse_connect", "clickhouse-connect>=1")
    quoting = quoting.CLICKHOUSE
    has_transactions = False

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        own = [name for name, _ in on.settings if name.startswith("setting.")]
        settings = on.only(("ssl", "verify", "ca_cert", *own))
        self._arguments = given(
            host=self.host,
            port=self.port,
            username=on.user,
            password=on.password,
            database=on.path,
            secure=flag(settings, "ssl", self.port in (443, 8443)),
            verify=flag(settings, "verify", True),
            ca_cert=settings.get("ca_cert"),
            settings={name.removeprefix("setting."): settings[name] for name in own},
        )

    def connect(self) -> Any:
        return self.module.get_client(tz_mode="aware", send_receive_timeout=_NO_TIME_LIMIT, **self._arguments)

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        text, own = statement.text(lambda _, value: f" {_literal(value)} "), {"query_id": str(uuid.uuid4())}
        with execution.stopped_by(partial(self._kill, own["query_id"])):
            if statement.keyword not in _GIVE_ROWS or "INSERT" in statement.words:
                yield Rows(changed=getattr(connection.command(text, settings=own), "written_rows", 0))
                return
            with connection.query_rows_stream(text, settings=own) as stream:
                yield Rows(stream.source.column_names, plain_rows(stream))

    def _kill(self, query_id: str) -> None:
        with closing(self.connect()) as other:
            other.command(f"KILL QUERY WHERE query_id = '{query_id}' SYNC")


def _literal(value: Any) -> str:
    """The client binds in the text too, but drops fractions of a second and makes a float of a decimal."""
    match value:
        case None:
            return "NULL"
        case bool() | int():
            return to_text(value)
        case Decimal() if value.is_finite():
            return f"toDecimal256('{value:f}', {max(0, -int(value.as_tuple().exponent))})"
        case float() | Decimal():
            return f"toFloat64('{float(value)!r}')"
        case bytes():
            return f"unhex('{value.hex()}')"
        case dt.datetime() if value.tzinfo:
            return f"toDateTime64('{value.astimezone(dt.UTC).replace(tzinfo=None)}', 6, 'UTC')"
        case dt.datetime():
            return f"toDateTime64('{value}', 6)"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
    # A date goes as text, which ClickHouse converts to whichever of its types is wanted.
    return "'" + "".join(c if c.isalnum() or c > "\x7f" else f"\\x{ord(c):02x}" for c in to_text(value)) + "'"
