"""A pipeline's `flowSpec`: lists of components by name. Only the tracks that can be reached are looked at."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats.definition import Definition
from fanfold.formats.digibee import basics, connectors, control
from fanfold.formats.digibee.component import STEP_KEYS, Component, set_only
from fanfold.formats.digibee.context import CompileContext
from fanfold.formats.digibee.executor import pipeline_executor
from fanfold.formats.digibee.for_each import for_each
from fanfold.formats.digibee.message import HERE
from fanfold.formats.digibee.object_store import object_store
from fanfold.formats.digibee.rest import rest
from fanfold.formats.digibee.retry import retry
from fanfold.formats.digibee.session import session
from fanfold.formats.fields import Fields
from fanfold.formats.implementations import lacking, nearest
from fanfold.plan import Sequence, Step
from fanfold.values import Scope, to_text

MOST_STEPS = 20_000  # a track is lowered once for each way to it, and those can multiply

_Lower = Callable[[Component], Step]
_TYPES: dict[str, _Lower] = {
    "choice": control.choice,
    "session-management": session,
    "transformer": connectors.transformer,
}
_CONNECTORS: dict[str, _Lower] = {
    "for-each-connector": for_each,
    "json-generator-connector": basics.json_generator,
    "log-connector": basics.log,
    "assert-connector-v2": basics.assertion,
    "throw-error-connector": basics.throw_error,
    "rest-connector-v2": rest,
    "block-execution-connector": control.block,
    "do-while-connector": control.do_while,
    "retry-connector": retry,
    "pipeline-executor-connector": pipeline_executor,
    "object-store-connector": object_store,
    "jolt-connector-v2": connectors.jolt_v2,
    "email-connector-v2": connectors.email,
}


class Tracks:
    def __init__(self, flow: Fields, definition: Definition, context: Callable[..., CompileContext]) -> None:
        self._context = context(lower_track=self.lower)
        self.ids: Counter[str] = Counter()
        self._steps = 0
        self._flow, self._definition = flow, definition
        self._seen: set[str] = set()
        self._open: list[str] = []
        self._trusted = False  # it holds for all that is inside a step

    def entry(self) -> Sequence:
        loose = [name for name in self._flow.source if name.startswith("disconnected-root")]
        if "start" not in self._flow and len(loose) != 1:
            message = f"flowSpec needs a track 'start' or exactly one 'disconnected-root', and has {len(loose)}."
            raise WorkflowError(message, self._flow.at)
        return self.lower("start" if "start" in self._flow else loose[0], self._flow.at, in_loop=False)

    def lower(self, name: str, at: Position, *, in_loop: bool) -> Sequence:
        if name not in self._flow:
            raise WorkflowError(f"there is no track {name!r}. {suggest(name, self._flow.source, 'tracks')}", at)
        if name in self._open:
            circle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise WorkflowError(f"the tracks go in a circle: {circle}. To repeat steps, use Do While.", at)
        steps = [Fields(source, self._flow.position(name), "a step") for source in self._flow.list(name)]
        for fields in steps[:-1]:
            if fields.get("type") == "choice":
                raise WorkflowError("nothing after a Choice would run. Move those steps into its tracks.", fields.at)
        self._open.append(name)
        self._seen.add(name)
        lowered = tuple(self._step(fields, f"{name}-{place}", in_loop) for place, fields in enumerate(steps, 1))
        self._open.pop()
        return Sequence(lowered)

    def _step(self, fields: Fields, default_id: str, in_loop: bool) -> Step:
        """After an obstacle, an empty step, so that the rest is looked at too."""
        written, outer = to_text(fields.get("id")) or default_id, self._trusted
        fields.what = f"step {to_text(fields.get('stepName')) or written!r}"
        id = self._claim(written, fields)
        step = Step(id=id, at=fields.at, action=Sequence(()))
        if alias := to_text(fields.get("doubleBracesAlias")):
            self._context.roots.aliases["step"].add(alias)
        self._trusted = outer or written in self._definition.trust_data
        try:
            step = self._lowering(fields)(Component(id, fields, self._context, in_loop=in_loop, trusted=self._trusted))
        except WorkflowError as error:
            self._context.findings.add(error, written)
            self._look_inside(fields)
        self._trusted = outer
        return _aliased(step, alias) if alias else step

    def _look_inside(self, fields: Fields) -> None:
        """At the tracks of a step that was refused before it got to them."""
        params = fields.get("params") if isinstance(fields.get("params"), dict) else {}
        for name in map(to_text, (params.get("onProcess"), params.get("onException"))):
            if name in self._flow and name not in self._seen:
                with self._context.findings.collecting():
                    self.lower(name, fields.at, in_loop=True)

    def _lowering(self, fields: Fields) -> _Lower:
        kind = to_text(fields.get("type")) or "connector"
        name = to_text(fields.need("name")) if kind == "connector" else kind
        known = _CONNECTORS if kind == "connector" else _TYPES
        if function := self._definition.implementation(name, built_in=name in known):
            return lambda component: connectors.implemented(component, function)
        if kind == "connector" and name in _TYPES:
            advice = f'Write "type": "{name}", with its settings beside that and no "params".'
            raise fields.error("name", f"{name!r} is a type of step, not the name of a connector. {advice}")
        if name not in known:
            what, key = ("connector", "name") if kind == "connector" else ("type", "type")
            hint = nearest(name, known if kind == "connector" else ("connector", *known), 0.9)
            raise lacking(f"the {what} {name!r} of {fields.what} is not supported.{hint}", name, fields.position(key))
        if kind == "connector":
            set_only(fields).only((*STEP_KEYS, "params"))
        return known[name]

    def _claim(self, written: str, fields: Fields) -> str:
        """Records are found by id, so each use of a track needs ids of its own."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            text = f"the pipeline has over {MOST_STEPS:,} steps, counting each use of a track."
            raise UsageError(text, fields.at)  # no obstacle to collect: going on would not end
        self.ids[written] += 1
        return str(written) if self.ids[written] == 1 else f"{written}~{self.ids[written]}"


def _aliased(step: Step, alias: str) -> Step:
    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if step.publish:
            step.publish(outer, scope, state, output)
        if state != "failed":
            here = outer[HERE]
            here["step"] = {**here["step"], alias: here["message"]}

    return replace(step, publish=publish)
