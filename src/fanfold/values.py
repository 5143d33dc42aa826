"""What a step can give and a run can store: JSON, plus bytes, dates, decimals, non-finite floats and files."""

import dataclasses
import datetime as dt
import json
import os
import re
import struct
import sys
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from typing import Any, ClassVar, Literal, NamedTuple
from uuid import UUID

import msgspec

from fanfold.errors import DataError
from fanfold.json_parser import parse_json
from fanfold.patterns import lazy_pattern

MAX_VALUE_BYTES = 64 << 20  # of one record, reply or output

SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_NUMBERS = (int, float, Decimal)

SECRET_PREFIX = "FANFOLD_SECRET_"

# Of a step's output: that of the http, run or llm task, or any other value.
OutputType = Literal["reply", "command", "completion", "value"]

Scope = dict[str, Any]  # the variables that a step sees


class File:
    """A file as a value. It is a type of its own so that no text or JSON from outside can pass for one."""

    __slots__ = ("mime_type", "modified", "path", "root", "size")
    FIELDS = ("path", "name", "stem", "suffix", "parent", "relative", "size", "modified", "mime_type")

    def __init__(
        self, path: str, size: int, modified: dt.datetime, mime_type: str | None = None, root: str | None = None
    ) -> None:
        self.mime_type = mime_type  # if someone has said so; it then chooses the format ahead of the name
        self.path = path
        self.root = root  # the fixed folder of the glob that found it; `path` starts with it
        self.size = size
        self.modified = modified

    @classmethod
    def at(cls, path: str | os.PathLike[str], root: str | os.PathLike[str] | None = None) -> "File":
        found = os.stat(path)
        modified = dt.datetime.fromtimestamp(found.st_mtime, dt.UTC)
        return cls(os.path.abspath(path), found.st_size, modified, root=None if root is None else os.path.abspath(root))

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def stem(self) -> str:
        return os.path.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1]

    @property
    def parent(self) -> str:
        return os.path.dirname(self.path)

    @property
    def relative(self) -> str:
        """The path below the fixed part of its glob. For any other file, its name."""
        return self.name if self.root is None else self.path.removeprefix(self.root).lstrip("/")

    @property
    def local_path(self) -> str:
        """Where a command finds it."""
        return self.path

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path

    def __repr__(self) -> str:
        return f"File({self.path!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)


class Array(list[Any]):
    """A list of numbers that keeps their type, as NumPy names it, and so is stored and saved compactly."""

    __slots__ = ("dtype",)
    CODES: ClassVar = {  # of `struct`
        "float16": "e",
        "float32": "f",
        "float64": "d",
        "int8": "b",
        "int16": "h",
        "int32": "i",
        "int64": "q",
        "uint8": "B",
        "uint16": "H",
        "uint32": "I",
        "uint64": "Q",
    }

    def __init__(self, numbers: Iterable[Any], dtype: str) -> None:
        super().__init__(numbers)
        self.dtype = dtype

    @classmethod
    def from_bytes(cls, data: bytes | memoryview, dtype: str) -> "Array":
        """The bytes are little-endian."""
        code = cls.CODES[dtype]
        return cls(struct.unpack(f"<{len(data) // struct.calcsize('<' + code)}{code}", data), dtype)

    @classmethod
    def rounded(cls, numbers: Sequence[Any], dtype: str) -> "Array":
        return cls.from_bytes(struct.pack(f"<{len(numbers)}{cls.CODES[dtype]}", *numbers), dtype)

    def to_bytes(self) -> bytes | None:
        """None if it has been given a member that its type does not hold exactly."""
        try:
            data = struct.pack(f"<{len(self)}{self.CODES[self.dtype]}", *self)
        except (struct.error, OverflowError):
            return None
        again = self.from_bytes(data, self.dtype)
        return data if again == self or repr(again) == repr(self) else None  # NaN is not equal to itself

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return sys.modules["numpy"].array(list(self), dtype or self.dtype)


class Verbatim(str):
    """Text that stands where a template may, and is none."""


class LazyList(Sequence[Any]):
    """A list that stays on disk, such as a fan-out's results. Iterating it streams."""

    @abstractmethod
    def __len__(self) -> int: ...

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (list, LazyList)) and len(self) == len(other) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]


class Row(NamedTuple):
    """What became of one item. `state` is success, failed, skipped, cancelled or pending."""

    index: int  # type: ignore[assignment]
    item: Any
    state: str
    result: Any
    error: str | None


def simplify(value: Any) -> Any:
    """One step from an object of Python code towards a value. Its members may need further steps."""
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, (os.PathLike, UUID)):
        return str(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=lambda member: (type(member).__name__, member))
    if isinstance(value, (int, float)):
        return int(value) if isinstance(value, int) else float(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if (records := frame_records(value)) is not None:
        return records
    if pandas and isinstance(value, pandas.Series) and not _has_only_positions(value, pandas):
        return _labelled(value)
    if hasattr(value, "model_dump") and not isinstance(value, type):  # pydantic
        return value.model_dump()
    if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy, PyTorch
        if str(getattr(value, "dtype", "")) in ("datetime64[ns]", "timedelta64[ns]"):  # it would give whole numbers
            value = value.astype(str(value.dtype).replace("[ns]", "[us]"))
        return _typed(value.tolist(), str(getattr(value, "dtype", "")).removeprefix("torch."))
    raise DataError(
        f"a value of type {type(value).__name__} cannot be stored. "
        "Use text, numbers, booleans, lists, maps, bytes, dates, decimals or dataclasses."
    )


def _typed(value: Any, dtype: str) -> Any:
    """The innermost lists as arrays."""
    if dtype not in Array.CODES or not isinstance(value, list):
        return value
    return [_typed(row, dtype) for row in value] if value and isinstance(value[0], list) else Array(value, dtype)


def _has_only_positions(series: Any, pandas: Any) -> bool:
    index = series.index
    return isinstance(index, pandas.RangeIndex) and index.name is None and index.equals(pandas.RangeIndex(len(index)))


def _labelled(series: Any) -> dict[Any, Any]:
    """A pandas Series as a map, with a map inside it for each further level of labels."""
    if not series.index.is_unique:
        raise DataError("a Series with a repeated label cannot be stored as a map. Return its reset_index().")
    members: dict[Any, Any] = {}
    for label, member in zip(series.index.tolist(), series.tolist(), strict=True):
        *outer, last = label if series.index.nlevels > 1 else [label]
        inner = members
        for key in outer:
            inner = inner.setdefault(key, {})
        inner[last] = member
    return members


def frame_records(value: Any) -> list[Any] | None:
    """The rows of a Polars, Arrow or pandas table; None for anything else."""
    for method, arguments in (("to_dicts", ()), ("to_pylist", ()), ("to_dict", ("records",))):
        if hasattr(value, method) and hasattr(value, "columns"):
            _refuse_repeated(list(getattr(value, "column_names" if method == "to_pylist" else "columns", ())))
            records = list(getattr(value, method)(*arguments))
            return _with_index(_with_nulls(records, value), value.index) if hasattr(value, "reset_index") else records
    return None


def _refuse_repeated(columns: list[Any]) -> None:
    if len(set(columns)) < len(columns):
        name = next(name for name in columns if columns.count(name) > 1)
        raise DataError(f"the frame has several columns named {name!r}. Rename or drop all but one.")


def _with_nulls(records: list[dict[Any, Any]], frame: Any) -> list[dict[Any, Any]]:
    """pandas marks a missing text or category with NaN, which a function would take for a value."""
    names = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    for record in records:
        for name in names:
            if isinstance(cell := record[name], float) and cell != cell:
                record[name] = None
    return records


def _with_index(records: list[dict[Any, Any]], index: Any) -> list[dict[Any, Any]]:
    """pandas keeps keys apart from columns. Only unnamed whole numbers are mere positions."""
    for level, name in reversed(list(enumerate(index.names))):
        keys = index.get_level_values(level).tolist()
        if name is None and all(type(key) is int for key in keys):
            continue
        name = "index" if name is None else name
        while records and name in records[0] and keys != [record[name] for record in records]:
            name = f"index.{name}"
        records = [{name: key, **record} for key, record in zip(keys, records or [{}] * len(keys), strict=True)]
    return records


def loaded(value: Any) -> Any:
    """The value with every lazy list in it read into memory."""
    if (kind := type(value)) in SCALARS:
        return value
    if isinstance(value, dict):
        return {key: member if type(member) in SCALARS else loaded(member) for key, member in value.items()}
    if kind is list or (isinstance(value, (list, LazyList)) and kind is not Array):
        return [member if type(member) in SCALARS else loaded(member) for member in value]
    return value


def unlocated(source: Any) -> Any:
    """A copy of a value of a workflow file, in which nothing knows its position."""
    if isinstance(source, Mapping):
        return {unlocated(key): unlocated(member) for key, member in source.items()}
    if isinstance(source, (list, tuple)):
        return [unlocated(member) for member in source]
    return str.__str__(source) if isinstance(source, str) else source


def files_in(value: Any) -> Iterator[File]:
    """At any depth, but not in lazy lists."""
    if isinstance(value, File):
        yield value
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if not isinstance(member, (str, int)):
            yield from files_in(member)


def _for_json(value: Any) -> Any:
    """A byte of a file's name that is not UTF-8 is written as Python writes it: 0xE9 as \\udce9."""
    simpler = simplify(value)
    if isinstance(value, File) and not simpler.isascii():
        return msgspec.Raw(json.dumps(simpler, ensure_ascii=False).encode(errors="backslashreplace"))
    return simpler


json_encoder = msgspec.json.Encoder(enc_hook=_for_json, decimal_format="number")


def to_json(value: Any) -> bytes:
    """Compact JSON. Dates are ISO 8601, bytes base64, files their path, and non-finite floats null."""
    try:
        try:
            return json_encoder.encode(value)
        except (TypeError, RecursionError, DataError):
            return json_encoder.encode(_with_text_keys(value))
    except (TypeError, UnicodeError, RecursionError) as error:
        raise DataError(f"the value cannot be written as JSON: {error}") from None


def _with_text_keys(value: Any) -> Any:
    """For the keys that the encoder refuses, such as null and booleans."""
    if isinstance(value, dict):
        return {"null" if key is None else to_text(key): _with_text_keys(member) for key, member in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, (list, tuple, LazyList)) else value


def key_bytes(key: Any) -> bytes:
    """Keys that differ stay different, also in bytes that are not UTF-8, as a file's name may have."""
    return to_text(key).encode(errors="surrogatepass")


def to_text(value: Any) -> str:
    """A value as it reads inside text: null is empty, and lists and maps are JSON."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, (int, float, File)):  # a tuple, as wherever each item passes: a union is built at every call
        return str(value)
    if isinstance(value, Decimal):
        return f"{value:f}" if abs(value.adjusted()) < 1000 else str(value)  # 1e999999999 would fill the memory
    if isinstance(value, (dt.date, dt.time)):
        return value.isoformat()
    if isinstance(value, dt.timedelta):
        return to_json(value).decode().strip('"')
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return to_json(value).decode()


def from_json(value: Any) -> Any:
    """Text is parsed, and all else passes. Raises ValueError."""
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"{value[:80]!r} is not JSON: {error}.") from None


def is_number(value: Any) -> bool:
    """A boolean is none."""
    return type(value) in _NUMBERS


def remainder(left: Any, right: Any) -> Any:
    """With the sign of the left side, as in Java and Go."""
    size = abs(left) % abs(right)
    return -size if left < 0 else size


def type_name(value: Any) -> str:
    """What to call the value's type in a message."""
    names = {str: "text", bool: "a boolean", int | float | Decimal: "a number", dict: "a map", File: "a file"}
    names |= {
        list | LazyList: "a list",
        type(None): "null",
        bytes: "bytes",
        dt.date: "a date",
        dt.timedelta: "a duration",
    }
    return next((name for kind, name in names.items() if isinstance(value, kind)), type(value).__name__)


# The names of keys, options and variables whose values are credentials.
CREDENTIAL = lazy_pattern(
    r"(proxy-)?authorization|cookie|bearer|.*(token|secret|password|passwd|passphrase)"
    r"|.*(api|auth|subscription|functions|private|secret|secret[-_]?access)[-_]?key",
    re.IGNORECASE,
)


def secret_variable(name: str) -> str:
    """The environment variable that holds a secret."""
    return SECRET_PREFIX + re.sub(r"\W", "_", name.upper())


def unset_secret(name: str) -> str:
    return f"the secret {name!r} is not set. Put it in the variable {secret_variable(name)}"
