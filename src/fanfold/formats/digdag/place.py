"""Where in a project a task is being lowered, and what lowering one gives."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats.digdag.frame import Variables, store
from fanfold.formats.digdag.options import Keys
from fanfold.formats.digdag.text import Text, is_fixed
from fanfold.formats.fields import Fields
from fanfold.plan import Action, Policy, Publish, Sequence, Step
from fanfold.values import Scope

if TYPE_CHECKING:
    from fanfold.formats.digdag.project import Project


class Lowered(NamedTuple):
    action: Action
    stores: bool = False  # whether it, or anything in it, can store params


class Place(Struct, frozen=True, kw_only=True):
    project: "Project"
    folder: Path  # the working directory
    id: str = ""  # of the step: the task's name from the nearest loop or call on
    name: str = ""  # the full name, as far as it is known at load
    exported: frozenset[str] = frozenset()  # the names that enclosing tasks export, `a.b` among them
    trusted: bool = False
    generated: bool = False  # by a Python function

    def under(self, name: str) -> "Place":
        full = self.name + name
        return replace(self, id=self.id + name, name=full, trusted=self.project.trusts(full) or self.trusted)


class Operator(Struct, frozen=True):
    fields: Fields
    keys: Keys
    place: Place
    digest: int

    @property
    def command(self) -> Any:
        return self.keys.local.get(self.keys.key)

    def step(self, suffix: str, action: Action, policy: Policy | None = None, **rest: Any) -> Step:
        rest.setdefault("digest", self.digest)
        return Step(id=self.place.id + suffix, at=self.keys.at, action=action, policy=policy, **rest)

    def files(self, suffixes: tuple[str, ...], load: Callable[[Path], Any]) -> Callable[[str], Any]:
        """From the rendered command to its file, loaded. All that a template could name are read now."""
        files, at, folder = self.place.project.files, self.keys.at, self.place.folder

        def locate(name: str) -> Path:
            ending = ".dig" if ".dig" in suffixes and not name.endswith(".dig") else ""
            return files.inside(folder, name + ending, at)

        if not isinstance(self.command, Text):
            raise WorkflowError(f"{self.keys.key} takes the path of a file.", at)
        pieces = "".join(part if isinstance(part, str) else "\0" for part in self.command.parts).strip().split("\0")
        if is_fixed(self.command):
            only = load(locate(pieces[0]))
            return lambda name: only
        loaded: dict[Path, Any] = {}
        for path in files.matching(folder, pieces, suffixes):
            try:
                loaded[path] = load(path)
            except WorkflowError as error:  # it may never be the one
                loaded[path] = error

        def find(name: str) -> Any:
            try:
                found = loaded[path] if (path := locate(name)) in loaded else _missing(name, at)
            except WorkflowError as error:
                found = error
            if isinstance(found, WorkflowError):
                raise DataError(str(found), kind="file")
            return found

        return find


def _missing(name: str, at: Position) -> WorkflowError:
    return WorkflowError(f"the project had no file {name} when the run started.", at)


def storing(params: Callable[[Scope, Any], Variables]) -> Publish:
    """A step's `publish`, which stores what `params` makes of its scope and output."""

    def publish(outer: Scope, own: Scope, state: str, output: Any) -> None:
        if state != "failed":
            store(outer, params(own, output))

    return publish


def in_order(*steps: Step) -> Sequence:
    return Sequence(steps)
