"""Calling another flow: what Subflow and ForEachItem share, and Subflow itself."""

import time
from collections.abc import Mapping
from typing import Any, cast

from fanfold.errors import DataError, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import CALL, CORRELATION, LABELS, noting
from fanfold.formats.kestra.flow import OLD_OUTPUTS, Flow
from fanfold.formats.kestra.project import Project
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.typed import STRUCTURED
from fanfold.plan import Action, Call, Expr, Policy, Sequence, Sleep, Step, Value
from fanfold.templates import HOST
from fanfold.units import count
from fanfold.values import Scope

KEYS = (
    *("namespace", "flowId", "revision", "inputs", "wait", "transmitFailed"),
    *("labels", "inheritLabels", "scheduleDate", "restartBehavior"),
)


class Callee:
    """The flow that a task calls, and what it gives that flow."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.project = spec, cast(Project, spec.flow.project)
        self.waits, self.transmits = spec.flag("wait", True), spec.flag("transmitFailed", True)
        if spec.get("restartBehavior", "RETRY_FAILED") != "RETRY_FAILED":
            spec.ignores({"restartBehavior": "`fanfold retry` repeats only what has failed in the subflow"})
        self.project.detaches |= not self.waits
        self._revision, self._inherits = spec.parsed("revision", count), spec.flag("inheritLabels")
        names = [spec.template(spec.need(key), key) for key in ("namespace", "flowId")]
        self._namespace, self._id = (spec.setting(key, properties.filled) for key in ("namespace", "flowId"))
        namespace, id = (str(name.render({})) if name.constant else None for name in names)
        self.project.include(namespace, id, self._revision, spec.flow.path.parent)
        self._known = None
        if namespace and id:
            try:
                self._known = self.project.choose(namespace, id, self._revision)
            except ValueError as error:
                raise WorkflowError(f"{spec.what}: {error}", spec.position("flowId")) from None
        self._inputs = self._lower_inputs()
        self._labels = spec.setting("labels", properties.labels) if "labels" in spec else None
        self._caller = {"namespace": spec.flow.namespace, "flowId": spec.flow.id, "flowRevision": spec.flow.revision}

    @property
    def may_have_outputs(self) -> bool:
        return self._known is None or "outputs" in self._known.spec

    @property
    def known_key(self) -> str:
        """Empty if a template names the flow."""
        return self._key_of(self._known) if self._known else ""

    def flow(self, scope: Scope) -> Flow:
        try:
            flow = self._known or self.project.choose(self._namespace(scope), self._id(scope), self._revision)
            if flow.disabled:
                raise ValueError(f"the flow {flow.name} is disabled.")
        except ValueError as error:
            raise DataError(str(error), self.spec.position("flowId"), kind="subflow") from None
        return flow

    def key(self, scope: Scope) -> str:
        return self._key_of(self.flow(scope))

    def _key_of(self, flow: Flow) -> str:
        """It names a revision only if the task does, so that a retry calls the flow as it is today."""
        return flow.key if self._revision else flow.name

    def labels(self, scope: Scope) -> dict[str, str]:
        """Those that the child gets beside its flow's own."""
        inherited = dict(scope[LABELS]) if self._inherits else {CORRELATION: scope[LABELS][CORRELATION]}
        return inherited | self._labels(scope) if self._labels else inherited

    def show_labels(self, flow: Flow, *children: Mapping[str, str], scope: Scope) -> None:
        """On the run, those that all the children have."""
        first, *others = ({**flow.labels, **labels} for labels in children)
        same = {key: text for key, text in first.items() if all(other.get(key) == text for other in others)}
        if shown := {key: text for key, text in same.items() if not key.startswith("system.")}:
            scope[HOST].label(shown, self.spec.id)

    def inputs(self, scope: Scope) -> dict[str, Any]:
        taskrun = scope["taskrun"]
        id = f"{scope[HOST].run_id}.{taskrun['id']}_{taskrun.get('iteration', '')}_{scope['attempt']}"
        trigger = {**self._caller, "executionId": scope["execution"]["id"]}
        return {**self._inputs(scope), CALL: [id, time.time(), self.labels(scope), trigger]}

    def steps(self, id: str, call: Call, **how: Any) -> tuple[Step, ...]:
        """The call, after the wait for its time."""
        spec, step = self.spec, self.spec.step(id, call, **how)
        if "scheduleDate" not in spec:
            return (step,)
        date = spec.setting("scheduleDate", properties.moment)
        return spec.step(f"{id}:scheduleDate", Sleep(lambda scope: date(scope).timestamp() - time.time())), step

    def _lower_inputs(self) -> Expr:
        spec = self.spec
        if not isinstance(spec.get("inputs"), dict):
            return spec.setting("inputs", properties.mapping, {})
        given, types = spec.part("inputs"), self._known.input_types() if self._known else {}

        def lower(name: str) -> Expr:
            if types.get(name) == "SECRET":
                return given.credential(name)
            return given.json(name).render if types.get(name) in STRUCTURED else given.value(name)

        return lowering.together({str(name): lower(name) for name in given.source if name in given})


def subflow(spec: Spec) -> Action:
    callee, prepared = Callee(spec.takes(*KEYS, "outputs")), f"{spec.id}:inputs"
    old_outputs = spec.value("outputs", {})

    def prepare(scope: Scope) -> list[Any]:
        """Apart from the call, so that the task fails on bad inputs even if it does not wait for the child."""
        flow, inputs = callee.flow(scope), callee.inputs(scope)
        flow.inputs.bind(inputs)
        callee.show_labels(flow, inputs[CALL][2], scope=scope)
        return [callee.key(scope), inputs]

    def enter(scope: Scope, address: str) -> Scope:
        return {**scope, OLD_OUTPUTS: old_outputs}

    call = Call(lambda scope: scope["steps"][prepared][0], lambda scope: scope["steps"][prepared][1])
    steps: tuple[Step, ...]
    if callee.waits:
        failed = Value(lambda scope: scope["error"].get("outputs"))
        policy = Policy(
            on_error=Sequence((spec.step(f"{spec.id}:failed", failed, publish=noting(spec.id)),)),
            allow_failure=lambda scope: not callee.transmits and bool(scope["error"].get("outputs")),
            allow_warning=not callee.transmits,
        )
        steps = callee.steps(spec.id, call, enter=enter, policy=policy, publish=noting(spec.id))
    else:
        submitted = Value(lambda scope: {"executionId": scope["steps"][prepared][1][CALL][0], "state": "CREATED"})
        child = Sequence(callee.steps(spec.id, call))
        steps = (
            spec.step(f"{spec.id}:child", child, policy=Policy(detached=True), enter=without_old_outputs),
            spec.step(f"{spec.id}:submitted", submitted, publish=noting(spec.id)),
        )
    return Sequence((spec.step(prepared, Value(prepare)), *steps))


def without_old_outputs(scope: Scope, address: str) -> Scope:
    return {**scope, OLD_OUTPUTS: lowering.constant({})}
