"""Running a workflow file, and taking a run up again."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fanfold import units
from fanfold.api.home import Home, get
from fanfold.api.launch import Job, launch, take_up
from fanfold.api.owner import Watcher
from fanfold.api.view import Run
from fanfold.engine import Settings
from fanfold.errors import DataError, UsageError
from fanfold.formats import Definition, load
from fanfold.journal import Catalogue

FilePath = str | os.PathLike[str]
Rate = str | float | None

_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("concurrency", "sample", "workers"), units.count),
    "rate": units.rate,
    "budget": lambda value: (*units.budget(value),),
}


def prepare(
    path: FilePath,
    *,
    flows: FilePath | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    trust_data: Sequence[str] = (),
    home: Home = None,
) -> Job:
    """Load a workflow and all that it calls, and run nothing. `options` are those of its format."""
    options = dict(options or {})
    entry = os.path.abspath(os.path.join(options.get("project", ""), os.path.expanduser(path)))
    definition = Definition(
        folder=os.getcwd(),
        home=str(Catalogue(home).home),
        entry=entry,
        flows=os.path.abspath(flows) if flows else None,
        format=format,
        options=options,
        trust_data=list(trust_data),
    )
    return Job(definition=definition, plan=load(definition), identity=entry)


def with_inputs(job: Job, inputs: Mapping[str, Any]) -> Job:
    """For inputs from the user who starts the run: they may name files."""
    try:
        return replace(job, inputs=job.plan.admit(inputs))
    except DataError as error:
        raise UsageError(str(error)) from None


def json_schema() -> dict[str, Any]:
    """Of native workflow files."""
    from fanfold.formats.native import schema

    return schema.json_schema()


def check(path: FilePath, **how: Any) -> str:
    """Give the workflow's id if it could run, and else raise WorkflowError. Takes the arguments of `prepare`."""
    return prepare(path, **how).plan.entry.id


def run(
    path: FilePath | Job,
    inputs: Mapping[str, Any] | None = None,
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    workers: int | None = None,
    cluster: Any = None,
    sample: int | None = None,
    budget: str | float | None = None,
    resume: bool = False,
    fresh: bool = False,
    labels: Mapping[str, str] | None = None,
    flows: FilePath | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    trust_data: Sequence[str] = (),
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Run a workflow file to its end. A run that fails is returned like any other: look at its `state`.

    If the same file with the same inputs has an interrupted run, `resume` continues it and `fresh` starts anew.
    """
    job = (
        path
        if isinstance(path, Job)
        else prepare(path, flows=flows, format=format, options=options, trust_data=trust_data, home=home)
    )
    job = replace(
        with_inputs(job, inputs or {}),
        settings=settings(concurrency, rate, budget, workers=workers, cluster=cluster, sample=sample),
        labels=labels or {},
    )
    return launch(job, resume=resume, fresh=fresh, home=home).run_to_end(watcher)


def resume(
    run: Run | str | None = None,
    *,
    update: bool = False,
    concurrency: int | None = None,
    rate: Rate = None,
    workers: int | None = None,
    cluster: Any = None,
    budget: str | float | None = None,
    function: Callable[[Any], Any] | None = None,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Continue an interrupted or cancelled run. With `update`, unfinished items get today's workflow file."""
    how = settings(concurrency, rate, budget, workers=workers, cluster=cluster, update=update)
    return take_up(_with(get(run, home=home), function), how).run_to_end(watcher)


def retry(
    run: Run | str | None = None,
    *,
    cause: int | None = None,
    where: str | None = None,
    step: str | None = None,
    downstream: bool = False,
    concurrency: int | None = None,
    rate: Rate = None,
    workers: int | None = None,
    cluster: Any = None,
    budget: str | float | None = None,
    function: Callable[[Any], Any] | None = None,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Run again what did not succeed, in the same run, on today's workflow file and code.

    `cause` picks the items that failed so. `where` picks any items of the fan-out `step` by a condition on their
    rows, and runs them from the start. `downstream` also repeats later effects that ran on the earlier results.
    """
    how = settings(
        concurrency,
        rate,
        budget,
        workers=workers,
        cluster=cluster,
        retry=True,
        cause=cause,
        where=where,
        step=step,
        downstream=downstream,
    )
    return take_up(_with(get(run, home=home), function), how).run_to_end(watcher)


def settings(
    concurrency: int | None = None, rate: Rate = None, budget: str | float | None = None, **others: Any
) -> Settings:
    if others.get("cause") is not None and others.get("where") is not None:
        raise UsageError("--cause and --where exclude each other.")
    if others.get("workers") and others.get("cluster"):
        raise UsageError("--workers and --cluster exclude each other.")
    given = {"concurrency": concurrency, "rate": rate, "budget": budget, **others}
    for name, read in _READERS.items():
        try:
            given[name] = None if given.get(name) is None else read(given[name])
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
    return Settings(**given)


def _with(run: Run, function: Callable[[Any], Any] | None) -> Run:
    return Run(run.catalogue, run.id, function) if function else run
