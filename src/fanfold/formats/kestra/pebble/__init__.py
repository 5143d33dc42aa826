"""Pebble, Kestra's template language, parsed into the shared tree."""

from collections.abc import Mapping

from fanfold.errors import Position
from fanfold.formats.kestra.pebble.functions import FUNCTIONS
from fanfold.formats.kestra.pebble.operators import field, to_text
from fanfold.formats.kestra.pebble.parser import Parser
from fanfold.templates import access
from fanfold.templates.tree import Body, Dialect, Function, Output

__all__ = ["dialect", "to_text"]


def dialect(functions: Mapping[str, Function]) -> Dialect:
    """`functions` are those that need a flow, such as `read`."""
    known = {**FUNCTIONS, **functions}

    def parse(source: str, at: Position) -> Body:
        body = Parser(source, at, known).template()
        return ("", *body) if len(body) == 1 and isinstance(body[0], Output) else body  # it always gives text

    return Dialect(parse=parse, to_text=to_text, field=field, unknown=access.unknown, lazy_variables=True)
