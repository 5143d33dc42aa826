"""Databases whose own driver follows DB-API, and so needs little more than its arguments."""

import datetime as dt
import os
import time
from decimal import Decimal
from importlib import import_module
from typing import Any

from fanfold.errors import DataError
from fanfold.tasks.sql.connection import Connection
from fanfold.tasks.sql.drivers import quoting
from fanfold.tasks.sql.drivers.base import Driver, flag, given, missing
from fanfold.tasks.sql.result import Rows
from fanfold.tasks.sql.statements import refusal


class AnyModule(Driver):
    """`dbapi+MODULE://`. The URL's parts and settings are the keywords of its `connect`."""

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        try:
            self.module = import_module(name := on.scheme.removeprefix("dbapi+"))
        except ImportError as error:
            raise missing(str(error), None) from None
        if getattr(self.module, "apilevel", None) != "2.0":
            raise ValueError(f"the module {name} is no DB-API driver.")
        self.paramstyle = self.module.paramstyle

    def connect(self) -> Any:
        on = self.on
        parts = given(user=on.user, password=on.password, host=self.host, port=self.port, database=on.path)
        return self.module.connect(**parts | {name: _typed(value) for name, value in on.settings})


def _typed(setting: str) -> Any:
    if setting.isdecimal() and setting == str(int(setting)):
        return int(setting)
    return {"true": True, "false": False}.get(setting, setting)


class _WithAutocommit(Driver):
    def autocommit(self, connection: Any, on: bool) -> bool:
        connection.autocommit = on
        return True


def _connection_string(**keywords: Any) -> str:
    """ODBC's. In braces, a value cannot end early."""
    if bad := [name for name in keywords if not name.replace(" ", "").replace("_", "").isalnum()]:
        raise ValueError(f"{bad[0]!r} is not the name of a setting.")
    texts = {name: str(value) for name, value in given(**keywords).items()}
    quoted = {name: "{" + text.replace("}", "}}") + "}" for name, text in texts.items() if _needs_braces(text)}
    return ";".join(f"{name}={text}" for name, text in (texts | quoted).items())


def _needs_braces(text: str) -> bool:
    return any(mark in text for mark in ";{}= ")


class SqlServer(_WithAutocommit):
    needs = ("mssql_python", "mssql-python")
    quoting = quoting.TRANSACT
    takes_scripts = has_further_results = True

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings = on.only(("encrypt", "trust_server_certificate", "host_name_in_certificate", "instance"))
        strict = settings.get("encrypt", "").lower() == "strict"
        instance = settings.get("instance")
        self._text = _connection_string(
            Server=f"tcp:{self.host}" + (f",{self.port}" if self.port else f"\\{instance}" if instance else ""),
            Database=on.path,
            UID=on.user,
            PWD=on.password,
            Encrypt="strict" if strict else "yes" if flag(settings, "encrypt", True) else "no",
            TrustServerCertificate="yes" if flag(settings, "trust_server_certificate", False) else "no",
            HostNameInCertificate=settings.get("host_name_in_certificate"),
        )

    def connect(self) -> Any:
        self.module.pooling(enabled=False)  # its pool would hand one step's temporary tables to the next
        return self.module.connect(self._text)


class Odbc(_WithAutocommit):
    """The settings are the keywords of the connection string, such as `Driver` or `DSN`."""

    needs = ("pyodbc", "pyodbc")
    has_further_results = True

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        keywords = given(Server=self.host, Port=self.port, Database=on.path, UID=on.user, PWD=on.password)
        keywords |= self.keywords()
        self._text = _connection_string(**keywords)

    def keywords(self) -> dict[str, str]:
        return dict(self.on.settings)

    def connect(self) -> Any:
        self.module.pooling = False
        return self.module.connect(self._text)


class Sybase(Odbc):
    quoting = quoting.TRANSACT
    takes_scripts = True

    @classmethod
    def load(cls) -> Any:
        if "FreeTDS" not in (module := super().load()).drivers():
            raise DataError("Sybase needs FreeTDS's ODBC driver. On Debian: apt-get install tdsodbc", kind="install")
        return module

    def keywords(self) -> dict[str, str]:
        return {"Driver": "FreeTDS", "TDS_Version": "5.0", "ClientCharset": "UTF-8", **self.on.only(())}


class Oracle(_WithAutocommit):
    needs = ("oracledb", "oracledb>=3.4")
    quoting = quoting.ORACLE
    paramstyle = "numeric"

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings = on.only(("sid", "ssl", "dsn"))
        address = given(host=self.host, port=self.port, service_name=on.path, sid=settings.get("sid"))
        address["protocol"] = "tcps" if flag(settings, "ssl", False) else "tcp"
        self._address = {"dsn": settings["dsn"]} if "dsn" in settings else address

    def connect(self) -> Any:
        return self.module.connect(user=self.on.user, password=self.on.password, **self._address)

    def mark(self, number: int, value: Any) -> str:
        """The driver binds a datetime as a DATE, which has neither fractions nor a zone."""
        if not isinstance(value, dt.datetime):
            return f":{number}"
        function, zone = ("TO_TIMESTAMP_TZ", "TZH:TZM") if value.tzinfo else ("TO_TIMESTAMP", "")
        return f"{function}(:{number}, 'YYYY-MM-DD HH24:MI:SS.FF6{zone}')"

    def adapted(self, value: Any) -> Any:
        value = super().adapted(value)
        return value.isoformat(" ", "microseconds") if isinstance(value, dt.datetime) else value

    def start(self, cursor: Any, text: str, values: Any) -> None:
        cursor.execute(text, values, fetch_decimals=True, fetch_lobs=False)

    def rows(self, cursor: Any) -> Rows:
        for name, type, *_ in cursor.description or ():
            if type in (self.module.DB_TYPE_TIMESTAMP_TZ, self.module.DB_TYPE_TIMESTAMP_LTZ):
                raise refusal(f"Oracle's driver drops the time zone of {name}. Use SYS_EXTRACT_UTC or TO_CHAR on it.")
        rows = super().rows(cursor)
        rows.rows = (list(map(_whole_as_int, row)) for row in rows.rows)
        return rows


def _whole_as_int(value: Any) -> Any:
    """Oracle has one type for all numbers."""
    return int(value) if isinstance(value, Decimal) and value == value.to_integral_value() else value


class Db2(Driver):
    needs = ("ibm_db_dbi", "ibm-db")
    quoting = quoting.STANDARD

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings = on.only(("ssl", "schema"))
        if not on.path:
            raise ValueError(f"{on} names no database.")
        self._text = _connection_string(
            DATABASE=on.path,
            HOSTNAME=self.host,
            PORT=self.port or 50000,
            PROTOCOL="TCPIP",
            SECURITY="SSL" if flag(settings, "ssl", False) else None,
            CURRENTSCHEMA=settings.get("schema"),
            UID=on.user,
            PWD=on.password,
        )

    def connect(self) -> Any:
        return self.module.connect(self._text + ";")

    def autocommit(self, connection: Any, on: bool) -> bool:
        connection.set_autocommit(on)
        return True


class Hana(Driver):
    needs = ("hdbcli.dbapi", "hdbcli")
    quoting = quoting.STANDARD

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings = on.only(("encrypt", "verify", "schema"))
        self._arguments = given(
            address=self.host,
            port=self.port,
            user=on.user,
            password=on.password,
            databaseName=on.path,
            currentSchema=settings.get("schema"),
            encrypt=flag(settings, "encrypt", self.port == 443),
            sslValidateCertificate=flag(settings, "verify", True),
        )

    def connect(self) -> Any:
        return self.module.connect(**self._arguments)

    def autocommit(self, connection: Any, on: bool) -> bool:
        connection.setautocommit(on)
        return True


class Vertica(_WithAutocommit):
    needs = ("vertica_python", "vertica-python")
    quoting = quoting.POSTGRES
    has_further_results = True

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        parts = given(host=self.host, port=self.port, user=on.user, password=on.password, database=on.path)
        self._arguments = parts | on.only(("tlsmode", "tls_cafile"))

    def connect(self) -> Any:
        return self.module.connect(unicode_error="strict", disable_copy_local=True, **self._arguments)

    def start(self, cursor: Any, text: str, values: Any) -> None:
        cursor.execute(text, values, use_prepared_statements=bool(values))  # or the driver writes them into the text

    def rows(self, cursor: Any) -> Rows:
        changes = cursor.operation.split(None, 1)[0].upper() in ("INSERT", "UPDATE", "DELETE", "MERGE")
        if changes and cursor.description:  # it gives the count as a row
            return Rows(changed=sum(count for (count,) in cursor.fetchall()))
        return super().rows(cursor)


class Snowflake(Driver):
    needs = ("snowflake.connector", "snowflake-connector-python")
    quoting = quoting.SNOWFLAKE
    _NAMED = ("warehouse", "role", "authenticator", "private_key", "private_key_file", "private_key_password", "token")

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        settings, host = on.only((*self._NAMED, "account", "query_tag", "ssl")), self.host or ""
        database, _, schema = on.path.partition("/")
        self._arguments = {name: settings[name] for name in self._NAMED if name in settings} | given(
            account=settings.get("account", host.partition(".")[0]),
            host=host if "." in host else None,
            port=self.port,
            protocol="https" if flag(settings, "ssl", True) else "http",
            user=on.user,
            password=on.password,
            database=database,
            schema=schema,
            session_parameters=given(QUERY_TAG=settings.get("query_tag")),
        )

    def connect(self) -> Any:
        # Or it asks the metadata services of three clouds where it runs. Older versions go by the time-out.
        os.environ.setdefault("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        own = {"paramstyle": "qmark", "autocommit": False, "platform_detection_timeout_seconds": 0.0}
        return self.module.connect(enable_server_session_keep_alive_auto_detection=False, **own, **self._arguments)

    def autocommit(self, connection: Any, on: bool) -> bool:
        if getattr(connection, "fanfold_autocommit", False) != on:  # which takes a round trip
            connection.autocommit(on)
            connection.fanfold_autocommit = on
        return True

    def cancel(self, connection: Any, cursor: Any) -> None:
        with self.connect() as other:
            other.cursor().execute("SELECT SYSTEM$CANCEL_ALL_QUERIES(?)", [connection.session_id])
        time.sleep(1)  # before the next try, since each is a login


class FlightSql(Driver):
    """Arrow Flight SQL, which Dremio and others speak."""

    needs = ("adbc_driver_flightsql.dbapi", "adbc-driver-flightsql[dbapi]")
    quoting = (*quoting.CALCITE, *quoting.STANDARD)
    has_transactions = False

    def __init__(self, on: Connection) -> None:
        super().__init__(on)
        headers = [name for name, _ in on.settings if name.startswith("header.")]
        settings = on.only(("ssl", "verify", "token", *headers))
        self._uri = f"grpc{'+tls' if flag(settings, 'ssl', True) else ''}://{on.host}"
        self._options = given(username=on.user, password=on.password)
        self._options |= {f"adbc.flight.sql.rpc.call_{name.lower()}": settings[name] for name in headers}
        if "token" in settings:
            self._options["adbc.flight.sql.authorization_header"] = f"Bearer {settings['token']}"
        if not flag(settings, "verify", True):
            self._options["adbc.flight.sql.client_option.tls_skip_verify"] = "true"

    def connect(self) -> Any:
        return self.module.connect(self._uri, db_kwargs=self._options, autocommit=True)

    def cancel(self, connection: Any, cursor: Any) -> None:
        cursor.adbc_cancel()
