"""Becoming the owner of a run: of a new one, or of one that is taken up again."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec

from fanfold.api.home import Home
from fanfold.api.lone import load_calling
from fanfold.api.owner import Owner
from fanfold.api.view import Run
from fanfold.engine import Settings, Supervisor
from fanfold.errors import BusyError, DataError, UsageError
from fanfold.formats import Definition
from fanfold.journal import Catalogue, Journal, Vault
from fanfold.plan import Plan
from fanfold.plan.outline import outline
from fanfold.tasks import wait_for_orphans
from fanfold.values import to_json

_NEVER = 1e7  # seconds since a new run was last active


@dataclass(frozen=True, kw_only=True)
class Job:
    """A run that is about to start."""

    definition: Definition
    plan: Plan  # loaded from that definition
    inputs: Mapping[str, Any] = field(default_factory=dict)  # as `Plan.admit` gives them
    identity: Any = None  # with the inputs, equal for "the same job"; None if it is like no other
    settings: Settings = field(default_factory=Settings)
    labels: Mapping[str, str] = field(default_factory=dict)
    trigger: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)  # credentials among the inputs or in the trigger
    served: bool = False  # a server resumes these when it starts
    # Moves what lives nowhere else into the run's folder or journal. Gives the inputs and the trigger to keep.
    stage: Callable[[Journal], tuple[Mapping[str, Any], Mapping[str, Any]]] | None = None
    function: Callable[[Any], Any] | None = None

    def all_secrets(self) -> dict[str, str]:
        named = (name for name in self.plan.secret_inputs if self.inputs.get(name))
        return {
            **self.plan.secrets,
            **self.secrets,
            **{f"input.{name}": str(self.inputs[name]).strip() for name in named},
        }

    @cached_property
    def bound(self) -> Mapping[str, Any]:
        """The inputs with their types and defaults, unless some have yet to be staged."""
        return self.inputs if self.stage else _bind(self.plan, self.inputs)

    def fingerprint(self) -> str:
        """Credentials are left out: a job is the same after a token has changed."""
        if not self.identity:
            return os.urandom(16).hex()
        given = sorted((name, self.bound.get(name, value)) for name, value in self.inputs.items())
        alike = to_json([self.identity, self.definition.options, self.settings.sample, given]).decode()
        return sha256(Vault(self.all_secrets()).mask(alike).encode()).hexdigest()


def launch(job: Job, *, resume: bool = False, fresh: bool = False, home: Home = None) -> Owner:
    if resume and fresh:
        raise UsageError("--resume and --fresh exclude each other.")
    inputs, identity, catalogue = job.bound, job.fingerprint(), Catalogue(home)
    if job.identity and (earlier := _interrupted(catalogue, identity)) and not fresh:
        if not resume:
            raise UsageError(
                f"run {earlier} of this same job was interrupted, so nothing was started. "
                "Add --resume to continue it, or --fresh to start again from the first item."
            )
        return take_up(Run(catalogue, earlier, job.function), job.settings, job=job)

    with ExitStack() as holding:
        settings = _connected(job.settings, holding)
        run = Run(catalogue, catalogue.new_folder().id, job.function)
        holding.enter_context(run.folder.owned())
        try:
            journal = holding.enter_context(Journal(run.folder.database, Vault(job.all_secrets())))
            journal.vault.elsewhere = job.plan.find_secret
            given, trigger = job.stage(journal) if job.stage else (job.inputs, job.trigger)
            about = {"workflow": job.plan.entry.id, "started": time.time(), "served": job.served, "labels": job.labels}
            about["source"] = job.definition.document and job.definition.document["description"]
            for name, value in {
                "about": about,
                "trigger": trigger,
                "labels": {"": {**job.plan.labels, **job.labels}},
            }.items():
                journal.set_fact(name, value)
            supervisor = Supervisor(job.plan, run.folder, journal, settings, _NEVER)
            _record(run, journal, job.definition, job.plan, given, _bind(job.plan, given) if job.stage else inputs)
            with catalogue.exclusively():
                if job.identity:
                    _interrupted(catalogue, identity)
                catalogue.add(run.id, job.plan.entry.id, identity)
        except BaseException:
            run.folder.remove()
            raise
        return Owner(run, holding.pop_all(), supervisor)


def take_up(run: Run, settings: Settings, *, job: Job | None = None) -> Owner:
    """`job` is the command that was given again. Its credentials, and its arguments if it has no file, are newer."""
    run.status()  # refuses a run that is gone, or of a newer format
    with ExitStack() as holding:
        holding.enter_context(run.folder.owned())
        idle_seconds = run.folder.idle_seconds()
        wait_for_orphans(run.folder.path)
        journal = holding.enter_context(Journal(run.folder.database, Vault(run.folder.secrets())))
        end = journal.fact("end") or {}
        if end.get("state") in ("success", "warning", "failed") and not settings.retry:
            return Owner(run, holding.pop_all(), None)
        if end.get("state") == "success" and not (
            settings.where or settings.cause is not None or (settings.downstream and end["stale"])
        ):
            return Owner(run, holding.pop_all(), None)
        today = settings.retry or settings.update
        # Today's file brings its own credentials, and the stored ones are gone if the run has succeeded.
        stored = journal.fact("definition") if not (today and run.entry_file()) else run.definition()
        definition = msgspec.convert(stored, Definition)
        definition.document = job.definition.document if job else definition.document
        definition = definition.as_of_today() if today else definition
        plan = load_calling(definition, run.function)
        journal.vault.give({**plan.secrets, **(job.all_secrets() if job else {})})
        journal.vault.elsewhere = plan.find_secret
        for name in () if today else journal.fact("secrets_read", []):
            try:
                journal.vault.read(name)
            except DataError as error:
                raise UsageError(f"the run is not resumed, since {error}") from None
        supervisor = Supervisor(plan, run.folder, journal, _connected(settings, holding), idle_seconds)
        given = journal.fact("given")
        _record(run, journal, definition, plan, given, _bind(plan, given) if today else journal.fact("inputs"))
        run.catalogue.update(run.id, None)
        return Owner(run, holding.pop_all(), supervisor)


def _connected(settings: Settings, holding: ExitStack) -> Settings:
    if not settings.cluster:
        return settings
    from fanfold.executors.dask import connect

    return msgspec.structs.replace(settings, cluster=holding.enter_context(connect(settings.cluster)))


def _interrupted(catalogue: Catalogue, identity: str) -> str | None:
    entry = catalogue.newest_like(identity)
    if entry is None or entry.summary or not catalogue.folder(entry.id).database.exists():
        return None
    if (state := Run(catalogue, entry.id).state) == "running":
        raise BusyError(
            f"run {entry.id} of this same job is still going. Wait for it, or end it: fanfold cancel {entry.id}"
        )
    return entry.id if state == "interrupted" else None


def _bind(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return plan.entry.bind(given)
    except DataError as error:
        raise UsageError(str(error)) from None


def _record(run: Run, journal: Journal, definition: Definition, plan: Plan, given: Any, inputs: Any) -> None:
    try:
        journal.set_fact("inputs", inputs)
        journal.set_fact("given", given)
    except DataError as error:
        raise UsageError(f"inputs: {error}") from None
    journal.set_fact("definition", msgspec.structs.asdict(definition))
    journal.set_fact("outline", outline(plan))
    versions = journal.fact("versions", [])
    if (version := sha256(to_json([definition.texts, definition.document])).hexdigest()[:12]) not in versions[-1:]:
        journal.set_fact("versions", versions := [*versions, version])
    journal.version = len(versions)
    run.folder.keep_secrets(journal.vault.given)
    journal.commit()
