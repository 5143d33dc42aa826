"""What a run needs to be the same when it is resumed: its folder, its environment and its secrets."""

import os
from collections.abc import Iterable
from hashlib import sha256

from fanfold.api.view import RunView
from fanfold.errors import DataError, UsageError
from fanfold.formats import Definition, load
from fanfold.formats.environment import credential_variables, credentials_in, lasting_value, variables_named
from fanfold.journal import Journal, Vault
from fanfold.plan import Each, Plan, Task, all_steps
from fanfold.plan.outline import nodes_in

_NEED_NO_FOLDER = ("http", "llm")


def find_project(journal: Journal, definition: Definition) -> str:
    """Where the project's folder is now. `definition` is as of where it was last seen."""
    if os.path.isdir(definition.folder):
        return definition.folder
    here = os.getcwd()
    known = definition.entry or (definition.job.source.get("file") if definition.job else None)
    was_renamed = os.stat(here).st_ino == journal.metadata.project.get("inode")
    if was_renamed or (
        known and os.path.isfile(os.path.relpath(os.path.join(definition.folder, known), definition.folder))
    ):
        return here
    return definition.folder


def obstacle(run: RunView, *, reloads: bool) -> str | None:
    """Why this process could not take the run up, as far as that can be told without importing the run's code."""
    definition = run.definition()
    if (
        definition.job
        and definition.job.from_python
        and not (run.function or definition.job.step["python"]["function"])
    ):
        return "it calls a function that exists only in the Python program that started it."
    with run.reader() as reader:
        variables, secrets = reader.metadata.variables, reader.metadata.secrets_read
    now = {name: _digest(run.id, lasting_value(name)) for name in variables}
    if gone := [name for name in variables if variables[name] and name not in os.environ]:
        return f"it uses {_listed(gone)}, and that is not set here."
    if not reloads and (changed := [name for name in variables if now[name] != variables[name]]):
        return f"{_listed(changed)} is not as it was when the run began."
    vault = Vault(run.folder.secrets())
    if definition.format != "native" and not definition.implement:  # it may have places of its own for secrets
        vault.elsewhere = lambda name: load(definition).find_secret(name)
    try:
        for name in secrets:
            vault.read(name)
    except (DataError, UsageError) as error:
        return str(error)
    return None


def check_project(journal: Journal, folder: str, plan: Plan) -> None:
    if os.path.isdir(folder):
        return
    saves = any(isinstance(step.action, Each) and step.action.save for step in all_steps(plan))
    tasks = {node["task"] for node in nodes_in(journal.metadata.outline) if node["kind"] == "task"}
    if saves or tasks.difference(_NEED_NO_FOLDER):
        raise UsageError(f"the run's folder {folder} is gone, so nothing was run. Give the command in its new place.")


def check_files(journal: Journal) -> None:
    for name in journal.metadata.needed_files:
        if not journal.path.with_name(name).exists():
            raise UsageError(
                f"nothing was run, since the run's steps have filled the database {name}, and that is on another "
                "machine's disk. Go on there, or start again from the first item with --fresh."
            )


def named_variables(definition: Definition, plan: Plan) -> set[str]:
    of_tasks = (name for step in all_steps(plan) if isinstance(step.action, Task) for name in step.action.variables)
    return set(variables_named(definition.written()).union(of_tasks))


def keep_variables(journal: Journal, definition: Definition, plan: Plan, *, accepts_new: bool) -> list[str]:
    """Refuses an environment that differs from the run's. Gives the variables whose new values are accepted."""
    before, salt = journal.metadata.variables, journal.path.parent.name
    names = {*named_variables(definition, plan), *journal.metadata.called_variables}
    now = {name: _digest(salt, lasting_value(name)) for name in sorted(names)}
    if accepts_new:
        gone = [name for name in now if before.get(name) and not now[name]]
    else:
        gone = [name for name in before if before[name] and name not in os.environ]
    if gone:
        raise UsageError(
            f"nothing was run, since the run uses {_listed(gone)}, and that is not set here. Set it again."
        )
    changed = sorted(name for name in now if now[name] != before.get(name, now[name]))
    if changed and not accepts_new:
        raise UsageError(
            f"nothing was run, since {_listed(changed)} is not as it was when the run began. "
            "Set it as before, or accept the change for the unfinished items with: fanfold resume --update"
        )
    journal.vault.inherit(credentials_in({*now, *credential_variables()}))
    journal.metadata.variables = now
    return changed


def keep_called_variables(journal: Journal, names: Iterable[str]) -> None:
    """Those of a task that a function calls, which its plan does not show."""
    metadata, salt = journal.metadata, journal.path.parent.name
    if new := [name for name in names if name not in metadata.called_variables]:
        metadata.called_variables = [*metadata.called_variables, *new]
        metadata.variables = metadata.variables | {name: _digest(salt, lasting_value(name)) for name in new}


def check_secrets(journal: Journal, definition: Definition, *, reloaded: bool) -> None:
    """Those that it has used, unless an edit has taken them out."""
    for name in journal.metadata.secrets_read:
        if not reloaded or any(name.rpartition(".")[2].lower() in text.lower() for text in definition.written()):
            try:
                journal.vault.read(name)
            except DataError as error:
                raise UsageError(f"nothing was run, since {error}") from None


def check_needed_secrets(plan: Plan, vault: Vault) -> None:
    def is_set(name: str) -> bool:
        try:
            return bool(vault.read(name))
        except DataError:
            return False

    if missing := [message for names, message in plan.needed_secrets.items() if not any(map(is_set, names))]:
        raise UsageError("\n".join(["nothing was run, since a secret is missing.", *missing]))


def _digest(salt: str, value: str | None) -> str | None:
    return None if value is None else sha256(os.fsencode(salt + value)).hexdigest()[:16]


def _listed(names: list[str]) -> str:
    return f"the environment variable{'s' * (len(names) > 1)} {', '.join(sorted(names))}"
