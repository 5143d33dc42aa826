"""One step of a pipeline while it is lowered: its parameters, its templates, and the steps that it becomes."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from fanfold import units
from fanfold.errors import DataError, WorkflowError, require
from fanfold.formats import lowering
from fanfold.formats.digibee import braces
from fanfold.formats.digibee.context import CompileContext
from fanfold.formats.digibee.message import becomes_message, error_as_output, error_message
from fanfold.formats.fields import Fields
from fanfold.formats.inputs import as_int
from fanfold.plan import Action, Expr, Policy, Sequence, Step, Value
from fanfold.templates import Compiler, Destination, Template
from fanfold.values import Scope, from_json, to_text

_COSMETIC = ("stepName", "description", "__documentation__")
_TUNING = re.compile(r"(?i)timeout|retr(y|ies)")  # params whose change is no edit
STEP_KEYS = ("id", "type", "name", "doubleBracesAlias", "accountLabel", "accountLabels", *_COSMETIC)


class Component:
    def __init__(self, id: str, fields: Fields, context: CompileContext, *, in_loop: bool, trusted: bool) -> None:
        self.id, self.context, self.in_loop, self.trusted = id, context, in_loop, trusted
        self.fields = set_only(fields)
        self.params = set_only(fields.map("params"))
        self.params.what = f"the params of {fields.what}"
        self.alias = to_text(self.fields.get("doubleBracesAlias"))
        own = {key: value for key, value in fields.source.items() if key not in _COSMETIC}
        if isinstance(params := own.get("params"), dict):
            own["params"] = {key: value for key, value in params.items() if not _TUNING.search(key)}
        self.digest = lowering.digest(own)
        accounts = {str(key): to_text(label) for key, label in self.fields.map("accountLabels").source.items()}
        self._compiler = Compiler(braces.dialect(partial(context.roots.resolve, accounts)), trust_data=trusted)

    def takes(self, *params: str) -> Fields:
        with self.context.findings.collecting():
            self.params.only((*params, "advanced", "maxNumberLength"))
        return self.params

    def require(self, module: str, extra: str) -> None:
        try:
            require(module, extra)
        except DataError as error:
            raise WorkflowError(str(error), self.fields.at) from None

    def template(
        self, key: str, into: Destination = Destination.VALUE, default: Any = None, source: Any = None
    ) -> Template:
        """Of the param, or of `source` in its place."""
        if source is None:
            source = self.params.need(key) if default is None else self.params.get(key, default)
        if isinstance(source, str):
            source = source.strip()  # or a line end after a lone expression would make text of it
        return self._compiler.template(source, self.params.position(key), into)

    def text(self, key: str, default: str | None = None) -> Expr:
        render = self.template(key, default=default).render
        return lambda scope: to_text(render(scope))

    def count(self, key: str, default: int, least: int = 1) -> Expr:
        template, at = self.template(key, default=default), self.params.position(key)
        return lowering.setting(template, lambda value: units.count(as_int(value), least), key, at)

    def json(self, key: str, default: str | None = None, source: str | None = None) -> Expr:
        """A parameter that is JSON text once it is rendered."""
        template, at = self.template(key, Destination.JSON, default, source), self.params.position(key)
        render = template.render

        def read(scope: Scope) -> Any:
            text = render(scope)
            try:
                return from_json(text)
            except ValueError as error:
                raise DataError(f"{key}: {error}", at) from None

        try:
            return lowering.constant(read({})) if template.constant else read
        except DataError as error:  # Digibee takes such a pipeline, and the step's own failOnError applies
            self.context.findings.notice(at, error.reason)
            return read

    def track(self, fields: Fields, key: str, *, in_loop: bool = False) -> Sequence:
        return self.context.lower_track(
            to_text(fields.need(key)), fields.position(key), in_loop=in_loop or self.in_loop
        )

    def on_exception(self, *, in_loop: bool = False) -> tuple[Step, ...]:
        """Its steps. An empty track counts as none."""
        return self.track(self.params, "onException", in_loop=in_loop).steps if "onException" in self.params else ()

    def step(self, action: Action, part: str = "", **rest: Any) -> Step:
        """The component's own step, or a named part of it."""
        id = f"{self.id}.{part}" if part else self.id
        title = str(self.fields.get("stepName") or "")
        return Step(id=id, title=title, at=self.fields.at, action=action, **{"digest": self.digest, **rest})

    def outcome(self, action: Action, part: str = "", *, raises: bool = False, **policy: Any) -> Step:
        """Its output is the next message. So is its error, unless `failOnError` (by default `raises`) is on."""
        if not self.params.flag("failOnError", raises):
            policy |= {"on_error": Sequence((self.step(Value(error_as_output), "error"),)), "allow_failure": True}
        return self.step(action, part, policy=Policy(**policy) if policy else None, publish=becomes_message)

    def error_step(self, describe: Callable[[Scope], Any] = error_message) -> Step:
        """The first step of a handler: the error becomes the message."""
        return self.step(Value(describe), "error", publish=becomes_message)


def set_only(fields: Fields) -> Fields:
    """The editor also writes keys that are not set, even those of other components."""
    kept = {key: value for key, value in fields.source.items() if value not in ("", None)}
    return Fields({key: kept[key] for key in kept if (key, kept[key]) != ("params", {})}, fields.at, fields.what)
