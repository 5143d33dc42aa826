"""Renders text for one start of one operator, and keeps apart what the author wrote and what is data.

A variable is rendered when it is read. Which definition wins is only known then, since a stored param can hide an
export. If the winner is a `Text` it is expanded in place; anything else is a hole that `templates.splice` fills.
"""

import re
from collections.abc import Mapping
from typing import Any

from fanfold.errors import DataError, Located, suggest
from fanfold.formats.digdag.frame import FRAME, Frame, merge
from fanfold.formats.digdag.javascript import Code, Json
from fanfold.formats.digdag.parsers import unpacked
from fanfold.formats.digdag.pieces import Piece, as_javascript, is_scalar, joined, spliced, to_text
from fanfold.formats.digdag.text import FAMILY, Part, Secret, Text, vouched
from fanfold.templates import HOST, Destination
from fanfold.templates.access import MISSING
from fanfold.templates.faults import explain, quoting
from fanfold.templates.tree import Site
from fanfold.values import Scope


def redirected(name: str, redirect: Any) -> str:
    """The secret that the value of `_secrets` puts in this one's place."""
    rest = name.split(".")
    while isinstance(redirect, dict) and rest:
        redirect = redirect.get(rest.pop(0))
    return ".".join([redirect, *rest]) if isinstance(redirect, str) else name


class View:
    __slots__ = ("_open", "_rendered", "frame", "read_data", "reveals", "scope", "task")

    def __init__(self, scope: Scope, task: str = "", *, reveals: bool = False) -> None:
        self.task = task  # its name for --trust-data
        self.scope = scope
        self.frame: Frame = scope[FRAME]
        self.reveals = reveals  # whether `${secret:...}` gives the secret, or stays as it is
        self.read_data = False  # set by `value`, if text that is not the author's went into it
        self._open: list[Text] = []
        self._rendered: dict[Text, list[Piece]] = {}

    def find(self, name: str, above: Mapping[str, Any] = {}) -> Any:
        """The variable, not yet rendered, or MISSING."""
        frame = self.frame
        value = frame.name if name == "task_name" else frame.session.variables.get(name, MISSING)
        if value is MISSING:
            value = frame.variables.get(name, MISSING)
        if name in above:
            value = merge(value, above[name]) if isinstance(value, dict) else above[name]
        elif value is MISSING and FAMILY in above and isinstance(defaults := self.find(above[FAMILY]), dict):
            value = defaults.get(name, MISSING)
        return self._outside(value) if type(value) is Text else value

    def names(self, above: Mapping[str, Any] = {}) -> list[str]:
        every = {**self.frame.variables, **self.frame.session.variables, "task_name": None, **above}
        return [name for name in every if name != FAMILY]

    def value(self, source: Any) -> Any:
        """With every text in it rendered."""
        if type(source) is Text:
            pieces = self.pieces(source)
            self.read_data |= not all(type(piece) is str for piece in pieces)
            return joined(pieces)
        if isinstance(source, dict):
            self.read_data |= not all(type(key) is Located for key in source)
            members = ((str(key), self._outside(member)) for key, member in source.items())
            return {key: self.value(member) for key, member in members if member is not MISSING}
        if isinstance(source, list):
            return [self.value(member) for member in source]
        self.read_data |= isinstance(source, str)
        return source

    def pieces(self, text: Text) -> list[Piece]:
        if (pieces := self._rendered.get(text)) is None:
            self._open.append(text)
            try:
                pieces = self._rendered[text] = self._pieces(text.parts, text.above)
            finally:
                self._open.pop()
        return pieces

    def spliced(self, pieces: list[Piece], into: Destination) -> str:
        return spliced(pieces, into, self.task)

    def secret(self, name: str) -> str:
        return str(self.scope[HOST].secret(self.secret_name(name)))

    def secret_name(self, name: str) -> str:
        return redirected(name, self.value(self.frame.variables.get("_secrets")))

    def _outside(self, value: Any) -> Any:
        """A definition that reads its own name means the one that it replaced."""
        while type(value) is Text and value in self._open:
            value = value.replaced
        return value

    def _pieces(self, parts: tuple[Part, ...], above: Mapping[str, Any]) -> list[Piece]:
        pieces: list[Piece] = []
        for part in parts:
            if isinstance(part, str):
                pieces.append(part)
            elif isinstance(part, Code):
                pieces += (part.path and self._path(part.path, part.site, above)) or [self._evaluate(part, above)]
            else:
                pieces += self._secret(part, above)
        return pieces

    def _secret(self, secret: Secret, above: Mapping[str, Any]) -> list[Piece]:
        name = self._pieces(secret.name, above)
        if not self.reveals:
            return ["${secret:", *name, "}"]
        try:
            return [(self.secret(joined(name).strip()), secret.site)]
        except DataError as error:
            raise explain(error, secret.site) from None

    def _path(self, path: tuple[str, ...], site: Site, above: Mapping[str, Any]) -> list[Piece] | None:
        """What a path through maps gives. Anything else, such as `list.length` or a fault, is left to JavaScript."""
        value = self.find(path[0], above)
        if value is MISSING:
            return None
        parent = self.frame.variables
        for key in path[1:]:
            if not isinstance(value, dict):
                return None
            parent, value = value, value.get(key)
        if type(value) is str:
            return [(value, site)]
        if type(value := self._outside(value)) is Text:
            return self.pieces(value) or [""]
        if value is None or value is MISSING:  # what the author left empty is nothing; a NULL still takes its place
            keys = [key for key in parent if key == path[-1]] or parent
            return ["" if any(type(key) is Located for key in keys) else (Json(""), site)]
        if not isinstance(value, (dict, list)):
            return [(Json(to_text(value)), site)]
        before, self.read_data = self.read_data, type(value) is list
        text = to_text(self.value(value))
        is_data, self.read_data = self.read_data, before
        return [(Json(text), site) if is_data else text]

    def _evaluate(self, code: Code, above: Mapping[str, Any]) -> Piece:
        before, self.read_data = self.read_data, False
        variables: dict[str, Any] = {}
        for path in code.reads:
            self._copy(self.find(path[0], above), path, variables)
        is_data, self.read_data = self.read_data, before
        if code.volatile:
            self.scope[HOST].observed()
        try:
            text = code.evaluate(variables, self.frame.session.zone)
        except DataError as error:
            unknown = re.fullmatch(r"ReferenceError: (\S+) is not defined\.", reason := str(error))
            if unknown:
                hint = suggest(unknown[1], set(self.names(above)) - {unknown[1]}, "variables")
                if unknown[1].isupper():
                    hint = f"A shell's variable is written without braces: ${unknown[1]}."
                reason = f"unknown variable {unknown[1]!r}. {hint}"
            raise DataError(quoting(reason, code.site), code.site.at, kind=error.kind) from None
        return (text, code.site) if is_scalar(text) or (is_data and text not in code.arms) else str(text)

    def _copy(self, source: Any, path: tuple[str, ...], target: dict[str, Any]) -> None:
        """Render into `target` as little of a variable as the path needs."""
        if (source := self._outside(source)) is MISSING:
            return
        if isinstance(source, dict) and path[1:]:
            self._copy(source.get(path[1], MISSING), path[1:], target.setdefault(path[0], {}))
        else:
            target[path[0]] = as_javascript(self.value(source)) if isinstance(source, dict) else self.value(source)

    def judged(self, source: Any) -> tuple[Any, bool]:
        """The value, and whether all its text is the author's."""
        self.read_data = False
        return self.value(source), not self.read_data

    def structure(self, source: Any) -> Any:
        """A list or map, not yet rendered, also if it was given as JSON text. Raises ValueError."""
        if not isinstance(source, (Text, str)):
            return source
        pieces = self.pieces(source) if isinstance(source, Text) else None
        text = source if pieces is None else self.spliced(pieces, Destination.JSON if pieces[1:] else Destination.TEXT)
        parsed = unpacked(str(text))
        return vouched(parsed) if self.judged(source)[1] else parsed
