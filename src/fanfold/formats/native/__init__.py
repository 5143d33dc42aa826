"""Fanfold's own workflow files, and jobs that are given as arguments."""

from fanfold.formats.definition import Definition
from fanfold.formats.native.arguments import lower_job
from fanfold.formats.native.project import Project
from fanfold.formats.native.workflow import lower_called, lower_project
from fanfold.plan import Plan


def load(definition: Definition) -> Plan:
    project = Project(definition, lower_called)
    return lower_job(definition.job, project) if definition.job else lower_project(project)
