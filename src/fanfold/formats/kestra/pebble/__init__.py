"""Pebble, Kestra's template language, parsed into the shared tree."""

from collections.abc import Mapping

from fanfold.errors import Position
from fanfold.formats.kestra.pebble.functions import FUNCTIONS
from fanfold.formats.kestra.pebble.operators import field, to_text
from fanfold.formats.kestra.pebble.parser import Files, Parser
from fanfold.templates import access
from fanfold.templates.tree import Body, Call, Const, Dialect, Function, Output, Raw

__all__ = ["Files", "dialect", "to_text"]


def dialect(functions: Mapping[str, Function], files: Files) -> Dialect:
    """`functions` are those that need a flow, such as `read`."""
    known = {**FUNCTIONS, **functions}

    def parse(source: str, at: Position) -> Body:
        body = Parser(source, at, known, files).template()
        # A whole script or query that is one of the author's files is their code, and no data.
        match [node for node in body if not (isinstance(node, str) and node.isspace())]:
            case [Output(Call(function, (Const(str()),)) as call, site)] if function is known.get("read"):
                return ("", *(Output(Raw(call), site) if isinstance(node, Output) else node for node in body))
        return ("", *body) if len(body) == 1 and isinstance(body[0], Output) else body  # it always gives text

    return Dialect(parse=parse, to_text=to_text, field=field, unknown=access.unknown, lazy_variables=True)
