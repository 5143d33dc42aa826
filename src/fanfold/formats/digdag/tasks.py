"""A task, whether operator or group: its variables, its children, and the keys that any task may have."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.digdag import parsers
from fanfold.formats.digdag.files import merge_into
from fanfold.formats.digdag.frame import FRAME, Frame, Variables, merge, store
from fanfold.formats.digdag.options import Keys, Options
from fanfold.formats.digdag.order import arrange
from fanfold.formats.digdag.place import Lowered, Operator, Place, in_order
from fanfold.formats.digdag.text import is_fixed, written
from fanfold.formats.document import Map, as_map, located, where
from fanfold.formats.fields import Fields
from fanfold.plan import Policy, Retry, Sequence, Step
from fanfold.values import Scope

# Each is the function of its name in that module, which takes an `Operator`.
OPERATORS = {
    **dict.fromkeys(("echo>", "fail>", "wait>", "if>", "call>"), "control"),
    **dict.fromkeys(("for_each>", "for_range>", "loop>"), "loops"),
    **dict.fromkeys(("sh>", "py>"), "scripts"),
    **dict.fromkeys(("td>", "td_for_each>"), "queries"),
    "td_ddl>": "tables",
    "http>": "web",
}
TOP_KEYS = ("timezone", "schedule", "sla", "_export", "_parallel", "_retry", "_error", "_check")
GROUP_KEYS = (*TOP_KEYS, "_secrets", "_after", "_background", "_disable")
_DIRECTIVES = ("_export", "_error", "_check", "_after", "_background", "_disable", "_type", "_command")
_NOT_VARIABLES = (*_DIRECTIVES, "_do", "_else_do")
_OPERATOR_KEYS = (*_DIRECTIVES, "_parallel", "_retry", "_secrets", "_env")
_OWN_BODIES = {
    **dict.fromkeys(("for_each>", "for_range>", "loop>", "td_for_each>"), ("_do",)),
    "if>": ("_do", "_else_do"),
}
_MAY_BE_EMPTY = ("echo>", "fail>", "http>", "td>", "td_for_each>", "td_ddl>")
_REFUSED = {"sh>": "docker", "py>": "docker", "http>": "proxy", "td>": "result_connection"}
LAST = 1 << 30  # the place of what `_check` stores

# From the enclosing scope: the end of the task's name, and variables that it adds.
Arrival = Callable[[Scope], tuple[str, Variables]]


def fields_of(source: Any, at: Position, what: str) -> Fields:
    """A task may also be written as a list of maps."""
    if isinstance(source, list):
        members, source = source, Map()
        source.at = where(members, at)
        for member in members:
            merge_into(source, as_map(member, at, what))
    return Fields({} if source is None else source, at, what)


def lower_task(fields: Fields, place: Place, arrival: str | Arrival, order: int = 0) -> tuple[Step, bool]:
    """The step, and whether it can store params. `order` is its place among its siblings."""
    if fields.parsed("_disable", parsers.truth):
        return Step(id=place.id, at=fields.at, action=Sequence(())), False
    exported = fields.map("_export").source
    exports = {key: written(value, fields.at) for key, value in exported.items()}
    if "_secrets" in fields:
        exports["_secrets"] = written(fields.get("_secrets"), fields.at)
    place = replace(place, exported=place.exported | _set_names(exported))
    retry: Retry | Callable[[Scope], Retry | None] | None
    if operator := _operator(fields, place):
        place, key = operator.place, operator.keys.key
        module = import_module(f"{__package__}.{OPERATORS[key]}")
        action, stores = getattr(module, f"lower_{key[:-1]}")(operator)
        retry = None if key == "td_for_each>" else retry_of(operator)  # that retries its job and its rows apart
        if "_check" in fields:
            check, check_stores = lower_body(fields, "_check", place, "^check", LAST)
            action, stores = in_order(operator.step("", action), check), stores or check_stores
    else:
        (action, stores), retry = _group(fields, place), _group_retry(fields, place)
    on_error = None
    if "_error" in fields:
        on_error = in_order(lower_task(body_of(fields, "_error"), place.under("^error"), _with_error)[0])

    def publish(outer: Scope, own: Scope, state: str, output: Any) -> None:
        if state != "failed":
            store(outer, own[FRAME].all_stored(), order)

    step = Step(
        id=place.id,
        at=fields.at,
        action=action,
        digest=operator.digest if operator else 0,
        policy=Policy(retry=retry, on_error=on_error) if retry or on_error else None,
        enter=_entering(arrival, exports),
        publish=publish if stores else None,
    )
    return step, stores


def body_of(fields: Fields, key: str) -> Fields:
    return fields_of(fields.need(key), fields.position(key), repr(key))


def lower_body(fields: Fields, key: str, place: Place, name: str, order: int = 0) -> tuple[Step, bool]:
    return lower_task(body_of(fields, key), place.under(name), name, order)


def retry_of(operator: Operator) -> Callable[[Scope], Retry | None] | None:
    if "_retry" not in operator.fields:
        return None
    return lambda scope: Options(operator.keys, scope).get("_retry", parsers.retry)


def _set_names(variables: Variables) -> set[str]:
    """Those that have a value, and as `a.b` those in a map."""
    maps = {name: value for name, value in variables.items() if isinstance(value, dict)}
    inner = {f"{name}.{key}" for name, members in maps.items() for key in members if members[key]}
    return inner | {name for name in variables if variables[name]}


def _entering(arrival: str | Arrival, exports: Variables) -> Callable[[Scope, str], Scope]:
    def enter(outer: Scope, address: str) -> Scope:
        frame: Frame = outer[FRAME]
        name, added = (arrival, None) if isinstance(arrival, str) else arrival(outer)
        variables = merge(frame.variables, added) if added else frame.variables
        if exports:
            variables = merge(variables, exports)
        # Its own `steps` too, for two calls of one workflow may run side by side under the same ids.
        return {**outer, "steps": {}, FRAME: Frame(frame.name + name, address, frame.session, variables, variables, {})}

    return enter


def _with_error(scope: Scope) -> tuple[str, Variables]:
    return "^error", {"error": {"message": scope["error"]["message"], "stacktrace": ""}}


def _operator(fields: Fields, place: Place) -> Operator | None:
    source = dict(fields.source)
    if "_type" in fields:
        source[located(f"{fields.get('_type')}>", fields.position("_type"))] = fields.get("_command")
    if not (found := [key for key in source if key.endswith(">")]):
        return None
    key, at = str(found[0]), where(found[0], fields.at)
    if others := [*found[1:], *(other for other in source if other.startswith("+"))]:
        raise fields.error(others[0], f"{others[0]} cannot stand beside {key}. Give each a +task of its own.")
    if key not in OPERATORS:
        raise WorkflowError(f"unknown operator {key}. {suggest(key, OPERATORS, 'operators')}", at)
    if source[key] is None and key not in _MAY_BE_EMPTY:
        raise WorkflowError(f"{key} needs a value after the colon.", at)
    if (refused := _REFUSED.get(key)) and {refused, f"{key[:-1]}.{refused}"} & (place.exported | _set_names(source)):
        raise WorkflowError(f"{key} does not support {refused!r} here. Remove it to run without.", at)
    known = (*_OPERATOR_KEYS, *_OWN_BODIES.get(key, ()))
    for name in source:  # any other key is a variable, so a slip cannot be refused
        if name.startswith("_") and name not in known:
            hint = suggest(name, known, "keys")
            place.project.notice(fields.position(name), f"{name} does nothing for {key}. {hint}")
    own = {name: value for name, value in source.items() if name not in _NOT_VARIABLES}
    # The arguments of `add_subtask(function, ...)` are data.
    data = {name for name in own if place.generated and key == "py>" and not place.trusted and _is_argument(name)}
    local = own | written({name: own[name] for name in own if name not in data}, at)
    keys = Keys(local, key, at, place.trusted, place.project.find_secret)
    keys.check({"_retry": parsers.retry, "_parallel": parsers.parallelism})
    own.pop("_retry", None)  # more tries, or fewer at once, are no reason to run recorded work again
    own.pop("_parallel", None)
    return Operator(fields, keys, replace(place, id=place.id or "_do"), lowering.digest(own))


def _is_argument(name: str) -> bool:
    return not name.startswith("_") and name not in ("py>", "python")


def _group(fields: Fields, place: Place) -> Lowered:
    names = [key for key in fields.source if key.startswith("+")]
    for key in fields.source:
        if key not in (*GROUP_KEYS, *names):
            hint = suggest(key, (*GROUP_KEYS, *OPERATORS), "keys")
            raise fields.error(key, f"unknown key {key!r} in {fields.what}, which has no operator. {hint}")
    for key, reason in (("_check", "never runs on a group"), ("sla", "raises no alerts here")):
        if key in fields:
            place.project.notice(fields.position(key), f"{key} {reason}.")
    children = {str(name): fields_of(fields.source[name], fields.position(name), name) for name in names}
    lowered = [lower_task(children[name], place.under(name), name, order) for order, name in enumerate(children)]
    return Lowered(arrange(fields, children, [step for step, _ in lowered]), any(stores for _, stores in lowered))


def _group_retry(fields: Fields, place: Place) -> Retry | None:
    if is_fixed(written(fields.get("_retry"), fields.at)):
        return fields.parsed("_retry", parsers.retry)
    place.project.notice(fields.position("_retry"), "on a group, a _retry that holds ${...} is dropped.")
    return None
