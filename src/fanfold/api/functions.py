"""`each` and `start`: a Python function for every item."""

import asyncio
import os
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, cast, overload

import msgspec

from fanfold.api.adhoc import Product, Query, described, job_of
from fanfold.api.arguments import takes
from fanfold.api.frames import Index, index_of
from fanfold.api.handle import Run, StartedRun
from fanfold.api.home import prune
from fanfold.api.launch import Job, launch
from fanfold.api.owner import Owner
from fanfold.api.reporting import Reporter, run_in_foreground
from fanfold.api.sameness import file_mark, function_mark, items_for, read_ahead, records_in
from fanfold.api.view import Home
from fanfold.errors import BusyError, SourceError, UsageError
from fanfold.journal import Catalogue, Journal
from fanfold.plan.options import JobOptions, Limits, StartOptions, chosen, declared
from fanfold.tasks.python.plain import plain
from fanfold.tasks.python.recorder import Recorder
from fanfold.tasks.python.steps import captured, name_and_place, older_variables
from fanfold.values import type_name

if TYPE_CHECKING:
    from fanfold.api.nested import NestedRun
    from fanfold.executors.caller_loop import CallerLoop

T = TypeVar("T")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class Frame(Protocol):
    """Of pandas, Polars or Arrow."""

    @property
    def columns(self) -> Any: ...
    @property
    def shape(self) -> Any: ...


Records = str | os.PathLike[str] | Query | Product | Frame  # their items become what the function asks for
Items = Iterable[T] | AsyncIterable[T]
Batch = int | str | Mapping[str, int | str]
Later = Coroutine[Any, Any, R]


class Options(JobOptions, total=False):
    read: Mapping[str, Any] | None
    name: str | None
    home: Home
    progress: bool
    ordered: bool


@overload
def each(
    source: Records | Items[T], function: Callable[[list[T]], Later[Sequence[R]]], *, batch: Batch, **options: Any
) -> Run[T, R]: ...
@overload
def each(
    source: Records | Items[T], function: Callable[[list[T]], Sequence[R]], *, batch: Batch, **options: Any
) -> Run[T, R]: ...
@overload
def each(
    source: Records | Items[T], function: Callable[[list[T]], Any], *, batch: Batch, **options: Any
) -> Run[T, Any]: ...
@overload
def each(source: Records | Items[T], function: Callable[[T], Later[R]], **options: Unpack[Options]) -> Run[T, R]: ...
@overload
def each(source: Records | Items[T], function: Callable[[T], R], **options: Unpack[Options]) -> Run[T, R]: ...
@takes(JobOptions)
def each(
    source: Any,
    function: Callable[[Any], Any],
    *,
    read: Mapping[str, Any] | None = None,
    name: str | None = None,
    home: Home = None,
    progress: bool = True,
    ordered: bool = True,
    **options: Any,
) -> Any:
    """Call a plain or async function for every item of a file, a glob, a data frame or any iterable, and wait.

    Items that fail do not raise here: see the run's `values()`, `raise_for_failures()` and `to_pandas()`. Inside a
    run's function it is a fan-out of that run, unless it has a `name` or a `home`.

    read: A file's options, such as `sheet` or `encoding`.
    name: Continue the interrupted run of this name, which must have the same items.
    home: Where runs are kept. Default: $FANFOLD_HOME, or ./.fanfold.
    progress: Show progress, and a summary if there is anything to say.
    ordered: Whether iterating the run gives its rows in input order, or as they end.
    """
    if recorder := Recorder.current():
        recorder.refuse_blocking("fanfold.each", "Write: await fanfold.start(...)")
        if not (name or home):
            return _nested(recorder, source, function, read, options).wait()
    owner = _launch(source, function, read, name, home, options, None)
    run = Run[Any, Any].of(owner.run)
    run.ordered, run.source_index = ordered, index_of(source)
    run_in_foreground(owner, run, Reporter() if progress else None, _refuse_if_empty_handed)
    return run


def _typed_like(_: F) -> Callable[[Callable[..., Any]], F]:
    return lambda function: cast(F, function)


@_typed_like(each)
@takes(JobOptions)
def start(
    source: Any,
    function: Callable[[Any], Any],
    *,
    read: Mapping[str, Any] | None = None,
    name: str | None = None,
    home: Home = None,
    progress: bool = True,
    ordered: bool = True,
    **options: Any,
) -> Any:
    """As `each`, but it returns at once. Iterate the run for its rows as they end, `wait()` for it, or await it.

    If the caller has an event loop, that is never blocked, and async functions run on it.
    """
    if (recorder := Recorder.current()) and not (name or home):
        return _nested(recorder, source, function, read, options)
    from fanfold.api.live import Live
    from fanfold.executors.caller_loop import CallerLoop

    caller = CallerLoop(loop) if (loop := asyncio._get_running_loop()) else None
    if caller and type(source) is list:  # it is read on another thread, while the caller goes on
        source = source.copy()
    if caller and isinstance(source, AsyncIterable):
        caller.decide(use=True)
    launching = partial(_launch, source, function, read, name, home, options, caller)
    reporter = Reporter(draws_bars=False) if progress else None  # a bar would be drawn over what the caller prints
    run = StartedRun[Any, Any](Live(launching, reporter, caller, _refuse_if_empty_handed))
    run.ordered, run.source_index = ordered, index_of(source)
    return run


def _launch(
    source: Any,
    function: Any,
    read: Mapping[str, Any] | None,
    name: str | None,
    home: Home,
    options: dict[str, Any],
    caller: "CallerLoop | None",
) -> Owner:
    fresh, index = bool(options.get("fresh")), index_of(source)
    resume = bool(options.get("resume", name and not fresh))
    source = _prepared(source, function, options)
    with ExitStack() as closing:
        mark = file_mark(source, by_content=bool(options.get("state_store")))
        if _is_in_memory(source) and not options.get("stream") and (name or not options.get("sample")):
            source, mark = read_ahead(source, Catalogue(home).home, closing)
        parts = closing.enter_context(
            described(source, None, options, read=read, name=name, function=function, home=home)
        )
        parts.arguments.items = None if options.get("stream") else mark
        job = job_of(parts)
        # Other items in a file of the same name are refused when the run is resumed.
        items = "stream" if job.settings.items is not None else parts.mark or mark
        alike = [os.getcwd(), function_mark(function), items, read, options.get("batch")]
        job = replace(
            job,
            identity=job.identity or (None if job.settings.sample and not parts.mark else alike),
            settings=msgspec.structs.replace(job.settings, caller=caller, items_loop=caller.loop if caller else None),
            stage=job.stage and partial(_stage, job, index),
        )
        try:
            return launch(job, resume=resume, fresh=fresh, home=home)
        except BusyError:
            if name or resume or job.settings.state_store:
                raise
        # A server may well be asked for the same twice at once.
        return launch(replace(job, identity=None), home=home)


def _stage(job: Job, index: Index | None, journal: Journal) -> Any:
    assert job.stage
    inputs, trigger = job.stage(journal)
    return {**inputs, "index": index.stored(journal)} if index and not index.is_default() else inputs, trigger


def _prepared(source: Any, function: Any, options: dict[str, Any]) -> Any:
    if _is_frame(source) or not (_is_in_memory(source) or isinstance(source, AsyncIterable)):
        return source
    is_lazy = bool(options.get("stream") or options.get("sample"))
    return items_for(function, source, batched=bool(options.get("batch")), lazy=is_lazy)


def _is_frame(source: Any) -> bool:
    if type(source).__name__ == "LazyFrame":  # asking for its columns would already run part of its query
        raise UsageError("a LazyFrame has no rows yet. Give its result: frame.collect().")
    return hasattr(source, "columns") and hasattr(source, "shape")


def _is_in_memory(source: Any) -> bool:
    return _is_frame(source) or (isinstance(source, Iterable) and not isinstance(source, (str, bytes, os.PathLike)))


def _refuse_if_empty_handed(owner: Owner) -> None:
    """A run that has come to nothing but its source's refusal would pass for the latest."""
    if (status := owner.ended.result())["refused"]:
        prune([owner.run], home=owner.run.catalogue.home)
        raise SourceError(status["error"] or "")


def _nested(
    recorder: Recorder, source: Any, function: Any, read: Mapping[str, Any] | None, options: dict[str, Any]
) -> "NestedRun[Any, Any]":
    from fanfold.api.nested import Nested, NestedRun, fan_out

    for name in filter(options.get, ("stream", *declared(StartOptions).keys() - declared(Limits))):
        raise UsageError(
            f"{name} is an option of a whole run, and this fan-out is part of the run that has called its function. "
            "Give it to the outer call, or make this a separate run with name=."
        )
    source = _prepared(source, function, options)
    items = plain(list(records_in(source))) if _is_in_memory(source) else None
    with described(source if items is None else items, None, options, read=read, function=function) as parts:
        if parts.stage and items is None:
            raise UsageError(f"a fan-out inside a run takes a list or a file, not a pipe or {type_name(source)}.")
    parts.arguments.options |= chosen(parts.starting, Limits)
    values = captured(function, older_variables(function, recorder.attempt.function))
    nested = Nested(*name_and_place(function), values, parts.arguments, parts.function, items)
    return NestedRun(recorder, recorder.request(fan_out, nested), None if options.get("result") else function)
