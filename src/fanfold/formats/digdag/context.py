"""Where in a project a task is being lowered, and what lowering one gives."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fanfold.errors import DataError, WorkflowError
from fanfold.formats.digdag import parsers
from fanfold.formats.digdag.files import fields_of
from fanfold.formats.digdag.frame import Variables, store
from fanfold.formats.digdag.options import Keys, Options
from fanfold.formats.digdag.project import Project
from fanfold.formats.digdag.text import Text, is_fixed
from fanfold.formats.fields import Fields
from fanfold.plan import Action, Policy, Publish, Retry, Sequence, Step
from fanfold.values import Scope

# From the enclosing scope: the end of the task's name, and variables that it adds.
Arrival = Callable[[Scope], tuple[str, Variables]]


class Lowered(NamedTuple):
    action: Action
    stores: bool = False  # whether it, or anything in it, can store params


class CompileContext(Struct, frozen=True, kw_only=True):
    project: Project
    lower_task: Callable[[Fields, CompileContext, str | Arrival, int], tuple[Step, bool]]
    folder: Path  # the working directory
    id: str = ""  # of the step: the task's name from the nearest loop or call on
    name: str = ""  # the full name, as far as it is known at load
    exported: Variables = {}  # by the enclosing tasks, not rendered
    trusted: bool = False
    generated_by: str = ""  # the name of the task that made these at run time
    conditional: bool = False  # a run may never get here

    def under(self, name: str) -> CompileContext:
        full = self.name + name
        return replace(self, id=self.id + name, name=full, trusted=self.project.trusts(full) or self.trusted)

    def lower(self, fields: Fields, arrival: str | Arrival, order: int = 0) -> tuple[Step, bool]:
        """The step, and whether it can store params. `order` is its place among its siblings."""
        return self.lower_task(fields, self, arrival, order)

    def generate(self, fields: Fields) -> Step:
        """Tasks that are known only at run time."""
        inside = replace(self.under("^sub"), id="", generated_by=self.generated_by or self.name)
        return inside.lower(fields, "^sub")[0]


class Operator(Struct, frozen=True):
    fields: Fields
    keys: Keys
    context: CompileContext
    digest: int

    @property
    def command(self) -> Any:
        return self.keys.local.get(self.keys.key)

    def written(self, name: str) -> Any:
        """An option as the file has it, on this task or in an export above it."""
        for variables in (self.keys.local, self.context.exported):
            family = variables.get(self.keys.family)
            for source in (variables.get(name), family.get(name) if isinstance(family, dict) else None):
                if source is not None:
                    return source
        return None

    def step(self, suffix: str, action: Action, policy: Policy | None = None, **rest: Any) -> Step:
        rest.setdefault("digest", self.digest)
        return Step(id=self.context.id + suffix, at=self.keys.at, action=action, policy=policy, **rest)

    def project_file(self, options: Options, option: str, name: str) -> Path:
        """A file that the task reads or writes when it runs."""
        if not (path := self.context.folder / name).resolve().is_relative_to(self.context.project.files.root.resolve()):
            raise options.error(option, f"{name} lies outside the project.")
        return path

    def download_file(self, options: Options, name: str) -> Path:
        if self.context.project.files.is_read(path := self.project_file(options, "download_file", name)):
            raise options.error("download_file", f"{name} is a file of the workflow, and the rows would replace it.")
        return path

    def retry(self) -> Callable[[Scope], Retry | None] | None:
        if "_retry" not in self.fields:
            return None
        return lambda scope: Options(self.keys, scope).get("_retry", parsers.retry)

    def files(
        self, suffixes: tuple[str, ...], load: Callable[[Path], Any], project: Project | None = None
    ) -> Callable[[str], Any]:
        """From the rendered command to its file, loaded. All that a template could name are read now.

        The command is a path from the top of `project`, or else from the working directory.
        """
        files, at = (project or self.context.project).files, self.keys.at
        folder = project.top if project else self.context.folder

        def locate(name: str) -> Path:
            ending = ".dig" if ".dig" in suffixes and not name.endswith(".dig") else ""
            return files.inside(folder, name + ending, at)

        if not isinstance(self.command, Text):
            raise WorkflowError(f"{self.keys.key} takes the path of a file.", at)
        pieces = "".join(part if isinstance(part, str) else "\0" for part in self.command.parts).strip().split("\0")
        loaded: dict[Path, Any] = {}
        if not is_fixed(self.command):
            for path in files.matching(folder, pieces, suffixes):
                try:
                    loaded[path] = load(path)
                except WorkflowError as error:  # it may never be the one
                    loaded[path] = error
        elif files.exists(path := locate(pieces[0])) or not self.context.conditional:
            loaded[path] = load(path)
        else:
            self.context.project.findings.notice(at, f"there is no file {pieces[0]}. The task fails if it is reached.")

        def find(name: str) -> Any:
            try:
                missing = WorkflowError(f"the project had no file {name} when the run started.", at)
                found = loaded.get(locate(name), missing)
            except WorkflowError as error:
                found = error
            if isinstance(found, WorkflowError):
                raise DataError(str(found), kind="file")
            return found

        if is_fixed(self.command) and loaded:
            return lambda name: loaded[path]
        return find


def body_of(fields: Fields, key: str) -> Fields:
    return fields_of(fields.need(key), fields.position(key), repr(key))


def storing(params: Callable[[Scope, Any], Variables]) -> Publish:
    """A step's `publish`, which stores what `params` makes of its scope and output."""

    def publish(outer: Scope, own: Scope, state: str, output: Any) -> None:
        if state != "failed":
            store(outer, params(own, output))

    return publish


def in_order(*steps: Step) -> Sequence:
    return Sequence(steps)
