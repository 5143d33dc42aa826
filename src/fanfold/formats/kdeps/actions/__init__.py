"""KDeps' actions, each lowered onto a task. What is recorded has KDeps' shape already."""

from fanfold import units
from fanfold.errors import Position
from fanfold.formats.fields import Fields
from fanfold.formats.implementations import lacking
from fanfold.formats.kdeps.actions import chat, http, process, sql
from fanfold.formats.kdeps.actions.base import CompileContext, Kind
from fanfold.formats.kdeps.resources import checked, renamed, unsupported
from fanfold.formats.lowering import digest
from fanfold.plan import Policy, Step

__all__ = ["KINDS", "CompileContext", "lower_action"]

KINDS: dict[str, Kind] = {
    "httpClient": http.KIND,
    "exec": process.EXEC,
    "python": process.PYTHON,
    "sql": sql.KIND,
    "chat": chat.KIND,
}


def lower_action(name: str, source: object, id: str, at: Position, context: CompileContext) -> Step:
    if function := context.definition.implementation(name, built_in=name in KINDS):
        properties = context.language.template(Fields(source, at, repr(name)).source, at)
        return Step(id=id, at=at, action=function.task(properties), digest=digest(source))
    if not (kind := KINDS.get(name)):
        raise lacking(unsupported(name), name, at)
    fields = checked(renamed(Fields(source, at, repr(name)), {"timeoutDuration": "timeout"}), (*kind.keys, "timeout"))
    timeout, retry = (
        context.language.setting(fields, "timeout", units.duration, kind.timeout_seconds),
        http.retry(fields),
    )
    is_limited = kind.timeout_seconds or "timeout" in fields
    policy = Policy(timeout_seconds=timeout, retry=retry) if is_limited or retry else None
    own = {key: value for key, value in fields.source.items() if key not in ("timeout", "retry")}
    return Step(id=id, at=at, action=kind.lower(fields, context), digest=digest(own), policy=policy)
