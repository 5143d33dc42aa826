"""Digdag's `.dig` workflows."""

from fanfold.formats.definition import Definition
from fanfold.formats.digdag.project import Project
from fanfold.plan import Plan


def load(definition: Definition) -> Plan:
    return Project(definition).plan()
