"""Fanfold's own workflow files."""

from pathlib import Path

from fanfold.formats.definition import Definition
from fanfold.formats.native.workflow import Project
from fanfold.plan import Plan


def recognises(text: str, path: Path) -> bool:
    return True  # it is asked last, and its messages say what a workflow looks like


def load(definition: Definition) -> Plan:
    return Project(definition).plan()
