"""The workflow that is run, and the session that it starts with."""

import datetime as dt
import uuid
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position
from fanfold.formats.definition import Definition
from fanfold.formats.digdag import params, session
from fanfold.formats.digdag.context import CompileContext, in_order
from fanfold.formats.digdag.frame import FRAME, Frame, merge
from fanfold.formats.digdag.project import Project, ends_with
from fanfold.formats.digdag.selection import only
from fanfold.formats.digdag.tasks import lower_task
from fanfold.formats.findings import Findings
from fanfold.formats.lowering import constant
from fanfold.plan import Plan, Schedule, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope, loaded


def load(definition: Definition) -> Plan:
    path, name = definition.path, f"+{definition.path.stem}"
    with Findings() as findings:
        project = Project(definition, findings)
        fields = project.files.workflow(path, None)
        with findings.collecting():
            zone, schedule = session.clock(fields)
        if "task" in definition.options:
            fields, name = only(fields, name, definition.options["task"])
        context = CompileContext(project=project, lower_task=lower_task, folder=path.parent).under(name)
        tasks, _ = replace(context, id="").lower(fields, name)
    met = [wanted for wanted in definition.trust_data if any(ends_with(name, wanted) for name in project.names)]
    definition.check_trusted({*met, *("+" + name.rpartition("+")[2] for name in project.names)}, "task")
    body = Step(id="", at=fields.at, action=in_order(_session(project, zone, schedule, fields.at), tasks))
    return Plan(
        entry=Workflow(id=path.stem, folder=path.parent, bind=dict, body=body, outputs=constant({})),
        admit=loaded,
        secrets=project.files.credentials | ({"--td-on": project.password} if project.password else {}),
        needed_secrets=dict(project.needed_secrets),
        find_secret=project.find_secret,
        notices=tuple(findings.notices),
        triggers=(schedule,) if schedule else (),
        needs_trust=tuple(findings.needs_trust),
        includes=tuple(project.files.included),
    )


def _session(project: Project, zone: dt.tzinfo, schedule: Schedule | None, at: Position) -> Step:
    choose = session.chooser(project.definition.options.get("session", "last"), zone, schedule)

    def decide(scope: Scope) -> list[Any]:
        scope[HOST].observed()
        due = scope["trigger"].get("date") or choose(scope[HOST].started)
        return [int(due.timestamp()), str(uuid.uuid4())]

    def begin(scope: Scope, _: Scope, state: str, decided: list[Any]) -> None:
        variables = merge(project.params, params.nested(scope["inputs"]))
        seconds, id = decided
        begun = session.session(project.definition.path.stem, seconds, id, zone, schedule)
        scope[FRAME] = Frame("", "", begun, variables, variables, {})

    return Step(id="^session", at=at, action=Value(decide), publish=begin)
