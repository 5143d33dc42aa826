"""What loading says of workflow files: their obstacles, their notices, and the tasks that need --trust-data."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct

from fanfold.api.workflows import prepare
from fanfold.errors import UsageError
from fanfold.formats import workflow_files
from fanfold.formats.findings import Obstacle, Refused, obstacles_in


class Report(Struct, frozen=True, kw_only=True):
    file: str
    workflow: str | None = None
    obstacles: list[Obstacle] = []
    notices: list[str] = []
    needs_trust: list[str] = []
    includes: list[str] = []  # files that are parts of this one

    @property
    def valid(self) -> bool:
        return not self.obstacles

    def as_json(self) -> dict[str, Any]:
        obstacles = [
            {"file": at.file if at else self.file, "line": at and (at.line or None), "message": reason, "kind": kind}
            for at, reason, kind in self.obstacles
        ]
        return {
            "file": self.file,
            "valid": self.valid,
            "workflow": self.workflow,
            "error": "\n".join(map(str, self.obstacles)) or None,
            "obstacles": obstacles,
            "notices": self.notices,
            "trust_data": self.needs_trust,
        }


def inspect_file(file: str, **how: Any) -> Report:
    """Takes the arguments of `prepare`."""
    try:
        plan = prepare(file, **how).plan
    except Refused as error:
        notices, needs_trust = list(error.findings.notices), list(error.findings.needs_trust)
        return Report(file=file, obstacles=obstacles_in(error), notices=notices, needs_trust=needs_trust)
    except UsageError as error:
        return Report(file=file, obstacles=obstacles_in(error))
    return Report(
        file=file,
        workflow=plan.entry.id,
        notices=list(plan.notices),
        needs_trust=list(plan.needs_trust),
        includes=list(plan.includes),
    )


def inspect_folder(folder: Path, **how: Any) -> list[Report]:
    """A file that is only a part of another is no workflow."""
    reports = [inspect_file(str(file), **how) for file in workflow_files(folder)]
    parts = {path for report in reports for path in report.includes}
    return [report for report in reports if report.valid or os.path.abspath(report.file) not in parts]
