"""`echo>`, `fail>`, `wait>` and `if>`."""

from typing import Any

from msgspec.structs import replace

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.digdag.context import Lowered, Operator, body_of, in_order
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import condition, truth
from fanfold.formats.digdag.pieces import joined, to_text
from fanfold.formats.digdag.text import Text
from fanfold.formats.digdag.view import View
from fanfold.formats.findings import Findings
from fanfold.plan import Branch, Expr, Log, Sleep, Value
from fanfold.values import Scope


def _message(command: Any) -> Expr:
    if isinstance(command, Text):
        return lambda scope: joined(View(scope).pieces(command))
    return lambda scope: to_text(View(scope).value(command))


def lower_echo(operator: Operator) -> Lowered:
    return Lowered(Log(_message(operator.command)))


def lower_fail(operator: Operator) -> Lowered:
    message = _message(operator.command)

    def fail(scope: Scope) -> None:
        raise Failure(message(scope), kind="fail")

    return Lowered(Value(fail))


def lower_wait(operator: Operator) -> Lowered:
    operator.keys.check({"wait>": units.duration, "blocking": truth, "poll_interval": units.duration})

    def seconds(scope: Scope) -> float:
        options = Options(operator.keys, scope)
        if options.get("blocking", truth) and options.source("poll_interval") is not None:
            raise options.error("poll_interval", "it cannot go with blocking: true. Remove one.")
        return options.need("wait>", units.duration)

    return Lowered(Sleep(seconds))


def lower_if(operator: Operator) -> Lowered:
    fields = operator.fields
    operator.keys.check({"if>": truth})
    bodies = {answer: key for answer, key in ((True, "_do"), (False, "_else_do")) if key in fields}
    if not bodies:
        raise fields.error("if>", "if> needs '_do' or '_else_do'.")
    inside, arms = replace(operator.context.under("^sub"), conditional=True), {}
    with Findings() as findings:
        for answer, key in bodies.items():
            with findings.collecting():
                arms[answer] = inside.lower(body_of(fields, key), "^sub")
    branch = Branch(
        lambda scope: Options(operator.keys, scope).need("if>", condition),
        {answer: in_order(step) for answer, (step, _) in arms.items()},
    )
    return Lowered(branch, any(stores for _, stores in arms.values()))
