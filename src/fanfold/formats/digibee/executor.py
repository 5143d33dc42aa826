"""Pipeline Executor: another pipeline, as a call within the run."""

from typing import Any

from fanfold import units
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.formats.fields import one_of
from fanfold.formats.lowering import constant
from fanfold.plan import Call, Policy, Sequence, Step, Value
from fanfold.values import Scope, to_text


def pipeline_executor(component: Component) -> Step:
    params = component.takes(
        "operation", "pipelineName", "versionMajor", "payload", "timeout", "expiration", "failOnError"
    )
    operation = params.parsed("operation", one_of("SYNC", "ASYNC")) or "SYNC"
    name, version = str(to_text(params.need("pipelineName"))), params.parsed("versionMajor", units.whole) or 1
    key = component.context.include(name, version, params.position("pipelineName"))
    milliseconds, waits, sent = component.count("timeout", 20_000), operation == "SYNC", f"<payload of {component.id}>"

    def keep(outer: Scope, scope: Scope, state: str, payload: Any) -> None:
        outer[sent] = payload

    def reply(scope: Scope) -> dict[str, Any]:
        about = {"operation": operation, "pipelineName": name, "versionMajor": version}
        response = {"pipelineResponse": scope["steps"][call.id]} if waits else {}
        return {**about, "success": True, "payload": scope[sent], **response}

    payload = component.step(Value(component.json("payload", "{}")), "payload", publish=keep)
    call = component.step(
        Call(constant(key), lambda scope: {**scope["inputs"], "message": scope[sent]}),
        policy=Policy(timeout_seconds=lambda scope: milliseconds(scope) / 1000) if waits else Policy(detached=True),
        enter=lambda scope, address: {**scope, message.EXECUTION: address},
    )
    return component.outcome(Sequence((payload, call, component.step(Value(reply), "reply"))), "call")
