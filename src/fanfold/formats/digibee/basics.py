"""The components without effects: JSON Generator, Log, Assert, Throw Error and Session Management."""

from typing import Any

from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import STEP_KEYS, Component
from fanfold.formats.digibee.functions import is_true
from fanfold.formats.document import one_of
from fanfold.plan import Log, Step, Value
from fanfold.templates import HOST
from fanfold.values import Scope, to_text

_LEVELS = {"INFO": "info", "WARN": "warning", "ERROR": "error"}


def json_generator(component: Component) -> Step:
    raises = component.takes("json", "failOnError").flag("failOnError")
    generate = component.json("json")

    def leniently(scope: Scope) -> Any:
        try:
            return generate(scope)
        except DataError as error:
            return message.error_as_output({**scope, "error": error.describe()})

    return component.step(Value(generate if raises else leniently), publish=message.becomes_message)


def log(component: Component) -> Step:
    level = component.takes("logLevel", "message").parsed("logLevel", one_of(*_LEVELS)) or "INFO"
    text = component.text("message", "")
    return component.step(Log(lambda scope: message.labelled(scope, text(scope)), _LEVELS[level]))


def assertion(component: Component) -> Step:
    params = component.takes("condition", "errorMessage", "internalErrorMessage", "errorCode", "failOnError")
    holds, raises = component.template("condition").render, params.flag("failOnError", True)
    text, internal = component.text("errorMessage", "assertion failed"), component.text("internalErrorMessage", "")
    code = component.count("errorCode", 500)

    def check(scope: Scope) -> Any:
        try:
            if is_true(holds(scope)):
                return None
        except DataError as error:
            if raises:
                raise
            return message.error_as_output({**scope, "error": error.describe()})
        error_text, detail = text(scope), internal(scope)
        if not raises:
            return {"error": error_text, "internalErrorMessage": detail, "code": code(scope), "success": False}
        logged = message.labelled(scope, f"{error_text} ({detail})" if detail else error_text)
        raise message.standard_error(logged, {"error": error_text, "code": code(scope)})

    def report(here: dict[str, Any], unmet: Any) -> None:
        here["message"] = unmet or here["message"]

    return component.step(Value(check), publish=None if raises else message.publishing(report))


def throw_error(component: Component) -> Step:
    params = component.takes("errorMessage", "errorCode", "customErrorEnabled", "customError", "failOnError")
    text, code = component.text("errorMessage", "Error occurred."), component.count("errorCode", 500)
    custom = component.json("customError") if params.flag("customErrorEnabled") else None
    if custom and component.template("errorCode", default=500).constant:
        component.tracks.statuses[component.id] = code({})

    def throw(scope: Scope) -> None:
        if custom:
            thrown = custom(scope)
            raise message.custom_error(message.labelled(scope, to_text(thrown)), code(scope), thrown)
        fields = {"error": text(scope), "code": code(scope), "exception": "PipelineEngineRuntimeException"}
        raise message.standard_error(message.labelled(scope, fields["error"]), fields)

    return component.step(Value(throw))


def session(component: Component) -> Step:
    fields = component.fields.only((*STEP_KEYS, "operation", "fields", "sessionType", "scoped"))
    if fields.parsed("sessionType", one_of("LOCAL", "GLOBAL")) == "GLOBAL":
        raise fields.error("sessionType", "a GLOBAL session is not supported: a run shares nothing. Use LOCAL.")
    fields.need("operation")
    operation = fields.parsed("operation", one_of("PUT", "GET", "DELETE"))
    names = [str(name) for name in fields.list("fields")]
    store = _own_session if fields.flag("scoped") and component.in_loop else _shared_session
    return store(component, operation, names)


def _own_session(component: Component, operation: str | None, names: list[str]) -> Step:
    def apply(here: dict[str, Any], _: Any) -> None:
        if operation == "GET":
            _merge(here, _picked(here["session"], names))
        elif operation == "PUT":
            here["session"] = here["session"] | _picked(here["message"], names)
        else:
            here["session"] = {name: value for name, value in here["session"].items() if name not in names}

    return component.step(Value(lowering.constant(None)), publish=message.publishing(apply))


def _shared_session(component: Component, operation: str | None, names: list[str]) -> Step:
    """A value is kept inside a list, since keeping null would delete it."""

    def get(scope: Scope) -> dict[str, Any]:
        return {name: kept[0] for name in names if (kept := scope[HOST].recall(f"session.{name}"))}

    def put(scope: Scope) -> None:
        for name, value in _picked(message.current(scope), names).items():
            scope[HOST].keep(f"session.{name}", [value])

    def delete(scope: Scope) -> None:
        for name in names:
            scope[HOST].keep(f"session.{name}", None)

    if operation == "GET":
        return component.step(Value(get), publish=message.publishing(_merge))
    return component.step(Value(put if operation == "PUT" else delete))


def _picked(source: Any, names: list[str]) -> dict[str, Any]:
    return {name: source[name] for name in names if name in source} if isinstance(source, dict) else {}


def _merge(here: dict[str, Any], saved: dict[str, Any]) -> None:
    if saved:
        here["message"] = here["message"] | saved if isinstance(here["message"], dict) else saved
