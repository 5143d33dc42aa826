"""Starting a run, and taking one up again."""

import os
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

import msgspec

from fanfold import units
from fanfold.api.home import Home, get
from fanfold.api.owner import Watcher, drive
from fanfold.api.view import Run
from fanfold.engine import Settings, Supervisor
from fanfold.errors import BusyError, DataError, UsageError
from fanfold.formats import Definition, load
from fanfold.journal import Catalogue, Journal, Vault
from fanfold.plan import Plan
from fanfold.tasks import wait_for_orphans
from fanfold.values import to_json

Rate = str | float | None
_NEVER = 1e7  # seconds since a new run was last active


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run that is about to start."""

    definition: Definition
    inputs: Mapping[str, Any]
    identity: Any  # equal for "the same workflow with the same inputs"; None if it is like no other
    settings: Settings
    stage: Callable[[Journal], Mapping[str, Any]] | None = None  # moves inputs that live nowhere else into the run
    function: Callable[[Any], Any] | None = None


def run(
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    resume: bool = False,
    fresh: bool = False,
    flows: str | os.PathLike[str] | None = None,
    format: str | None = None,
    trust_data: Sequence[str] = (),
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Run a workflow file to its end. A run that fails is returned like any other: look at its `state`.

    If the same file with the same inputs has an interrupted run, `resume` continues it and `fresh` starts anew.
    """
    definition = _definition(path, flows, format, trust_data)
    job = Job(
        definition=definition, inputs=inputs or {}, identity=definition.entry, settings=settings(concurrency, rate)
    )
    return start(job, resume=resume, fresh=fresh, home=home, watcher=watcher)


def check(
    path: str | os.PathLike[str], *, flows: str | os.PathLike[str] | None = None, format: str | None = None
) -> str:
    """Load a workflow and all that it calls, and run nothing. Gives its id, or raises WorkflowError."""
    return load(_definition(path, flows, format, ())).entry.id


def resume(
    run: Run | str | None = None,
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    function: Callable[[Any], Any] | None = None,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Continue an interrupted or cancelled run, on the items and workflows that it began with."""
    return _take_up(_with(get(run, home=home), function), settings(concurrency, rate), watcher)


def retry(
    run: Run | str | None = None,
    *,
    concurrency: int | None = None,
    rate: Rate = None,
    downstream: bool = False,
    function: Callable[[Any], Any] | None = None,
    home: Home = None,
    watcher: Watcher | None = None,
) -> Run:
    """Run again what did not succeed, in the same run, on today's workflow file and code."""
    return _take_up(_with(get(run, home=home), function), settings(concurrency, rate, downstream), watcher, retry=True)


def settings(concurrency: int | None, rate: Rate, downstream: bool = False) -> Settings:
    try:
        return Settings(
            concurrency=None if concurrency is None else units.count(concurrency),
            rate=None if rate is None else units.rate(rate),
            downstream=downstream,
        )
    except ValueError as error:
        raise UsageError(str(error)) from None


def start(job: Job, *, resume: bool, fresh: bool, home: Home, watcher: Watcher | None) -> Run:
    if resume and fresh:
        raise UsageError("--resume and --fresh exclude each other.")
    plan = load(job.definition.calling(job.function))
    try:
        given = plan.admit(job.inputs)
        plan.entry.bind(given)
    except DataError as error:
        raise UsageError(str(error)) from None
    secrets = {
        **plan.secrets,
        **{f"input.{name}": str(given[name]).strip() for name in plan.secret_inputs if name in given},
    }
    vault, catalogue = Vault(secrets), Catalogue(home)
    alike = to_json([job.identity or os.urandom(16), sorted(given.items())])
    identity = sha256(vault.mask(alike.decode()).encode()).hexdigest()
    if (earlier := _interrupted(catalogue, identity)) and not fresh:
        if not resume:
            raise UsageError(
                f"run {earlier.id} of this same job was interrupted, so nothing was started. "
                "Add --resume to continue it, or --fresh to start again from the first item."
            )
        return _take_up(_with(earlier, job.function), job.settings, watcher, secrets, job.definition.document)

    run = Run(catalogue, catalogue.new_folder().id, job.function)
    with ExitStack() as owning:
        owning.enter_context(run.folder.owned())
        journal = owning.enter_context(Journal(run.folder.database, vault))
        try:
            journal.set_fact("about", {"workflow": plan.entry.id, "started": time.time()})
            _record(run, journal, job.definition, plan, {**given, **(job.stage(journal) if job.stage else {})})
            with catalogue.exclusively():
                _interrupted(catalogue, identity)
                catalogue.add(run.id, plan.entry.id, identity)
        except BaseException:
            run.folder.remove()
            raise
        return _walk(run, Supervisor(plan, run.folder, journal, job.settings, _NEVER), owning, watcher, retry=False)


def _definition(path: Any, flows: Any, format: str | None, trust_data: Sequence[str]) -> Definition:
    entry = os.path.abspath(os.path.expanduser(path))
    flows = flows and os.path.abspath(flows)
    return Definition(folder=os.getcwd(), entry=entry, flows=flows, format=format, trust_data=list(trust_data))


def _with(run: Run, function: Callable[[Any], Any] | None) -> Run:
    return Run(run.catalogue, run.id, function) if function else run


def _interrupted(catalogue: Catalogue, identity: str) -> Run | None:
    entry = catalogue.newest_like(identity)
    if entry is None or entry.summary or not catalogue.folder(entry.id).database.exists():
        return None
    run = Run(catalogue, entry.id)
    if (state := run.state) == "running":
        raise BusyError(
            f"run {run.id} of this same job is still going. Wait for it, or end it: fanfold cancel {run.id}"
        )
    return run if state == "interrupted" else None


def _take_up(
    run: Run,
    settings: Settings,
    watcher: Watcher | None,
    secrets: Mapping[str, str] | None = None,
    document: dict[str, Any] | None = None,
    *,
    retry: bool = False,
) -> Run:
    run.status()  # refuses a run that is gone, or of a newer format
    with ExitStack() as owning:
        owning.enter_context(run.folder.owned())
        idle_seconds = run.folder.idle_seconds()
        wait_for_orphans(run.folder.path)
        journal = owning.enter_context(Journal(run.folder.database, Vault(run.folder.secrets())))
        end = journal.fact("end") or {}
        if end.get("state") in ("success", "warning", "failed") and not (
            retry and (end["state"] != "success" or end["stale"])
        ):
            if watcher:
                watcher.started(run)
            return run
        definition = msgspec.convert(journal.fact("definition"), Definition)
        definition.document = document or definition.document
        definition = definition.as_of_today() if retry else definition
        plan = load(definition.calling(run.function))
        journal.vault.give({**plan.secrets, **(secrets or {})})
        _record(run, journal, definition, plan, journal.fact("given"), None if retry else journal.fact("inputs"))
        run.catalogue.update(run.id, None)
        return _walk(run, Supervisor(plan, run.folder, journal, settings, idle_seconds), owning, watcher, retry=retry)


def _record(
    run: Run, journal: Journal, definition: Definition, plan: Plan, given: Mapping[str, Any], inputs: Any = None
) -> None:
    try:
        journal.set_fact("inputs", plan.entry.bind(given) if inputs is None else inputs)
        journal.set_fact("given", given)
    except DataError as error:
        raise UsageError(str(error)) from None
    journal.set_fact("definition", msgspec.structs.asdict(definition))
    run.folder.keep_secrets(journal.vault.given)
    journal.commit()


def _walk(run: Run, supervisor: Supervisor, owning: ExitStack, watcher: Watcher | None, *, retry: bool) -> Run:
    interruption = drive(run, supervisor, watcher, retry=retry)
    status = run.status(live=False)
    if status["state"] == "success" and not status["stale"]:
        run.folder.keep_secrets({})
    if status["state"] != "interrupted":
        run.catalogue.update(run.id, status)
    owning.close()
    if interruption and not watcher:
        signal.raise_signal(interruption)
    return run
