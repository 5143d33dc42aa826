"""A job without a workflow file: one function or one step, for every item."""

import dataclasses
import os
import sys
import warnings
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager, nullcontext
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from threading import Timer
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold import sources, units
from fanfold.api.arguments import settings
from fanfold.api.handle import Run
from fanfold.api.launch import Job, launch
from fanfold.api.owner import Watcher
from fanfold.api.view import Home
from fanfold.api.workflows import FilePath
from fanfold.engine import check_disk, refuse_replacing
from fanfold.engine.fanout.intake import PIPE_HINT, PIPE_HINT_SECONDS
from fanfold.errors import UsageError
from fanfold.formats import Definition, EachJob, load
from fanfold.formats.definition import CALLABLE_OPTIONS, WithSetup
from fanfold.journal import Catalogue, Journal, sync_tree
from fanfold.plan.options import (
    AttemptOptions,
    EachOptions,
    FunctionOptions,
    JobOptions,
    StartOptions,
    Table,
    as_template,
    check_known,
    chosen,
    parsed,
)
from fanfold.storage.files import uri_of
from fanfold.storage.globs import is_glob
from fanfold.storage.store import is_web, without_credentials
from fanfold.values import File, frame_records, type_name


class Query(Struct, frozen=True):
    """The rows of an SQL query as a source. `on` is a connection's name or URL; the default is DuckDB."""

    sql: str
    on: str | None = None


class Product(Struct, frozen=True):
    """Every combination of these lists as a source. An item is a map, and the last name varies fastest."""

    lists: Mapping[str, Sequence[Any]]


def each_step(
    source: Any,
    action: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    home: Home = None,
    watcher: Watcher | None = None,
    **how: Any,
) -> Run:
    """Run one action, written as in a native workflow, for every item. Takes the arguments of `each_job`."""
    with each_job(source, action, options, home=home, **how) as job:
        owner = launch(job, resume=bool(options.get("resume")), fresh=bool(options.get("fresh")), home=home)
    return Run.of(owner.run_to_end(watcher))


class Described(Struct, frozen=True):
    """A job before it is loaded."""

    arguments: EachJob
    function: Any
    starting: dict[str, Any]  # the options of the whole run
    mark: Any  # tells its source from others. None for a Python iterable
    identity: Any
    stage: "Stage | None"
    unread: Any  # an iterable that the engine is to read


@contextmanager
def each_job(
    source: Any,
    action: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    labels: Mapping[str, str] | None = None,
    flows: FilePath | None = None,
    trust_data: Sequence[str] = (),
    **how: Any,
) -> Iterator[Job]:
    """Takes the arguments of `described`. Launch it inside the block, which holds the copy of a pipe."""
    with described(source, action, options, **how) as parts:
        job = job_of(parts, flows=os.path.abspath(flows) if flows else None, trust_data=list(trust_data))
        yield dataclasses.replace(job, labels=labels or {})


def job_of(parts: Described, **of_definition: Any) -> Job:
    definition, stage = Definition(folder=os.getcwd(), job=parts.arguments, **of_definition), parts.stage
    return Job(
        definition=definition,
        plan=load(definition, parts.function),
        identity=parts.identity,
        settings=replace(settings("start", **parts.starting), items=parts.unread),
        stage=stage and (lambda journal: ({"items": stage(journal)}, {})),
        function=parts.function,
    )


@contextmanager
def described(
    source: FilePath | Iterable[Any] | AsyncIterable[Any] | Query | Product,
    action: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    *,
    read: Mapping[str, Any] | None = None,
    name: str | None = None,
    function: Callable[[Any], Any] | None = None,
    home: Home = None,
    notify: Callable[[str], object] = warnings.warn,
    reads_late: bool = False,
) -> Iterator[Described]:
    """`options` are those of `JobOptions`. Without an action, it is `function` that is called."""
    if action is None:
        if not callable(function):
            raise UsageError(f"each takes a function to call for every item, not {type_name(function)}.")
        action = {"python": {"function": _address(function)}}
    check_known(options, JobOptions)
    if options.get("quota") and not options.get("rate"):
        raise UsageError("quota names a shared rate, so it needs a rate beside it.")
    action, function = _with_function_options(
        action, function, parsed(chosen(options, FunctionOptions), FunctionOptions)
    )
    read = {key: value for key, value in (read or {}).items() if value is not None}
    of_each, starting = chosen(options, EachOptions), chosen(options, StartOptions)
    if callables := {name: given for name in CALLABLE_OPTIONS if callable(given := of_each.get(name))}:
        of_each |= {name: {"function": _address(given)} for name, given in callables.items()}
        function = WithSetup(*WithSetup.split(function), callables)
    if "python" in action and options.get("cache") and options.get("version") is not None:
        version = options["version"] if options.get("reuse") else of_each.pop("version")
        action = {**action, "version": str(version)}
    if units.is_token_rate(starting.get("rate")):  # not a rate of items
        of_each["rate"] = starting.pop("rate")
    if isinstance(result := of_each.get("result"), str):
        of_each["result"] = as_template(result)
    if isinstance(batch := of_each.get("batch"), Mapping):
        of_each["batch"] = dict(batch)
    if globs := of_each.pop("depends_on", None):
        of_each["depends_on"] = list(map(str, [globs] if isinstance(globs, str | os.PathLike) else globs))
    if isinstance(save := of_each.get("save"), Table):
        of_each["save"] = save._asdict() | {
            "upsert": save.upsert if isinstance(save.upsert, str) else list(save.upsert)
        }
    elif save:
        of_each["save"] = os.fspath(save)
        if isinstance(source, str | os.PathLike):  # before there is a run, which would not know standard input's file
            refuse_replacing(of_each["save"], ["/dev/stdin" if source == "-" else os.fspath(source)])
    reads_late |= bool(of_each.get("stream")) or ("sample" in starting and isinstance(source, Sized | os.PathLike))
    with _opened(source, read, home, reads_late, notify) as (written, mark, stage):
        is_pipe = stage or written.get("unread")
        arguments = EachJob(
            name=name,
            description="a Python iterable" if mark is None else "a pipe" if is_pipe else _shown(source),
            source=written,
            step={**action, **chosen(options, AttemptOptions)},
            options=of_each,
            from_python=function is not None,
        )
        # How hard it tries and where it saves may change from one command to the next; it is still the same job.
        alike = None if function else [os.getcwd(), mark, read, action, of_each.get("batch"), of_each.get("result")]
        if alike and "more" in of_each:
            alike.append(of_each["more"])
        unread = source if written.get("unread") == "items" else None
        yield Described(arguments, function, starting, mark, ["name", name] if name else alike, stage, unread)


def _with_function_options(
    action: Mapping[str, Any], function: Callable[[Any], Any] | None, options: dict[str, Any]
) -> tuple[Mapping[str, Any], Callable[[Any], Any] | None]:
    if not options:
        return action, function
    if "python" not in action:
        raise UsageError("--setup and --max-items-per-worker go with --python.")
    if callable(setup := options.get("setup")):
        function, options["setup"] = WithSetup(function, setup), _address(setup)
    elif not isinstance(setup, str | None):
        raise UsageError(f"setup takes a function, not {type_name(setup)}.")
    written = action["python"]
    return {"python": (written if isinstance(written, dict) else {"function": written}) | options}, function


Stage = Callable[[Journal], Any]


@contextmanager
def _opened(
    source: Any, read: dict[str, Any], home: Home, reads_late: bool, notify: Callable[[str], object]
) -> Iterator[tuple[Any, Any, Stage | None]]:
    """The source with its options, what tells it from others, and how it gets into the run if it has to.

    With `reads_late`, a pipe or an iterable is not stored first. The engine reads as much of it as it needs.
    """
    if isinstance(source, Query):
        yield {"sql": source.sql, "on": source.on}, [source.sql, source.on], None
        return
    if isinstance(source, Product):
        lists = {name: values if isinstance(values, str) else list(values) for name, values in source.lists.items()}
        yield {"product": lists, **read}, list(map(list, lists.items())), None
        return
    if not isinstance(source, str | os.PathLike):
        if (not isinstance(source, Iterable | AsyncIterable) and frame_records(source) is None) or isinstance(
            source, bytes
        ):
            raise UsageError(f"each takes a path, a data frame or an iterable, not {type_name(source)}.")
        if not reads_late and not isinstance(source, Iterable) and isinstance(source, AsyncIterable):
            raise UsageError("an async iterable is read while the items run, so it needs stream=True.")
        yield ({"unread": "items"}, None, None) if reads_late else ({}, None, partial(_store, source))
        return
    if uri := uri_of(source):
        is_pattern = read.get("rows") or is_glob(uri) or (not is_web(uri) and "[" in uri)
        yield (
            {"glob" if is_pattern else "file": uri, **read},
            without_credentials(uri) + "?" + sha256(os.fsencode(uri)).hexdigest(),
            None,
        )
        return
    path = os.path.expanduser(source)
    exists = os.path.exists(path)
    if path == "-" or sources.is_pipe(path):
        options = {"name": "standard input" if path == "-" else path, "format": sources.AUTO} | read
        if reads_late:
            yield options | ({"unread": "stdin"} if path == "-" else {"file": path}), path, None
            return
        with _spooled(path, home, notify) as (copy, mark):
            yield options, mark, partial(_move, copy)
    elif read.get("rows") or (not exists and any(mark in path for mark in "*?[")):
        yield {"glob": path, **read}, path, None
    else:
        yield {"file": path, **read}, os.path.abspath(path), None


@contextmanager
def _spooled(path: str, home: Home, notify: Callable[[str], object]) -> Iterator[tuple[Path, str]]:
    """A pipe can be read only once, and is known by its content."""
    scratch = Catalogue(home).new_folder()
    hint = Timer(PIPE_HINT_SECONDS, notify, [PIPE_HINT.format("--stream")])
    with scratch.owned():
        try:
            hint.start()
            copy = scratch.path / "input"
            with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe, copy.open("w+b") as file:
                while data := pipe.read(4 << 20):
                    check_disk(scratch.path)
                    file.write(data)
                hint.cancel()
                file.seek(0)
                mark = file_digest(file, "sha256").hexdigest()
            yield copy, mark
        finally:
            hint.cancel()
            scratch.remove()


def _shown(source: Any) -> str:
    if isinstance(source, Product):
        return " x ".join(source.lists)
    return (
        " ".join(source.sql.split())[:40]
        if isinstance(source, Query)
        else without_credentials(uri_of(source) or os.fspath(source))
    )


def _move(copy: Path, journal: Journal) -> File:
    import shutil

    (folder := journal.path.with_name("input")).mkdir()
    path = shutil.move(copy, folder)
    sync_tree(folder)
    return File.at(path)


def _store(source: Any, journal: Journal) -> Any:
    """On the caller's thread, since a cursor or a generator may belong to it."""
    records = frame_records(source)
    stored = journal.new_list()
    for _ in journal.fill(stored, source if records is None else records):
        check_disk(journal.path)
    return stored


def _address(function: Callable[..., Any]) -> str | None:
    """How another process can find the function. Never in the main script: importing that would run it."""
    module, name = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__qualname__", "")
    if module and module.__name__ != "__main__" and getattr(module, name, None) is function:
        return f"{getattr(module, '__file__', None) if not module.__package__ else module.__name__}:{name}"
    return None
