"""The run's side of `templates.Host`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fanfold.engine.execution import Execution
from fanfold.journal import SHORTEST_SECRET, Vault

FILES_NOTED = 50_000  # so that memory stays flat


class Host:
    __slots__ = ("_run", "folder")

    def __init__(self, run: Execution, folder: Path) -> None:
        self._run = run
        self.folder = folder

    @property
    def run_id(self) -> str:
        return self._run.folder.id

    @property
    def run_folder(self) -> Path:
        return self._run.folder.path

    @property
    def started(self) -> float:
        return float(self._cached("about")["started"])

    @property
    def given_labels(self) -> Mapping[str, str]:
        return dict(self._cached("about")["labels"])

    def secret(self, name: str) -> str:
        run, secret = self._run, self._run.journal.vault.read(name)
        if name not in run.secrets_read:
            run.secrets_read.append(name)
            run.journal.metadata.secrets_read = run.secrets_read
            if len(secret) < SHORTEST_SECRET:
                run.journal.log("warning", "", None, f"the secret {name!r} is too short to be masked.")
        return secret

    def hide(self, secret: str) -> None:
        vault = self._run.journal.vault
        if secret not in vault.given.values():
            vault.give({f"given.{len(vault.given)}": secret})
            self._run.folder.keep_secrets(vault.given)

    def note_read(self, path: Path) -> None:
        run, real = self._run, os.path.realpath(path)
        if len(run.files_opened) < FILES_NOTED or real in run.files_to_save:
            run.files_opened.add(real)

    def observed(self) -> None:
        self._run.journal.needs_commit = True
        self._run.observations += 1

    def recall(self, key: str, default: Any = None) -> Any:
        self.observed()
        return default if (value := self._cached(f"memory:{key}")) is None else value

    def keep(self, key: str, value: Any) -> None:
        self._set(f"memory:{key}", value)

    def keep_files(self, folder: Path) -> None:
        self._run.journal.keep_files(folder)

    def keep_changes(self, folder: Path) -> None:
        if replica := self._run.journal.replica:
            replica.keep_changes(folder)

    def label(self, labels: Mapping[str, str], step: str = "") -> None:
        known = self._cached("labels") or {}
        self._set("labels", known | {step: {**known.get(step, {}), **labels}})

    def _cached(self, name: str) -> Any:
        if name not in self._run.memory:
            self._run.memory[name] = self._run.journal.metadata.read(name)
        return self._run.memory[name]

    def _set(self, name: str, value: Any) -> None:
        self._run.journal.metadata.write(name, value)
        self._run.memory[name] = value


class OutsideHost:
    """For an expression that is no part of a run's steps."""

    def __init__(self, vault: Vault) -> None:
        self.folder = Path.cwd()
        self.secret = vault.read

    def note_read(self, path: Path) -> None:
        """Nothing is saved here."""

    def observed(self) -> None:
        """Nothing is recorded here."""
