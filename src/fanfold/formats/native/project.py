"""The files of a workflow, and what is learnt of them as they are lowered."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.credentials import Credentials
from fanfold.formats.definition import Definition
from fanfold.formats.document import parse
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.inputs import Inputs
from fanfold.formats.native.declarations import declared_inputs
from fanfold.formats.outline import outline
from fanfold.plan import Workflow

KEYS = (
    *("id", "description", "inputs", "vars", "steps", "outputs"),
    *("on_error", "finally", "connections", "triggers", "labels"),
)
SUFFIXES = (".yaml", ".yml", ".json")


class Project:
    """The entry workflow, and all that it calls."""

    def __init__(self, definition: Definition, lower: Callable[["Project", Path, Any], Workflow]) -> None:
        self.definition, self._lower = definition, lower
        self.credentials = Credentials()  # that are written out, and are secrets like any other
        self.ids: set[str] = set()  # of all steps met so far
        self.calls: dict[Path, list[Path]] = defaultdict(list)  # by file, the files that it calls
        self.functions: dict[Path, list[Any]] = defaultdict(list)  # by file
        self.command_files: dict[Path, list[str]] = defaultdict(list)  # by file, those that its commands may name
        self.tables: list[str] = []  # the files that the queries so far read
        self.saves: dict[str, Position] = {}  # the files that are surely saved so far
        self.entry_id = ""
        self.workflows: dict[str, Workflow] = {}
        self._begun: set[str] = set()
        self._documents: dict[Path, Fields] = {}

    def files_named(self) -> tuple[str, ...]:
        """Those that are there before the run. The others are its own work, or no files at all."""
        in_commands = (path for paths in self.command_files.values() for path in paths if os.path.isfile(path))
        return tuple(dict.fromkeys([*self.tables, *in_commands]))

    def reachable(self, paths: Iterable[Path]) -> set[Path]:
        """These files, and all that they call."""
        found, waiting = set[Path](), list(paths)
        while waiting:
            if (path := waiting.pop()) not in found:
                found.add(path)
                waiting += self.calls[path]
        return found

    def find(self, name: str, folder: Path, at: Position) -> Path:
        """A workflow by its id, or by its path from the caller's folder."""
        if name.lower().endswith(SUFFIXES) or "/" in name:
            self.definition.read(path := folder / name, at)
            return path
        return Path(self.definition.look_up(f"{folder}:{name}", partial(self._search, name, folder, at)))

    def inputs_of(self, path: Path) -> Inputs:
        return declared_inputs(self.document(path), path)

    def include(self, path: Path, within: Path, caller: Any, at: Position) -> str:
        """Lower a workflow that is called, and give its key. A fan-out's body gets its `caller`'s context."""
        key = f"{path} from {at}" if caller else str(path)
        self.calls[within].append(path)
        if key not in self._begun:
            self._begun.add(key)
            self.workflows[key] = self._lower(self, path, caller)
        return key

    def document(self, path: Path) -> Fields:
        if path not in self._documents:
            source = parse(self.definition.read(path), name := shown(path))
            if source is None:
                raise WorkflowError("the file is empty. A workflow has an 'id' and a list of 'steps'.", Position(name))
            self._documents[path] = Fields(source, Position(name, 1), "a workflow").only(KEYS)
        return self._documents[path]

    def _search(self, name: str, folder: Path, at: Position) -> str:
        # Only the id is looked at, so that a broken or foreign neighbour does no harm.
        ids = {path: _id_in(path, text) for path, text in self.definition.neighbours(folder, *SUFFIXES)}
        found = [path for path, id in ids.items() if id == name]
        found = [path for path in found if path.parent == folder] or found
        if len(found) > 1:
            files = " and ".join(map(shown, found))
            raise WorkflowError(f"{files} have the same id, {name!r}. Change one, or call it by its file name.", at)
        if not found:
            hint = suggest(name, filter(None, ids.values()), "workflows")
            raise WorkflowError(f"there is no workflow {name!r} beside this file or under --flows. {hint}", at)
        return str(found[0])


def _id_in(path: Path, text: str) -> str | None:
    document = outline(text)
    return str(document.get("id") or path.stem) if "steps" in document else None
