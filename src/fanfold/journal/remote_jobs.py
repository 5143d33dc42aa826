"""Work that a service does for the run, and bills, whether or not a process waits for it.

A token belongs to a step, and is lost when an edit takes the step away. These records belong to the run.
"""

from collections.abc import Collection
from typing import Any

from fanfold.journal.metadata import Outstanding, RunMetadata


class RemoteJobs:
    """The run's side of `tasks.RemoteJobs`."""

    def __init__(self, metadata: RunMetadata) -> None:
        self._metadata = metadata

    def get(self, name: str) -> Any:
        return self._metadata.read(f"remote job {name}")

    def keep(self, name: str, record: Any) -> None:
        self._metadata.write(f"remote job {name}", record)

    def outstanding(self) -> Collection[str]:
        return self._metadata.outstanding.keys()

    def open(self, name: str, label: str, steps: Collection[str]) -> None:
        self._metadata.outstanding |= {name: Outstanding(label=label, steps=sorted(steps))}

    def close(self, name: str) -> None:
        if (outstanding := self._metadata.outstanding).pop(name, None):
            self._metadata.outstanding = outstanding
