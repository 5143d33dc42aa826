"""One flow file, lowered to a workflow: as the entry of a run, or as a subflow."""

from pathlib import Path
from typing import Any

from fanfold import units
from fanfold.errors import Failure, Position, suggest
from fanfold.formats import lowering
from fanfold.formats.document import parse
from fanfold.formats.fields import one_of
from fanfold.formats.files import shown
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.context import CALL, CORRELATION, INPUTS, LABELS, LEDGER, Ledger, instant, nested, part_ids
from fanfold.formats.kestra.inputs import FlowInputs
from fanfold.formats.kestra.loading import Around, Default, FlowState, ProjectState
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.steps import handlers, lower_retry, lower_task, without_needless_notes
from fanfold.formats.kestra.typed import lower_outputs
from fanfold.plan import Expr, Lock, Policy, Sequence, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope

OLD_OUTPUTS = "<old outputs>"  # the `outputs` of the Subflow task that calls it, which it renders for its caller
_ENDED = "<execution>"  # its scope and its state, once it has ended
_KEYS = (
    *("id", "namespace", "description", "revision", "tasks", "inputs", "variables", "outputs", "labels", "errors"),
    *("finally", "pluginDefaults", "taskDefaults", "retry", "concurrency", "disabled", "triggers"),
    *("afterExecution", "checks", "updated"),
    *("extend", "deleted", "tenantId"),  # `extend` describes a blueprint in Kestra's catalogue
)
_NO_EFFECT = {"sla": "no service level is watched", "workerGroup": "there are no worker groups"}


class Flow(FlowState):
    """Making one reads only its name. The rest is checked by `lower`, for a flow that may be called."""

    def __init__(self, project: ProjectState, path: Path, text: str, revision: int | None = None) -> None:
        super().__init__(project, path)
        self.text = text
        self.spec = spec = Spec(parse(text, shown(path)), Position(shown(path)), "a flow", self, Around())
        self.id = spec.id = spec.required("id", properties.identifier)
        self.namespace = spec.required("namespace", properties.dotted)
        self.name = f"{self.namespace}/{self.id}"
        self.revision = revision or spec.parsed("revision", units.count) or project.revisions.number(self.name, text)
        self.key = f"{self.name}@{self.revision}"
        self.hide_written(spec.source, "flow")

    def input_types(self) -> dict[str, Any]:
        """As they are written, since a caller may be lowered before the flow that it calls."""
        declared = [each for each in self.spec.list("inputs") if isinstance(each, dict)]
        return {str(each.get("id", each.get("name"))): each.get("type") for each in declared}

    def lower_tasks(self, sources: list[Any], at: Position, around: Around) -> tuple[Step, ...]:
        return tuple(step for source in sources if (step := lower_task(source, at, self, around)))

    def lower(self) -> None:
        """Its faults go to the project, as many as can be found."""
        spec, attempt = self.spec, self.project.attempt
        attempt(spec.takes, *_KEYS, *_NO_EFFECT)
        spec.ignores(_NO_EFFECT)
        attempt(self._lower_settings)
        attempt(spec.need, "tasks")
        self._steps = attempt(spec.tasks, "tasks")
        self._handlers = attempt(handlers, spec)
        self._afterwards = attempt(spec.tasks, "afterExecution")
        self.inputs: FlowInputs = attempt(FlowInputs, spec)
        self._checks = attempt(lambda: [_lower_check(spec.part("checks", each)) for each in spec.list("checks")])
        self._outputs = attempt(lower_outputs, spec)
        self._limit = attempt(self._lower_concurrency)
        if not self.project.findings.obstacles:  # or else some names may not have been reached
            self._notice_unknown_names()

    def _notice_unknown_names(self) -> None:
        """No obstacle, since Kestra runs such a flow until it evaluates the template."""
        parts = {part for id in self.ids for part in part_ids(id)}
        known = {
            "inputs": ("input", [name.partition(".")[0] for name in self.inputs.about]),
            "outputs": ("task", [*self.ids]),
        }
        for (root, name, *_), at in ((read.path, read.at) for read in self.reads if read.path[1:] and not read.guarded):
            if root not in known or name in known[root][1] or (root == "outputs" and name in parts):
                continue
            what, names = known[root]
            cut = next((each for each in names if each.startswith(f"{name}-")), None)
            hint = f"A hyphen subtracts, so write {root}[{cut!r}]." if cut else suggest(name, names, f"{what}s")
            self.project.findings.notice(at, f"there is no {what} {name!r}, so a template that needs it fails. {hint}")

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
            body=self._body([*first, *self.inputs.steps(is_entry=True), *self._checking()]),
            outputs=lambda scope: self._outputs(scope[_ENDED][0]),
            failure_outputs=lowering.constant({}),
        )

    def _checking(self) -> list[Step]:
        def check(scope: Scope) -> None:
            for test in self._checks:
                test(scope)

        return [self.spec.step("flow:checks", Value(check), ["checks"])] if self._checks else []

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
        steps = [without_needless_notes(step, self.project.reads) for step in self._steps]
        body = spec.step("", Sequence((*first, *steps)), ["outputs"], policy=policy, enter=self._enter, publish=_end)
        wrappers = {f"retry{number}": Policy(retry=retry) for number, retry in enumerate(self.reruns)}
        if self._afterwards:  # these cannot change the state of the execution
            ignored = Policy(allow_failure=True, allow_warning=True)
            after = spec.step("flow:after", Sequence(self._afterwards), ["id"], policy=ignored, enter=_after_end)
            wrappers["after"] = Policy(finally_=Sequence((after,)))
        for name, wrapper in (wrappers | ({"concurrency": self._limit} if self._limit else {})).items():
            body = spec.step(f"{self.id}:{name}", Sequence((body,)), ["outputs"], policy=wrapper)
        return body

    def _enter(self, outer: Scope, address: str) -> Scope:
        host, inputs = outer[HOST], dict(outer["inputs"])
        id, started, given, trigger = inputs.pop(CALL, None) or _as_root(outer)
        for name in self.inputs.secrets:
            if inputs[name]:
                host.hide(str(inputs[name]))
        ledger, labels, read = Ledger(), self.labels | given, self.project.variables_read
        scope = outer | self.constants
        scope[LEDGER], scope["outputs"], scope["tasks"] = ledger, ledger.outputs, ledger.tasks
        scope["execution"], scope["trigger"] = {"id": id}, trigger
        scope[INPUTS], scope["inputs"] = inputs, nested(inputs) if self.inputs.has_dotted_names else inputs
        scope[LABELS], scope["labels"] = labels, nested(labels) if "labels" in read else {}
        if "execution" in read:
            scope["execution"] |= {"startDate": instant(started), "originalId": id, "state": "RUNNING"}
        return scope


def _lower_check(spec: Spec) -> Expr:
    def test(scope: Scope) -> None:
        if stops and holds(scope).strip() != "true":
            raise Failure(message, spec.at, kind="check")

    spec.takes("condition", "when", "message", "style", "behavior")
    stops = (
        spec.parsed("behavior", one_of("BLOCK_EXECUTION", "FAIL_EXECUTION", "CREATE_EXECUTION")) != "CREATE_EXECUTION"
    )
    holds = spec.text("when" if "when" in spec else "condition", needed=True)
    message = str(spec.get("message", "a check of the inputs does not hold."))
    return test


def _as_root(scope: Scope) -> tuple[str, float, dict[str, str], Any]:
    host = scope[HOST]
    return host.run_id, host.started, {**host.given_labels, CORRELATION: host.run_id}, scope["trigger"]


def _after_end(outer: Scope, address: str) -> Scope:
    ended, state = outer[_ENDED]
    failure = {"error": outer["error"]} if "error" in outer else {}
    return {**ended, **failure, "execution": {**ended["execution"], "state": state.upper()}}


def _end(outer: Scope, scope: Scope, state: str, output: Any) -> None:
    outer[_ENDED] = (scope, state)
