"""A workflow as a run keeps it: the text of every file that it was loaded from."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats.files import files_under, read_text
from fanfold.formats.implementations import Implementation, find_implementation
from fanfold.formats.registry import FORMATS, recognise
from fanfold.plan import Plan

CALLABLE_OPTIONS = ("key", "per", "skip")  # a program may give a function of the item for these


class EachJob(msgspec.Struct, kw_only=True):
    """The arguments of a job without a workflow file."""

    name: str | None = None
    description: str  # of its source
    source: dict[str, Any]  # its kind and its options. Without a kind, the run holds the items or their file
    step: dict[str, Any]  # the action, with its options and how it is tried
    options: dict[str, Any]  # those of `plan.options.EachOptions`
    from_python: bool = False
    items: str | None = None  # tells the items that a program has given from others

    @property
    def action(self) -> str:
        return next(iter(self.step))


class Definition(msgspec.Struct, kw_only=True):
    folder: str  # where the command was given
    home: str = ""  # for what a format keeps from one run to the next
    entry: str | None = None  # the workflow's file
    job: EachJob | None = None  # or else
    format: str | None = None
    flows: str | None = None
    options: dict[str, Any] = {}  # those of its format
    trust_data: list[str] = []
    implement: dict[str, str] = {}  # by task type, the function that stands in for it
    # Filled while loading. A definition that has them loads the same plan whatever the disk holds by then.
    texts: dict[str, str] = {}
    lookups: dict[str, Any] = {}

    @property
    def path(self) -> Path:
        return Path(self.entry or "")

    def reloaded(self) -> "Definition":
        """One that reads its files from disk again."""
        return msgspec.structs.replace(self, texts={}, lookups={})

    def moved(self, folder: str) -> "Definition":
        """The same in a project whose folder has been moved."""

        def move(value: Any) -> Any:
            if isinstance(value, dict):
                return {move(key): move(member) for key, member in value.items()}
            if isinstance(value, list):
                return list(map(move, value))
            within = isinstance(value, str) and f"{value}/".startswith((f"{self.folder}/", f"{self.folder}:"))
            return folder + value.removeprefix(self.folder) if within else value

        return self if folder == self.folder else msgspec.convert(move(self.as_map()), Definition)

    def as_map(self) -> dict[str, Any]:
        return {**msgspec.structs.asdict(self), "job": self.job and msgspec.structs.asdict(self.job)}

    def written(self) -> list[str]:
        """All that its author wrote."""
        return [
            *self.texts.values(),
            *([repr(self.job.step), repr(self.job.options), repr(self.job.source)] if self.job else []),
        ]

    def read(self, path: Path, at: Position | None = None) -> str:
        if str(path) not in self.texts:
            self.texts[str(path)] = read_text(path, at)
        return self.texts[str(path)]

    def look_up(self, question: str, search: Callable[[], Any]) -> Any:
        if question not in self.lookups:
            self.lookups[question] = search()
        return self.lookups[question]

    def neighbours(self, folder: Path, *suffixes: str) -> Iterator[tuple[Path, str]]:
        """The files that may be sub-workflows, with their text: beside the caller, or anywhere under `flows`."""
        below = sorted(files_under(Path(self.flows))) if self.flows else []
        for path in dict.fromkeys([*sorted(folder.iterdir()), *(path for path in below if path.name[0] != ".")]):
            if path.suffix.lower() in suffixes and path.is_file():
                with suppress(WorkflowError):  # one that is never called need not be readable
                    yield path, read_text(path)

    def implementation(self, *names: str, built_in: bool = False) -> Implementation | None:
        return find_implementation(self.implement, self.folder, *names, built_in=built_in)

    def check_trusted(self, ids: Collection[str], what: str) -> None:
        for id in self.trust_data:
            if id not in ids:
                raise UsageError(f"--trust-data: there is no {what} {id!r}. {suggest(id, ids, what + 's')}")


class WithSetup(msgspec.Struct, frozen=True):
    """A function, its `setup` and the options that are functions, which go together wherever a run holds them."""

    function: Any  # None: the one that the run has stored
    setup: Callable[[], Any] | None
    options: Mapping[str, Callable[[Any], Any]] = {}

    def __call__(self, item: Any) -> Any:
        return self.function(item)

    @staticmethod
    def split(function: Any) -> tuple[Any, Any]:
        return (function.function, function.setup) if isinstance(function, WithSetup) else (function, None)


def load(definition: Definition, function: Callable[[Any], Any] | None = None) -> Plan:
    """`function` is that of a job that was started from Python, which cannot be stored."""
    if (job := definition.job) and job.from_python:
        given = zip(("function", "setup"), WithSetup.split(function), strict=True)
        options = job.step["python"] | {name: value for name, value in given if value is not None}
        named = {
            name: job.options[name]["function"] for name in CALLABLE_OPTIONS if type(job.options.get(name)) is dict
        }
        named |= function.options if isinstance(function, WithSetup) else {}
        if missing := ", ".join(f"{name}=..." for name, value in (options | named).items() if value is None):
            raise UsageError(
                "this run calls a function of the Python program that started it. From there, call "
                f"fanfold.resume(RUN, {missing}) or fanfold.retry(RUN, {missing})."
            )
        of_each = job.options | {name: {"function": value} for name, value in named.items()}
        job = msgspec.structs.replace(job, step=job.step | {"python": options}, options=of_each)
        definition = msgspec.structs.replace(definition, job=job)
    if definition.flows and not definition.texts and not os.path.isdir(definition.flows):
        raise UsageError(f"--flows: there is no folder {definition.flows}.")
    if definition.format is None:
        definition.format = (
            recognise(definition.read(definition.path), definition.path) if definition.entry else "native"
        )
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
