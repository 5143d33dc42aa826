"""The native language, in Jinja's syntax. Jinja2 is slow to import, so text and dotted paths do without it."""

import re

from fanfold.errors import Position, WorkflowError
from fanfold.templates import access
from fanfold.templates.jinja.cells import truth
from fanfold.templates.jinja.syntax import COMMENT
from fanfold.templates.tree import Body, Const, Dialect, Expr, Field, Name, Output, Site, line_of
from fanfold.values import to_text

_MARK = re.compile(r"\{\{|\{%|" + re.escape(COMMENT))
_PATH = re.compile(r"\{\{\s*(?!(?i:true|false|none|null|not)\b)([a-zA-Z_]\w*(?:\.[a-zA-Z_]\w*)*)\s*\}\}", re.ASCII)


def _parse(source: str, at: Position) -> Body:
    body: list[str | Output] = []
    done = 0
    while mark := _MARK.search(source, done):
        if not (found := _PATH.match(source, mark.start())):
            from fanfold.templates.jinja.parser import parse

            return parse(source, at)
        name, *keys = found[1].split(".")
        path: Expr = Name(name)
        for key in keys:
            path = Field(path, Const(key))
        site = Site(found[1], line_of(at, source.count("\n", 0, found.start())))
        body += [source[done : found.start()], Output(path, site)]
        done = found.end()
    return tuple(node for node in (*body, source[done:]) if node)


def parse_expression(source: str, at: Position) -> Output:
    source = source.strip()
    outside_strings = re.sub(r"""'[^']*'|"[^"]*\"""", "", source)
    match _parse(source if _MARK.search(outside_strings) else f"{{{{ {source} }}}}", at):
        case (Output() as output,):
            return output
    raise WorkflowError(
        f"`{source}` is text, which would always be true. Write one expression, inside `{{{{ }}}}` or without them.",
        at,
    )


def _to_text(value: object) -> str:
    return str(value) if type(value) is int else to_text(value)  # the commonest case, three times quicker


JINJA = Dialect(
    parse=_parse,
    parse_expression=parse_expression,
    to_text=_to_text,
    field=access.field,
    unknown=access.unknown,
    truth=truth,
    strict=True,
)
