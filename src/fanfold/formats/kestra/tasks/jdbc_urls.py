"""From the JDBC URL of a database that needs a driver to a connection's. A setting that is not declared is refused."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from fanfold.errors import suggest


class Address(NamedTuple):
    host: str
    path: str
    settings: dict[str, str]  # by the connection's names, and with `user` and `password`


class Jdbc(NamedTuple):
    scheme: str  # the connection's
    form: str  # as an error shows it
    pattern: str  # with the groups `host`, `path` and `settings`; any other is a setting
    settings: Mapping[str, str | None]  # the connection's name for each; None if it changes nothing that a query does
    properties: Mapping[str, str] = {}  # likewise, for those of the task
    finish: Callable[[Address], Address] = lambda address: address
    backslashes: bool = False  # escape in its literals

    def parse(self, url: str) -> Address:
        """Raises ValueError, which does not quote the URL: that may hold a password."""
        if not (found := re.fullmatch(self.pattern, url.strip(), re.DOTALL)):
            raise ValueError(f"only this form is supported: {self.form}")
        parts = {name: value for name, value in found.groupdict().items() if value}
        host, path, written = (parts.pop(name, "") for name in ("host", "path", "settings"))
        known = {"user": "user", "password": "password"} | {name.lower(): own for name, own in self.settings.items()}
        for name, value in parse_qsl(written[1:]) if written.startswith("?") else _between_semicolons(written):
            if name.lower() not in known:
                hint = suggest(name, ["user", "password", *self.settings], "settings")
                raise ValueError(f"the setting {name!r} of the Java driver is not supported. {hint}")
            if own := known[name.lower()]:
                parts[own] = value
        return Address(host, path, parts)

    def connection(self, address: Address) -> tuple[str, str | None]:
        """The URL, and the password apart from it."""
        host, path, settings = self.finish(address._replace(settings=dict(address.settings)))
        user, password = quote(settings.pop("user", ""), safe=""), settings.pop("password", None)
        path = quote(settings.pop("database", path))
        return f"{self.scheme}://{user and user + '@'}{host}/{path}?{urlencode(settings, quote_via=quote)}", password


def _between_semicolons(text: str) -> list[tuple[str, str]]:
    """In braces, a value may hold a semicolon."""
    pair = r"[;\s]*([^=;]+?)\s*=\s*(?:\{((?:[^}]|\}\})*)\}\s*|([^;]*))(?:;|$)"
    if not re.fullmatch(rf"(?:{pair})*+[;\s]*", text):
        raise ValueError("its settings are not of the form ;NAME=VALUE")
    return [(name, plain.strip() or braced.replace("}}", "}")) for name, braced, plain in re.findall(pair, text)]


def _respell(settings: dict[str, str], name: str, spellings: Mapping[str, str]) -> None:
    if name in settings:
        settings[name] = spellings.get(settings[name].lower(), settings[name].lower())


def _clickhouse(address: Address) -> Address:
    _respell(address.settings, "ssl", {"https": "true", "http": "false"})
    _respell(address.settings, "verify", {"strict": "true", "none": "false"})
    return address


def _redshift(address: Address) -> Address:
    if address.settings.pop("ssl", "").lower() == "false":
        address.settings["sslmode"] = "disable"
    return address


def _snowflake(address: Address) -> Address:
    settings = address.settings
    _respell(settings, "ssl", {"on": "true", "off": "false"})
    return address._replace(path=f"{settings.pop('db', '')}/{settings.pop('schema', '')}")


def _sqlserver(address: Address) -> Address:
    address.settings.setdefault("encrypt", "false")  # Kestra's default, unlike the driver's
    _respell(address.settings, "encrypt", {"optional": "false", "mandatory": "true"})
    return address


def _vertica(address: Address) -> Address:
    _respell(address.settings, "tlsmode", {})
    return address


def _druid(address: Address) -> Address:
    _respell(address.settings, "ssl", {"https": "true", "http": "false"})
    return address


def _pinot(address: Address) -> Address:
    """The URL names a controller, which hands a query to a broker."""
    _respell(address.settings, "ssl", {"https": "true", "http": "false"})
    if brokers := address.settings.pop("brokers", ""):
        return address._replace(host=brokers.partition(";")[0], path="")
    return address._replace(path="sql")


def _flight(address: Address) -> Address:
    _respell(address.settings, "ssl", {"1": "true", "0": "false"})
    _respell(address.settings, "verify", {"true": "false", "1": "false", "false": "true", "0": "true"})
    return address


_HOST = r"(?P<host>(?:\[[^\]]+\]|[^:/?;,@\\\s]+)(?::\d+)?)"
_USUAL = rf"//{_HOST}(?:/(?P<path>[^?;]*))?(?P<settings>\?.*)?"
_SNOWFLAKE = {"warehouse": "warehouse", "role": "role", "schema": "schema"}
_TLS = {
    "encrypt": "encrypt",
    "trustServerCertificate": "trust_server_certificate",
    "hostNameInCertificate": "host_name_in_certificate",
}

# By the plugin's name.
JDBC = {
    "arrowflight": Jdbc(
        "flightsql",
        "jdbc:arrow-flight-sql://HOST:PORT/?SETTINGS",
        rf"jdbc:arrow-flight-sql://{_HOST}/?(?P<settings>\?.*)?",
        {"useEncryption": "ssl", "disableCertificateVerification": "verify", "token": "token"}
        | {name: f"header.{name}" for name in ("schema", "database", "routing_tag", "routing_queue", "routing_engine")},
        finish=_flight,
    ),
    "clickhouse": Jdbc(
        "clickhouse",
        "jdbc:clickhouse[:https]://HOST:PORT/DATABASE?SETTINGS",
        rf"jdbc:clickhouse:(?:(?P<ssl>https?):)?{_USUAL}",
        {"ssl": "ssl", "sslmode": "verify", "sslrootcert": "ca_cert", "database": "database"}
        | dict.fromkeys(("compress", "decompress", "client_name")),
        finish=_clickhouse,
        backslashes=True,
    ),
    "db2": Jdbc(
        "db2",
        "jdbc:db2://HOST:PORT/DATABASE:SETTING=VALUE;",
        rf"jdbc:db2://{_HOST}/(?P<path>[^:;?]*)(?::(?P<settings>.*))?",
        {"sslConnection": "ssl", "currentSchema": "schema"},
    ),
    "druid": Jdbc(
        "druid",
        "jdbc:avatica:remote:url=http://HOST:PORT/druid/v2/sql/avatica/;SETTING=VALUE",
        rf"jdbc:avatica:remote:url=(?P<ssl>https?)://{_HOST}/(?P<path>[^;?]*druid/v2/sql)/avatica(?:-protobuf)?/?"
        r"(?P<settings>;.*)?",
        dict.fromkeys(("transparent_reconnection", "serialization")),
        finish=_druid,
    ),
    "hana": Jdbc(
        "hana",
        "jdbc:sap://HOST:PORT/?SETTINGS",
        rf"jdbc:sap://{_HOST}/?(?P<settings>\?.*)?",
        {"databaseName": "database", "currentSchema": "schema", "encrypt": "encrypt", "validateCertificate": "verify"},
    ),
    "oracle": Jdbc(
        "oracle",
        "jdbc:oracle:thin:@HOST:PORT:SID, @//HOST:PORT/SERVICE or @(DESCRIPTION=...)",
        r"jdbc:oracle:thin:(?:(?P<user>\w+)/(?P<password>[^@\"]+))?@"
        rf"(?:(?://)?{_HOST}(?::(?P<sid>[\w$#.]+)|/(?P<path>[\w$#.-]+))|(?P<dsn>\(.*\)|tcps?://[^?]+))",
        {},
    ),
    "pinot": Jdbc(
        "pinot",
        "jdbc:pinot://CONTROLLER:PORT?SETTINGS",
        rf"jdbc:pinot://{_HOST}/?(?P<settings>\?.*)?",
        {"brokers": "brokers", "scheme": "ssl"},
        finish=_pinot,
    ),
    "redshift": Jdbc(
        "redshift",
        "jdbc:redshift://HOST:PORT/DATABASE?SETTINGS",
        rf"jdbc:redshift://{_HOST}/(?P<path>[^?;]*)(?P<settings>[?;].*)?",
        {"UID": "user", "PWD": "password", "ssl": "ssl", "sslmode": "sslmode", "sslrootcert": "sslrootcert"}
        | dict.fromkeys(("tcpKeepAlive", "ApplicationName")),
        finish=_redshift,
        backslashes=True,
    ),
    "snowflake": Jdbc(
        "snowflake",
        "jdbc:snowflake://ACCOUNT.snowflakecomputing.com/?SETTINGS",
        rf"jdbc:snowflake://{_HOST}/?(?P<settings>\?.*)?",
        _SNOWFLAKE
        | {name: name for name in ("db", "account", "authenticator", "token", "private_key_file", "query_tag", "ssl")}
        | {"database": "db", "private_key_file_pwd": "private_key_password", "JDBC_QUERY_RESULT_FORMAT": None},
        _SNOWFLAKE
        | {"database": "db", "queryTag": "query_tag"}
        | {"privateKey": "private_key", "privateKeyPassword": "private_key_password"},
        finish=_snowflake,
        backslashes=True,
    ),
    "sqlserver": Jdbc(
        "sqlserver",
        "jdbc:sqlserver://HOST:PORT;SETTING=VALUE",
        rf"jdbc:sqlserver://{_HOST}(?:\\(?P<instance>\w+))?(?P<settings>;.*)?",
        _TLS
        | {"databaseName": "database", "database": "database", "userName": "user", "instanceName": "instance"}
        | {"applicationName": None},
        _TLS,
        finish=_sqlserver,
    ),
    "sybase": Jdbc("sybase", "jdbc:sybase:Tds:HOST:PORT/DATABASE", "jdbc:sybase:Tds:" + _USUAL.removeprefix("//"), {}),
    "vertica": Jdbc(
        "vertica",
        "jdbc:vertica://HOST:PORT/DATABASE?SETTINGS",
        f"jdbc:vertica:{_USUAL}",
        {"TLSmode": "tlsmode"},
        finish=_vertica,
    ),
}
