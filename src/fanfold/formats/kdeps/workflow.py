"""From `workflow.yaml`, and the resources beside it, to a plan."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.errors import Failure, Position, WorkflowError, suggest
from fanfold.formats.credentials import Credentials
from fanfold.formats.definition import Definition
from fanfold.formats.document import parse
from fanfold.formats.fields import Fields, one_of
from fanfold.formats.files import shown
from fanfold.formats.findings import Findings
from fanfold.formats.kdeps import replies, request, resources, settings
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kdeps.language.variables import RUN, RunFacts, output, state_key
from fanfold.formats.kdeps.order import arrange, check_ids
from fanfold.formats.kdeps.recovery import owner
from fanfold.formats.kdeps.resources import ACTIONS, OTHER_ACTIONS, RESPONSE, Resource
from fanfold.formats.kdeps.steps import Lowering
from fanfold.formats.lowering import digest
from fanfold.plan import Expr, Plan, Sequence, Step, Value, Workflow
from fanfold.values import Scope, to_text

_REPLY = ":reply"


def load(definition: Definition) -> Plan:
    path = definition.path
    fields = Fields(parse(definition.read(path), shown(path)), Position(shown(path), 1), "a KDeps workflow")
    if fields.get("kind") == "Resource":
        raise fields.error("kind", "this is one resource. Run the workflow.yaml above its folder.")
    with Findings() as findings:
        with findings.collecting():
            resources.checked(fields, ("apiVersion", "kind", "metadata", "settings", "resources"))
        fields.parsed("apiVersion", one_of("kdeps.io/v1"))
        fields.parsed("kind", one_of("Workflow"))
        metadata = fields.map("metadata")
        with findings.collecting():
            metadata.only(("name", "version", "description", "targetActionId"))
        group = _resources(definition, fields, findings)
        paged, ids = any(each.paged for each in group), {each.id for each in resources.every(group)}
        shared = settings.read(fields.map("settings"), findings, paged=paged or fields.source.keys() == {"resources"})
        lowering = Lowering(definition, shared, ids, paged, findings)
        lowered = [lowering.lower(each) for each in group]
        target = _target(metadata, group)
        work = arrange(lowered, side_by_side=paged, target=target.id if "targetActionId" in metadata else None)
        reply = _reply(target, lowering.language(target))
    definition.check_trusted(ids, "resource")
    about = {"name": path.stem, "version": "", "description": ""}
    about |= {str(key): to_text(value) for key, value in metadata.source.items()}
    remembers = any(uses.remembers for uses in lowering.uses(group))

    def enter(scope: Scope, _: str) -> Scope:
        asked = request.describe(scope, shared.routes[0])
        facts = RunFacts(request.files(scope), scope["trigger"].get("ip") or "", shared.env, remembers)
        return {**scope, "request": asked, "input": asked["body"], "workflow": {"metadata": about}, RUN: facts}

    steps = (
        Step(id=":body", at=fields.at, action=Value(request.check_body)),
        Step(id=":resources", at=fields.at, action=work),
        Step(id=target.id + _REPLY, at=fields.at, action=Value(reply), digest=digest(target.fields.get(RESPONSE))),
    )
    effects = [
        each.fields.get(key) for each in resources.every(group) for key in (*ACTIONS, *OTHER_ACTIONS, "before", "after")
    ]
    return Plan(
        entry=Workflow(
            id=about["name"],
            folder=path.parent,
            bind=dict,
            body=Step(id="", at=fields.at, action=Sequence(steps), enter=enter),
            outputs=lambda scope: scope["steps"][target.id + _REPLY],
            failure_outputs=lambda scope: replies.failure(
                scope, owner(scope["error"]), request.describe(scope, shared.routes[0])
            ),
        ),
        admit=partial(request.admit, definition.options.get("body")),
        find_secret=os.environ.get,
        secrets=Credentials().find("settings", fields.get("settings")).find("resources", effects),
        notices=shared.notices,
        triggers=shared.routes if shared.port else (),
        serves_on=None if "body" in definition.options else shared.port,
        about={**about, "body": {"files": request.FILES}},
    )


def _resources(definition: Definition, fields: Fields, findings: Findings) -> list[Resource]:
    inline = [(each, fields.position("resources")) for each in fields.list("resources")]
    group = []
    with Findings() as unreadable:  # without all ids, what refers to one cannot be judged
        for source, at in [*inline, *_beside(definition, definition.path)]:
            with unreadable.collecting():
                group.append(resources.read(source, at, findings))
    check_ids(group)
    return group


def _beside(definition: Definition, path: Path) -> list[tuple[Any, Position]]:
    folder = path.parent / "resources"

    def search() -> list[str]:
        return sorted(str(file) for file in folder.glob("*.y*ml") if file.suffix in (".yaml", ".yml"))

    files = map(Path, definition.look_up(str(folder), search))
    return [(parse(definition.read(file), shown(file)), Position(shown(file), 1)) for file in files]


def _target(metadata: Fields, group: list[Resource]) -> Resource:
    if not group:
        raise WorkflowError(
            "there are no resources: list them under 'resources', or put them in resources/.", metadata.at
        )
    by_id = {each.id: each for each in group}
    if (id := str(metadata.get("targetActionId", group[-1].id))) not in by_id:
        raise metadata.error("targetActionId", f"there is no resource {id!r}. {suggest(id, by_id, 'ids')}")
    return by_id[id]


def _reply(target: Resource, language: Language) -> Expr:
    fields = target.fields.map(RESPONSE)
    status, headers = language.setting(fields, "statusCode", replies.status_code), language.headers(fields)

    def reply(scope: Scope) -> dict[str, Any]:
        if scope["steps"][state_key(target.id)] == "skipped":
            raise Failure(
                f"the target {target.id!r} was skipped, so there is no reply.", target.fields.at, kind="target"
            )
        if (response := scope["steps"].get(f"{target.id}:{RESPONSE}")) is None:
            return replies.success(scope, output(scope, target.id), 200, {})
        if not response["success"]:
            message = "API response indicated failure"
            raise replies.refusal(status(scope) or 500, "RESOURCE_FAILED", message, headers=headers(scope))
        return replies.success(scope, response["data"], status(scope) or 200, headers(scope))

    return reply
