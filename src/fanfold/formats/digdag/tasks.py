"""A task, whether operator or group: its variables, its children, and the keys that any task may have."""

from collections.abc import Callable
from importlib import import_module

from msgspec.structs import replace

from fanfold.errors import WorkflowError, suggest
from fanfold.formats import lowering
from fanfold.formats.digdag import parsers
from fanfold.formats.digdag.context import Arrival, CompileContext, Lowered, Operator, body_of, in_order
from fanfold.formats.digdag.files import TOP_KEYS, fields_of
from fanfold.formats.digdag.frame import FRAME, Frame, Variables, merge, store
from fanfold.formats.digdag.operators.implemented import lower_implemented
from fanfold.formats.digdag.options import RESULTS, Keys
from fanfold.formats.digdag.order import arrange
from fanfold.formats.digdag.text import is_fixed, written
from fanfold.formats.document import located, where
from fanfold.formats.fields import Fields
from fanfold.formats.findings import Findings, Unsupported
from fanfold.formats.implementations import lacking, nearest
from fanfold.plan import Policy, Retry, Sequence, Step
from fanfold.values import Scope

# Each is the function of its name in that module of `operators`.
OPERATORS = {
    **dict.fromkeys(("echo>", "fail>", "wait>", "if>"), "control"),
    **dict.fromkeys(("call>", "require>"), "workflows"),
    **dict.fromkeys(("for_each>", "for_range>", "loop>"), "loops"),
    **dict.fromkeys(("sh>", "py>", "rb>"), "scripts"),
    **dict.fromkeys(("td>", "td_for_each>", "td_wait>"), "queries"),
    **dict.fromkeys(("td_ddl>", "td_wait_table>"), "tables"),
    **dict.fromkeys(("td_load>", "td_run>", "td_result_export>", "td_table_export>"), "transfers"),
    **dict.fromkeys(("http>", "http_call>"), "web"),
    **dict.fromkeys(("param_get>", "param_set>"), "key_values"),
    "mail>": "mail",
    "slack>": "slack",
    "pg>": "postgres",
    "s3_wait>": "s3",
}
GROUP_KEYS = (*TOP_KEYS, "_secrets", "_after", "_background", "_disable")
_DIRECTIVES = ("_export", "_error", "_check", "_after", "_background", "_disable", "_type", "_command")
_NOT_VARIABLES = (*_DIRECTIVES, "_do", "_else_do")
_OPERATOR_KEYS = (*_DIRECTIVES, "_parallel", "_retry", "_secrets", "_env")
_OWN_BODIES = {
    **dict.fromkeys(("for_each>", "for_range>", "loop>", "td_for_each>"), ("_do",)),
    "if>": ("_do", "_else_do"),
}
_MAY_BE_EMPTY = (
    *("echo>", "fail>", "http>", "mail>", "pg>", "param_get>", "param_set>", "td>", "td_for_each>", "td_ddl>"),
    *("td_wait>", "td_load>", "td_result_export>", "td_table_export>", "s3_wait>", "slack>"),
)
# Without one of these a task still succeeds, but does less than was meant.
_OPTIONAL = {
    "td>": (*RESULTS, "result_url", "result_connection"),
    "pg>": RESULTS,
    "td_ddl>": (
        *(f"{verb}_{what}" for verb in ("create", "drop", "empty") for what in ("tables", "databases")),
        "rename_tables",
    ),
    "http>": ("method", "headers", "content", "content_format", "content_type", "store_content"),
    "mail>": ("subject", "attach_files"),
    "require>": ("session_time", "params", "ignore_failure", "project_name", "rerun_on"),
}
LAST = 1 << 30  # the place of what `_check` stores


def lower_task(fields: Fields, context: CompileContext, arrival: str | Arrival, order: int) -> tuple[Step, bool]:
    if fields.parsed("_disable", parsers.truth):
        return Step(id=context.id, at=fields.at, action=Sequence(())), False
    exports = {key: written(value, fields.at) for key, value in fields.map("_export").source.items()}
    if "_secrets" in fields:
        exports["_secrets"] = written(fields.get("_secrets"), fields.at)
    context = replace(context, exported=merge(context.exported, exports))
    retry: Retry | Callable[[Scope], Retry | None] | None
    on_error = check = None
    with Findings() as findings:
        with findings.collecting():
            if operator := _operator(fields, context):
                context = operator.context
                action, stores = _lower_operator(operator)
                retry = None if operator.keys.key == "td_for_each>" else operator.retry()  # it retries its parts
            else:
                (action, stores), retry = _group(fields, context), _group_retry(fields, context)
        with findings.collecting():
            if "_check" in fields and _operator_keys(fields):
                check = context.under("^check").lower(body_of(fields, "_check"), "^check", LAST)
        if "_error" in fields:
            handler = replace(context.under("^error"), conditional=True)
            on_error = in_order(handler.lower(body_of(fields, "_error"), _with_error)[0])
    if operator and check:
        action, stores = in_order(operator.step("", action), check[0]), stores or check[1]

    def publish(outer: Scope, own: Scope, state: str, output: object) -> None:
        if state != "failed":
            store(outer, own[FRAME].all_stored(), order)

    step = Step(
        id=context.id,
        at=fields.at,
        action=action,
        digest=operator.digest if operator else 0,
        policy=Policy(retry=retry, on_error=on_error) if retry or on_error else None,
        enter=_entering(arrival, exports),
        publish=publish if stores else None,
    )
    return step, stores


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


def _operator_keys(fields: Fields) -> list[str]:
    typed = [located(f"{fields.get('_type')}>", fields.position("_type"))] if "_type" in fields else []
    return [*(key for key in fields.source if key.endswith(">")), *typed]


def _operator(fields: Fields, context: CompileContext) -> Operator | None:
    if not (found := _operator_keys(fields)):
        return None
    source = {found[0]: fields.get("_command")} | fields.source
    key, at = str(found[0]), where(found[0], fields.at)
    if others := [*found[1:], *(other for other in source if other.startswith("+"))]:
        raise fields.error(others[0], f"{others[0]} cannot stand beside {key}. Give each a +task of its own.")
    known = (*_OPERATOR_KEYS, *_OWN_BODIES.get(key, ()))
    for name in source:  # any other key is a variable, so a typo cannot be refused
        if name.startswith("_") and name not in known:
            hint = suggest(name, known, "keys")
            context.project.findings.notice(fields.position(name), f"{name} does nothing for {key}. {hint}")
        elif (options := _OPTIONAL.get(key)) and name not in options and (hint := nearest(name, options, 0.88)):
            context.project.findings.notice(fields.position(name), f"{name} is only a variable for {key}.{hint}")
    in_order_written = fields.source if key in fields.source else source
    own = {name: value for name, value in in_order_written.items() if name not in _NOT_VARIABLES}
    # The arguments of `add_subtask(function, ...)` are data.
    data = {
        name
        for name in own
        if context.generated_by and key in ("py>", "rb>") and not context.trusted and _is_argument(name)
    }
    local = own | written({name: own[name] for name in own if name not in data}, at)
    task = (context.generated_by or context.name).replace("^sub", "")
    keys = Keys(local, key, at, task, context.trusted, context.project.find_secret)
    keys.check({"_retry": parsers.retry, "_parallel": parsers.parallelism})
    own.pop("_retry", None)  # more tries, or fewer at once, are no reason to run recorded work again
    own.pop("_parallel", None)
    return Operator(fields, keys, replace(context, id=context.id or "_do"), lowering.digest(own))


def _lower_operator(operator: Operator) -> Lowered:
    key, at = operator.keys.key, operator.keys.at
    if found := operator.context.project.definition.implementation(key[:-1], key, built_in=key in OPERATORS):
        return lower_implemented(operator, found)
    if key not in OPERATORS:
        raise lacking(f"unknown operator {key}.{nearest(key, OPERATORS)}", key[:-1], at)
    if operator.command is None and key not in _MAY_BE_EMPTY:
        raise WorkflowError(f"{key} needs a value after the colon.", at)
    module = import_module(f"{__package__}.operators.{OPERATORS[key]}")  # a run loads only those that it needs
    lowered: Lowered = getattr(module, f"lower_{key[:-1]}")(operator)
    return lowered


def _is_argument(name: str) -> bool:
    return not name.startswith("_") and name not in ("py>", "python", "rb>", "ruby", "require")


def _group(fields: Fields, context: CompileContext) -> Lowered:
    children: dict[str, Fields] = {}
    lowered: list[tuple[Step, bool]] = []
    with Findings() as findings:
        for key in fields.source:
            if key.startswith("+"):
                with findings.collecting():
                    children[str(key)] = child = fields_of(fields.source[key], fields.position(key), key)
                    lowered.append(context.under(key).lower(child, str(key), len(lowered)))
            elif key not in GROUP_KEYS:
                hint = suggest(key, (*GROUP_KEYS, *OPERATORS), "keys")
                message = f"unknown key {key!r} in {fields.what}, which has no operator. {hint}"
                findings.add(Unsupported(message, fields.position(key), kind="an unknown key in a group"))
    for key, reason in (("_check", "never runs on a group"), ("sla", "raises no alerts here")):
        if key in fields:
            context.project.findings.notice(fields.position(key), f"{key} {reason}.")
    return Lowered(arrange(fields, children, [step for step, _ in lowered]), any(stores for _, stores in lowered))


def _group_retry(fields: Fields, context: CompileContext) -> Retry | None:
    if is_fixed(written(fields.get("_retry"), fields.at)):
        return fields.parsed("_retry", parsers.retry)
    context.project.findings.notice(fields.position("_retry"), "on a group, a _retry that holds ${...} is dropped.")
    return None
