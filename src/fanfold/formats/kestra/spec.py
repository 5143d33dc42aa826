"""A map of a flow file, such as a task, whose values may be templates."""

import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, Self

from msgspec.structs import replace

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.document import located
from fanfold.formats.fields import Fields
from fanfold.formats.kestra.context import instant
from fanfold.formats.kestra.loading import Around, FlowState
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.trust import may_need_trust
from fanfold.plan import Action, Expr, Step, Task
from fanfold.tasks import Context
from fanfold.templates import HOST, Destination, Template
from fanfold.values import Scope, from_json

HOLDS_TASKS = ("tasks", "errors", "finally", "then", "else", "cases", "defaults")
_NO_EDIT = (*HOLDS_TASKS, "retry", "timeout", "description", "logLevel", "allowFailure", "allowWarning")
LONE = re.compile(r"\s*\{\{(?!-)((?!\}\}).)*(?<!-)\}\}\s*", re.DOTALL)  # a template that is one expression

# Gets the rendered properties, the task's scope (to read, for storage), and the attempt's context.
Perform = Callable[[dict[str, Any], Scope, Context], Awaitable[Any]]


class NeverFires(WorkflowError):
    """A trigger needs something that is not supported. That cannot affect a manual run, so it is only a notice."""


class Spec(Fields):
    def __init__(self, source: object, at: Position, what: str, flow: FlowState, around: Around, id: str = "") -> None:
        super().__init__(source, at, what)
        self.flow, self.around, self.id = flow, around, id
        self.common: Collection[str] = ()  # keys that are not its type's own

    def takes(self, *keys: str) -> Self:
        known = [*keys, *self.common]
        for key in (key for key in self.source if key not in known) if self.around.in_trigger else ():
            raise NeverFires(f"{key!r} is not supported. {suggest(key, known, 'keys')}", self.position(key))
        self.only(known)
        return self

    def notice(self, key: str, text: str) -> None:
        self.flow.project.findings.notice(self.position(key), text)

    def ignores(self, reasons: Mapping[str, str]) -> None:
        for key in filter(self.__contains__, reasons):
            self.notice(key, f"{key} has no effect here: {reasons[key]}.")

    def part(self, key: str, source: object = None) -> "Spec":
        """The map under `key`, or one that is in the list there."""
        source = self.get(key, {}) if source is None else source
        return Spec(source, self.position(key), f"{key!r} of {self.what}", self.flow, self.around, self.id)

    def template(self, source: Any, key: str, into: Destination = Destination.VALUE) -> Template:
        template = self.flow.compiler(self.around.trusted).template(source, self.position(key), into)
        paths = {read.path[:2] for read in template.reads}
        self.flow.project.reads |= paths | ({("tasks",)} if "tasksWithState" in str(source) else set())
        if not self.around.trusted and not template.constant and may_need_trust(source, into):
            self.flow.project.findings.needs_trust[self.id] = None
        if not self.around.in_trigger and key != "outputs":  # those read another execution
            self.flow.reads += template.reads
        self.around.reads.update(read.path for read in template.reads)
        if paths.isdisjoint(_CHANGING) and not any(path[0] == "envs" for path in paths):
            return template
        return replace(template, render=_with_changing(template.render))

    def value(self, key: str, default: Any = None, into: Destination = Destination.VALUE) -> Expr:
        return self.template(self.source[key], key, into).render if key in self else lowering.constant(default)

    def setting(self, key: str, parser: Callable[[Any], Any], default: Any = None, *, needed: bool = False) -> Expr:
        """A property that `parser` reads: at load, unless it holds a template."""
        if key not in self and not needed:
            return lowering.constant(default)
        return lowering.setting(self.template(self.need(key), key), parser, key, self.position(key))

    def text(self, key: str, default: str | None = None, *, needed: bool = False) -> Expr:
        return self.setting(key, to_text, default, needed=needed)

    def json(self, key: str) -> Template:
        """A property that may be written as JSON text, with data inside."""
        return self.template(self.need(key), key, Destination.BODY)

    def structured(self, key: str, parser: Callable[[Any], Any]) -> Expr:
        return lowering.setting(self.json(key), parser, key, self.position(key))

    def typed(self, key: str, parser: Callable[[Any], Any]) -> Expr:
        """A property that keeps the type of its value if it is a single `{{ }}`."""
        if isinstance(source := self.need(key), str) and LONE.fullmatch(source):
            template = self.template(located(f"{{{{ [{source.strip()[2:-2]}] }}}}", self.position(key)), key)
            return lowering.setting(template, lambda text: parser(from_json(text)[0]), key, self.position(key))
        return self.setting(key, parser)

    def credential(self, key: str) -> Expr:
        """Text that is secret, also if it comes from one of the flow's variables."""
        if key in self and (template := self.template(self.source[key], key)).constant:
            self.flow.hide(f"{self.id}.{key}", to_text(template.render({})))
        return self.text(key)

    def effect(self, perform: Perform, properties: Mapping[str, Expr]) -> Task:
        return Task(
            lambda scope: ({name: render(scope) for name, render in properties.items()}, scope),
            lambda request, context: perform(request[0], request[1], context),
            essence=lambda request: request[0],
        )

    def step(self, id: str, action: Action, keys: Collection[str] | None = None, **how: Any) -> Step:
        """One of the steps that it lowers to. That counts as edited when one of `keys` is: by default, any."""
        own = {key: self.source[key] for key in self.source if (key in keys if keys else key not in _NO_EDIT)}
        used = {name: value for name, value in self.flow.variables.items() if name in str(own)}
        return Step(id=id, at=self.at, action=action, digest=lowering.digest([own, used]), **how)

    def tasks(self, key: str, around: Around | None = None) -> tuple[Step, ...]:
        return self.flow.lower_tasks(self.list(key), self.position(key), around or self.around)


_CHANGING = {("taskrun",), ("taskrun", "attemptsCount"), ("taskrun", "startDate")}


def _with_changing(render: Expr) -> Expr:
    """What differs between attempts and walks is filled in only for a template that reads it."""

    def rendered(scope: Scope) -> Any:
        scope[HOST].observed()
        if taskrun := scope.get("taskrun"):
            taskrun["attemptsCount"] = scope["attempt"] - 1
            taskrun.setdefault("startDate", instant(time.time()))
        return render(scope)

    return rendered
