"""`echo>`, `fail>`, `wait>`, `if>` and `call>`."""

from typing import Any

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import truth, word
from fanfold.formats.digdag.pieces import joined, to_text
from fanfold.formats.digdag.place import Lowered, Operator, in_order
from fanfold.formats.digdag.tasks import lower_body
from fanfold.formats.digdag.text import Text
from fanfold.formats.digdag.view import View
from fanfold.plan import Branch, Expand, Expr, Log, Sleep, Value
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
    arms = {answer: lower_body(fields, key, operator.place, "^sub") for answer, key in bodies.items()}
    branch = Branch(
        lambda scope: Options(operator.keys, scope).need("if>", truth),
        {answer: in_order(step) for answer, (step, _) in arms.items()},
    )
    return Lowered(branch, any(stores for _, stores in arms.values()))


def lower_call(operator: Operator) -> Lowered:
    place, keys = operator.place, operator.keys
    find = operator.files((".dig",), lambda path: place.project.called(path, place, keys.at))
    choose = operator.step("^path", Value(lambda scope: Options(keys, scope).need("call>", word)))
    call = operator.step("", Expand(lambda scope: in_order(*find(scope["steps"][choose.id]))))
    return Lowered(in_order(choose, call), stores=True)
