"""Writes text with holes as Python source.

If the author's text is the same in every render, it is laid out once, here. Branches, loops and `raw` make it
vary, so then a render collects the text and the data apart and looks the layout up.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, TypeGuard

from fanfold.errors import WorkflowError
from fanfold.templates import tree
from fanfold.templates.access import MISSING
from fanfold.templates.expressions import ExpressionWriter, Local
from fanfold.templates.faults import quoting
from fanfold.templates.jinja.operators import CONCAT
from fanfold.templates.splice import SAME_ENCODING, Destination, by_hand, lay_out, printer, splice
from fanfold.templates.splice.layout import AROUND_WORDS, BREAK, HOLE, Encoded, Layout, Part, Refusal, Slot, unmarked
from fanfold.templates.tree import Body, Const, Expr, Output, Site

_HAVE_PATHS = (Destination.SHELL, Destination.COMMAND, Destination.URL)
_PLAIN_PATH = re.compile(rf"[\w.:{HOLE}-]*/[\w./:{HOLE}-]*").fullmatch  # the same to a shell with or without quotes
_ENDS_IN_FOLDER = re.compile(r"[^?#]*/").fullmatch


class _Hole(NamedTuple):
    code: str
    site: Site


class _Text:
    """One text while it is being written."""

    def __init__(self, into: Destination) -> None:
        self.into = into
        self.pending: list[str | _Hole] = []  # not yet in the program
        self.lists: tuple[str, str] | None = None  # where a render collects text and data, if the text varies


class TextWriter(ExpressionWriter):
    def text(self, body: Body) -> str:
        return self.spliced([body], Destination.TEXT)

    def spliced(self, bodies: Iterable[Body], into: Destination) -> str:
        """Source for the text that suits the destination. Several bodies are the words of a command."""
        text, outer = _Text(into), self.locals
        for place, body in enumerate(bodies):
            self.locals = dict(outer)
            text.pending += [BREAK] if place else []
            self._body(body, text)
        self.locals = outer
        if text.lists is None:
            return self._fixed(text)
        pieces, data = self._flush(text)
        if into is Destination.TEXT:
            return self.program.assign(f"''.join({pieces})")
        finish = self.program.constant(partial(splice, into, self.dialect.to_text, strict=self.dialect.strict))
        return self.program.assign(f"{finish}(''.join({pieces}), {data})")

    def _body(self, body: Body, text: _Text) -> None:
        for node in body:
            if isinstance(node, str):
                text.pending.append(node)
                continue
            self.program.site = node.site
            match node:
                case Output():
                    self._output(node, text)
                case tree.Set(target, value):
                    code = self.expression(value)
                    self.program.write(f"{self.bind(target, raw=self.is_raw(value))} = {code}")
                case tree.If():
                    self._if(node, text)
                case tree.For():
                    self._for(node, text)

    def _output(self, node: Output, text: _Text) -> None:
        value, site = node
        marks = _marks(value) if text.into in (Destination.SHELL, Destination.COMMAND) else ()
        if (found := self.variable(value)) and isinstance(found.source, str):
            with self.inside(found.name):
                self._body(self.parse(found.source), text)
        elif isinstance(value, tree.Expand):
            with self.expanding(value.levels):
                self._output(Output(value.value, site), text)
        elif isinstance(value, tree.Raw) and isinstance(value.value, Const):
            text.pending.append(self.dialect.to_text(value.value.value))
        elif isinstance(value, tree.Choice) and self._mixes_trust(value):
            self._if(tree.If(value.test, (Output(value.then, site),), (Output(value.otherwise, site),), site), text)
        elif "words" in marks:
            self._words(node, text, options="option" in marks or self.trust_data)
        elif self.is_raw(value) and text.into is not Destination.TEXT:
            pieces, _ = self._flush(text)
            printed = self._printed(self.program.assign(self.expression(value)), text.into)
            self.program.write(f"{pieces}.append({self.program.constant(unmarked)}({printed}))")
        elif is_joined(value) and self.dialect.strict and text.into in _HAVE_PATHS:
            self._joined_path(value.arguments, site, text)
        elif text.into in by_hand.KEEP_SEPARATORS and (listed := _listed(value)):
            self._separated(*listed, site, text)
        else:
            code = self._without_own_escape(self.expression(value), site, text.into)
            if "option" in marks:
                code = f"{self.program.constant(Encoded)}({self._printed(self.program.assign(code), text.into)})"
            elif isinstance(value, tree.Call) and value.function.encodes == SAME_ENCODING.get(text.into, text.into):
                code = f"{self.program.constant(Encoded)}({code})"
            text.pending.append(_Hole(self.program.assign(code), site))

    def _without_own_escape(self, code: str, site: Site, into: Destination) -> str:
        if not (undo := by_hand.undoing(into, site)):
            return code
        return f"{self.program.constant(undo)}({self._printed(self.program.assign(code), into)})"

    def _separated(self, members: Expr, separator: str, site: Site, text: _Text) -> None:
        pieces, _ = self._flush(text)
        place, member = self.program.variable(), self.program.variable()
        with self.program.block(
            f"for {place}, {member} in {self.program.constant(enumerate)}({self.expression(members)})"
        ):
            self.program.write(f"{pieces}.append({self.program.constant(separator)} if {place} else '')")
            text.pending.append(_Hole(self._without_own_escape(member, site, text.into), site))
            self._flush(text)

    def _joined_path(self, pieces: Sequence[Expr], site: Site, text: _Text) -> None:
        """`'data/' ~ x` must not get past the checks on `data/{{ x }}`."""
        codes = [self.program.assign(self.expression(piece)) for piece in pieces]
        printed = [self.program.assign(self._printed(code, Destination.TEXT)) for code in codes]
        written = [piece.value if isinstance(piece, Const) and type(piece.value) is str else HOLE for piece in pieces]
        before = text.pending[-1] if text.pending else " " if text.lists is None else None
        starts_word = isinstance(before, str) and before.endswith((" ", '"', "'", "/", BREAK))
        if text.into is not Destination.URL and starts_word and _PLAIN_PATH("".join(written)):
            for code, each in zip(printed, written, strict=True):
                text.pending.append(_Hole(code, site) if each == HOLE else each)
            return
        if text.into is Destination.URL and not text.pending and text.lists is None:
            for place, each in enumerate(written):
                if each == HOLE and _ENDS_IN_FOLDER("".join(written[:place])):
                    self.program.write(f"{self.program.constant(_refuse_parent_in_url)}({printed[place]})")
        text.pending.append(_Hole(self.program.assign(" + ".join(printed)), site))

    def _words(self, node: Output, text: _Text, *, options: bool) -> None:
        text.pending.append(AROUND_WORDS)
        self._flush(text)
        word = self.program.variable()
        with self.program.block(f"for {word} in {self.expression(node.value)}"):
            code = f"{self.program.constant(Encoded)}({self._printed(word, text.into)})" if options else word
            text.pending += [_Hole(code, node.site), AROUND_WORDS]
            self._flush(text)

    def _mixes_trust(self, expr: Expr) -> bool:
        if isinstance(expr, tree.Choice):
            return self._mixes_trust(expr.then) or self._mixes_trust(expr.otherwise)
        if isinstance(expr, tree.Expand):
            return self._mixes_trust(expr.value)
        encoded = isinstance(expr, tree.Call) and bool(expr.function.encodes or expr.function.members)
        return encoded or self.is_raw(expr) or self.variable(expr) is not None

    def _if(self, node: tree.If, text: _Text) -> None:
        self._flush(text)
        merged = {name: self.program.variable() for name in _names_set((node,))}
        for head, body in ((f"if {self.expression(node.test)}", node.then), ("else", node.otherwise)):
            with self.program.block(head), self.branch():
                self._body(body, text)
                self._flush(text)
                self._export_names(merged)
        self._import_names(merged)

    def _export_names(self, merged: dict[str, str]) -> None:
        """Copy these names' values to the Python variables that outlive the block."""
        unset = Local(self.program.constant(MISSING))
        for name, variable in merged.items():
            self.program.write(f"{variable} = {self.locals.get(name, unset).code}")

    def _import_names(self, merged: dict[str, str]) -> None:
        self.locals |= {name: Local(variable, certain=False) for name, variable in merged.items()}

    def _for(self, node: tree.For, text: _Text) -> None:
        self._flush(text)
        members = self.expression(node.members, stream=True)
        empty = self.program.assign("True")
        carried = {name: self.program.variable() for name in _names_set((node,)) if name in self.locals}
        self._export_names(carried)
        self._import_names(carried)
        with self.branch(), self.program.block(f"for {self.bind(node.target)} in {members}"):
            self.program.write(f"{empty} = False")
            self._body(node.body, text)
            self._flush(text)
            self._export_names(carried)
        with self.branch(), self.program.block(f"if {empty}"):
            self._body(node.otherwise, text)
            self._flush(text)
            self._export_names(carried)

    def _flush(self, text: _Text) -> tuple[str, str]:
        """Have the render collect what is pending."""
        program = self.program
        pieces, data = text.lists = text.lists or (program.assign("[]"), program.assign("[]"))
        for piece in text.pending:
            if isinstance(piece, str):
                program.write(f"{pieces}.append({program.constant(piece)})")
            elif text.into is Destination.TEXT:
                program.write(f"{pieces}.append({self._printed(piece.code, text.into)})")
            else:
                program.write(f"{pieces}.append({HOLE!r})")
                program.write(f"{data}.append(({piece.code}, {program.constant(piece.site)}))")
        text.pending.clear()
        return pieces, data

    def _fixed(self, text: _Text) -> str:
        holes = [piece for piece in text.pending if isinstance(piece, _Hole)]
        try:
            written = "".join(piece if isinstance(piece, str) else HOLE for piece in text.pending)
            layout = lay_out(text.into, written, self.dialect.strict)
        except Refusal as refusal:
            site = self.program.site if refusal.hole is None else holes[refusal.hole].site
            raise WorkflowError(quoting(refusal, site), site.at) from None
        return self._filled(layout, holes, text.into)

    def _filled(self, layout: Layout, holes: Sequence[_Hole], into: Destination) -> str:
        code = self._joined(layout.parts, holes, into)
        for check in layout.checks:
            checked = self._joined(check.parts, holes, into)
            self.program.site = holes[check.hole].site
            self.program.write(f"{self.program.constant(check.call)}({checked})")
        if layout.finish is None:
            return code
        extra = [
            self._slot(each, holes, into) if isinstance(each, Slot) else self._joined(each, holes, into)
            for each in layout.extra
        ]
        return self.program.assign(f"{self.program.constant(layout.finish)}({', '.join([code, *extra])})")

    def _joined(self, parts: Sequence[Part], holes: Sequence[_Hole], into: Destination) -> str:
        codes = [
            self.program.constant(part) if isinstance(part, str) else f"f'{{{self._slot(part, holes, into)}}}'"
            for part in parts
        ]
        return " ".join(codes) or "''"

    def _slot(self, slot: Slot, holes: Sequence[_Hole], into: Destination) -> str:
        code, self.program.site = holes[slot.hole]
        code = code if slot.typed else self._printed(code, into)
        return self.program.assign(f"{self.program.constant(slot.escape)}({code})" if slot.escape else code)

    def _printed(self, variable: str, into: Destination) -> str:
        to_text = self.program.constant(printer(into, self.dialect.to_text))
        return f"({variable} if type({variable}) is str else {to_text}({variable}))"


def _refuse_parent_in_url(data: str) -> None:
    names = data.split("/")
    if ".." in names or set(names) <= {"", "."}:
        reason = "data makes a segment of the URL's path empty, `.` or `..`, so the URL would name something else."
        raise Refusal(reason, advice="Leave such items out with `skip`.")


def is_joined(expr: Expr) -> TypeGuard[tree.Call]:
    return isinstance(expr, tree.Call) and expr.function is CONCAT


def _listed(expr: Expr) -> tuple[Expr, str] | None:
    """What a `join` joins, and the separator, if the author wrote that."""
    match expr:
        case tree.Call(function, (value, Const(str(separator))), ()) | tree.Call(
            function, (value,), ((_, Const(str(separator))),)
        ) if function.members and separator:
            return tree.Call(tree.Function(function.members), (value,)), separator
    return None


def _marks(expr: Expr) -> tuple[str, ...]:
    """The filters at the end of an expression that say how it enters a command."""
    if isinstance(expr, tree.Call) and expr.function.encodes in ("option", "words") and expr.arguments:
        return (expr.function.encodes, *_marks(expr.arguments[0]))
    return ()


def _names_set(body: Body) -> Iterator[str]:
    for node in body:
        if isinstance(node, tree.Set):
            yield from _names(node.target)
        elif isinstance(node, tree.If):
            yield from _names_set(node.then + node.otherwise)
        elif isinstance(node, tree.For) and node.carries:
            yield from (name for name in _names_set(node.body + node.otherwise) if name not in _names(node.target))


def _names(target: tree.Target) -> list[str]:
    return [target] if isinstance(target, str) else [name for each in target for name in _names(each)]
