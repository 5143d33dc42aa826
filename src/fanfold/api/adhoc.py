"""A fan-out without a workflow file. It is a native workflow all the same, put together from arguments."""

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path
from typing import Any, Literal

from fanfold import sources
from fanfold.api import lone
from fanfold.api.home import Home, prune
from fanfold.api.launch import Job, launch
from fanfold.api.owner import Watcher
from fanfold.api.view import Run
from fanfold.api.workflows import FilePath, Rate, settings
from fanfold.engine import check_disk
from fanfold.errors import SourceError, UsageError
from fanfold.formats import Definition
from fanfold.journal import Catalogue, Journal, sync_tree
from fanfold.templates import literal
from fanfold.values import File, frame_records, type_name


@dataclass(frozen=True)
class Query:
    """The rows of an SQL query as a source. `on` is a connection's name or URL; the default is DuckDB."""

    sql: str
    on: str | None = None


def each(
    source: FilePath | Iterable[Any] | Query,
    function: Callable[[Any], Any],
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    workers: int | None = None,
    cluster: Any = None,
    retry: int = 0,
    timeout: str | float | None = None,
    batch: int | Mapping[str, int | str] | None = None,
    split_failed: bool = False,
    key: str | None = None,
    reuse: bool | Literal["key"] = False,
    sample: int | None = None,
    stop_after: int | str | None = None,
    tolerate: int | str | None = None,
    save: FilePath | None = None,
    read: Mapping[str, Any] | None = None,
    name: str | None = None,
    fresh: bool = False,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Call a plain or async function for every item of a file, a glob, a data frame or any iterable.

    Items that fail do not raise: look at the run's `state`, `counts` and `results()`. `read` has a file's options,
    such as `sheet` or `encoding`. With a `name`, the interrupted run of that name is continued, on its stored items
    and with this function, unless `fresh` is set.
    """
    if not callable(function):
        raise UsageError(f"each takes a function to call for every item, not {type_name(function)}.")
    step = {"python": {"function": _address(function)}, "retry": retry, "timeout": timeout}
    options = {
        "batch": dict(batch) if isinstance(batch, Mapping) else batch,
        "stop_after": stop_after,
        "tolerate": tolerate,
        "split_failed": split_failed,
        "key": key,
        "reuse": reuse,
    }
    run = each_step(
        source,
        step,
        options,
        concurrency=concurrency,
        rate=rate,
        workers=workers,
        cluster=cluster,
        sample=sample,
        save=save,
        read=read,
        name=name,
        function=function,
        resume=not fresh,
        fresh=fresh,
        home=home,
        watcher=watcher,
    )
    if (status := run.status())["refused"]:
        prune([run], home=home)
        raise SourceError(status["error"])
    return run


def each_step(
    source: FilePath | Iterable[Any] | Query,
    step: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    workers: int | None = None,
    cluster: Any = None,
    sample: int | None = None,
    budget: str | None = None,
    save: FilePath | None = None,
    read: Mapping[str, Any] | None = None,
    name: str | None = None,
    function: Callable[[Any], Any] | None = None,
    labels: Mapping[str, str] | None = None,
    flows: FilePath | None = None,
    trust_data: Sequence[str] = (),
    resume: bool = False,
    fresh: bool = False,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Run one native step for every item. `options` are further keys of the native `each`."""
    read = {
        key: literal(value) if isinstance(value, str) else value
        for key, value in (read or {}).items()
        if value is not None
    }
    if save and isinstance(source, str | os.PathLike):
        with suppress(OSError):  # the engine sees to all other cases, but only once there is a run
            if os.path.samestat(os.stat(0 if source == "-" else source), os.stat(save)):
                raise UsageError(f"{save} is the source, and results never replace that. Choose another name.")
    with _opened(source, read, home) as (written, mark, stage):
        fanout = {"each": written, "save": save and literal(os.fspath(save)), **options}
        description = "a Python iterable" if mark is None else "a pipe" if stage else _shown(source)
        document = lone.document(name, description, fanout, step)
        # How hard it tries and where it saves may change from one command to the next; it is still the same job.
        work = {key: value for key, value in step.items() if key not in ("retry", "timeout")}
        alike = None if function else [os.getcwd(), mark, read, work, options.get("batch"), options.get("result")]
        definition = Definition(folder=os.getcwd(), document=document, trust_data=list(trust_data))
        definition.flows = os.path.abspath(flows) if flows else None
        job = Job(
            definition=definition,
            plan=lone.load_calling(definition, function),
            identity=["name", name] if name else alike,
            settings=settings(concurrency, rate, budget, workers=workers, cluster=cluster, sample=sample),
            labels=labels or {},
            stage=stage and (lambda journal: ({"items": stage(journal)}, {})),
            function=function,
        )
        owner = launch(job, resume=resume, fresh=fresh, home=home)
    return owner.run_to_end(watcher)


Stage = Callable[[Journal], Any]


@contextmanager
def _opened(source: Any, read: dict[str, Any], home: Home) -> Iterator[tuple[Any, Any, Stage | None]]:
    """The source as a workflow writes it, what tells it from others, and how it gets into the run if it has to."""
    if isinstance(source, Query):
        yield {"sql": literal(source.sql), "on": source.on and literal(source.on)}, [source.sql, source.on], None
        return
    if not isinstance(source, str | os.PathLike):
        yield lone.ITEMS, None, lambda journal: _store(source, journal)
        return
    path = os.path.expanduser(source)
    exists = os.path.exists(path)
    if path == "-" or (exists and not stat.S_ISREG(mode := os.stat(path).st_mode) and not stat.S_ISDIR(mode)):
        with _spooled(path, home) as (copy, mark, head):
            options = {"name": "standard input" if path == "-" else literal(path), "format": sources.guess_format(head)}
            yield (
                {"file": lone.ITEMS, **options, **read},
                mark,
                lambda journal: _move(copy, journal),
            )
    elif not exists and any(mark in path for mark in "*?["):
        yield {"glob": literal(path), **read}, path, None
    else:
        yield {"file": literal(path), **read}, os.path.abspath(path), None


@contextmanager
def _spooled(path: str, home: Home) -> Iterator[tuple[Path, str, bytes]]:
    """A pipe can be read only once, and is known by its content."""
    scratch = Catalogue(home).new_folder()
    with scratch.owned():
        try:
            copy = scratch.path / "input"
            with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as pipe, copy.open("w+b") as file:
                while data := pipe.read(4 << 20):
                    check_disk(scratch.path)
                    file.write(data)
                file.seek(0)
                head, _ = file.read(1 << 16), file.seek(0)
                mark = file_digest(file, "sha256").hexdigest()
            yield copy, mark, head
        finally:
            scratch.remove()


def _shown(source: Any) -> str:
    return " ".join(source.sql.split())[:40] if isinstance(source, Query) else os.fspath(source)


def _move(copy: Path, journal: Journal) -> File:
    (folder := journal.path.with_name("input")).mkdir()
    path = shutil.move(copy, folder)
    sync_tree(folder)
    return File.at(path)


def _store(source: Any, journal: Journal) -> Any:
    """On the caller's thread, since a cursor or a generator may belong to it."""
    records = frame_records(source)
    if records is None and (not isinstance(source, Iterable) or isinstance(source, bytes)):
        raise UsageError(f"each takes a path, a data frame or an iterable, not {type_name(source)}.")
    stored = journal.new_list()
    for _ in journal.fill(stored, source if records is None else records):
        check_disk(journal.path)
    return stored


def _address(function: Callable[[Any], Any]) -> str | None:
    """How another process can find the function. Never in the main script: importing that would run it."""
    module, name = sys.modules.get(getattr(function, "__module__", "")), getattr(function, "__qualname__", "")
    if module and module.__name__ != "__main__" and getattr(module, name, None) is function:
        return literal(f"{getattr(module, '__file__', None) if not module.__package__ else module.__name__}:{name}")
    return None
