"""Text and tags. Macros, blocks and `render` are expanded in place, so their text stays the author's own."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import inf
from typing import Protocol

from fanfold.errors import Position, suggest
from fanfold.formats.kestra.pebble import operators
from fanfold.formats.kestra.pebble.expressions import Arguments, ExpressionParser, truth
from fanfold.templates import tree
from fanfold.templates.scanner import NAME
from fanfold.templates.tree import Body, Call, Const, Expr, Function, Site

_MARK = re.compile(r"\{([{%#])(-?)")
_DEFINITION = re.compile(rf"\{{%-?\s*(macro|block)\s+['\"]?({NAME})['\"]?")
_TAGS = ("if", "for", "set", "raw", "verbatim", "filter", "macro", "block")
_EXPANDED = ("render", "renderOnce", "block")


class Files(Protocol):
    """The namespace files, at load. The namespace is None for the flow's own."""

    def read_file(self, path: str, namespace: str | None, at: Position) -> str: ...

    def expect_file(self, path: str, namespace: str | None, at: Position) -> None:
        """A template will read this one."""


class Parser(ExpressionParser):
    def __init__(self, source: str, at: Position, functions: Mapping[str, Function], files: Files) -> None:
        super().__init__(source, at, functions)
        self._files = files
        # Found ahead, since a use may come before the definition.
        self._definitions = {(found[1], found[2]): found for found in _DEFINITION.finditer(source)}
        self._open: list[tuple[str, str]] = []

    def template(self) -> Body:
        return self._body()[0]

    def _body(self, *ends: str) -> tuple[Body, str]:
        """Up to one of these tags, and which it was. The rest of that tag is still to be read."""
        opened = self.opened
        body: Body = ()
        while mark := _MARK.search(self.source, self.place):
            text = self.source[self.place : mark.start()]
            body += _text(text.rstrip() if mark[2] else text)
            self.opened, self.place = mark.span()
            if mark[1] == "#":
                self._until(r"#\}", "a comment", "#}")
            elif mark[1] == "{":
                body += _printed(self.expression(), self._close("}}"))
            elif (tag := self.expect(NAME, "the name of a tag")) in ends:
                return body, tag
            else:
                body += self._tag(tag, ends)
        if ends:
            self.opened = self.place = opened
            raise self.unclosed("this tag", f"{{% {ends[-1]} %}}")
        return body + _text(self.source[self.place :]), ""

    def _close(self, mark: str = "%}") -> Site:
        site = self.site()
        if self.expect("-?" + re.escape(mark), f"`{mark}`").startswith("-"):
            self.take("")  # and with it the white space
        return site

    def _until(self, end: str, what: str, shown: str) -> str:
        """The text before the end, in which no mark counts."""
        if not (found := re.compile(end).search(self.source, self.place)):
            raise self.unclosed(what, shown)
        text, self.place = self.source[self.place : found.start()], found.end()
        if self.source.endswith(("-#}", "-%}"), 0, self.place):
            self.take("")
        return text.rstrip() if found[0].startswith("{%-") else text

    def _enclosed(self, end: str) -> Body:
        body, _ = self._body(end)
        if end == "endblock":
            self.take(rf"['\"]?{NAME}['\"]?")
        self._close()
        return body

    def _tag(self, tag: str, ends: tuple[str, ...]) -> Body:
        match tag:
            case "if":
                return (self._if(),)
            case "for":
                return (self._for(),)
            case "set":
                name = self.expect(NAME, "a name")
                self.expect("=")
                return (tree.Set(name, self.expression(), self._close()),)
            case "raw" | "verbatim":
                self._close()
                return _text(self._until(rf"\{{%-?\s*end{tag}\s*-?%\}}", "this tag", f"{{% end{tag} %}}"))
            case "filter":
                return self._filter()
            case "macro":
                with self._defining(tag, self.expect(NAME, "a name")):
                    self._macro()
                return ()
            case "block":
                with self._defining(tag, self.expect(rf"['\"]?{NAME}['\"]?", "a name").strip("'\"")):
                    self._close()
                    return self._enclosed("endblock")
        if tag.startswith(("end", "else")) and not ends:
            raise self.fault(f"bad template syntax: no open tag takes `{tag}`.")
        raise self.fault(f"unknown tag {tag!r}. {suggest(tag, (*_TAGS, *ends), 'tags')}")

    def _if(self) -> tree.If:
        test, site = truth(self.expression()), self._close()
        then, end = self._body("elseif", "else", "endif")
        return tree.If(test, then, (self._if(),) if end == "elseif" else self._otherwise(end, "endif"), site)

    def _for(self) -> tree.For:
        name = self.expect(NAME, "a name")
        self.expect(r"in\b")
        members, site = Call(operators.LOOP, (self.expression(),)), self._close()
        body, end = self._body("else", "endfor")
        return tree.For(("loop", name), members, body, self._otherwise(end, "endfor"), site, carries=True)

    def _otherwise(self, tag: str, end: str) -> Body:
        self._close()
        return self._enclosed(end) if tag == "else" else ()

    def _filter(self) -> Body:
        def chain(value: Expr) -> Expr:
            value = self.filtered(value)
            return chain(value) if self.take(r"\|") else value

        start = self.opened, self.place
        chain(Const(""))  # the filters come before their text, so they are read twice
        site = self._close()
        text = tree.Rendered(self._enclosed("endfilter"))
        with self._visiting(*start):
            return (tree.Output(chain(text), site),)

    def _macro(self) -> tuple[dict[str, Expr], Body]:
        def parameter() -> tuple[str, Expr]:
            return self.expect(NAME, "a name"), self.expression() if self.take("=") else Const(None)

        self.expect(r"\(")
        defaults = dict(self.listed(parameter, ")"))
        self._close()
        return defaults, self._enclosed("endmacro")

    @contextmanager
    def _visiting(self, opened: int, place: int) -> Iterator[None]:
        before = self.opened, self.place
        self.opened, self.place = opened, place
        yield
        self.opened, self.place = before

    @contextmanager
    def _defining(self, kind: str, name: str) -> Iterator[None]:
        if (kind, name) in self._open:
            raise self.fault(f"the {kind} {name} uses itself, which is not supported. Write it as a loop.")
        self._open.append((kind, name))
        yield
        self._open.pop()

    def invoke(self, name: str, arguments: Arguments) -> Expr:
        if definition := self._definitions.get(("macro", name)):
            with self._defining("macro", name), self._visiting(*definition.span()):
                defaults, body = self._macro()
            return self._applied(name, defaults, body, arguments)
        if name == "block":
            return self._block(**self.bind("block", self._block, arguments))
        if name in _EXPANDED:
            once: dict[str, Expr] = {"recursive": Const(False)} if name == "renderOnce" else {}
            return self._render(**self.bind(name, self._render, (arguments[0], arguments[1] | once)))
        # The other names are there to be suggested.
        others = [*_EXPANDED, *(macro for kind, macro in self._definitions if kind == "macro")]
        return self.call("function", {**dict.fromkeys(others, Function("")), **self.functions}, name, arguments)

    def _applied(self, name: str, defaults: dict[str, Expr], body: Body, arguments: Arguments) -> Expr:
        given, named = arguments
        if len(given) > len(defaults) or named.keys() - defaults.keys():
            raise self.fault(f"wrong arguments for the macro {name}: it takes {', '.join(defaults) or 'none'}.")
        values = defaults | dict(zip(defaults, given, strict=False)) | named
        once = tree.ListOf((tree.ListOf(tuple(values.values())),))  # a loop of one round gives the names their scope
        return tree.Rendered((tree.For(tuple(values), once, body, (), self.site()),))

    def _block(self, name: Expr) -> Expr:
        if not isinstance(name, Const) or not (definition := self._definitions.get(("block", name.value))):
            raise self.fault("block() takes the name of a block of this template, in quotes.")
        with self._defining("block", name.value), self._visiting(*definition.span()):
            self._close()
            return tree.Rendered(self._enclosed("endblock"))

    def call(self, kind: str, known: Mapping[str, Function], name: str, arguments: Arguments) -> Call:
        call = super().call(kind, known, name, arguments)
        if name in ("read", "fileURI"):
            namespace = self._namespace(call)
            if call.arguments and isinstance(path := call.arguments[0], Const):
                self._files.expect_file(str(path.value), namespace, self.site().at)
            elif namespace:
                self._files.expect_file("", namespace, self.site().at)
        return call

    def _namespace(self, call: Call) -> str | None:
        if (given := dict(call.named).get("namespace")) is None:
            return None
        if not isinstance(given, Const):
            raise self.fault("write the namespace of a file in quotes.")
        return str(given.value)

    def _render(self, to_render: Expr, recursive: Expr | None = None) -> Expr:
        if isinstance(to_render, Const) and isinstance(to_render.value, str):
            return tree.Rendered(Parser(to_render.value, self.site().at, self.functions, self._files).template())
        match to_render:
            case Call(function, (Const(path),)) as call if function is self.functions.get("read"):
                text = self._files.read_file(str(path), self._namespace(call), self.site().at)
                return tree.Rendered(Parser(text, Position(str(path), 1), self.functions, self._files).template())
        fully, once = tree.Expand(to_render, inf), tree.Expand(to_render, 1)
        if recursive is None or isinstance(recursive, Const):
            return fully if recursive is None or recursive.value else once
        return tree.Choice(truth(recursive), fully, once)


def _text(text: str) -> Body:
    return (text,) if text else ()


def _printed(value: Expr, site: Site) -> Body:
    return value.body if isinstance(value, tree.Rendered) else (tree.Output(value, site),)
