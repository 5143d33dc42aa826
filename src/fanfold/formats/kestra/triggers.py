"""A flow's triggers. A server fires them; the run's first step gives `trigger` the shape that Kestra's has."""

import datetime as dt
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from fanfold import units
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.context import add_labels
from fanfold.formats.kestra.spec import Around, Spec
from fanfold.formats.kestra.steps import specify
from fanfold.plan import Action, Branch, Reply, Route, Schedule, Sequence, Step, Trigger, Value
from fanfold.values import Scope

if TYPE_CHECKING:
    from fanfold.formats.kestra.flow import Flow

Lowered = tuple[Trigger, Action]  # the action gives what templates see as `trigger`


def lower_triggers(flow: "Flow") -> tuple[tuple[Trigger, ...], list[Step]]:
    triggers: dict[str, Trigger] = {}
    arms: dict[str, Action] = {}

    def lower(source: Any) -> None:
        spec = specify(source, flow.spec.position("triggers"), "trigger", flow, Around())
        if spec.flag("disabled"):
            written = " ".join(str(spec.get(key)).rpartition(".")[2] for key in ("type", "cron") if key in spec)
            triggers.setdefault(spec.id, Trigger(id=spec.id, written=written, disabled=True))
            return
        lowering = types.lowering_of(spec, types.TRIGGERS)
        if spec.get("conditions"):
            raise spec.error("conditions", f"{spec.what}: `conditions` are not supported. Use an If task.")
        if spec.id in arms:
            raise spec.error("id", f"there are two triggers {spec.id!r}. Rename one.")
        spec.common = ("id", "type", "description", "disabled", "labels", "conditions", "logLevel", "workerGroup")
        labels = spec.parsed("labels", properties.labels) or {}
        triggers[spec.id], action = lowering(spec, id=spec.id, labels=labels)

        def publish(scope: Scope, _: Scope, state: str, output: Any) -> None:
            scope["trigger"] = output or {}
            add_labels(scope, labels)

        arms[spec.id] = Sequence((spec.step(f"trigger:{spec.id}", action, ["id"], publish=publish),))

    for source in flow.spec.list("triggers"):
        flow.project.attempt(lower, source)
    first = flow.spec.step("trigger:", Branch(lambda scope: scope["trigger"].get("id"), arms), ["id"])
    return tuple(triggers.values()), [first] if arms else []


def schedule(spec: Spec, **common: Any) -> Lowered:
    spec.takes("cron", "withSeconds", "timezone", "inputs", "lateMaximumDelay", "recoverMissedSchedules").need("cron")
    inputs = spec.setting("inputs", properties.mapping, {})
    missed: Any = spec.parsed("recoverMissedSchedules", one_of("ALL", "LAST", "NONE")) or "ALL"
    trigger = Schedule(
        cron=spec.parsed("cron", lambda value: units.cron(value, (6 if spec.flag("withSeconds") else 5,))),
        timezone=spec.parsed("timezone", units.zone) or dt.UTC,
        inputs=lambda scope: inputs(spec.flow.constants | scope),
        late_seconds=spec.parsed("lateMaximumDelay", units.duration),
        catch_up=missed.lower(),
        **common,
    )
    return trigger, Value(lambda scope: {key: scope["trigger"].get(key) for key in ("date", "next", "previous")})


def webhook(spec: Spec, **common: Any) -> Lowered:
    flow, key = spec.flow, spec.takes("key").template(spec.need("key"), "key")
    if not key.constant or any(mark in str(key.render({})) for mark in "/:*"):
        raise spec.error("key", "a webhook's key must be written out, without a template, '/', ':' or '*'.")
    spec.credential("key")

    def reply(status: Mapping[str, Any]) -> Reply:
        state = {"current": status["state"].upper().replace("INTERRUPTED", "RUNNING")}
        return Reply(200, {"id": status["run"], "namespace": flow.namespace, "flowId": flow.id, "state": state})

    def shape(scope: Scope) -> dict[str, Any]:
        request = scope["trigger"]
        headers = {name: [value] for name, value in request["headers"].items()}
        return {"body": request["body"], "headers": headers, "parameters": request["query"]}

    path = f"/api/v1/executions/webhook/{flow.name}/{key.render({})}"
    # The key is the credential, as it is in Kestra.
    route = Route(path=path, methods=("GET", "POST", "PUT"), public=True, wait=False, reply=reply, **common)
    return route, Value(shape)
