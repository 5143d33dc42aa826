"""Amazon Redshift, which speaks PostgreSQL's protocol. Amazon's own driver would hold a whole result in memory."""

import ssl
from contextlib import ExitStack
from typing import Any

from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, Results, given
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement


class Redshift(Driver):
    needs = ("psycopg", "fanfold[postgres]")
    quoting = quoting.REDSHIFT

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings = {"sslmode": "verify-full"} | on.only(("sslmode", "sslrootcert", "connect_timeout"))
        if settings["sslmode"].startswith("verify"):
            settings.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile or "system")
        parts = given(host=self.host, port=self.port or 5439, user=on.user, password=on.password, dbname=on.path)
        self._arguments = {"connect_timeout": 10} | parts | settings

    def connect(self) -> Any:
        from fanfold.tasks.sql import postgres_values

        # Redshift calls its encoding UNICODE, which psycopg does not know.
        connection = self.module.connect(
            client_encoding="utf8", prepare_threshold=None, cursor_factory=self.module.RawCursor, **self._arguments
        )
        postgres_values.register(connection)
        return connection

    def autocommit(self, connection: Any, on: bool) -> bool:
        connection.autocommit = on
        return True

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        from fanfold.tasks.sql import postgres

        statement = statement.with_lists_spread()
        with execution.stopped_by(connection.cancel_safe), ExitStack() as cleanup:
            if statement.is_select:
                yield postgres.streamed(connection, statement, cleanup)
            else:
                yield Rows.of_statement(connection.execute(*postgres.bound(statement, connection)))
