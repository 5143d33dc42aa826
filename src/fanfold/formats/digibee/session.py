"""Session Management: fields that outlast the message, for the run or for one iteration."""

from typing import Any

from fanfold.formats import lowering
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import STEP_KEYS, Component
from fanfold.formats.fields import one_of
from fanfold.plan import Step, Value
from fanfold.templates import HOST
from fanfold.values import Scope


def session(component: Component) -> Step:
    fields = component.fields.only((*STEP_KEYS, "operation", "fields", "sessionType", "scoped"))
    if fields.parsed("sessionType", one_of("LOCAL", "GLOBAL")) == "GLOBAL":
        raise fields.error("sessionType", "a GLOBAL session is not supported: a run shares nothing. Use LOCAL.")
    operation = fields.required("operation", one_of("PUT", "GET", "DELETE"))
    names = [str(name) for name in fields.list("fields")]
    store = _own_session if fields.flag("scoped") and component.in_loop else _shared_session
    return store(component, operation, names)


def _own_session(component: Component, operation: str, names: list[str]) -> Step:
    def apply(here: dict[str, Any], _: Any) -> None:
        if operation == "GET":
            _merge(here, _picked(here["session"], names))
        elif operation == "PUT":
            here["session"] = here["session"] | _picked(here["message"], names)
        else:
            here["session"] = {name: value for name, value in here["session"].items() if name not in names}

    return component.step(Value(lowering.constant(None)), publish=message.publishing(apply))


def _shared_session(component: Component, operation: str, names: list[str]) -> Step:
    """A value is kept inside a list, since keeping null would delete it."""

    def get(scope: Scope) -> dict[str, Any]:
        return {name: kept[0] for name in names if (kept := scope[HOST].recall(_key(scope, name)))}

    def put(scope: Scope) -> None:
        for name, value in _picked(message.current(scope), names).items():
            scope[HOST].keep(_key(scope, name), [value])

    def delete(scope: Scope) -> None:
        for name in names:
            scope[HOST].keep(_key(scope, name), None)

    if operation == "GET":
        return component.step(Value(get), publish=message.publishing(_merge))
    return component.step(Value(put if operation == "PUT" else delete))


def _key(scope: Scope, name: str) -> str:
    return f"{scope.get(message.EXECUTION, '')}session.{name}"


def _picked(source: Any, names: list[str]) -> dict[str, Any]:
    return {name: source[name] for name in names if name in source} if isinstance(source, dict) else {}


def _merge(here: dict[str, Any], saved: dict[str, Any]) -> None:
    if saved:
        here["message"] = here["message"] | saved if isinstance(here["message"], dict) else saved
