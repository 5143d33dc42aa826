"""The form that starts a workflow: its fields, and the inputs that a submission gives."""

import secrets
import shutil
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.datastructures import FormData, UploadFile

from fanfold.errors import UsageError
from fanfold.server.service import Text, Upload
from fanfold.values import MAX_VALUE_BYTES, from_json, to_json, to_text

KEPT_VALUES = 64
# How a file may be read, with what to type, or the choices.
READING_OPTIONS: dict[str, str | tuple[str, ...]] = {
    "sheet": "name or number",
    "format": "csv, jsonl, lines…",
    "delimiter": ";",
    "encoding": "cp1252",
    "header": ("true", "false"),
    "skip_rows": "above the header",
    "header_rows": "1",
    "skip_footer": "rows at the end",
    "quotes": ("true", "false"),
    "ragged": ("true", "false"),
    "subtotals": ("true", "false"),
    "hidden": ("skip", "keep", "skip_rows"),
    "path": "to the array in JSON",
}
_CONTROLS = {
    **dict.fromkeys(("json", "yaml", "array", "multiselect"), "textarea"),
    **dict.fromkeys(("int", "float"), "number"),
    "file": "file",
    "secret": "password",
    "date": "date",
    "time": "time",
    "datetime": "datetime-local",
}


@dataclass(frozen=True, kw_only=True)
class Field:
    name: str
    type: str
    control: str  # an `<input>`'s type, or textarea, select or checkboxes
    required: bool = False
    default: Any = None
    description: str | None = None
    choices: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return f"input.{self.name}"

    @property
    def checked(self) -> list[str]:
        """The boxes that are ticked at first."""
        return list(map(to_text, self.default)) if isinstance(self.default, list) else []


def fields_of(workflow: Mapping[str, Any]) -> list[Field]:
    """A workflow without declared inputs may take a request's body, whose members are then its inputs."""
    if body := workflow.get("body"):
        return [
            Field(name="body", type="object", control="textarea", description="The request's body, as JSON."),
            Field(name=body["files"], type="file", control="file"),
        ]
    return [_field(name, about) for name, about in workflow.get("inputs", {}).items()]


def _field(name: str, about: Mapping[str, Any]) -> Field:
    type = about["type"].lower()
    choices = ["true", "false"] if type in ("bool", "boolean") else about.get("values", [])
    control = _CONTROLS.get(type, "text")
    if choices and not about.get("custom_values"):
        control = "checkboxes" if type == "multiselect" else "select"
    return Field(
        name=name,
        type=type,
        control=control,
        required=about["required"] and about["default"] is None,
        default=about["default"],
        description=about["description"],
        choices=choices,
    )


class KeptValues:
    """Files and secrets of refused forms. A page cannot fill those in again, so it holds a ticket for each."""

    def __init__(self) -> None:
        self._values: dict[str, Upload | Text] = {}
        self._lock = threading.Lock()

    def keep(self, value: Upload | Text) -> str:
        if isinstance(value, Upload):
            copy = tempfile.TemporaryFile()  # noqa: SIM115 (closed when it is taken or pushed out)
            value.content.seek(0)
            shutil.copyfileobj(value.content, copy)
            copy.seek(0)
            value = value._replace(content=copy)
        with self._lock:
            self._values[ticket := secrets.token_urlsafe()] = value
            if len(self._values) > KEPT_VALUES:
                _close(self._values.pop(next(iter(self._values))))
        return ticket

    def take(self, ticket: str) -> Upload | Text | None:
        with self._lock:
            return self._values.pop(ticket, None)

    def close(self) -> None:
        while self._values:
            _close(self._values.popitem()[1])


class Submission:
    """A field that is left empty is not given, so that its input takes its default."""

    def __init__(self, fields: list[Field], form: FormData, kept: KeptValues) -> None:
        self.form = form
        self.missing: dict[str, str] = {}  # files and secrets that must be given again, and why
        self._fields, self._kept = fields, kept
        self._private: dict[str, Upload | Text] = {}
        for each in fields:
            if each.control in ("file", "password"):
                self._find_private(each)

    @property
    def has_files(self) -> bool:
        return any(isinstance(value, Upload) for value in self._private.values())

    def inputs(self) -> dict[str, Any]:
        for name, reason in self.missing.items():
            raise UsageError(f"input {name!r}: {reason}")
        inputs: dict[str, Any] = {}
        for each in self._fields:
            if (value := self._value(each)) is not None:
                inputs |= _members(value) if each.type == "object" else {each.name: value}
        return inputs

    def keep(self) -> dict[str, tuple[str, str]]:
        """For showing the form again: the ticket of each file and secret, and what to call it."""
        return {
            name: (self._kept.keep(value), value.name if isinstance(value, Upload) else "what you typed")
            for name, value in self._private.items()
        }

    def close(self) -> None:
        for value in self._private.values():
            _close(value)

    def _find_private(self, field: Field) -> None:
        given, ticket = self.form.get(field.key), self._text(f"kept.{field.name}")
        value = self._kept.take(ticket)
        if isinstance(given, UploadFile) and given.filename:
            _close(value)
            if (given.size or 0) > MAX_VALUE_BYTES:
                self.missing[field.name] = f"{given.filename} is over the limit of {MAX_VALUE_BYTES >> 20} MiB."
                return
            value = Upload(field.name, given.filename, given.content_type or "", given.file)
        elif text := self._text(field.key):
            value = Text(text)
        if value:
            self._private[field.name] = value
        elif ticket:  # else the run would take the default in its place
            self.missing[field.name] = "what you gave earlier is no longer kept. Give it again."

    def _value(self, field: Field) -> Any:
        if isinstance(private := self._private.get(field.name), Upload):
            options = {name: self._text(f"read.{field.name}.{name}") for name in READING_OPTIONS}
            return private._replace(reading={name: value for name, value in options.items() if value})
        if field.control == "checkboxes":
            ticked = self.form.getlist(field.key)
            return Text(to_json(ticked).decode()) if ticked or field.checked else None
        text = private or self._text(field.key)
        if text and field.control == "datetime-local":
            text += ":00Z" if text.count(":") == 1 else "Z"
        return Text(text) if text else None

    def _text(self, key: str) -> str:
        value = self.form.get(key)
        return value.replace("\r\n", "\n") if isinstance(value, str) else ""


def _members(body: Text) -> dict[str, Any]:
    try:
        value = from_json(body)
    except ValueError as error:
        raise UsageError(f"body: {error}") from None
    if not isinstance(value, dict):
        raise UsageError('body: it must be a JSON object, as in {"name": "Ann"}.')
    return value


def _close(value: Upload | Text | None) -> None:
    if isinstance(value, Upload):
        value.content.close()
