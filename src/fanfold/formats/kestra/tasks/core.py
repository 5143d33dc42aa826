"""Runnable tasks without effects."""

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties
from fanfold.formats.kestra.context import add_labels
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Log, Sequence, Sleep, Value
from fanfold.templates import HOST
from fanfold.values import Scope

LEVELS = {"TRACE": "debug", "DEBUG": "debug", "INFO": "info", "WARN": "warning", "ERROR": "error"}


def kept_levels(spec: Spec) -> dict[str, str]:
    """The levels that the task's `logLevel` lets through, each with its name here."""
    lowest = spec.parsed("logLevel", one_of(*LEVELS)) or "TRACE"
    return dict(list(LEVELS.items())[list(LEVELS).index(lowest) :])


def log(spec: Spec) -> Action:
    return _log(spec.takes("message", "level"), "message")


def echo(spec: Spec) -> Action:
    return _log(spec.takes("format", "level"), "format")


def _log(spec: Spec, key: str) -> Action:
    render = spec.template(spec.need(key), key).render

    def message(scope: Scope) -> str:
        if not isinstance(text := render(scope), str):
            text = "\n".join(map(to_text, text)) if isinstance(text, list) else to_text(text)
        return text.removesuffix("\n")  # or each batch that is logged would be followed by an empty line

    level = kept_levels(spec).get(spec.parsed("level", one_of(*LEVELS)) or "INFO")
    return Log(message, level) if level else Value(lowering.constant(None))


def sleep(spec: Spec) -> Action:
    return Sleep(spec.takes("duration").setting("duration", units.duration, needed=True))


def return_(spec: Spec) -> Action:
    text = spec.takes("format").text("format")
    return Value(lambda scope: {"value": text(scope)})


def output_values(spec: Spec) -> Action:
    values = spec.takes("values").setting("values", properties.mapping, {})
    return Value(lambda scope: {"values": values(scope)})


def fail(spec: Spec) -> Action:
    holds = spec.takes("condition", "errorMessage").setting("condition", properties.truthy, True)
    message = spec.text("errorMessage", "Task failure")

    def check(scope: Scope) -> None:
        if holds(scope):
            raise Failure(message(scope), kind="fail")

    return Value(check)


def assert_(spec: Spec) -> Action:
    spec.takes("conditions", "errorMessage").need("conditions")
    conditions = [(source, spec.template(source, "conditions").render) for source in spec.list("conditions")]
    message = spec.text("errorMessage", "")

    def check(scope: Scope) -> None:
        if failed := [
            f"`{source}` does not hold." for source, render in conditions if not properties.truthy(render(scope))
        ]:
            raise Failure(" ".join([message(scope), *failed]).strip(), spec.at, kind="assert")

    return Value(check)


def publish_metrics(spec: Spec) -> Action:
    spec.takes("metrics").notice("type", f"{spec.what} has no effect here: no metrics of flows are kept.")
    return Value(lowering.constant(None))


def labels(spec: Spec) -> Action:
    render = spec.takes("labels").structured("labels", properties.labels)

    def label(scope: Scope) -> dict[str, str]:
        given: dict[str, str] = render(scope)
        if scope["execution"]["id"] == scope[HOST].run_id:  # a subflow's are not the run's
            scope[HOST].label(given)
        return given

    def publish(scope: Scope, _: Scope, state: str, output: dict[str, str] | None) -> None:
        add_labels(scope, output or {})

    nothing = spec.step(f"{spec.id}:output", Value(lowering.constant(None)))
    return Sequence((spec.step(spec.id, Value(label), publish=publish), nothing))
