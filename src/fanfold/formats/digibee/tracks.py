"""A pipeline's `flowSpec`: lists of components by name. Only the tracks that can be reached are looked at."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats.digibee import basics, control
from fanfold.formats.digibee.component import STEP_KEYS, Component
from fanfold.formats.digibee.for_each import for_each
from fanfold.formats.digibee.message import HERE
from fanfold.formats.digibee.rest import rest
from fanfold.formats.digibee.roots import Roots
from fanfold.formats.digibee.session import session
from fanfold.formats.fields import Fields, one_of
from fanfold.plan import Sequence, Step
from fanfold.values import Scope, to_text

MOST_STEPS = 20_000  # a track is lowered once for each way to it, and those can multiply

_Lower = Callable[[Component], Step]
_TYPES: dict[str, _Lower] = {"choice": control.choice, "session-management": session}
_CONNECTORS: dict[str, _Lower] = {
    "for-each-connector": for_each,
    "json-generator-connector": basics.json_generator,
    "log-connector": basics.log,
    "assert-connector-v2": basics.assertion,
    "throw-error-connector": basics.throw_error,
    "rest-connector-v2": rest,
    "block-execution-connector": control.block,
    "do-while-connector": control.do_while,
}


class Tracks:
    def __init__(self, flow: Fields, roots: Roots, policy: str, trust_data: Collection[str]) -> None:
        self.roots, self.policy = roots, policy
        self.notices: list[str] = []
        self.statuses: dict[str, int] = {}  # of the steps that throw an error without a `code` in it
        self.ids: Counter[str] = Counter()
        self._steps = 0
        self._flow, self._trust_data = flow, trust_data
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
        lowered = tuple(self._step(fields, f"{name}-{place}", in_loop) for place, fields in enumerate(steps, 1))
        self._open.pop()
        return Sequence(lowered)

    def _step(self, fields: Fields, default_id: str, in_loop: bool) -> Step:
        written = to_text(fields.get("id")) or default_id
        fields.what = f"step {to_text(fields.get('stepName')) or written!r}"
        lower, outer = _lowering(fields), self._trusted
        self._trusted = outer or written in self._trust_data
        component = Component(self._claim(written, fields), fields, self, in_loop=in_loop, trusted=self._trusted)
        step = lower(component)
        self._trusted = outer
        if not component.alias:
            return step
        self.roots.aliases["step"].add(component.alias)
        return _aliased(step, component.alias)

    def _claim(self, written: str, fields: Fields) -> str:
        """Records are found by id, so each use of a track needs ids of its own."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise WorkflowError(f"the pipeline has over {MOST_STEPS:,} steps, counting each use of a track.", fields.at)
        self.ids[written] += 1
        return str(written) if self.ids[written] == 1 else f"{written}~{self.ids[written]}"


def _lowering(fields: Fields) -> _Lower:
    kind = fields.parsed("type", one_of("connector", *_TYPES)) or "connector"
    if kind in _TYPES:
        return _TYPES[kind]
    name = to_text(fields.need("name"))
    if name in _TYPES:
        advice = f'Write "type": "{name}", with its settings beside that and no "params".'
        raise fields.error("name", f"{name!r} is a type of step, not the name of a connector. {advice}")
    fields.only((*STEP_KEYS, "params"))
    if name not in _CONNECTORS:
        import difflib

        # All names end alike, so a loose match would offer another component as if this one were a slip.
        near = difflib.get_close_matches(name, _CONNECTORS, n=1, cutoff=0.9)
        hint = f"Did you mean {near[0]!r}?" if near else f"These are: {', '.join(sorted(_CONNECTORS))}."
        raise fields.error("name", f"the connector {name!r} of {fields.what} is not supported. {hint}")
    return _CONNECTORS[name]


def _aliased(step: Step, alias: str) -> Step:
    def publish(outer: Scope, scope: Scope, state: str, output: Any) -> None:
        if step.publish:
            step.publish(outer, scope, state, output)
        if state != "failed":
            here = outer[HERE]
            here["step"] = {**here["step"], alias: here["message"]}

    return replace(step, publish=publish)
