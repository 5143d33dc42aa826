"""A project's files: Digdag's YAML with its includes, and the files that a path, or a templated one, can mean."""

import os
import re
from pathlib import Path
from typing import Any

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.credentials import Credentials
from fanfold.formats.definition import Definition
from fanfold.formats.document import Map, as_map, parse, where
from fanfold.formats.fields import Fields
from fanfold.formats.files import MAX_FILE_BYTES, files_under, shown
from fanfold.formats.findings import Findings, Unsupported

TOP_KEYS = ("timezone", "schedule", "sla", "_export", "_parallel", "_retry", "_error", "_check")
_WORDS = {"true": True, "True": True, "false": False, "False": False} | dict.fromkeys(("", "~", "null", "Null", "NULL"))
_INTEGERS = {10: r"0|[1-9]\d{0,99}(_\d+)*", 8: "0[0-7]+", 16: "0x[0-9a-fA-F]+"}


def scalar(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    for base, digits in _INTEGERS.items():
        if re.fullmatch(f"[-+]?({digits})", text):
            return int(text, base)
    return float(text) if re.fullmatch(r"[-+]?[1-9]\d*\.\d*([eE][-+]?\d+)?", text) else text


def merge_into(target: Map, other: dict[str, Any]) -> None:
    for key, value in other.items():
        if isinstance(value, Map) and isinstance(target.get(key), Map):
            both = Map(target[key])  # a copy, since an alias may share the original
            both.at = target[key].at
            merge_into(both, value)
            value = both
        target[key] = value


def fields_of(source: Any, at: Position, what: str) -> Fields:
    """A task may also be written as a list of maps."""
    if isinstance(source, list):
        members, source = source, Map()
        source.at = where(members, at)
        for member in members:
            merge_into(source, as_map(member, at, what))
    return Fields({} if source is None else source, at, what)


def as_workflow(source: Any, at: Position) -> Fields:
    fields = Fields(source, at, "the workflow")
    with Findings() as findings:
        for key in fields.source:
            if key not in TOP_KEYS and not key.startswith("+"):
                hint = "Put it under a +task." if key.endswith(">") else suggest(key, TOP_KEYS, "keys")
                message = f"unknown key {key!r} in the workflow. A task's name starts with +. {hint}"
                findings.add(Unsupported(message, fields.position(key), kind="an unknown key at the top of a workflow"))
    if not any(key.startswith("+") for key in fields.source):
        raise WorkflowError("the workflow has no tasks. Add one, such as  +greet: {echo>: hello}", fields.at)
    return fields


def _without_redirects(value: Any) -> Any:
    """What stands under `_secrets` only names a secret."""
    if isinstance(value, dict):
        return {key: _without_redirects(member) for key, member in value.items() if key != "_secrets"}
    return [*map(_without_redirects, value)] if isinstance(value, list) else value


class Files:
    def __init__(self, definition: Definition, findings: Findings) -> None:
        self._definition, self._findings = definition, findings
        entry, current = definition.path, Path(definition.folder)
        usual = current if entry.is_relative_to(current) else entry.parent
        self.root = Path(os.path.abspath(definition.options.get("project", usual)))
        self.credentials = Credentials()  # that are written out in the documents read so far
        self.included: list[str] = []
        self._size = 0  # of the document that is being read, with its includes

    def inside(self, folder: Path, name: str, at: Position) -> Path:
        if not (path := Path(os.path.normpath(folder / name))).is_relative_to(self.root) or "\0" in name:
            raise WorkflowError(f"{name} lies outside the project {self.root}. Name its root with --project.", at)
        return path

    def text(self, path: Path, at: Position | None) -> str:
        return self._definition.read(path, at)

    def is_read(self, path: Path) -> bool:
        return os.path.normpath(path) in self._definition.texts

    def exists(self, path: Path) -> bool:
        return self.is_read(path) or bool(self._definition.look_up(f"exists:{path}", lambda: os.path.exists(path)))

    def workflow(self, path: Path, at: Position | None) -> Fields:
        return as_workflow(self.document(path, at), Position(shown(path), 1))

    def document(self, path: Path, at: Position | None = None, including: tuple[Path, ...] = ()) -> dict[str, Any]:
        def include(target: Map, name: Any, at: Position) -> None:
            other = Path(os.path.normpath(path.parent / str(name)))
            if not isinstance(name, str) or not other.is_relative_to(path.parent):
                raise WorkflowError("!include takes a file at or below the folder of the including file.", at)
            if other in (*including, path):
                raise WorkflowError(f"{name} includes itself.", at)
            self.included.append(str(other))
            merge_into(target, self.document(other, at, (*including, path)))

        text = self.text(path, at)
        self._size = (self._size if including else 0) + max(len(text), 1024)  # a file costs more than its text
        if self._size > MAX_FILE_BYTES:
            raise WorkflowError("with its includes expanded, the file is over the limit of 4 MiB.", at)
        source = parse(text, shown(path), scalar=scalar, key_tags={"!include": include}, notice=self._findings.notice)
        self.credentials.find(path.stem, _without_redirects(source))
        return as_map({} if source is None else source, Position(shown(path), 1), "the file")

    def matching(self, folder: Path, pieces: list[str], suffixes: tuple[str, ...]) -> list[Path]:
        """The project's files whose path from `folder` is the pieces with anything between them."""
        start, _, head = pieces[0].rpartition("/")
        base = Path(os.path.normpath(folder / start))
        pattern = ".*".join(map(re.escape, [head, *pieces[1:]]))
        if "." not in pieces[-1]:
            pattern = f"(?=.*({'|'.join(map(re.escape, suffixes))})$){pattern}(\\.\\w+)?"

        def search() -> list[str]:
            paths = files_under(base) if base.is_relative_to(self.root) else ()
            return sorted(str(path) for path in paths if re.fullmatch(pattern, os.path.relpath(path, base)))

        return [Path(path) for path in self._definition.look_up(f"{base}:{pattern}", search)]
