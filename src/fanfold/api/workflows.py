"""Running a workflow file, and taking a run up again."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from fanfold.api.arguments import settings, takes
from fanfold.api.handle import Run
from fanfold.api.home import find
from fanfold.api.launch import Job, launch, resume_run
from fanfold.api.owner import Watcher
from fanfold.api.reporting import Reporter, run_in_foreground
from fanfold.api.results import R, T
from fanfold.api.view import Home
from fanfold.engine import Settings
from fanfold.errors import DataError, UsageError
from fanfold.formats import Definition, load
from fanfold.formats.definition import WithSetup
from fanfold.formats.implementations import references
from fanfold.journal import Catalogue
from fanfold.plan.options import ResumeOptions, RetryOptions, StartOptions

FilePath = str | os.PathLike[str]
OfItem = Callable[[Any], Any] | None
Implementations = Mapping[str, str | Callable[[dict[str, Any]], Any]]  # by task type; text is FILE:FUNCTION


def prepare(
    path: FilePath,
    *,
    flows: FilePath | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    trust_data: Sequence[str] = (),
    implement: Implementations | None = None,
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
        implement=references(implement or {}),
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


@takes(StartOptions)
def run(
    path: FilePath | Job,
    inputs: Mapping[str, Any] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    flows: FilePath | None = None,
    format: str | None = None,
    options: Mapping[str, Any] | None = None,
    trust_data: Sequence[str] = (),
    implement: Implementations | None = None,
    home: Home = None,
    watcher: Watcher | None = None,
    **given: Unpack[StartOptions],
) -> Run:
    """Run a workflow file to its end. A run that fails is returned like any other: look at its `state`."""
    job = (
        path
        if isinstance(path, Job)
        else prepare(
            path, flows=flows, format=format, options=options, trust_data=trust_data, implement=implement, home=home
        )
    )
    job = replace(with_inputs(job, inputs or {}), settings=settings("start", **given), labels=labels or {})
    owner = launch(job, resume=given.get("resume", False), fresh=given.get("fresh", False), home=home)
    return Run.of(owner.run_to_end(watcher))


@takes(ResumeOptions)
def resume(
    run: Run[T, R] | str | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    setup: Callable[[], Any] | None = None,
    key: OfItem = None,
    per: OfItem = None,
    skip: OfItem = None,
    implement: Implementations | None = None,
    progress: bool = True,
    home: Home = None,
    watcher: Watcher | None = None,
    **given: Unpack[ResumeOptions],
) -> Run[T, R]:
    """Continue an interrupted or cancelled run."""
    how = settings("resume", **given)
    again = _with(find(run, home, how.state_store), function, setup, {"key": key, "per": per, "skip": skip})
    return _go_on(again, how, implement, watcher, progress)


@takes(RetryOptions)
def retry(
    run: Run[T, R] | str | None = None,
    *,
    function: Callable[[Any], Any] | None = None,
    setup: Callable[[], Any] | None = None,
    key: OfItem = None,
    per: OfItem = None,
    skip: OfItem = None,
    implement: Implementations | None = None,
    progress: bool = True,
    home: Home = None,
    watcher: Watcher | None = None,
    **given: Unpack[RetryOptions],
) -> Run[T, R]:
    """Run again what did not succeed, in the same run. The workflow is reloaded from disk."""
    how = settings("retry", **given)
    again = _with(find(run, home, how.state_store), function, setup, {"key": key, "per": per, "skip": skip})
    return _go_on(again, how, implement, watcher, progress)


def _go_on(run: Run, how: Settings, implement: Implementations | None, watcher: Watcher | None, progress: bool) -> Run:
    owner = resume_run(run, how, implement=references(implement or {}))
    if watcher or not ((job := run.definition().job) and job.from_python):
        owner.run_to_end(watcher)
    else:
        run_in_foreground(owner, run, Reporter() if progress else None)
    return run


def _with(run: Run, function: Any, setup: Any, options: Mapping[str, OfItem]) -> Run:
    """What is not given is what the run has, as it is defined by now."""
    from fanfold.tasks.python.loading import newest

    its = run.function if isinstance(run.function, WithSetup) else WithSetup(run.function, None)
    function, setup = function or newest(its.function), setup or newest(its.setup)
    given = {name: newest(each) for name, each in its.options.items()} | {name: f for name, f in options.items() if f}
    again: Run = Run(run.catalogue, run.id, WithSetup(function, setup, given) if setup or given else function)
    again.ordered, again.source_index = run.ordered, run.source_index
    return again
