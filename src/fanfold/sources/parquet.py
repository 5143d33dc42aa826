"""Parquet, through DuckDB. Rows reach it as JSON Lines files, which is far quicker than binding each value."""

import datetime as dt
import glob
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import count, product
from pathlib import Path
from typing import Any

import duckdb
import msgspec

from fanfold.errors import DataError
from fanfold.sources import duck
from fanfold.sources.duck_values import exact_query
from fanfold.sources.opened import Opened
from fanfold.sources.source import Columns, Layout, Reading
from fanfold.values import Array, File, to_text

_TYPES = {bool: "BOOLEAN", float: "DOUBLE", bytes: "BLOB", dt.date: "DATE"}
_DTYPES = {"FLOAT[]": "float32", "DOUBLE[]": "float64"} | {
    f"{sign.upper()}{name}[]": f"{sign}int{bits}"
    for sign in ("", "u")
    for name, bits in {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64}.items()
}
_ARRAY_TYPES = {dtype: kind for kind, dtype in _DTYPES.items()} | {"float16": "FLOAT[]"}
# DuckDB holds a staged file and a row group in memory, each several times over.
_STAGED_BYTES = 1 << 20
_ROW_GROUP_BYTES = 4 << 20
_COUNT = "SELECT num_rows FROM parquet_file_metadata(?)"
_ROWS = "FROM read_parquet(?, hive_partitioning = false)"
_MAX_DIGITS = 38  # of a DECIMAL


def read(file: Opened) -> Reading:
    if not file.stream.peek(1):
        yield Layout("parquet", columns=[], types=[])
        return
    try:
        with file.on_disk() as path, _connect(path.parent) as connection:
            [(file.extent.total,)] = connection.execute(_COUNT, [_literally(path)]).fetchall()
            columns = [row[:2] for row in connection.execute(f"DESCRIBE {_ROWS}", [_literally(path)]).fetchall()]
            types = [type for _, type in columns]
            connection.execute(exact_query(connection, _ROWS, columns) or _ROWS, [_literally(path)])
            yield Layout("parquet", columns=(names := duck.column_names(connection)), types=types)
            arrays = {name: _DTYPES[kind] for name, kind in zip(names, types, strict=True) if kind in _DTYPES}
            for records in duck.records(connection):
                for (name, dtype), record in product(arrays.items(), records):
                    if record[name] is not None and None not in record[name]:
                        record[name] = Array(record[name], dtype)
                yield records
    except (duckdb.Error, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise file.error(
            f"not a readable Parquet file ({cause}). Fetch it again, or set {file.option('format')}."
        ) from None


def _connect(folder: Path) -> duckdb.DuckDBPyConnection:
    connection = duck.connect(None, folder)
    # Each further thread, and the cache, would hold row groups of their own.
    connection.execute("SET threads = 1; SET enable_external_file_cache = false; SET TimeZone = 'UTC'")
    return connection


def _literally(path: Path) -> str:
    return glob.escape(str(path.absolute()))


def write_typed(path: Path, names: list[str], types: list[str], pages: Iterable[Columns]) -> None:
    """Columns whose DuckDB types are known, nested ones too."""
    castable = ([list(map(_castable, column)) for column in page] for page in pages)
    _write(path, names, castable, lambda: list(map(_from_castable, types)))


def write_table(path: Path, names: list[str], pages: Iterable[Columns]) -> None:
    """Columns of any values. Each gets the type that holds all of its values exactly, or else is text."""
    seen = [_Seen() for _ in names]
    texts = ([each.add(column) for each, column in zip(seen, page, strict=True)] for page in pages)
    _write(path, names, texts, lambda: [_from_text(each.type()) for each in seen])


def _from_castable(kind: str) -> tuple[str, str]:
    """Not every DuckDB undoes the escapes of bytes in JSON, but each does in a cast from text."""
    staged = "VARCHAR" if kind == "JSON" else re.sub(r"\bBLOB(?=[,)\[]|$)", "VARCHAR", kind)
    return staged, "{}" if staged == kind else "{}::" + kind.replace("{", "{{").replace("}", "}}")


def _from_text(kind: str) -> tuple[str, str]:
    if kind.endswith("[]"):
        return kind, "{}"
    return "VARCHAR", "from_base64({})" if kind == "BLOB" else "{}::" + kind


def _castable(value: Any) -> Any:
    """JSON from which DuckDB gets the value back, given its type."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {to_text(_castable(key)): _castable(member) for key, member in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(_castable, value))
    if isinstance(value, bytes):
        return "\\x" + value.hex(" ").replace(" ", "\\x") if value else ""
    if isinstance(value, dt.timedelta):
        return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


def _array_type(value: Any) -> str | None:
    """Of an array, or of lists of arrays of one type."""
    if type(value) is Array:
        return _ARRAY_TYPES[value.dtype]
    inner = set(map(_array_type, value)) if type(value) is list else set()
    return f"{inner.pop()}[]" if len(inner) == 1 and None not in inner else None


def _staged(value: Any) -> Any:
    if type(value) is Array:  # JSON has no NaN
        return value if math.isfinite(sum(value)) else [each if math.isfinite(each) else str(each) for each in value]
    if type(value) is list and _array_type(value):
        return list(map(_staged, value))
    if type(value) is File:
        return value.path.encode(errors="backslashreplace").decode()
    return None if value is None else to_text(value)


class _Seen:
    """What the values of one column have been so far."""

    def __init__(self) -> None:
        self.kinds: set[str] = set()
        self.largest = 0  # of ints and decimals
        self.scale = 0

    def add(self, values: Sequence[Any]) -> Sequence[Any]:
        """Note the values, and return them in a form that DuckDB reads as their text."""
        kinds = set(map(type, values)) - {type(None)}
        for kind in kinds:
            found: list[Any] = [value for value in values if type(value) is kind] if kind is not str else []
            if kind is int or (kind is Decimal and all(map(Decimal.is_finite, found))):
                self.kinds.add("BIGINT" if kind is int else "DECIMAL")
                self.largest = max(self.largest, int(max(found)), -int(min(found)))
                if kind is Decimal:
                    self.scale = max(self.scale, *(-value.as_tuple().exponent for value in found))
            elif kind in (dt.datetime, dt.time):
                name = "TIME" if kind is dt.time else "TIMESTAMP"
                self.kinds |= {name + "TZ" * bool(value.tzinfo) for value in found}
            elif kind in (Array, list):
                self.kinds |= {_array_type(value) or "VARCHAR" for value in found}
            else:
                self.kinds.add(_TYPES.get(kind, "VARCHAR"))
        if kinds <= {str, bool, int} and self.largest < 2**63:
            return values
        return list(map(_staged, values))

    def type(self) -> str:
        if self.kinds == {"BIGINT"} and self.largest < 2**63:
            return "BIGINT"
        if self.kinds == {"BIGINT", "DOUBLE"} and self.largest <= 2**53:
            return "DOUBLE"
        if self.kinds and self.kinds <= {"BIGINT", "DECIMAL"}:
            fits = self.scale <= _MAX_DIGITS and self.largest < 10 ** (_MAX_DIGITS - self.scale)
            return f"DECIMAL({_MAX_DIGITS}, {self.scale})" if fits else "VARCHAR"
        return next(iter(self.kinds)) if len(self.kinds) == 1 and "TIMETZ" not in self.kinds else "VARCHAR"


def _stage(folder: Path, width: int, pages: Iterable[Columns]) -> tuple[int, int]:
    """Write the pages as JSON Lines with the keys c0, c1 and so on. Gives the largest file and the widest mean row."""
    row = msgspec.defstruct("Row", [f"c{at}" for at in range(width)], gc=False)
    encode = msgspec.json.Encoder().encode_lines
    files = (folder / f"{number:012}.jsonl" for number in count())
    file, size, largest, mean = next(files), 0, 0, 1
    file.touch()
    for columns in pages:
        rows = list(map(row, *columns))
        start, step = 0, 16
        while part := rows[start : start + step]:
            if size > _STAGED_BYTES:
                file, size = next(files), 0
            with file.open("ab") as staged:
                size += (written := staged.write(encode(part)))
            largest, mean = max(largest, size), max(mean, written // len(part))
            start, step = start + step, max(1, _STAGED_BYTES * len(part) // written)
    return largest, mean


def _write(path: Path, names: list[str], pages: Iterable[Columns], types: Callable[[], list[tuple[str, str]]]) -> None:
    """`types`, asked once the pages are read, gives each column's type in the JSON and the SQL that converts it."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".rows-") as scratch:
        longest, mean = _stage(Path(scratch), len(names), pages)
        staged, casts = zip(*types(), strict=True)
        quoted = (name.replace('"', '""') for name in names)
        select = ", ".join(f'{casts[at].format(f"c{at}")} AS "{name}"' for at, name in enumerate(quoted))
        query = f"""COPY (
            SELECT {select} FROM read_json(
                $rows, columns = $columns, maximum_object_size = $longest,
                format = 'newline_delimited', hive_partitioning = false
            )
        ) TO $target (FORMAT parquet, ROW_GROUP_SIZE {1 + _ROW_GROUP_BYTES // max(mean, 16 * len(names))})"""
        columns = {f"c{at}": kind for at, kind in enumerate(staged)}
        source = {"rows": _literally(Path(scratch)) + "/*.jsonl", "columns": columns, "longest": longest + (1 << 20)}
        try:
            with _connect(path.parent) as connection:
                connection.execute(query, source | {"target": str(path.absolute())})
        except duckdb.Error as error:
            raise DataError(f"the rows cannot be written as Parquet: {error}") from None
