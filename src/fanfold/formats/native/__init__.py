"""Fanfold's own workflow files."""

from fanfold.formats.definition import Definition
from fanfold.formats.native.workflow import Project
from fanfold.plan import Plan


def load(definition: Definition) -> Plan:
    return Project(definition).plan()
