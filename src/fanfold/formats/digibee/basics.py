"""The components that need only the message: JSON Generator, Log, Assert and Throw Error."""

from typing import Any

from fanfold.errors import DataError
from fanfold.formats.digibee import message
from fanfold.formats.digibee.component import Component
from fanfold.formats.digibee.functions import is_true
from fanfold.formats.fields import one_of
from fanfold.plan import Expr, Log, Step, Value
from fanfold.values import Scope, to_text

_LEVELS = {"INFO": "info", "WARN": "warning", "ERROR": "error"}


def json_generator(component: Component) -> Step:
    raises = component.takes("json", "failOnError").flag("failOnError")
    generate = component.json("json")
    return component.step(Value(generate if raises else _leniently(generate)), publish=message.becomes_message)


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
        if is_true(holds(scope)):
            return None
        error_text, detail = text(scope), internal(scope)
        if not raises:
            return {"error": error_text, "internalErrorMessage": detail, "code": code(scope), "success": False}
        logged = message.labelled(scope, f"{error_text} ({detail})" if detail else error_text)
        raise message.standard_error(logged, {"error": error_text, "code": code(scope)})

    def report(here: dict[str, Any], unmet: Any) -> None:
        here["message"] = unmet or here["message"]

    if raises:
        return component.step(Value(check))
    return component.step(Value(_leniently(check)), publish=message.publishing(report))


def throw_error(component: Component) -> Step:
    params = component.takes("errorMessage", "errorCode", "customErrorEnabled", "customError", "failOnError")
    text, code = component.text("errorMessage", "Error occurred."), component.count("errorCode", 500)
    custom = component.json("customError") if params.flag("customErrorEnabled") else None
    if custom and component.template("errorCode", default=500).constant:
        component.context.statuses[component.id] = code({})

    def throw(scope: Scope) -> None:
        if custom:
            thrown = custom(scope)
            raise message.custom_error(message.labelled(scope, to_text(thrown)), code(scope), thrown)
        fields = {"error": text(scope), "code": code(scope), "exception": "PipelineEngineRuntimeException"}
        raise message.standard_error(message.labelled(scope, fields["error"]), fields)

    return component.step(Value(throw))


def _leniently(compute: Expr) -> Expr:
    def attempt(scope: Scope) -> Any:
        try:
            return compute(scope)
        except DataError as error:
            return message.error_as_output({**scope, "error": error.describe()})

    return attempt
