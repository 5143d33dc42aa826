"""A trigger's `conditions`. Each is a test of the scope, in which `trigger` has the shape that templates see."""

import datetime as dt
import operator
import re
from collections.abc import Callable
from typing import Any

from fanfold.errors import WorkflowError
from fanfold.formats import java_regex
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.pebble import days, to_text
from fanfold.formats.kestra.spec import NeverFires, Spec
from fanfold.values import Scope

Test = Callable[[Scope], bool]
_COMPARISONS: dict[str, Callable[[str, str], bool]] = {
    "EQUALS": operator.eq,
    "PREFIX": str.startswith,
    "SUFFIX": str.endswith,
}
_FIELDS = {"FLOW_ID": "flowId", "NAMESPACE": "namespace", "STATE": "state", "EXPRESSION": ""}
_FILTERS: dict[str, Callable[[str, Any], Any]] = {
    "EQUAL_TO": operator.eq,
    "NOT_EQUAL_TO": operator.ne,
    "IN": lambda text, values: text in values,
    "NOT_IN": lambda text, values: text not in values,
    "IS_TRUE": lambda text, _: properties.truthy(text),
    "IS_FALSE": lambda text, _: not properties.truthy(text),
    "STARTS_WITH": str.startswith,
    "ENDS_WITH": str.endswith,
    "CONTAINS": operator.contains,
    "REGEX": lambda text, pattern: java_regex.checked(pattern).fullmatch(text),
}


def lower_conditions(owner: Spec) -> list[Test]:
    tests, keys = _when(owner), ("conditions", "scheduleConditions")
    for spec in (owner.part(key, source) for key in keys for source in owner.list(key)):
        name = types.canonical(written := str(spec.need("type"))).removeprefix("core.condition.")
        if not (lower := _KINDS.get(name.removesuffix("Condition"))):
            raise NeverFires(f"the condition {written} is not supported.", spec.position("type"))
        spec.common = ("type",)
        tests.append(lower(spec))
    return tests


def _when(spec: Spec) -> list[Test]:
    """For a Flow trigger, the names at the top describe the execution that has ended."""

    def test(scope: Scope) -> bool:
        if "executionId" in (ended := scope["trigger"]):
            flow = {"id": ended["flowId"], "namespace": ended["namespace"]}
            scope = {**scope, **ended, "flow": flow, "labels": ended["executionLabels"]}
        return bool(holds(scope))

    try:
        holds = spec.setting("when", properties.truthy)
    except WorkflowError as error:
        raise NeverFires(error.reason, error.at) from None
    return [test] if "when" in spec else []


def lower_preconditions(owner: Spec) -> list[Test]:
    if "dependsOn" in owner:
        either = [_upstream(owner.part("dependsOn", source)) for source in owner.list("dependsOn")]
        if len(either) != 1 and owner.get("mode") != "ANY":
            raise NeverFires("a `dependsOn` that several executions must meet is not supported.", owner.at)
        return [lambda scope: any(test(scope) for test in either)]
    spec = owner.part("preconditions").takes("id", "flows", "where", "resetOnSuccess")
    tests = [_upstream(spec.part("flows", source)) for source in spec.list("flows")]
    tests += [_where(spec.part("where", source)) for source in spec.list("where")]
    if len(tests) > 1 or not spec.flag("resetOnSuccess", True):
        raise NeverFires("preconditions that several executions must meet are not supported.", spec.at)
    return tests


def _upstream(spec: Spec) -> Test:
    spec.takes("namespace", "flowId", "states", "labels", "when")
    names = {key: str(spec.get(key)) for key in ("namespace", "flowId") if key in spec}
    states, tests = spec.list("states"), [_has_labels(spec), *_when(spec)]

    def test(scope: Scope) -> bool:
        ended = scope["trigger"]
        is_named = all(ended[key] == name for key, name in names.items())
        return is_named and (not states or ended["state"] in states) and all(each(scope) for each in tests)

    return test


def _where(spec: Spec) -> Test:
    join = any if spec.takes("id", "operand", "filters").parsed("operand", one_of("AND", "OR")) == "OR" else all
    tests = [_filter(spec.part("filters", source)) for source in spec.list("filters")]
    return lambda scope: join(test(scope) for test in tests)


def _filter(spec: Spec) -> Test:
    field = _FIELDS[spec.takes("field", "type", "value", "values").required("field", one_of(*_FIELDS))]
    compare = _FILTERS[spec.required("type", one_of(*_FILTERS))]
    text = (lambda scope: scope["trigger"][field]) if field else spec.text("value", needed=True)
    wanted = spec.parsed("values", properties.texts) or to_text(spec.get("value"))
    return lambda scope: bool(compare(text(scope), wanted))


def _expression(spec: Spec) -> Test:
    text = spec.takes("expression").text("expression", needed=True)
    return lambda scope: text(scope).strip() not in ("", "false")


def _outputs(spec: Spec) -> Test:
    holds = _expression(spec)
    return lambda scope: bool(scope["trigger"].get("outputs")) and holds(scope)


def _not(spec: Spec) -> Test:
    holds = _or(spec)
    return lambda scope: not holds(scope)


def _or(spec: Spec) -> Test:
    tests = lower_conditions(spec.takes("conditions"))
    return lambda scope: any(test(scope) for test in tests)


def _status(spec: Spec) -> Test:
    wanted, unwanted = spec.takes("in", "notIn").get("in"), spec.list("notIn")
    return lambda scope: (state := scope["trigger"].get("state")) in (wanted or [state]) and state not in unwanted


def _flow(spec: Spec) -> Test:
    name = (spec.takes("namespace", "flowId").need("namespace"), spec.need("flowId"))
    return lambda scope: (scope["trigger"].get("namespace"), scope["trigger"].get("flowId")) == name


def _namespace(spec: Spec) -> Test:
    namespace = str(spec.takes("namespace", "prefix", "comparison").need("namespace"))
    how = spec.parsed("comparison", one_of(*_COMPARISONS)) or ("PREFIX" if spec.flag("prefix") else "EQUALS")
    return lambda scope: bool(_COMPARISONS[how](scope["trigger"].get("namespace", ""), namespace))


def _has_labels(spec: Spec) -> Test:
    labels = spec.parsed("labels", properties.labels) or {}
    return lambda scope: labels.items() <= scope["trigger"].get("executionLabels", {}).items()


def _on_date(spec: Spec, holds: Callable[[dt.datetime], bool]) -> Test:
    """The date is that of the schedule, in its zone. Another trigger has the time at which it fires."""
    written = spec.setting("date", _time)
    return lambda scope: holds(written(scope) or scope["trigger"].get("date") or dt.datetime.now(dt.UTC))


def _time(value: Any) -> dt.datetime:
    found = dt.datetime.fromisoformat(re.sub(r"\[.*", "", to_text(value).strip()))
    return found if found.tzinfo else found.replace(tzinfo=dt.UTC)


def _day_of_week(spec: Spec) -> Test:
    day = days.DAYS.index(spec.takes("date", "dayOfWeek").required("dayOfWeek", one_of(*days.DAYS)))
    return _on_date(spec, lambda date: date.weekday() == day)


def _day_in_month(spec: Spec) -> Test:
    day = spec.takes("date", "dayOfWeek", "dayInMonth").required("dayOfWeek", one_of(*days.DAYS))
    week = spec.required("dayInMonth", one_of(*days.WEEKS))
    return _on_date(spec, lambda date: days.is_day_in_month(date, day, week))


def _dates_between(spec: Spec) -> Test:
    after, before = (spec.takes("date", "after", "before").parsed(key, _time) for key in ("after", "before"))
    return _on_date(spec, lambda date: (not after or date > after) and (not before or date < before))


def _times_between(spec: Spec) -> Test:
    def clock(value: Any) -> dt.time:
        return _time(f"1970-01-01T{to_text(value)}").timetz()

    after, before = (spec.takes("date", "after", "before").parsed(key, clock) for key in ("after", "before"))

    def holds(date: dt.datetime) -> bool:
        time = date.astimezone(dt.timezone(date.utcoffset() or dt.timedelta())).timetz()
        return (not after or time > after) and (not before or time < before)

    return _on_date(spec, holds)


_KINDS: dict[str, Callable[[Spec], Test]] = {
    "Expression": _expression,
    "Variable": _expression,
    "Not": _not,
    "Or": _or,
    "ExecutionStatus": _status,
    "ExecutionFlow": _flow,
    "ExecutionNamespace": _namespace,
    "ExecutionLabels": lambda spec: _has_labels(spec.takes("labels")),
    "ExecutionOutputs": _outputs,
    "Weekend": lambda spec: _on_date(spec.takes("date"), lambda date: date.weekday() >= 5),
    "DayWeek": _day_of_week,
    "DayWeekInMonth": _day_in_month,
    "DateTimeBetween": _dates_between,
    "TimeBetween": _times_between,
}
