"""`DIALECT+DRIVER://`: any database that SQLAlchemy has a dialect for. It connects, and the query goes as it is."""

from contextlib import closing, suppress
from functools import partial
from typing import Any

from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, Results, given, missing, plain_rows
from fanfold.tasks.sql.pool import Execution
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import Statement

_QUOTING = {
    **dict.fromkeys(("postgresql", "cockroachdb"), quoting.POSTGRES),
    **dict.fromkeys(("mysql", "mariadb"), quoting.MYSQL),
    **dict.fromkeys(("oracle", "firebird"), quoting.ORACLE),
    "mssql": quoting.TRANSACT,
    "sqlite": quoting.SQLITE,
}
_PACKAGES = {
    **{name: name for name in ("pymysql", "pymssql", "pyodbc", "oracledb", "pg8000", "mariadb")},
    "psycopg": "psycopg[binary]",
    "psycopg2": "psycopg2-binary",
    "MySQLdb": "mysqlclient",
    "mssql_python": "mssql-python",
}
_DIALECTS = {
    "firebird": "sqlalchemy-firebird",
    "exa": "sqlalchemy-exasol",
    "monetdb": "sqlalchemy-monetdb",
    "ibmi": "sqlalchemy-ibmi",
    "ingres": "sqlalchemy-ingres",
}


class SQLAlchemy(Driver):
    needs = ("sqlalchemy", "fanfold[sqlalchemy]")
    streams_only_in_transaction = True  # as PostgreSQL's cursors do

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        parts = given(username=on.user, password=on.password, host=self.host, port=self.port, database=on.path)
        url = self.module.URL.create(on.scheme, query=dict(on.settings), **parts)
        try:
            self._engine = self.module.create_engine(url, poolclass=self.module.NullPool)
        except self.module.exc.NoSuchModuleError:
            raise missing(f"SQLAlchemy has no dialect {on.scheme}", _DIALECTS.get(url.get_backend_name())) from None
        except ImportError as error:
            raise missing(str(error), _PACKAGES.get(error.name or "")) from None
        except self.module.exc.SQLAlchemyError as error:
            raise ValueError(on.hide(f"{on}: {error}")) from None
        dialect = self._engine.dialect
        if dialect.is_async:
            raise ValueError(f"{on.scheme} is a driver for asyncio. Name one that is not.")
        self.paramstyle, self.quoting = dialect.paramstyle, _QUOTING.get(dialect.name, quoting.UNKNOWN)

    def connect(self) -> Any:
        return self._engine.connect()

    def autocommit(self, connection: Any, on: bool) -> bool:
        if connection.info.get("autocommit", False) != on:
            connection.commit()
            try:
                connection.execution_options(isolation_level="AUTOCOMMIT" if on else connection.default_isolation_level)
            except Exception:  # dialects that lack it say so in many ways
                return False
            connection.info["autocommit"] = on
        return True

    def execute(self, connection: Any, statement: Statement, execution: Execution) -> Results:
        text, values = self.bound(statement)
        streams = statement.is_select and not connection.info.get("autocommit")
        options = {"stream_results": streams, "no_parameters": not values}
        with (
            execution.stopped_by(partial(self.cancel, connection.connection.dbapi_connection, None)),
            closing(connection.exec_driver_sql(text, values or None, options)) as result,
        ):
            if result.returns_rows:
                yield Rows(list(result.keys()), plain_rows(row for chunk in result.partitions(1000) for row in chunk))
            else:
                yield Rows(changed=result.rowcount)

    def message(self, error: Exception) -> str:
        return super().message(getattr(error, "orig", None) or error)  # without the query and its values

    def may_pass(self, error: Exception) -> bool:
        with suppress(AttributeError):
            if error.connection_invalidated:  # type: ignore[attr-defined]
                return True
        return super().may_pass(error)
