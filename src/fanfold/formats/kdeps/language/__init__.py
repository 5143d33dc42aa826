"""KDeps' templates: text with `{{ }}`, and the places where an expression needs no braces."""

import re
from collections.abc import Callable, Collection
from typing import Any

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats import lowering
from fanfold.formats.document import located, where
from fanfold.formats.fields import Fields
from fanfold.formats.kdeps.language import operators, variables
from fanfold.formats.kdeps.language.parser import Parser, Uses
from fanfold.plan import Expr
from fanfold.templates import Compiler, Destination
from fanfold.templates.tree import Body, Dialect, Output, Site, line_of
from fanfold.values import Scope

_TAG = re.compile(r"\{%-?\s*(?:if|for|set|raw|with|macro|include|filter)\b.*?%\}", re.DOTALL)


class Language:
    """Compiles the values of one resource, and gathers what they use."""

    def __init__(self, ids: Collection[str], *, trusted: bool = False) -> None:
        self.ids, self.uses = ids, Uses()
        dialect = Dialect(
            parse=self._parse,
            parse_expression=self._parse_expression,
            to_text=operators.to_text,
            field=operators.field,
            unknown=variables.get,
        )
        self.compiler = Compiler(dialect, trust_data=trusted)

    def template(self, source: Any, at: Position, into: Destination = Destination.VALUE) -> Expr:
        return self.compiler.template(source, at, into).render

    def value(self, fields: Fields, key: str, into: Destination = Destination.VALUE, default: Any = None) -> Expr:
        if key not in fields:
            return lowering.constant(default)
        return self.template(fields.get(key), fields.position(key), into)

    def loose(self, fields: Fields, key: str, into: Destination = Destination.VALUE) -> Expr:
        """A value in which some strings are expressions though they have no braces."""
        at = fields.position(key)
        return self.template(self._braced(fields.get(key), at), at, into)

    def setting(self, fields: Fields, key: str, parser: Callable[[Any], Any], default: Any = None) -> Expr:
        if key not in fields:
            return lowering.constant(default)
        at = fields.position(key)
        return lowering.setting(self.compiler.template(fields.get(key), at), parser, key, at)

    def headers(self, fields: Fields) -> Expr:
        if "headers" not in fields:
            return lambda scope: {}
        if not str(fields.get("headers")).startswith("{{"):
            fields.map("headers")
        render, at = self.value(fields, "headers", Destination.HEADER), fields.position("headers")

        def headers(scope: Scope) -> dict[str, str]:
            if not isinstance(given := render(scope) or {}, dict):
                raise DataError("'headers' must be a map of names to values.", at)
            return given

        return headers

    def statement(self, source: Any, at: Position) -> Expr:
        if isinstance(source, dict | list):
            raise WorkflowError("expected an expression. Put quotes around one that holds ': '.", where(source, at))
        return self.compiler.expression(source, at).render

    def statements(self, fields: Fields, key: str) -> Expr:
        each = [self.statement(source, fields.position(key)) for source in fields.listed(key)]
        return lambda scope: [statement(scope) for statement in each]

    def condition(self, source: Any, at: Position) -> Expr:
        render = self.statement(source, at)
        return lambda scope: operators.truth(render(scope))

    def conditions(self, fields: Fields, key: str) -> list[Expr]:
        return [self.condition(source, fields.position(key)) for source in fields.listed(key)]

    def reads_item(self, source: Any, at: Position) -> bool:
        probe = Language(self.ids)
        probe.condition(source, at)
        return probe.uses.item

    def _braced(self, source: Any, at: Position) -> Any:
        if isinstance(source, dict):
            return {key: self._braced(member, at) for key, member in source.items()}
        if isinstance(source, list):
            return [self._braced(member, at) for member in source]
        if not isinstance(source, str) or "{{" in source:
            return source
        try:
            Parser(source, 0, Site(source, at), self.ids, uses := Uses()).to_end()
        except WorkflowError:
            return source
        is_code = uses.functions or source.startswith(("input.", "item."))
        return located(f"{{{{ {source} }}}}", where(source, at)) if is_code else source

    def _parse(self, source: str, at: Position) -> Body:
        if tag := _TAG.search(source):
            raise WorkflowError(f"`{tag[0]}`: {{% %}} tags are not supported. Use `skip`, `items` or a ? b : c.", at)
        body: list[str | Output] = []
        done = 0
        while (start := source.find("{{", done)) >= 0:
            written = source[start + 2 :].partition("}}")[0].strip()
            site = Site(written, line_of(at, source.count("\n", 0, start)))
            parser = Parser(source, start + 2, site, self.ids, self.uses)
            body += [source[done:start], Output(parser.expression(), site)]
            parser.expect("}}")
            done = parser.place
        return tuple(node for node in (*body, source[done:]) if node)

    def _parse_expression(self, source: str, at: Position) -> Output:
        if not (source := source.strip()).startswith("{{"):
            site = Site(source, at)
            return Output(Parser(source, 0, site, self.ids, self.uses).to_end(), site)
        match self._parse(source, at):
            case (Output() as output,):
                return output
        raise WorkflowError(f"`{source}` is text, and so always true. Put all of it inside one {{{{ }}}}.", at)
