"""A workflow as a run keeps it: the text of every file that it was loaded from."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats.registry import FORMATS, recognise
from fanfold.plan import Plan

MAX_FILE_BYTES = 4 << 20


class Definition(msgspec.Struct, kw_only=True):
    folder: str  # where the command was given
    home: str = ""  # for what a format keeps from one run to the next
    entry: str | None = None  # the workflow's file
    document: dict[str, Any] | None = None  # or a native workflow that was put together from arguments
    format: str | None = None
    flows: str | None = None
    options: dict[str, Any] = {}  # those of its format
    trust_data: list[str] = []
    # Filled while loading. A definition that has them loads the same plan whatever the disk holds by then.
    texts: dict[str, str] = {}
    lookups: dict[str, Any] = {}

    def as_of_today(self) -> "Definition":
        return msgspec.structs.replace(self, texts={}, lookups={})

    def read(self, path: Path, at: Position | None = None) -> str:
        if str(path) not in self.texts:
            self.texts[str(path)] = read_text(path, at)
        return self.texts[str(path)]

    def look_up(self, question: str, search: Callable[[], Any]) -> Any:
        if question not in self.lookups:
            self.lookups[question] = search()
        return self.lookups[question]

    def neighbours(self, folder: Path, *suffixes: str) -> list[Path]:
        """Where sub-workflows may be: beside the caller, or anywhere under `flows`."""
        paths = [*sorted(folder.iterdir()), *(sorted(Path(self.flows).rglob("*")) if self.flows else ())]
        return [path for path in dict.fromkeys(paths) if path.suffix.lower() in suffixes and path.is_file()]


def shown(path: Path) -> str:
    """A path as short as the user would write it."""
    return min(os.path.relpath(path), str(path), key=len)


def read_text(path: Path, at: Position | None = None) -> str:
    name = shown(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise WorkflowError(f"{name} is over the limit of 4 MiB. Keep the data in a file of its own.", at)
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except FileNotFoundError:
        beside = os.listdir(path.parent) if path.parent.is_dir() else []
        raise WorkflowError(f"there is no file {name}. {suggest(path.name, beside, 'files')}", at) from None
    except OSError as error:
        raise WorkflowError(f"cannot read {name}: {error.strerror}.", at) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise WorkflowError("this is not UTF-8 text. Save it with the encoding UTF-8.", Position(name, line)) from None


def load(definition: Definition) -> Plan:
    if definition.flows and not definition.texts and not os.path.isdir(definition.flows):
        raise UsageError(f"--flows: there is no folder {definition.flows}.")
    if definition.format is None:
        path = Path(definition.entry or "")
        definition.format = recognise(definition.read(path), path) if definition.entry else "native"
    if definition.format not in FORMATS:
        raise UsageError(f"unknown format {definition.format!r}. {suggest(definition.format, FORMATS, 'formats')}")
    for name in definition.options.keys() - {option.name for option in FORMATS[definition.format].options}:
        flags = {option.name: option.flags[-1] for format in FORMATS.values() for option in format.options}
        raise UsageError(f"{flags.get(name, name)} is not an option for a {definition.format} workflow.")
    try:
        plan: Plan = import_module(f"fanfold.formats.{definition.format}").load(definition)
    except RecursionError:
        raise WorkflowError("the workflow is nested too deeply.", Position(definition.entry or "")) from None
    return plan


def workflow_files(folder: Path) -> list[Path]:
    """The files under a folder that look like workflows. One that cannot be read is listed, so that it is reported."""
    found = []
    for root, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        for path in (
            Path(root, name) for name in sorted(names) if name.lower().endswith((".yaml", ".yml", ".json", ".dig"))
        ):
            try:
                text = read_text(path)
            except WorkflowError:
                found += [] if path.suffix.lower() == ".json" else [path]
                continue
            native_json = path.suffix.lower() == ".json" and '"steps"' in text and '"id"' in text[:200]
            part = path.parent.name == "resources" and "kdeps" in text  # of the workflow.yaml above it
            if not part and (native_json or any(format.recognises(text, path) for format in FORMATS.values())):
                found.append(path)
    return found
