"""What the lowering of a task reads and adds to: the state of its flow, and that of all the flows of a plan."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from fanfold.errors import Position
from fanfold.formats.credentials import Credentials, place_of, written_credentials
from fanfold.formats.definition import Definition
from fanfold.formats.findings import Findings, Unsupported
from fanfold.formats.kestra import types
from fanfold.formats.kestra.context import FAMILY, NAMESPACE_FILES, NAMESPACES
from fanfold.formats.kestra.functions import dialect
from fanfold.formats.kestra.namespace import beside, missing
from fanfold.formats.kestra.revisions import Revisions
from fanfold.plan import Retry, Step
from fanfold.templates import Compiler, Read
from fanfold.values import Scope


class Around(Struct, frozen=True):
    """What a task takes from the tasks that enclose it."""

    retry: Retry | None = None
    trusted: bool = False
    loops: int = 0
    notes: set[str] = set()  # the ledger keys of the tasks in the nearest loop
    reads: set[tuple[str, ...]] = set()  # the paths that the task's own templates read
    shares_directory: bool = False
    in_trigger: bool = False


class Default(NamedTuple):
    prefixes: tuple[str, ...]
    values: dict[str, Any]
    forced: bool


class ProjectState:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.revisions = Revisions(definition)
        self.findings = Findings()
        self.reads: set[tuple[str, ...]] = set()  # the first two keys of every path that a template reads
        self.detaches = False  # whether any task has `wait: false`
        self.secrets = Credentials()

    @cached_property
    def variables_read(self) -> frozenset[str]:
        """Once every flow is lowered. What no template reads need not be worked out."""
        return frozenset(path[0] for path in self.reads)

    def attempt(self, lower: Callable[..., Any], *arguments: Any) -> Any:
        """None if it meets an obstacle, which is then among the findings."""
        with self.findings.collecting():
            return lower(*arguments)
        return None


class FlowState(ABC):
    id: str
    namespace: str
    name: str
    revision: int
    key: str

    def __init__(self, project: ProjectState, path: Path) -> None:
        self.project, self.path = project, path
        self.variables: dict[str, Any] = {}
        self.defaults: list[Default] = []
        self.reruns: list[Retry] = []
        self.ids: dict[str, Position] = {}
        self.reads: list[Read] = []  # of its own execution
        self.seen: set[int] = set()  # the tasks that have been looked at, by identity
        self.holds_credentials = False
        self._compilers: dict[bool, Compiler] = {}

    @abstractmethod
    def lower_tasks(self, sources: list[Any], at: Position, around: Around) -> tuple[Step, ...]: ...

    @cached_property
    def namespaces(self) -> Path | None:
        return Path(given) if (given := self.project.definition.options.get("namespaces")) else None

    @cached_property
    def files(self) -> Path:
        given = self.project.definition.options.get("namespace_files")
        return Path(given or (self.namespaces / self.namespace if self.namespaces else self.path.parent))

    def read_file(self, path: str, namespace: str | None, at: Position) -> str:
        folder = self._files_of(namespace, at)
        try:
            return self.project.definition.read(beside(folder, path), at)
        except Unsupported as error:
            self.project.findings.withdraw(at, missing(path, folder))
            raise Unsupported(missing(path, folder), at, kind=error.kind) from None

    def expect_file(self, path: str, namespace: str | None, at: Position) -> None:
        """Only a notice, since a task may upload the file, or its reader may never run."""
        if not beside(folder := self._files_of(namespace, at), path).exists():
            self.project.findings.notice(at, missing(path, folder))

    def _files_of(self, namespace: str | None, at: Position) -> Path:
        if namespace is None or namespace == self.namespace:
            return self.files
        if not self.namespaces:
            advice = f"Give --namespaces a folder that holds the folder {namespace}."
            raise Unsupported(f"it reads a file of another namespace. {advice}", at, kind="a need for --namespaces")
        return self.namespaces / namespace

    @cached_property
    def constants(self) -> Scope:
        envs = {name[7:].lower(): value for name, value in os.environ.items() if name.startswith("KESTRA_")}
        flow = {"id": self.id, "namespace": self.namespace, "revision": self.revision, "tenantId": "main"}
        return {"flow": flow, "envs": envs, FAMILY: ({}, []), NAMESPACE_FILES: self.files, NAMESPACES: self.namespaces}

    def compiler(self, trusted: bool) -> Compiler:
        if trusted not in self._compilers:
            self._compilers[trusted] = Compiler(dialect(self), variables=self.variables, trust_data=trusted)
        return self._compilers[trusted]

    def with_defaults(self, source: Any) -> Any:
        """A task, a trigger or another plugin, with the flow's defaults for its type."""
        written = str(source.get("type") if isinstance(source, dict) else "")
        spellings = (written, types.PLUGIN + types.canonical(written))
        matching = [each for each in self.defaults if any(type.startswith(each.prefixes) for type in spellings)]
        for default in reversed(matching):
            source = source if default.forced else _merged(default.values, source)
        for default in matching:
            source = _merged(source, default.values) if default.forced else source
        return source

    def hide(self, name: str, secret: str) -> None:
        self.project.secrets.add(f"{self.key}.{name}", str(secret))
        self.holds_credentials = True

    def hide_written(self, value: Any, path: str) -> None:
        """Wherever they stand, since a run keeps the whole text, with the tasks and triggers that it does not use."""
        members = value.items() if isinstance(value, dict) else [(place_of(member), member) for member in value]
        for key, member in members:
            if isinstance(member, dict | list):
                self.hide_written(member, f"{path}.{key}")
            elif member and member is not True:
                text, name = str(member), str(key).replace("secretKeyId", "secretKey")
                in_url = re.findall(r"^jdbc:.*[?&]password=([^&{]+)", text)
                for secret in filter(None, (*written_credentials(text, name), *in_url)):
                    self.hide(f"{path}.{key}", secret)


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return under if over is None else over
    # A key of `over` comes first, since it is the key that knows its line.
    return {key: _merged(under.get(key), over.get(key)) for key in {**over, **under}}
