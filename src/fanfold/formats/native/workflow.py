"""A workflow file's top level, and the workflows that it calls."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.credentials import Credentials, input_credentials
from fanfold.formats.definition import Definition
from fanfold.formats.document import parse
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.findings import Findings
from fanfold.formats.inputs import Inputs
from fanfold.formats.native import moments
from fanfold.formats.native.declarations import declared_inputs, describe_inputs
from fanfold.formats.native.place import Place
from fanfold.formats.native.steps import lower_handlers, lower_steps
from fanfold.formats.outline import outline
from fanfold.plan import Plan, Policy, Sequence, Step, Trigger, Workflow
from fanfold.templates import Compiler
from fanfold.values import to_text

KEYS = (
    *("id", "description", "inputs", "vars", "steps", "outputs"),
    *("on_error", "finally", "connections", "triggers", "labels"),
)
SUFFIXES = (".yaml", ".yml", ".json")


class Project:
    """The entry workflow, and all that it calls."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.credentials = Credentials()  # that are written out, and are secrets like any other
        self.ids: set[str] = set()  # of all steps met so far
        self.calls: dict[Path, list[Path]] = defaultdict(list)  # by file, the files that it calls
        self.functions: dict[Path, list[Any]] = defaultdict(list)  # by file
        self.command_files: dict[Path, list[str]] = defaultdict(list)  # by file, those that its commands may name
        self.tables: list[str] = []  # the files that the queries so far read
        self.saves: dict[str, Position] = {}  # the files that are surely saved so far
        self.entry_id = ""
        self._places: list[Place] = []  # the top of each workflow that is being lowered
        self._triggers: tuple[Trigger, ...] = ()
        self.workflows: dict[str, Workflow] = {}
        self._begun: set[str] = set()
        self._documents: dict[Path, Fields] = {}

    def plan(self) -> Plan:
        definition = self.definition
        fields = self._document(path := definition.path)
        self.entry_id = str(fields.get("id", path.stem))
        entry, inputs = self._lower(fields, path, None), declared_inputs(fields, path)
        definition.check_trusted(self.ids, "step")
        secret_inputs = tuple(name for name, declared in inputs.declared.items() if declared.type == "secret")
        return Plan(
            entry=entry,
            admit=inputs.admit,
            workflows=self.workflows,
            secrets=self.credentials,
            secret_inputs=secret_inputs,
            files_named=self.files_named(),
            labels={str(key): to_text(value) for key, value in fields.map("labels").source.items()},
            triggers=self._triggers,
            about={
                "description": to_text(fields.get("description")),
                "inputs": describe_inputs(fields.map("inputs"), inputs),
            },
        )

    def files_named(self) -> tuple[str, ...]:
        """Those that are there before the run. The others are its own work, or no files at all."""
        in_commands = (path for paths in self.command_files.values() for path in paths if os.path.isfile(path))
        return tuple(dict.fromkeys([*self.tables, *in_commands]))

    def enter(self, path: Path, fields: Fields, inputs: Iterable[str], vars: dict[str, Any]) -> Place:
        """The top of a workflow that is about to be lowered."""
        place = Place(
            project=self,
            folder=path.parent,
            workflow=path,
            connections=fields.map("connections").source,
            vars=vars,
            compilers=(Compiler(variables=vars), Compiler(variables=vars, trust_data=True)),
            inputs=frozenset(inputs),
        )
        self._places.append(place)
        return place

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
        return declared_inputs(self._document(path), path)

    def include(self, path: Path, caller: Place | None, at: Position) -> str:
        """Lower a workflow that is called, and give its key. As a fan-out's body it sees what its `caller` does."""
        key = f"{path} from {at}" if caller else str(path)
        self.calls[self._places[-1].workflow].append(path)
        if key not in self._begun:
            self._begun.add(key)
            self.workflows[key] = self._lower(self._document(path), path, caller)
        return key

    def _document(self, path: Path) -> Fields:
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

    def _lower(self, fields: Fields, path: Path, caller: Place | None) -> Workflow:
        inputs = declared_inputs(fields, path)
        vars, once = moments.fix_moments(fields.map("vars").source)
        place = self.enter(path, fields, inputs.declared, vars)
        self.credentials.find(path.stem, {"vars": vars, "connections": place.connections})
        for name, declared in inputs.declared.items():
            if declared.default and declared.type != "file":
                default, at = declared.default(), f"{path.stem}.inputs"
                self.credentials.update(input_credentials({name: default}, at))
                if declared.type == "secret":
                    self.credentials.add(f"{at}.{name}", default)
        inherits: tuple[str, ...] = ()
        if caller:
            inherits = tuple(caller.variables & {caller.loops[-1].name, "index", "slot", "batch", "parent"})
            place = replace(place.seeing(*inherits), loops=caller.loops, certain=caller.certain)
            place = replace(place, item=None if inputs.declared else caller.item)
        fields.need("steps")
        with Findings() as findings:
            with findings.collecting():
                body = lower_steps(fields, "steps", place)
            with findings.collecting():
                outputs = fields.map("outputs")
                render = (last := place.noting()).record(outputs.source, outputs.at)
            handlers = lower_handlers(fields, place)
        if once:
            body = Sequence((moments.making(once, fields.position("vars"), place), *body.steps))
        policy = Policy(**handlers) if any(handlers.values()) else None
        self._places.pop()
        if not self._places and "triggers" in fields:
            from fanfold.formats.native.triggers import lower_triggers

            self._triggers = lower_triggers(fields, place)
        return Workflow(
            id=inputs.workflow,
            folder=path.parent,
            bind=inputs.bind,
            body=Step(
                id="",
                at=fields.at,
                action=body,
                digest=lowering.digest([outputs.source, place.vars_in(outputs.source)]),
                reads=last.notes.reads(),
                policy=policy,
            ),
            outputs=render,
            inherits=inherits,
        )


def _id_in(path: Path, text: str) -> str | None:
    document = outline(text)
    return str(document.get("id") or path.stem) if "steps" in document else None
