"""What templates need from the run around them."""

from pathlib import Path
from typing import Protocol

HOST = "<host>"  # a key of the scope that is no valid name, so no template can read it


class Host(Protocol):
    @property
    def folder(self) -> Path:
        """Where relative paths start."""

    def secret(self, name: str) -> str:
        """The secret's value, or a DataError."""

    def observed(self) -> None:
        """Note that a value came from the clock, randomness, the environment or a file."""
