"""One flow file, lowered to a workflow: as the entry of a run, or as a subflow."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fanfold import units
from fanfold.errors import Failure, Position
from fanfold.formats import lowering
from fanfold.formats.credentials import written_credentials
from fanfold.formats.document import parse
from fanfold.formats.fields import one_of
from fanfold.formats.files import shown
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.context import CALL, CORRELATION, FAMILY, INPUTS, LABELS, Ledger, instant, nested
from fanfold.formats.kestra.functions import dialect
from fanfold.formats.kestra.inputs import FlowInputs
from fanfold.formats.kestra.spec import Around, Spec
from fanfold.formats.kestra.steps import handlers, lower_retry, lower_task
from fanfold.formats.kestra.typed import lower_outputs
from fanfold.plan import Lock, Policy, Retry, Sequence, Step, Workflow
from fanfold.templates import HOST, Compiler
from fanfold.values import Scope

if TYPE_CHECKING:
    from fanfold.formats.kestra.project import Project

OLD_OUTPUTS = "<old outputs>"  # the `outputs` of the Subflow task that calls it, which it renders for its caller
_ENDED = "<execution>"  # its scope and its state, once it has ended
_KEYS = (
    *("id", "namespace", "description", "revision", "tasks", "inputs", "variables", "outputs", "labels", "errors"),
    *("finally", "pluginDefaults", "taskDefaults", "retry", "concurrency", "disabled", "triggers"),
)


class Default(NamedTuple):
    prefixes: tuple[str, ...]
    values: dict[str, Any]
    forced: bool


class Flow:
    """Making one reads only its name. The rest is checked by `lower`, for a flow that may be called."""

    def __init__(self, project: "Project", path: Path, text: str, revision: int | None = None) -> None:
        self.project, self.path, self.text = project, path, text
        self.spec = spec = Spec(parse(text, shown(path)), Position(shown(path)), "a flow", self, Around())
        self.id = spec.id = spec.required("id", properties.identifier)
        self.namespace = spec.required("namespace", properties.dotted)
        self.name = f"{self.namespace}/{self.id}"
        self.revision = revision or spec.parsed("revision", units.count) or project.revisions.number(self.name, text)
        self.key = f"{self.name}@{self.revision}"
        self.variables: dict[str, Any] = {}
        self.defaults: list[Default] = []
        self.reruns: list[Retry] = []
        self.ids: dict[str, Position] = {}
        self.seen: set[int] = set()  # the tasks that have been looked at, by identity
        self.holds_credentials = False
        self._compilers: dict[bool, Compiler] = {}
        self._hide_written(spec.source, "flow")

    def compiler(self, trusted: bool) -> Compiler:
        if trusted not in self._compilers:
            self._compilers[trusted] = Compiler(dialect(), variables=self.variables, trust_data=trusted)
        return self._compilers[trusted]

    def hide(self, name: str, secret: str) -> None:
        secrets, name = self.project.secrets, f"{self.key}.{name}"
        while secrets.setdefault(name, str(secret)) != secret:  # one value may hold several
            name += "'"
        self.holds_credentials = True

    def _hide_written(self, value: Any, path: str) -> None:
        """Wherever they stand, since a run keeps the whole text, with the tasks and triggers that it does not use."""
        members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        for key, member in members:
            if isinstance(member, dict | list):
                self._hide_written(member, f"{path}.{key}")
            elif member and member is not True:
                text, name = str(member), str(key).replace("secretKeyId", "secretKey")
                in_url = re.findall(r"^jdbc:.*[?&]password=([^&{]+)", text)
                for secret in filter(None, (*written_credentials(text, name), *in_url)):
                    self.hide(f"{path}.{key}", secret)

    def claim(self, task: Spec) -> None:
        if task.id in self.ids:
            raise task.error("id", f"the id {task.id!r} is taken by the task at line {self.ids[task.id].line}.")
        self.ids[task.id] = task.at

    def input_types(self) -> dict[str, Any]:
        """As they are written, since a caller may be lowered before the flow that it calls."""
        declared = [each for each in self.spec.list("inputs") if isinstance(each, dict)]
        return {str(each.get("id", each.get("name"))): each.get("type") for each in declared}

    def lower_tasks(self, sources: list[Any], at: Position, around: Around) -> tuple[Step, ...]:
        return tuple(step for source in sources if (step := lower_task(source, at, self, around)))

    def lower(self) -> None:
        """Its faults go to the project, as many as can be found."""
        spec, attempt = self.spec, self.project.attempt
        attempt(spec.takes, *_KEYS)
        attempt(self._lower_settings)
        self._steps = attempt(lambda: spec.tasks("tasks") or spec.need("tasks"))
        self._handlers = attempt(handlers, spec)
        self.inputs: FlowInputs = attempt(FlowInputs, spec)
        self._outputs = attempt(lower_outputs, spec)
        self._limit = attempt(self._lower_concurrency)

    def _lower_settings(self) -> None:
        spec = self.spec
        self.variables = spec.map("variables").source
        self.disabled = spec.flag("disabled")
        self.labels = spec.parsed("labels", properties.labels) or {}
        for key in ("taskDefaults", "pluginDefaults"):
            for each in (spec.part(key, source).takes("type", "values", "forced") for source in spec.list(key)):
                written = str(each.need("type"))
                prefixes = (written, types.PLUGIN + name) if (name := types.canonical(written)) else (written,)
                self.defaults.append(Default(prefixes, each.map("values").source, each.flag("forced")))
        spec.around = Around(lower_retry(spec, None) if "retry" in spec else None)

    def _lower_concurrency(self) -> Policy | None:
        if "concurrency" not in self.spec:
            return None
        spec = self.spec.part("concurrency").takes("limit", "behavior")
        limit = spec.required("limit", units.count)
        behavior = spec.parsed("behavior", one_of("QUEUE", "CANCEL", "FAIL")) or "QUEUE"

        def turn_away(scope: Scope) -> bool:
            if (scope["error"]["kind"], scope["error"]["step"]) != ("lock", f"{self.id}:concurrency"):
                return False
            kind = "cancelled" if behavior == "CANCEL" else "concurrency"
            raise Failure(f"{self.name} is at its concurrency limit of {limit}.", spec.at, kind=kind)

        lock = Lock(name=lowering.constant(f"kestra:{self.name}"), limit=limit, wait=behavior == "QUEUE")
        return Policy(lock=lock, allow_failure=turn_away)

    def as_entry(self, first: list[Step]) -> Workflow:
        """`first` are the steps that only the start of a run needs."""
        return Workflow(
            id=self.id,
            folder=self.path.parent,
            bind=self.inputs.bind,
            body=self._body([*first, *self.inputs.steps(is_entry=True)]),
            outputs=lambda scope: self._outputs(scope[_ENDED][0]),
            failure_outputs=lowering.constant({}),
        )

    def as_subflow(self) -> Workflow:
        declares = "outputs" in self.spec

        def outputs(scope: Scope) -> dict[str, Any]:
            ended, state = scope[_ENDED]
            values = self._outputs(ended) if declares else scope[OLD_OUTPUTS](ended)
            return {"executionId": scope["inputs"][CALL][0], "state": state.upper(), "outputs": values}

        def failure_outputs(scope: Scope) -> dict[str, Any] | None:
            if not declares and _ENDED in scope and scope[_ENDED][1] != "failed":
                return None  # it is the caller's own `outputs` that failed
            state = "CANCELLED" if scope["error"]["kind"] == "cancelled" else "FAILED"
            return {"executionId": scope["inputs"][CALL][0], "state": state, "outputs": {}}

        return Workflow(
            id=self.id,
            folder=self.path.parent,
            bind=self.inputs.bind,
            body=self._body(self.inputs.steps(is_entry=False)),
            outputs=outputs,
            failure_outputs=failure_outputs,
            inherits=(OLD_OUTPUTS,),
        )

    def _body(self, first: list[Step]) -> Step:
        spec, policy = self.spec, Policy(**self._handlers) if self._handlers else None
        body = spec.step(
            "", Sequence((*first, *self._steps)), ["outputs"], policy=policy, enter=self._enter, publish=_end
        )
        wrappers = {f"retry{number}": Policy(retry=retry) for number, retry in enumerate(self.reruns)}
        for name, wrapper in (wrappers | ({"concurrency": self._limit} if self._limit else {})).items():
            body = spec.step(f"{self.id}:{name}", Sequence((body,)), ["outputs"], policy=wrapper)
        return body

    @cached_property
    def constants(self) -> Scope:
        envs = {name[7:].lower(): value for name, value in os.environ.items() if name.startswith("KESTRA_")}
        flow = {"id": self.id, "namespace": self.namespace, "revision": self.revision}
        return {"flow": flow, "envs": envs, FAMILY: ({}, [])}

    def _enter(self, outer: Scope, address: str) -> Scope:
        host, inputs = outer[HOST], dict(outer["inputs"])
        id, started, given, trigger = inputs.pop(CALL, None) or _as_root(outer)
        for name in self.inputs.secrets:
            if inputs[name]:
                host.hide(str(inputs[name]))
        labels = {**self.labels, **given}
        return {
            **outer,
            **self.constants,
            **Ledger().variables(),
            "execution": {"id": id, "startDate": instant(started), "originalId": id},
            "trigger": trigger,
            INPUTS: inputs,
            "inputs": nested(inputs),
            LABELS: labels,
            "labels": nested(labels),
        }


def _as_root(scope: Scope) -> tuple[str, float, dict[str, str], Any]:
    host = scope[HOST]
    return host.run_id, host.started, {**host.given_labels, CORRELATION: host.run_id}, scope["trigger"]


def _end(outer: Scope, scope: Scope, state: str, output: Any) -> None:
    outer[_ENDED] = (scope, state)
