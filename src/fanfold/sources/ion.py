"""Amazon Ion to and from plain values. Text is written as Kestra writes it, one value on a line."""

import datetime as dt
import math
import re
from base64 import b64encode
from collections.abc import Iterator
from decimal import Decimal
from io import BytesIO
from typing import Any

from fanfold.errors import DataError, require
from fanfold.sources.opened import Opened
from fanfold.sources.source import CHUNK_BYTES, CHUNK_RECORDS, Layout, Reading
from fanfold.values import MAX_VALUE_BYTES, simplify, to_json, to_text

simpleion = require("amazon.ion.simpleion", "ion")
_core = require("amazon.ion.core", "ion")
IonException = require("amazon.ion.exceptions", "ion").IonException
IonPyNull = require("amazon.ion.simple_types", "ion").IonPyNull
SymbolToken = require("amazon.ion.symbols", "ion").SymbolToken

_BINARY_MAGIC = b"\xe0\x01\x00\xea"
_MODEL = simpleion.IonPyValueModel.MAY_BE_BARE | simpleion.IonPyValueModel.STRUCT_AS_STD_DICT
_PLAIN = frozenset({str, int, float, bool, bytes, Decimal, type(None)})
_BARE_KEY = re.compile(r"(?!(?:null|true|false|nan)\Z)[A-Za-z_][A-Za-z0-9_]*")
_TIMES: dict[str, type[dt.date] | type[dt.time]] = {
    "LocalDate": dt.date,
    **dict.fromkeys(("LocalDateTime", "OffsetDateTime", "ZonedDateTime"), dt.datetime),
    **dict.fromkeys(("LocalTime", "OffsetTime"), dt.time),
}
_FAULTS = (IonException, ValueError, ArithmeticError)


def loads_all(text: str | bytes) -> list[Any]:
    """Every value in the text. Raises DataError if it is not Ion."""
    data = (text.encode() if isinstance(text, str) else text) + b"\n" * isinstance(text, str)
    try:
        return list(_values(BytesIO(data), min(len(data) + 1024, MAX_VALUE_BYTES)))
    except _FAULTS as error:
        raise DataError(f"the text is not valid Ion ({str(error).strip()}).") from None


def read(file: Opened) -> Reading:
    yield Layout("ion")
    feed, done = _Feed(file), 0
    records: list[Any] = []
    try:
        for record in _values(feed, MAX_VALUE_BYTES):
            records.append(record)
            if feed.size > CHUNK_BYTES or len(records) == CHUNK_RECORDS:
                yield records
                done, records, feed.size = done + len(records), [], 0
    except _FAULTS as error:
        cause = f"value {done + len(records) + 1} is not valid Ion ({str(error).strip()})"
        if "IERR_BUFFER_TOO_SMALL" in cause:
            cause = f"value {done + len(records) + 1} is over the limit of 64 MiB"
        raise feed.fault or file.error(f"{cause}. Repair it, or set {file.option('format')}.") from None
    if feed.fault:
        raise feed.fault
    if records:
        yield records


class _Feed:
    """The file as the parser wants it: binary Ion or UTF-8. The parser would hide an exception, so it is kept."""

    def __init__(self, file: Opened) -> None:
        self.file = file
        self.binary = file.stream.peek(4).startswith(_BINARY_MAGIC)
        self.ready = BytesIO()
        self.size = 0  # since the last chunk
        self.fault: Exception | None = None

    def read(self, size: int) -> bytes:
        try:
            self.file.check_size(self.size - CHUNK_BYTES, 0)
            if not (data := self.file.stream.read(size) if self.binary else self.ready.read(size)) and not self.binary:
                self.ready = BytesIO(self.file.text().encode())
                data = self.ready.read(size)
        except Exception as error:
            self.fault, data = self.fault or error, b""
        self.size += len(data)
        return data


def _values(stream: Any, longest: int) -> Iterator[Any]:
    options = {"single_value": False, "parse_eagerly": False, "value_model": _MODEL}
    return map(_plain, simpleion.load(stream, text_buffer_size_limit=longest, **options))


def _plain(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if hasattr(value, "items"):
        return {key: member if type(member) in _PLAIN else _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, IonPyNull):
        return None
    if isinstance(value, SymbolToken):
        return value.text
    if isinstance(value, _core.Timestamp):
        if value.precision is not None and value.precision <= _core.TimestampPrecision.DAY:
            return value.date()
        return dt.datetime.combine(value.date(), value.timetz())
    # What is left carries an annotation.
    if isinstance(value, str) and value.ion_annotations and (kind := _TIMES.get(value.ion_annotations[0].text)):  # type: ignore[attr-defined]
        return kind.fromisoformat(value.partition("[")[0])  # Java puts the zone's name after the offset
    if value.ion_type.name == "BOOL":
        return bool(value)
    return Decimal(value) if isinstance(value, Decimal) else simplify(value)


def dumps(value: Any) -> str:
    """One value as one line of Ion text, without the line break."""
    match value:
        case str():
            return to_json(value).decode()
        case None:
            return "null"
        case int():
            return to_text(value)
        case dict():
            return "{" + ",".join([f"{_key(to_text(key))}:{dumps(member)}" for key, member in value.items()]) + "}"
        case list():
            return "[" + ",".join(map(dumps, value)) + "]"
        case Decimal() if value.is_finite():
            text = str(value).replace("E", "d")
            return text if "." in text or "d" in text else text + "."
        case float() | Decimal():
            return _float(float(value))
        case dt.datetime() if value.utcoffset() is not None:
            digits = "microseconds" if value.microsecond % 1000 else "milliseconds"
            return value.isoformat(timespec=digits).replace("+00:00", "Z")
        case dt.datetime():
            return f'LocalDateTime::"{value.isoformat()}"'
        case dt.date():
            return value.isoformat()
        case dt.time():
            return f'{"OffsetTime" if value.tzinfo else "LocalTime"}::"{value.isoformat()}"'
        case dt.timedelta():
            return dumps(to_text(value))
        case bytes():
            return "{{" + b64encode(value).decode() + "}}"
    return dumps(simplify(value))


def _key(name: str) -> str:
    if _BARE_KEY.fullmatch(name):
        return name
    return "'" + to_json(name).decode()[1:-1].replace("'", "\\'") + "'"


def _float(number: float) -> str:
    """Always with an exponent, which is what tells a float from a decimal."""
    if not math.isfinite(number):
        return "nan" if math.isnan(number) else f"{number:+}"
    return f"{Decimal(repr(number)).normalize():e}".replace("e+", "e")
