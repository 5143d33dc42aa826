"""A flow's triggers. A server fires them; the run's first step gives `trigger` the shape that Kestra's has."""

import datetime as dt
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.conditions import lower_conditions, lower_preconditions
from fanfold.formats.kestra.context import add_labels
from fanfold.formats.kestra.loading import Around
from fanfold.formats.kestra.spec import NeverFires, Spec
from fanfold.formats.kestra.steps import specify
from fanfold.plan import Action, AfterRun, Branch, Expr, Poll, Reply, Route, Schedule, Sequence, Step, Trigger, Value
from fanfold.values import Scope

Lowered = tuple[Trigger, Action]  # the action gives what templates see as `trigger`
_COMMON = (
    *("id", "type", "description", "disabled", "labels", "conditions", "when", "allowConcurrent"),
    *("logLevel", "logToFile", "workerGroup", "workerSelector", "version"),
)
_STATES = {"success": "SUCCESS", "warning": "WARNING", "failed": "FAILED", "cancelled": "KILLED"}


def lower_triggers(owner: Spec) -> tuple[tuple[Trigger, ...], list[Step]]:
    triggers: dict[str, Trigger] = {}
    arms: dict[str, Action] = {}

    def lower(source: Any) -> None:
        spec = specify(source, owner.position("triggers"), "trigger", owner.flow, Around(in_trigger=True))
        written = " ".join(str(spec.get(key)).rpartition(".")[2] for key in ("type", "cron") if key in spec)
        triggers.setdefault(spec.id, Trigger(id=spec.id, written=written, disabled=spec.flag("disabled")))
        if spec.flag("disabled"):
            return
        if spec.id in arms:
            raise spec.error("id", f"there are two triggers {spec.id!r}. Rename one.")
        try:
            triggers[spec.id], arms[spec.id] = _lower(spec)
        except NeverFires as error:
            spec.flow.project.findings.notice(error.at or spec.at, f"{spec.what} never fires: {error.reason}")

    for source in owner.list("triggers"):
        owner.flow.project.attempt(lower, source)
    first = owner.step("trigger:", Branch(lambda scope: scope["trigger"].get("id"), arms), ["id"])
    return tuple(triggers.values()), [first] if arms else []


def _lower(spec: Spec) -> Lowered:
    if (name := types.canonical(written := str(spec.get("type")))) not in types.TRIGGERS:
        raise NeverFires(types.unknown(written, types.TRIGGERS), spec.position("type"))
    spec.common, labels = _COMMON, spec.parsed("labels", properties.labels) or {}
    trigger, action = types.function(types.TRIGGERS[name])(spec, id=spec.id, labels=labels)
    if not (spec.flag("allowConcurrent", True) or isinstance(trigger, Schedule)):
        spec.ignores({"allowConcurrent": "runs may overlap. To keep them apart, give the flow a `concurrency`"})
    if tests := lower_conditions(spec):
        if isinstance(trigger, Poll):
            raise NeverFires("a trigger that polls takes no `conditions` or `when`.", spec.position("conditions"))
        own = trigger.when or lowering.constant(True)
        holds = _before_the_run(spec, action, lambda scope: all(test(scope) for test in tests))
        trigger = replace(trigger, when=lambda scope: own(scope) and holds(scope))

    def publish(scope: Scope, _: Scope, state: str, output: Any) -> None:
        scope["trigger"] = output or {}
        if isinstance(trigger, Schedule):
            scope["schedule"] = scope["trigger"]  # its earlier name
        add_labels(scope, labels)

    return trigger, Sequence((spec.step(f"trigger:{spec.id}", action, ["id"], publish=publish),))


def _before_the_run(spec: Spec, shape: Value, render: Expr) -> Expr:
    return lambda scope: render({**spec.flow.constants, **scope, "trigger": shape.compute(scope)})


def check_changes(spec: Spec) -> None:
    """A trigger on files fires for new and changed ones. If it then takes them away, all that it sees are new."""
    on = spec.parsed("on", one_of("CREATE_OR_UPDATE", "CREATE", "UPDATE"))
    if on == "UPDATE" or (on == "CREATE" and spec.get("action", "NONE") == "NONE"):
        raise NeverFires("`on` takes CREATE_OR_UPDATE, or CREATE with an `action`.", spec.position("on"))


def after_flow(spec: Spec, **common: Any) -> Lowered:
    spec.takes("inputs", "states", "preconditions", "dependsOn", "mode")
    states, tests = spec.list("states") or _STATES.values(), lower_preconditions(spec)

    def execution(scope: Scope) -> dict[str, Any]:
        ended = scope["trigger"]
        return {
            "executionId": ended["run"],
            "namespace": ended["name"].rpartition("/")[0],
            "flowId": ended["workflow"],
            "state": _STATES[ended["state"]],
            "executionLabels": ended["labels"],
            "outputs": ended["outputs"],
        }

    def holds(scope: Scope) -> bool:
        is_flow = bool(scope["trigger"]["namespace"])
        return is_flow and scope["trigger"]["state"] in states and all(test(scope) for test in tests)

    shape = Value(execution)
    inputs = _before_the_run(spec, shape, spec.setting("inputs", properties.mapping, {}))
    return AfterRun(
        written="after another flow", inputs=inputs, when=_before_the_run(spec, shape, holds), **common
    ), shape


def schedule(spec: Spec, **common: Any) -> Lowered:
    spec.takes(
        *("cron", "withSeconds", "timezone", "inputs", "lateMaximumDelay", "recoverMissedSchedules", "backfill"),
        "scheduleConditions",
    ).need("cron")
    spec.ignores({"backfill": "no time before the flow is first served starts a run"})
    inputs = spec.setting("inputs", properties.mapping, {})
    missed: Any = spec.parsed("recoverMissedSchedules", one_of("ALL", "LAST", "NONE")) or "ALL"
    trigger = Schedule(
        cron=spec.parsed("cron", lambda value: units.cron(value, (6 if spec.flag("withSeconds") else 5,))),
        timezone=spec.parsed("timezone", units.zone) or dt.UTC,
        inputs=lambda scope: inputs(spec.flow.constants | scope),
        late_seconds=spec.parsed("lateMaximumDelay", units.duration),
        catch_up=missed.lower(),
        skip_while_running=not spec.flag("allowConcurrent", True),
        **common,
    )
    return trigger, Value(lambda scope: {key: scope["trigger"].get(key) for key in ("date", "next", "previous")})


def webhook(spec: Spec, **common: Any) -> Lowered:
    flow, key = spec.flow, spec.template(spec.need("key"), "key")
    spec.takes("key", "inputs", "wait", "returnOutputs", "responseContentType")
    if spec.get("responseContentType", "application/json") != "application/json":
        raise NeverFires("a reply is always JSON.", spec.position("responseContentType"))
    if key.constant and any(mark in str(key.render({})) for mark in "/:*"):
        raise spec.error("key", "a webhook's key cannot hold '/', ':' or '*'.")
    render, waits = spec.credential("key"), spec.flag("wait")

    def reply(status: Mapping[str, Any]) -> Reply:
        if waits and spec.flag("returnOutputs"):
            return Reply(200 if status["state"] in ("success", "warning") else 500, status["outputs"])
        state = {"current": _STATES.get(status["state"], "RUNNING")}
        execution = {"id": status["run"], "namespace": flow.namespace, "flowId": flow.id, "state": state}
        return Reply(200, execution | ({"outputs": status["outputs"]} if waits else {}))

    def request(scope: Scope) -> dict[str, Any]:
        sent = scope["trigger"]
        headers = {name: [value] for name, value in sent["headers"].items()}
        return {"body": sent["body"], "headers": headers, "parameters": sent["query"]}

    route = Route(
        path=f"/api/v1/executions/webhook/{flow.name}/{key.render({}) if key.constant else ':key'}",
        key=None if key.constant else lambda scope: render(flow.constants | scope),
        inputs=_before_the_run(spec, Value(request), spec.setting("inputs", properties.mapping, {})),
        methods=("GET", "POST", "PUT"),
        public=True,  # the key is the credential, as it is in Kestra
        wait=waits,
        reply=reply,
        **common,
    )
    return route, Value(request)
