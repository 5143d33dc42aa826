"""Values to and from PostgreSQL. What no value of ours holds exactly comes as its text, which PostgreSQL takes back."""

import re
from typing import TYPE_CHECKING, Any

from fanfold.errors import require
from fanfold.json_parser import parse_json
from fanfold.values import to_json

if TYPE_CHECKING:
    import psycopg
    import psycopg.types.json
    import psycopg.types.numeric
    import psycopg.types.string
else:
    psycopg = require("psycopg", "postgres")

_RANGES = [f"{of}{kind}" for of in ("int4", "int8", "num", "date", "ts", "tstz") for kind in ("range", "multirange")]
_LIMITED = ("date", "time", "timetz", "timestamp", "timestamptz", "interval", "numeric")
# In an interval, a month is no fixed number of days. JSON and Parquet have no decimal NaN or infinity.
_only_text_holds = re.compile(rb"mon|year|NaN|nfinity").search


class _ValueOrText(psycopg.adapt.Loader):
    def __init__(self, oid: int, context: Any = None) -> None:
        super().__init__(oid, context)
        loader: Any = psycopg.adapters.get_loader(oid, psycopg.pq.Format.TEXT)
        self._load = loader(oid, context).load

    def load(self, data: Any) -> Any:
        text = bytes(data)
        if _only_text_holds(text):
            return text.decode()
        try:
            return self._load(text)
        except (psycopg.DataError, NotImplementedError):  # a year outside 1 to 9999, 24:00, or another output style
            return text.decode()


def register(connection: Any) -> None:
    for name in ("inet", "cidr", *_RANGES):  # psycopg's classes for these are not values
        connection.adapters.register_loader(name, psycopg.types.string.TextLoader)
    for name in _LIMITED:
        connection.adapters.register_loader(name, _ValueOrText)
    psycopg.types.json.set_json_loads(parse_json, connection)


def adapted(value: Any) -> Any:
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(member, dict) for member in value)):
        return to_json(value).decode()  # text has no type yet, so it suits json, jsonb and text alike
    if type(value) is int and abs(value) < 1 << 31:  # as a smallint, 200 * 200 would overflow
        return psycopg.types.numeric.Int4(value)
    return value
