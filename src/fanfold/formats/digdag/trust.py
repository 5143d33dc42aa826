"""Finds at load the tasks that use a cell or a reply as code, and so may need --trust-data.

It follows the variables that the files set. Whether a value is more than a plain name is known only when it arrives.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from fanfold.formats.digdag.context import Operator
from fanfold.formats.digdag.frame import merge, variable_at
from fanfold.formats.digdag.javascript import Code
from fanfold.formats.digdag.text import Text
from fanfold.templates import Destination
from fanfold.templates.faults import quoting
from fanfold.templates.splice import lay_out
from fanfold.templates.splice.layout import HOLE, Refusal
from fanfold.templates.splice.sql_text import is_used_as_sql, tokens
from fanfold.templates.tree import Site

_DATA = {("td", "each"), ("td", "last_results"), ("pg", "last_results"), ("http", "last_content")}


def note_sql(operator: Operator, query: Any) -> None:
    text, sites = _outline(operator, query)
    for token in tokens(text) if sites else ():
        if is_used_as_sql(token):
            _note(operator, sites[token.hole], "it is used as SQL. Unless it is a number or a plain name")
            return


def note_script(operator: Operator, script: Any) -> None:
    text, sites = _outline(operator, script)
    try:
        lay_out(Destination.SHELL, text)
    except Refusal as refusal:
        if sites:
            _note(operator, sites[refusal.hole or 0], "it is used as code. For that")


def _note(operator: Operator, site: Site, use: str) -> None:
    findings, task = operator.context.project.findings, operator.keys.task
    findings.needs_trust[task] = None
    findings.notice(site.at, quoting(f"this is data, and {use}, the task needs --trust-data {task}", site))


def _outline(operator: Operator, source: Any) -> tuple[str, list[Site]]:
    """The text with a hole for each piece of data, and a plain name for what else is not known yet."""
    if operator.keys.trusted or not isinstance(source, Text):
        return "", []
    variables = merge(operator.context.exported, operator.keys.local)
    pieces = list(_pieces(source, variables, set()))
    sites = [piece for piece in pieces if isinstance(piece, Site)]
    return "".join(piece if isinstance(piece, str) else HOLE for piece in pieces), sites


def _pieces(text: Text, variables: Mapping[str, Any], open: set[Text]) -> Iterator[str | Site]:
    for part in text.parts:
        if not isinstance(part, Code):
            yield part if isinstance(part, str) else "x"
        elif part.path and isinstance(value := variable_at(part.path, variables), Text) and value not in open:
            yield from _pieces(value, variables, open | {value})
        else:
            yield part.site if not part.arms and any(path[:2] in _DATA for path in part.reads) else "x"
