"""Compiles a value of a workflow file, of any shape, to one function."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from msgspec import Struct

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.templates import tree
from fanfold.templates.expressions import Local, Read
from fanfold.templates.jinja import JINJA
from fanfold.templates.splice import Destination, printer, splice_map, whole_command
from fanfold.templates.texts import TextWriter, is_joined
from fanfold.templates.tree import Body, Dialect, Name, Output, Site
from fanfold.values import Scope, to_json, type_name

_BY_LEAF = (Destination.VALUE, Destination.TEXT, Destination.URL, Destination.HEADER)
_DECLARED_BODIES = (Destination.FORM, Destination.XML)
_JSON_OPENINGS = {"{", "[", '"'}
_DATA = "<data>"
_WHOLE = "<whole>"  # a name for a value that must not be evaluated twice


class Template(Struct, frozen=True):
    render: Callable[[Scope], Any]
    constant: bool  # render({}) works, and always gives the same
    reads: tuple[Read, ...]


class Compiler:
    def __init__(
        self, dialect: Dialect = JINJA, *, variables: Mapping[str, Any] = {}, trust_data: bool = False
    ) -> None:
        self._writer = partial(_Writer, dialect, variables, trust_data)
        for name, source in variables.items():  # a faulty variable is refused even if nothing uses it
            writer = self._writer(Site(f"vars.{name}", Position("vars")))
            with writer.inside(f"vars.{name}"):
                writer.value(source)

    def template(self, source: Any, at: Position, into: Destination = Destination.VALUE) -> Template:
        return self._compile(source, at, lambda writer: writer.whole(source, Destination(into)))

    def expression(self, source: Any, at: Position) -> Template:
        """A single expression, with or without its marks."""
        return self._compile(source, at, lambda writer: writer.single(source, as_condition=False))

    def condition(self, source: Any, at: Position) -> Template:
        return self._compile(source, at, lambda writer: writer.single(source, as_condition=True))

    def _compile(self, source: Any, at: Position, write: Callable[["_Writer"], str]) -> Template:
        writer = self._writer(Site(source if isinstance(source, str) else type_name(source), at))
        try:
            render = writer.program.finish(write(writer))
        except RecursionError:
            raise WorkflowError("the template is nested too deeply.", at) from None
        return Template(render, not writer.uses_scope and _works(render), tuple(dict.fromkeys(writer.reads)))


def _works(render: Callable[[Scope], Any]) -> bool:
    try:
        render({})
    except DataError:  # no load error, since the step may never run
        return False
    return True


class _Writer(TextWriter):
    def value(self, source: Any) -> str:
        return self._leaves(source, Destination.VALUE)

    def single(self, source: Any, *, as_condition: bool) -> str:
        if not isinstance(source, str):
            return self.value(source)
        assert self.dialect.parse_expression, "only a language with conditions is asked for one"
        value, site = self.dialect.parse_expression(*self.site_of(source))
        return self._evaluated(Output(self.dialect.truth(value) if as_condition else value, site))

    def whole(self, source: Any, into: Destination) -> str:
        if isinstance(source, str):
            return self._whole_text(self.parse(source), into)
        if into in (Destination.BODY, Destination.PROMPT, *_DECLARED_BODIES):
            return self.value(source)
        if into in _BY_LEAF:
            return self._leaves(source, into)
        if into is Destination.JSON:
            return f"{self.program.constant(to_json)}({self.value(source)}).decode()"
        if into is Destination.COMMAND and isinstance(source, list | tuple):
            if not source:
                raise WorkflowError("the command is empty.", self.program.site.at)
            return self.spliced(map(self._scalar, source), into)
        return self._whole_text(self._scalar(source), into)

    def _whole_text(self, body: Body, into: Destination) -> str:
        constant = self.program.constant
        if lone := _lone(body):
            if found := self.variable(lone.value):
                with self.inside(found.name):
                    return self.whole(found.source, into)
            raw = self.is_raw(lone.value)
            if into is Destination.COMMAND and raw:
                to_text = constant(printer(into, self.dialect.to_text))
                return f"{constant(whole_command)}({self._evaluated(lone)}, {to_text})"
            if into in _BY_LEAF and into is not Destination.VALUE and not is_joined(lone.value):
                value = self._evaluated(lone)
                each = partial(splice_map, Destination.TEXT if raw else into, self.dialect.to_text)
                with self.program.block(f"if isinstance({value}, dict)"):
                    self.program.write(f"return {constant(each)}({value})")
                self.locals[_WHOLE] = Local(value, raw=raw)
                body = (Output(Name(_WHOLE), lone.site),)
        if into in _DECLARED_BODIES:
            # Data may be the whole document, even with the line end that YAML adds. And curl calls JSON a form.
            is_whole = _lone(tuple(node for node in body if not (isinstance(node, str) and node.isspace())))
            if is_whole or (into is Destination.FORM and "{" in self._openings(body)):
                into = Destination.BODY
        if into is Destination.BODY:
            into = Destination.JSON if self._openings(body) & _JSON_OPENINGS else Destination.VALUE
        return self._text(body, Destination.SHELL if into is Destination.COMMAND else into)

    def _openings(self, body: Body) -> set[str]:
        """What the text may start with, past white space: a character of the author's, _DATA, or "" for nothing."""
        openings = {""}
        for node in body:
            if "" not in openings:
                break
            openings = openings - {""} | self._openings_of(node)
        return openings

    def _openings_of(self, node: str | Output | tree.If | tree.For | tree.Set) -> set[str]:
        match node:
            case str(text) | Output(tree.Raw(tree.Const(str(text)))):
                return {text.lstrip()[:1]}
            case tree.If(_, first, second) | tree.For(_, _, first, second):
                return self._openings(first) | self._openings(second)
            case Output(tree.Choice(_, then, otherwise), site):
                return self._openings_of(Output(then, site)) | self._openings_of(Output(otherwise, site))
            case Output(tree.Expand(value, levels), site):
                with self.expanding(levels):
                    return self._openings_of(Output(value, site))
            case Output(value):
                if (found := self.variable(value)) and isinstance(found.source, str):
                    with self.inside(found.name):
                        return self._openings(self.parse(found.source))
                return {_DATA}
        return {""}

    def _leaves(self, source: Any, into: Destination) -> str:
        if isinstance(source, Mapping):
            names = into if into is Destination.HEADER else Destination.TEXT
            pairs = [
                f"{self._leaves(key, names if isinstance(key, str) else into)}: {self._leaves(member, into)}"
                for key, member in source.items()
            ]
            return "{" + ", ".join(pairs) + "}"
        if isinstance(source, list | tuple):
            return f"[{', '.join(self._leaves(member, into) for member in source)}]"
        if into is Destination.VALUE and not isinstance(source, str):
            return self.program.constant(source)
        outer = self.program.site
        code = self._text(self._scalar(source), into)
        self.program.site = outer
        return code

    def _text(self, body: Body, into: Destination) -> str:
        if into is not Destination.VALUE:
            return self.spliced([body], into)
        return self._evaluated(lone) if (lone := _lone(body)) else self.text(body)

    def _evaluated(self, output: Output) -> str:
        self.program.site = output.site
        return self.program.assign(self.expression(output.value))

    def _scalar(self, source: Any) -> Body:
        if isinstance(source, Mapping | list | tuple):
            raise WorkflowError(
                f"expected text, but found {type_name(source)}. In YAML, quote a value that starts with `{{` or `[`.",
                self.program.site.at,
            )
        return self.parse(source) if isinstance(source, str) else (self.dialect.to_text(source),)


def _lone(body: Body) -> Output | None:
    return body[0] if len(body) == 1 and isinstance(body[0], Output) else None
