"""Fanfold's own workflow files, and jobs that are given as arguments."""

from fanfold.formats.definition import Definition
from fanfold.formats.native.arguments import lower_job
from fanfold.formats.native.workflow import Project
from fanfold.plan import Plan


def load(definition: Definition) -> Plan:
    project = Project(definition)
    return lower_job(definition.job, project) if definition.job else project.plan()
