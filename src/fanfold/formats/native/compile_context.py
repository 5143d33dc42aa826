"""A place in a workflow, and the names that can be read there. An unknown one is refused at load."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.fields import Fields
from fanfold.formats.native.project import Project
from fanfold.plan import Expr, Reads, ScopePath
from fanfold.templates import Compiler, Destination, Read, Template, find_field

ONCE = "_once"  # the values of the clock and of chance that `vars` hold
_MAY_CHANGE = ("steps", "inputs", "error", "result", "page")  # an item never does, and `index` and the like never count
_ONLY_IN = {
    "page": "'paginate'",
    "item": "the body of an 'each'",
    "index": "the body of an 'each'",
    "slot": "the body of an 'each'",
    "batch": "the body of an 'each' with 'batch'",
    "parent": "an 'each' inside another",
    "iteration": "a 'repeat'",
    "error": "on_error, on_item_error and finally",
    "result": "result and succeeds_when",
    "attempt": "the options of a task",
    "idempotency_key": "the options of a task",
}


def _names(text: str, variable: str) -> bool:
    return bool(re.search(rf"\bvars(\.{re.escape(variable)}\b|\b(?!\.))", text, re.IGNORECASE))


class Loop(Struct):
    """What the body of a fan-out turns out to read."""

    name: str
    columns: dict[str, Position] = {}
    reads_batch_file: bool = False
    reads: set[tuple[str, ...]] = set()
    calls: list[Path] = []
    functions: list[Any] = []
    command_files: list[str] = []  # paths and globs that its commands may name
    token_rate: Any = None  # for the steps in it that ask a model
    counts_tokens: bool = False  # there is such a step


class Notes(Struct):
    """What one step turns out to depend on."""

    paths: dict[ScopePath, None] = {}
    by_field: dict[str, tuple[ScopePath, ...]] = {}
    code: list[int] = []  # digests of the source of its function

    def reads(self) -> Reads:
        return Reads(tuple(self.paths), self.by_field)


class CompileContext(Struct, frozen=True, kw_only=True):
    project: Project
    folder: Path
    workflow: Path
    connections: dict[str, Any]
    vars: dict[str, Any]
    compilers: tuple[Compiler, Compiler]  # the second trusts data
    inputs: frozenset[str]
    variables: frozenset[str] = frozenset({"inputs", "steps", "trigger", ONCE})
    earlier: set[str] = set()  # steps whose output can be read here
    taken: set[str] = set()  # ids that share this place's records
    loops: tuple[Loop, ...] = ()
    certain: bool = True  # every item gets here
    trusted: bool = False
    whole_body: bool = False  # the step here is all of a fan-out's body
    notes: Notes = msgspec.field(default_factory=Notes)  # of the step that is being lowered
    item: str | None = None  # the variable that a function is called with

    def seeing(self, *variables: str) -> CompileContext:
        return replace(self, variables=self.variables.union(variables))

    def perhaps(self) -> CompileContext:
        return replace(self, certain=False)

    def noting(self) -> CompileContext:
        """For something whose reads are wanted apart from the others."""
        return replace(self, notes=Notes())

    def vars_in(self, source: Any) -> dict[str, Any]:
        """The variables that a piece of the workflow may expand, directly or through others."""
        text, used = repr(source), dict[str, Any]()
        while more := {name: value for name, value in self.vars.items() if name not in used and _names(text, name)}:
            used |= more
            text += repr(more)
        return used

    def template(self, source: Any, at: Position, into: Destination = Destination.VALUE) -> Template:
        return self._checked(self._compiler().template(source, at, into))

    def record(self, source: Any, at: Position) -> Expr:
        """A value that later steps read. If it is a map, it is noted what goes into each of its fields."""
        template = self.template(source, at)
        for name, member in source.items() if isinstance(source, dict) and self.notes.paths else ():
            (field := self.noting()).template(member, at)
            self.notes.by_field[str(name)] = tuple(field.notes.paths)
        return template.render

    def value(self, fields: Fields, key: str, into: Destination = Destination.VALUE) -> Expr:
        return self.template(fields.source[key], fields.position(key), into).render

    def condition(self, fields: Fields, key: str) -> Expr | None:
        if key not in fields:
            return None
        return self._checked(self._compiler().condition(fields.get(key), fields.position(key))).render

    def expression(self, fields: Fields, key: str) -> Expr | None:
        if key not in fields:
            return None
        return self._checked(self._compiler().expression(fields.get(key), fields.position(key))).render

    def setting(
        self, fields: Fields, key: str, parser: Callable[[Any], Any], *, has_parts: bool = False
    ) -> Expr | None:
        """With `has_parts`, it may be a map or a list of templates."""
        if key not in fields:
            return None
        if isinstance(fields.get(key), dict | list) and not has_parts:
            fields.parsed(key, parser)  # whatever its templates give, it stays a map or a list
        at = fields.position(key)
        return lowering.setting(self.template(fields.get(key), at), parser, key, at)

    def shared_setting(self, fields: Fields, key: str, parser: Callable[[Any], Any]) -> Expr | None:
        """One that has the same value for all items and passes."""
        if key not in fields:
            return None
        varying = {"index", "slot", "batch", "parent", "iteration", *(loop.name for loop in self.loops)}
        own_steps = self.taken if self.loops else ()
        for read in self.template(fields.get(key), fields.position(key)).reads:
            root, *rest = read.path
            if root in varying or (root == "steps" and rest and rest[0] in own_steps):
                message = f"one {key!r} holds for all items, so it cannot read '{'.'.join(read.path)}'."
                raise WorkflowError(f"{message} Write it out, or take it from an input.", read.at)
        return self.setting(fields, key, parser)

    def _compiler(self) -> Compiler:
        return self.compilers[self.trusted]

    def _checked(self, template: Template) -> Template:
        for read in template.reads:
            self._check(read)
            self._note(read)
        return template

    def _check(self, read: Read) -> None:
        root, *rest = read.path
        if root not in self.variables:
            if root in self.earlier or root in self.inputs or root in self.vars:
                holder = "steps" if root in self.earlier else "inputs" if root in self.inputs else "vars"
                hint = f"Did you mean '{holder}.{root}'?"
            elif root in _ONLY_IN and not (root == "item" and self.loops):
                hint = f"It exists only in {_ONLY_IN[root]}."
            else:
                hint = suggest(root, self.variables - {ONCE} | {"vars"})
            raise WorkflowError(f"unknown name {root!r}. {hint}", read.at)
        if root == "inputs" and rest and find_field(self.inputs, rest[0]) is None:
            raise WorkflowError(f"there is no input {rest[0]!r}. {suggest(rest[0], self.inputs, 'inputs')}", read.at)
        if root == "steps" and rest and find_field(self.earlier, rest[0]) is None:
            hint = suggest(rest[0], self.earlier, "earlier steps")
            if rest[0] in self.project.ids:
                hint = "It has not ended by then, or it is inside a fan-out, whose 'results' can be read instead."
            raise WorkflowError(f"no step {rest[0]!r} can be read here. {hint}", read.at)

    def _note(self, read: Read) -> None:
        root, *rest = read.path
        if root in _MAY_CHANGE:
            self.notes.paths[read.path] = None
        if self.loops and root == self.loops[-1].name and rest and self.certain and not read.guarded:
            self.loops[-1].columns.setdefault(rest[0], read.at)
        for loop in self.loops:
            loop.reads.add(read.path)
        within = [name for name in read.path if name != "parent"]
        if within[:2] in ([], ["batch"], ["batch", "file"]):
            for loop in self.loops:
                loop.reads_batch_file = True
