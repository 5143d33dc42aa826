"""Kestra flows. A flow lowers to a workflow, a task to a step, and ForEachItem to a fan-out of calls."""

from fanfold.formats.definition import Definition
from fanfold.plan import Plan


def load(definition: Definition) -> Plan:
    from fanfold.formats.kestra.project import Project  # `pebble` is of use without the rest

    return Project(definition).plan()
