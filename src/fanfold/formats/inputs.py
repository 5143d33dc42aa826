"""A workflow's declared inputs: what each takes, and how values from outside get their types."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from fanfold.errors import DataError, suggest
from fanfold.formats.fields import boolean
from fanfold.json_parser import parse_json
from fanfold.storage.files import find_file
from fanfold.storage.store import StorageError
from fanfold.values import MAX_VALUE_BYTES, File, LazyList, to_text, type_name


class Argument(str):
    """An input as it was typed on the command line: text to be parsed by its type, or `@FILE`."""


class Input(Struct, frozen=True, kw_only=True):
    type: str  # "file", "json" and "boolean" are read specially from outside
    convert: Callable[[Any], Any]  # raises ValueError
    default: Callable[[], Any] | None = None
    required: bool = True


class Inputs(Struct, frozen=True):
    workflow: str
    declared: Mapping[str, Input]

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        for name in given:
            self._declaration(name)
        return self.bind_declared(given)

    def bind_declared(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Any other value is left out."""
        return {name: self._bind(name, declared, given.get(name)) for name, declared in self.declared.items()}

    def admit(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Values from whoever starts the run. Unlike data, they may name files."""
        admitted = {}
        for name, value in given.items():
            try:
                admitted[name] = _admit(value, self._declaration(name).type)
            except (ValueError, OSError) as error:
                raise DataError(f"input {name!r}: {_reason(error)}", kind="input") from None
        return admitted

    def _declaration(self, name: str) -> Input:
        if name not in self.declared:
            hint = suggest(name, self.declared, "inputs")
            raise DataError(f"workflow {self.workflow!r} has no input {name!r}. {hint}", kind="input")
        return self.declared[name]

    def _bind(self, name: str, declared: Input, value: Any) -> Any:
        try:
            if value is None and declared.default:
                value = declared.default()
            elif value is None and declared.required:
                raise ValueError(f"it is required. Give it a value, as in -i {name}=VALUE.")
            return None if value is None else declared.convert(value)
        except (ValueError, OSError, StorageError) as error:
            raise DataError(f"input {name!r} of {self.workflow!r}: {_reason(error)}", kind="input") from None


def _reason(error: Exception) -> str:
    return f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error)


def _admit(value: Any, type: str) -> Any:
    if type == "file" and isinstance(value, str | os.PathLike) and not isinstance(value, File):
        return find_file(os.path.expanduser(value.removeprefix("@") if isinstance(value, Argument) else value))
    if type == "boolean" and value is not None and to_text(value).strip().lower() not in ("true", "false"):
        raise ValueError(f"write true or false, not {to_text(value)[:80]!r}.")  # its format takes `yes` for false
    if not isinstance(value, Argument):
        return value
    text = str(value)
    if text.startswith("@@"):
        text = text[1:]
    elif text.startswith("@"):
        with open(os.path.expanduser(text[1:]), encoding="utf-8-sig", newline="") as file:
            text = file.read(MAX_VALUE_BYTES + 1)
    try:
        return parse_json(text) if type == "json" else text
    except ValueError as error:
        advice = f"To read that file, write @{text}." if os.path.isfile(text) else "Text needs its double quotes too."
        raise ValueError(f"{error}. {advice}") from None


def as_text(value: Any) -> str:
    if isinstance(value, (dict, list, LazyList)):
        raise ValueError(f"it takes text, not {type_name(value)}. Declare it with type: json.")
    return to_text(value)


def as_int(value: Any) -> int:
    try:
        return int(value) if isinstance(value, float) and value.is_integer() else int(to_text(value))
    except ValueError:
        raise ValueError(f"{to_text(value)[:80]!r} is not a whole number.") from None


def as_float(value: Any) -> float:
    try:
        return float(to_text(value))
    except ValueError:
        raise ValueError(f"{to_text(value)[:80]!r} is not a number.") from None


def as_file(value: Any) -> File:
    if not isinstance(value, File):
        raise ValueError(f"it takes a file, not {type_name(value)}. If the text is a path, pass file(...) of it.")
    return value


TYPES: dict[str, Callable[[Any], Any]] = {
    "string": as_text,
    "int": as_int,
    "float": as_float,
    "bool": boolean,
    "json": lambda value: value,
    "file": as_file,
    "secret": lambda value: as_text(value).strip(),
}
