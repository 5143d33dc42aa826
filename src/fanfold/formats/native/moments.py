"""A variable is expanded wherever it is used, but has one value: it reads the clock and chance once, at the start."""

import re
from typing import Any

from fanfold.errors import Position
from fanfold.formats import lowering
from fanfold.formats.document import located, where
from fanfold.formats.native.compile_context import ONCE, CompileContext
from fanfold.patterns import lazy_pattern
from fanfold.plan import Reads, Step, Value
from fanfold.values import Scope

_MOMENT = lazy_pattern(r"""(?<![\w.'"])(?:now|uuid|random)\([^()]*\)""")


def fix_moments(vars: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The variables with references in place of such calls, and the calls."""
    calls: list[str] = []

    def refer(call: re.Match[str]) -> str:
        calls.append(f"{{{{ {call[0]} }}}}")
        return f"{ONCE}[{len(calls) - 1}]"

    def fix(value: Any) -> Any:
        if isinstance(value, str):
            fixed = re.sub(r"(?s)\{\{.*?\}\}", lambda hole: _MOMENT.sub(refer, hole[0]), value)
            return value if fixed == value else located(fixed, where(value, Position("")))
        if isinstance(value, dict):
            return {key: fix(member) for key, member in value.items()}
        return list(map(fix, value)) if isinstance(value, list) else value

    return fix(vars), calls


def making(calls: list[str], at: Position, ctx: CompileContext) -> Step:
    """The step that makes the calls."""
    values = Value(ctx.template(calls, at).render)
    return Step(id="<vars>", at=at, action=values, digest=lowering.digest(calls), reads=Reads(), publish=_publish_once)


def _publish_once(outer: Scope, scope: Scope, state: str, values: Any) -> None:
    outer[ONCE] = values
