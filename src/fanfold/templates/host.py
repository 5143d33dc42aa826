"""What templates need from the run around them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from fanfold.values import Scope

HOST = "<host>"  # a key of the scope that is no valid name, so no template can read it
DRY_RUN = "<dry run>"  # likewise. It is there if nothing may be changed


class Host(Protocol):
    @property
    def folder(self) -> Path:
        """Where relative paths start."""

    def secret(self, name: str) -> str:
        """The secret's value, or a DataError."""

    @property
    def run_id(self) -> str: ...

    @property
    def run_folder(self) -> Path:
        """The run's own, which lasts as long as its records."""

    @property
    def started(self) -> float:
        """When the run first started, in seconds since the epoch."""

    @property
    def given_labels(self) -> Mapping[str, str]:
        """Those of the command, request or trigger that started the run."""

    def recall(self, key: str, default: Any = None) -> Any:
        """From the run's memory, which all items share. Use it in a step that is recorded, as with the clock."""

    def keep(self, key: str, value: Any) -> None:
        """Put a value in that memory, or with None take it out. It commits with the step that does so."""

    def keep_files(self, folder: Path) -> None:
        """One that an expression has filled within the run's folder, and that records may name."""

    def keep_changes(self, folder: Path) -> None:
        """A step has changed or removed this folder within the run's, which later steps work in. It blocks."""

    def label(self, labels: Mapping[str, str], step: str = "") -> None:
        """Add labels to the run, or to the children of one of its steps."""

    def hide(self, secret: str) -> None:
        """Treat a credential that came another way as a secret from now on."""

    def note_read(self, path: Path) -> None:
        """Results must never replace this file."""

    def observed(self) -> None:
        """Note that a value came from the clock, randomness, the environment or a file."""


def new_uuid(scope: Scope) -> str:
    scope[HOST].observed()
    return str(uuid4())
