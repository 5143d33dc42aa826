"""What `on` means: a URL, a database file, or a name. No message here quotes a URL, which may hold a password."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from fanfold.errors import suggest

PREFIX = "FANFOLD_CONNECTION_"

_FILES = {"duckdb": (".duckdb", ".ddb", ".db"), "sqlite": (".sqlite", ".sqlite3")}
_KINDS = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "trino": "trino",
    "td": "treasure",
}
# The class in `drivers` for each scheme. Any DIALECT+DRIVER is SQLAlchemy's.
DRIVERS = {
    "bigquery": "bigquery.BigQuery",
    "clickhouse": "clickhouse.ClickHouse",
    "db2": "dbapi.Db2",
    "druid": "realtime.Druid",
    "flightsql": "dbapi.FlightSql",
    "hana": "dbapi.Hana",
    "odbc": "dbapi.Odbc",
    "oracle": "dbapi.Oracle",
    "pinot": "realtime.Pinot",
    "redshift": "redshift.Redshift",
    "snowflake": "dbapi.Snowflake",
    "sqlserver": "dbapi.SqlServer",
    "sybase": "dbapi.Sybase",
    "vertica": "dbapi.Vertica",
}
_FORMS = (
    "duckdb:FILE, sqlite:FILE, postgresql://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE, "
    "trino://USER@HOST:PORT/CATALOG/SCHEMA, td://ENDPOINT/DATABASE, SQLAlchemy's DIALECT+DRIVER://..., "
    f"or one that starts with {', '.join(DRIVERS)}"
)
_SECRET = re.compile(r"password|pwd|token|secret|private_key$|odbc_connect", re.IGNORECASE)
# The password runs to the last `@`, so that one which was not percent-encoded is still known for what it is.
_URL = re.compile(
    r"""//(?: (?P<user>[^:/?]*) (?: :(?!\d+/[^@]*\?) (?P<password>.*) )? @ )?
    (?P<host>[^/?]*) /?(?P<path>[^?]*) \??(?P<settings>.*)""",
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True, slots=True)
class Connection:
    kind: str  # the module that talks to it
    user: str = ""
    password: str = field(default="", repr=False)
    host: str = ""  # with its port
    path: str = ""
    settings: tuple[tuple[str, str], ...] = ()
    scheme: str = ""  # of the kind `drivers`

    def __str__(self) -> str:
        if self.is_file:
            return f"{self.kind}:{self.path}"
        scheme = self.scheme or next(scheme for scheme, kind in _KINDS.items() if kind == self.kind)
        return f"{scheme}://{self.user and self.user + '@'}{self.host}/{self.path}"

    @property
    def is_file(self) -> bool:
        return self.kind in _FILES

    def located(self, folder: Path, run_folder: Path) -> "Connection":
        """With a file's whole path. `:memory:` is a file of the run, since steps that filled it count as done."""
        if not self.is_file or not self.path:
            return self
        path = run_folder / f"memory.{self.kind}" if self.path == ":memory:" else folder / os.path.expanduser(self.path)
        return replace(self, path=os.path.abspath(path))

    def hide(self, text: str) -> str:
        """The text without the password, and without settings that are like one."""
        for secret in filter(None, [self.password, *(value for name, value in self.settings if _SECRET.search(name))]):
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
        return text

    def only(self, known: Collection[str]) -> dict[str, str]:
        """The settings after `?`, none of which may be unknown."""
        for name, _ in self.settings:
            if name not in known:
                raise ValueError(f"unknown setting {name!r} in the URL of {self}. {suggest(name, known, 'settings')}")
        return dict(self.settings)


def is_name(on: str) -> bool:
    return re.fullmatch(r"[\w-]+", on) is not None


def variable(name: str) -> str:
    return PREFIX + name.upper().replace("-", "_")


def resolve(on: str) -> str:
    """What a name stands for; anything else as it is. Raises ValueError."""
    if not is_name(on):
        return on
    if url := os.environ.get(variable(on)):
        return url
    known = [name.removeprefix(PREFIX).lower() for name in os.environ if name.startswith(PREFIX)]
    hint = f" {suggest(on, known, 'connections')}" if known else ""
    raise ValueError(f"unknown connection {on!r}. Put its URL in the variable {variable(on)}.{hint}")


def find(on: str, password: str | None = None) -> Connection:
    found = parse(resolve(on))
    return replace(found, password=password) if password else found


@lru_cache(maxsize=64)
def parse(url: str) -> Connection:
    """Raises ValueError."""
    scheme, colon, rest = url.strip().partition(":")
    if scheme.lower() in _FILES and colon:
        return Connection(scheme.lower(), path=rest.removeprefix("//"))
    if url == ":memory:":
        return Connection("duckdb", path=url)
    for embedded, suffixes in _FILES.items():
        if url.endswith(suffixes) and "://" not in url:
            return Connection(embedded, path=url)
    has_driver = scheme.lower() in DRIVERS or re.fullmatch(r"\w+\+[\w.]+", scheme)
    if not (kind := "drivers" if has_driver else _KINDS.get(scheme.lower())) or not (parts := _URL.fullmatch(rest)):
        raise ValueError(f"a connection is a name, a .duckdb or .sqlite file, or a URL: {_FORMS}.")
    if not re.fullmatch(r"((\[[^\]]*\]|[^:,\s]*)(:\d{1,5})?(,|$))+", parts["host"]):
        raise ValueError(f"the host or port in the {scheme} URL is not valid. Write it as USER:PASSWORD@HOST:PORT.")
    pairs = (pair.partition("=") for pair in parts["settings"].split("&") if pair)
    settings = {unquote(name): unquote(value) for name, _, value in pairs}
    password = settings.pop("password", "") or unquote(parts["password"] or "")
    user, path = unquote(parts["user"] or ""), unquote(parts["path"])
    own_scheme = (scheme if "+" in scheme else scheme.lower()) if has_driver else ""
    return Connection(kind, user, password, parts["host"], path, tuple(settings.items()), own_scheme)
