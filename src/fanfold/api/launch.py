"""Becoming the owner of a run: of a new one, or of one that is resumed."""

import dataclasses
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from fanfold.api.batches import check_reload, refuse_to_abandon
from fanfold.api.continuity import (
    check_files,
    check_needed_secrets,
    check_project,
    check_secrets,
    find_project,
    keep_variables,
)
from fanfold.api.lookalikes import interrupted_lookalike
from fanfold.api.owner import Owner
from fanfold.api.ownership import Ownership
from fanfold.api.sequels import has_reuse, latest_sample, needs_its_keys, reads_on
from fanfold.api.view import Home, RunView
from fanfold.engine import Settings, Supervisor, save_again_if_lost
from fanfold.errors import BusyError, DataError, JournalError, UsageError
from fanfold.executors.selection import check_sendable, open_executor
from fanfold.formats import Definition, load
from fanfold.formats.credentials import input_credentials
from fanfold.formats.definition import WithSetup
from fanfold.journal import Catalogue, Journal, Vault
from fanfold.journal.metadata import About, Ending
from fanfold.journal.paths import describe_project
from fanfold.journal.vault import MASK
from fanfold.plan import Plan, all_steps
from fanfold.plan.identity import keep_ids
from fanfold.plan.outline import outline
from fanfold.tasks.base import Executor
from fanfold.values import to_json

if TYPE_CHECKING:
    from fanfold.replication.runs import StoredJob

_NEVER = 1e7  # seconds since a new run was last active


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)  # each method takes long to define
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
        return {**self.plan.secrets, **self.secrets, **_input_secrets(self.plan, self.inputs)}

    @cached_property
    def bound(self) -> Mapping[str, Any]:
        """The inputs with their types and defaults, unless some have yet to be staged."""
        return self.inputs if self.stage else _bind(self.plan, self.inputs)

    def fingerprints(self, home: Path) -> list[str]:
        """The first is stored, and stays the same when a project moves with its home. The others find older runs.

        Credentials are left out of it: a job is the same after a token has changed.
        """
        if not self.identity:
            return [os.urandom(16).hex()]
        alike, folder, texts = self._alike(), self.definition.folder, []
        for text in dict.fromkeys([Vault(self.all_secrets()).mask(alike), Vault().mask(alike)]):
            texts += [text.replace(to_json(folder).decode()[1:-1], ".")] if home.is_relative_to(folder) else []
            texts.append(text)
        found = [sha256(text.encode()).hexdigest() for text in texts]
        if not (sample := self.settings.sample):
            return found
        whole = dataclasses.replace(self, settings=replace(self.settings, sample=None))
        return [Catalogue.sample_identity(whole.fingerprints(home)[0], sample), *found]

    def fingerprint_anywhere(self) -> str:
        """For a state store. On another machine, both the project and the home may be elsewhere."""
        if not self.identity:
            return os.urandom(16).hex()
        folder = re.escape(to_json(self.definition.folder).decode()[1:-1])  # but not where it is part of a URL
        text = re.sub(rf"(?<![\w./-]){folder}(?![\w.-])", ".", Vault(self.all_secrets()).mask(self._alike()))
        return sha256(text.encode()).hexdigest()

    def _alike(self) -> str:
        given = sorted((name, self.bound.get(name, value)) for name, value in self.inputs.items())
        return to_json([self.identity, self.definition.options, self.settings.sample, given]).decode()


def launch(job: Job, *, resume: bool = False, fresh: bool = False, home: Home = None) -> Owner:
    if resume and fresh:
        raise UsageError("--resume and --fresh exclude each other.")
    job = dataclasses.replace(job, settings=replace(job.settings, has_input=True))
    inputs, catalogue = job.bound, Catalogue(home)
    fingerprints = job.fingerprints(catalogue.home)
    stored = _stored_job(job)
    if stored and stored.latest:
        if owner := _stored_run(job, stored, catalogue, resume=resume, fresh=fresh):
            return owner
    elif job.identity and (earlier := _interrupted(catalogue, fingerprints)):
        if fresh:
            refuse_to_abandon(RunView(catalogue, earlier).status(), "nothing was started")
        elif stored:
            raise UsageError(
                f"run {earlier} of this same job was interrupted, and is not in that state store. "
                "Continue it without --state-store, or add --fresh to start again from the first item."
            )
        elif not resume:
            raise _was_interrupted(earlier, job)
        else:
            interrupted = RunView(catalogue, earlier, job.function)
            settings = replace(job.settings, action="resume", update=reads_on(job.plan, job.settings, interrupted))
            return resume_run(interrupted, settings, job=job)
    elif not fresh and _heeds_samples(job, resume=resume) and (earlier := latest_sample(catalogue, fingerprints)):
        if not resume:
            raise _was_sampled(earlier, job)
        catalogue.identify(earlier, fingerprints[0])
        sample = RunView(catalogue, earlier, job.function)
        return resume_run(sample, replace(job.settings, action="resume", update=True), job=job)
    elif resume and (earlier := _latest(catalogue, fingerprints)):
        ended = RunView(catalogue, earlier, job.function)
        status = ended.status()
        # A new run would repeat the start of its input.
        is_unread = any(fanout["reading"] for fanout in status["fanouts"]) or reads_on(job.plan, job.settings, ended)
        if is_unread or (status["state"] in ("failed", "cancelled") and needs_its_keys(job.plan)):
            return resume_run(ended, replace(job.settings, action="resume", update=is_unread), job=job)
    if job.identity and not (fresh or stored or job.settings.sample or _latest(catalogue, fingerprints)):
        _refuse_lookalike(catalogue, job, resume=resume)

    with ExitStack() as holding:
        executor = holding.enter_context(_executor(job.settings, job.definition, job.function))
        run = RunView(catalogue, catalogue.new_folder().id, job.function)
        holding.enter_context(run.folder.owned())
        try:
            replica = stored and holding.enter_context(stored.new_run(run.folder, job.plan.entry.id))
            journal = holding.enter_context(Journal(run.folder.database, Vault(job.all_secrets())))
            journal.vault.elsewhere = job.plan.find_secret
            check_needed_secrets(job.plan, journal.vault)
            journal.set_project(describe_project(job.definition.folder, catalogue.home))
            metadata = journal.metadata
            given, trigger = job.stage(journal) if job.stage else (job.inputs, job.trigger)
            if replica:
                replica.follow(journal)
                for staged in filter(Path.exists, (run.folder.files, run.folder.path / "input")):
                    replica.keep_files(staged)
            metadata.trigger = dict(trigger)
            if job.settings.sample and _can_follow_a_sample(job):
                metadata.sample_resumable = True
            metadata.labels = {"": {**job.plan.labels, **job.labels}}
            metadata.about = About(
                workflow=job.plan.entry.id,
                started=time.time(),
                served=job.served,
                trigger=trigger.get("id"),
                labels=dict(job.labels),
                source=job.definition.job.description if job.definition.job else None,
            )
            plan, metadata.known_steps = keep_ids(job.plan, {})
            keep_variables(journal, job.definition, plan, accepts_new=True)
            supervisor = Supervisor(plan, run.folder, journal, job.settings, executor, _NEVER, [])
            _record(run, journal, job.definition, plan, given, _bind(plan, given) if job.stage else inputs)
            with catalogue.exclusively():
                if job.identity:
                    _interrupted(catalogue, fingerprints)
                if stored:
                    stored.add(run.folder, plan.entry.id)
                catalogue.add(run.id, plan.entry.id, fingerprints[0])
        except BaseException:
            run.folder.remove()
            raise
        return Owner(run, holding.pop_all(), journal, supervisor)


def _can_follow_a_sample(job: Job) -> bool:
    """A name implies resuming, and so would keep a sample's work unasked."""
    is_named = job.function and job.definition.job and job.definition.job.name
    return bool(job.identity) and not (job.stage or job.settings.state_store or is_named)


def _heeds_samples(job: Job, *, resume: bool) -> bool:
    """Only the user knows whether a sample's work stands: it may have had a test key, or its files may be gone."""
    return not job.settings.sample and _can_follow_a_sample(job) and (resume or needs_its_keys(job.plan))


def _choices(job: Job) -> tuple[str, str]:
    return ("resume=True", "fresh=True") if job.function else ("--resume", "--fresh")


def _was_sampled(run: str, job: Job) -> UsageError:
    resume, fresh = _choices(job)
    return UsageError(
        f"run {run} was a sample of this job, and a new run would repeat its effects with new idempotency keys, "
        f"so nothing was started. Add {resume} to keep its work and run the rest, or {fresh} to run all items."
    )


def _was_interrupted(run: str, job: Job) -> UsageError:
    resume, fresh = _choices(job)
    return UsageError(
        f"run {run} of this same job was interrupted, so nothing was started. "
        f"Add {resume} to continue it, or {fresh} to start again from the first item."
    )


def _refuse_lookalike(catalogue: Catalogue, job: Job, *, resume: bool) -> None:
    if run := interrupted_lookalike(catalogue, job.definition, Vault(job.all_secrets()), resume=resume):
        go_on = f"fanfold.resume({run.id!r}, function=...)" if job.function else f"fanfold resume {run.id}"
        raise UsageError(
            f"run {run.id} was interrupted after {run.counts.success:,} items of this source had succeeded. This job "
            f"is written differently and would run them again, so nothing was started. Continue that run as it was "
            f"written with `{go_on}`, or give {_choices(job)[1]} to start from the first item."
        )


def _stored_job(job: Job) -> "StoredJob | None":
    if not job.settings.state_store:
        return None
    from fanfold.replication.runs import StoredJob

    return StoredJob(job.settings.state_store, job.fingerprint_anywhere())


def _stored_run(job: Job, stored: "StoredJob", catalogue: Catalogue, *, resume: bool, fresh: bool) -> Owner | None:
    """The job's latest run, unless a new one is to start. Its owner is fenced either way."""
    run = RunView(catalogue, stored.latest_folder(catalogue).id, job.function)
    with ExitStack() as holding:
        ownership = Ownership(run.folder, holding)
        status = run.status(live=False)
        is_interrupted = status["state"] == "interrupted"
        if is_interrupted and not (resume or fresh):
            raise _was_interrupted(run.id, job)
        if is_interrupted and fresh:
            refuse_to_abandon(status, "nothing was started")
        is_unread = status["state"] == "failed" and any(fanout["reading"] for fanout in status["fanouts"])
        is_unread = is_unread or reads_on(job.plan, job.settings, run)
        if resume and (is_interrupted or is_unread):
            return _continue(run, ownership, replace(job.settings, action="resume", update=is_unread), job, {})
        # A scheduler restarts a job that has failed. One with `reuse` is meant to be run again and again.
        if resume and not (status["refused"] or has_reuse(job.plan)):
            journal = ownership.journal()
            journal.set_project(describe_project(job.definition.folder, catalogue.home, journal.metadata.project))
            journal.commit()
            if job.definition.job:
                save_again_if_lost(journal, exact=bool(job.definition.job.options.get("exact")))
            return Owner(run, holding.pop_all(), journal, None)
    return None


def resume_run(run: RunView, settings: Settings, *, job: Job | None = None, implement: Mapping[str, str] = {}) -> Owner:
    """`job` is the command that was given again. Its credentials, and its arguments if it has no file, are newer."""
    if not run.folder.origin():
        run.status()  # refuses a run that is gone, or of a newer format
    with ExitStack() as holding:
        return _continue(run, Ownership(run.folder, holding), settings, job, implement)


def _continue(
    run: RunView, ownership: Ownership, settings: Settings, job: Job | None, implement: Mapping[str, str]
) -> Owner:
    holding, idle_seconds = ownership.holding, ownership.idle_seconds
    journal = ownership.journal(job.all_secrets() if job else {})
    if not _has_work(journal.metadata.end, settings):
        if job and job.all_secrets():  # for the retry, which has no other way to get them
            journal.vault.give(job.all_secrets())
            run.folder.keep_secrets(journal.vault.given)
        return Owner(run, holding.pop_all(), journal, None)
    earlier_steps = journal.metadata.known_steps
    definition, plan = _load(run, journal, settings, job, job.definition.implement if job else implement)
    check_reload(run.id, journal, earlier_steps, settings)
    journal.vault.give({**plan.secrets, **(job.all_secrets() if job else {})})
    journal.vault.elsewhere = plan.find_secret
    check_project(journal, definition.folder, plan)
    if settings.action != "cancel":
        check_files(journal)
        check_needed_secrets(plan, journal.vault)
    check_secrets(journal, definition, reloaded=settings.reloads)
    changed = keep_variables(journal, definition, plan, accepts_new=settings.reloads or job is not None)
    executor = holding.enter_context(_executor(settings, definition, run.function))
    supervisor = Supervisor(plan, run.folder, journal, settings, executor, idle_seconds, changed)
    given = journal.metadata.given
    _record(run, journal, definition, plan, given, _bind(plan, given) if settings.reloads else journal.metadata.inputs)
    run.catalogue.update(run.id, None)
    return Owner(run, holding.pop_all(), journal, supervisor)


def _has_work(end: Ending | None, settings: Settings) -> bool:
    if end is None or (end["state"] == "cancelled" and settings.action != "cancel"):
        return True
    if settings.action != "retry":
        return settings.update and settings.has_input  # a stream is given its input again, or a sample is completed
    settles_stale = bool(end.get("stale")) and (settings.downstream or settings.keep_stale)
    return end["state"] != "success" or settings.chooses or settles_stale


def _load(
    run: RunView, journal: Journal, settings: Settings, job: Job | None, implement: Mapping[str, str]
) -> tuple[Definition, Plan]:
    """The run's workflow where its project is now, with the ids that its steps have had."""
    metadata = journal.metadata
    stored = run.definition()  # with its credentials masked
    try:
        stored = msgspec.convert(metadata.definition, Definition).moved(stored.folder)
    except JournalError:  # the credentials in it are gone once the run has succeeded, but a file brings its own
        if not (settings.reloads and stored.entry) or MASK in repr(stored.options):
            raise
    stored = stored.moved(job.definition.folder if job and journal.replica else find_project(journal, stored))
    if os.path.isdir(stored.folder):
        journal.set_project(describe_project(stored.folder, run.catalogue.home, metadata.project))
    if job and job.definition.job and stored.job and stored.job.items not in (None, job.definition.job.items):
        raise UsageError(
            f"run {run.id} of this job has other items, and has not ended, so nothing was started. Add fresh=True to "
            f"start on these, or go on with its own: fanfold.resume({run.id!r}, function=...)"
        )
    if metadata.migrated:
        _learn_steps(journal, stored, run.function)
    definition = replace(stored, job=job.definition.job, options=job.definition.options) if job else stored
    definition = replace(definition, implement={**definition.implement, **implement})
    definition = _corrected(definition, settings).reloaded() if settings.reloads else definition
    plan, metadata.known_steps = keep_ids(load(definition, run.function), metadata.known_steps)
    return definition, plan


def _corrected(definition: Definition, settings: Settings) -> Definition:
    """A job has no file to edit, and starting it anew would repeat its effects."""
    given = {name: value for name in ("result", "succeeds_when") if (value := getattr(settings, name))}
    if not given:
        return definition
    if not definition.job:
        raise UsageError(f"--result and --succeeds-when are for a run of `each`. Edit {definition.entry} instead.")
    return replace(definition, job=replace(definition.job, options=definition.job.options | given))


def _learn_steps(journal: Journal, stored: Definition, function: Callable[[Any], Any] | None) -> None:
    """Format 1 stored no list of a run's steps, and digests of another kind. So they are worked out from its text."""
    metadata = journal.metadata
    with suppress(UsageError):  # the workflow is broken now, and a retry is about to bring the mended one
        plan, metadata.known_steps = keep_ids(load(stored, function), {})
        metadata.migrated_digests = [step.digest ^ step.version for step in all_steps(plan)]
    metadata.versions = [*metadata.versions[:-1], _version(stored)]
    metadata.migrated = False


def _version(definition: Definition) -> str:
    return sha256(to_json(definition.written())).hexdigest()[:12]


def _executor(settings: Settings, definition: Definition, function: Any) -> AbstractContextManager[Executor]:
    job = definition.job
    replaces_workers = job and job.from_python and job.step["python"].get("max_items_per_worker")
    if function and (settings.workers or settings.cluster or replaces_workers):
        check_sendable(*WithSetup.split(function))
    return open_executor(settings.workers, settings.cluster, settings.caller)


def _interrupted(catalogue: Catalogue, fingerprints: list[str]) -> str | None:
    entry = catalogue.newest_like(fingerprints)
    if entry is None or entry.summary or not catalogue.folder(entry.id).database.exists():
        return None
    if (state := RunView(catalogue, entry.id).state) == "running":
        raise BusyError(
            f"run {entry.id} of this same job is still going. Wait for it, or end it: fanfold cancel {entry.id}"
        )
    return entry.id if state == "interrupted" else None


def _latest(catalogue: Catalogue, fingerprints: list[str]) -> str | None:
    entry = catalogue.newest_like(fingerprints)
    return entry.id if entry and catalogue.folder(entry.id).database.exists() else None


def _input_secrets(plan: Plan, inputs: Mapping[str, Any]) -> dict[str, str]:
    declared = {f"input.{name}": str(inputs[name]).strip() for name in plan.secret_inputs if inputs.get(name)}
    return input_credentials(inputs) | declared


def _bind(plan: Plan, given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return plan.entry.bind(given)
    except DataError as error:
        raise UsageError(str(error)) from None


def _record(run: RunView, journal: Journal, definition: Definition, plan: Plan, given: Any, inputs: Any) -> None:
    metadata = journal.metadata
    journal.vault.give(_input_secrets(plan, inputs))  # now with the defaults
    try:
        metadata.inputs, metadata.given = inputs, given
    except DataError as error:
        raise UsageError(f"inputs: {error}") from None
    metadata.definition, metadata.outline, versions = definition.as_map(), outline(plan), metadata.versions
    if (version := _version(definition)) not in versions[-1:]:
        metadata.versions = versions = [*versions, version]
    metadata.workflow_files = list(map(journal.roots.shorten, definition.texts))
    metadata.files_named = list(map(journal.roots.shorten, plan.files_named))
    journal.version = len(versions)
    run.folder.keep_secrets(journal.vault.given)
    journal.commit()
