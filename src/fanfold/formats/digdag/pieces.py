"""Rendered text, in pieces that are the author's or data, and how values print."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.digdag.javascript import Joined, Json
from fanfold.templates import Destination
from fanfold.templates.faults import explain
from fanfold.templates.splice import by_hand, splice
from fanfold.templates.splice.layout import HOLE, Encoded, Refusal
from fanfold.templates.tree import Site
from fanfold.values import to_json

Piece = str | tuple[str, Site]  # the author's text, or data and the expression that gave it


def to_text(value: Any) -> str:
    """A string as it is, null as nothing, and the rest as JavaScript writes JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else str(value) if type(value) is int else to_json(as_javascript(value)).decode()


def as_javascript(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): as_javascript(member) for key, member in value.items()}
    if isinstance(value, list):
        return [as_javascript(member) for member in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e21 else value


def is_scalar(text: str) -> bool:
    """Whether it is a printed number or boolean. Whose those are is not tracked, so they count as data."""
    return type(text) is Json and text[:1] not in ("", "[", "{", '"')


def joined(pieces: list[Piece]) -> str:
    return "".join([piece if type(piece) is str else piece[0] for piece in pieces])


def spliced(pieces: list[Piece], into: Destination, task: str) -> str:
    pieces = list(_separated(pieces)) if into in by_hand.KEEP_SEPARATORS else pieces
    data = [(_typed(*piece, into), piece[1]) for piece in pieces if not isinstance(piece, str)]
    try:
        return str(splice(into, to_text, "".join(piece if isinstance(piece, str) else HOLE for piece in pieces), data))
    except Refusal as refusal:
        refusal.args = (str(refusal).replace("pass it through `| raw`, or ", "").replace("STEP", task),)
        raise explain(refusal, data[0][1]) if data else DataError(str(refusal)) from None


def _separated(pieces: list[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        if isinstance(piece, str) or not (isinstance(text := piece[0], Joined) and text.separator):
            yield piece
            continue
        for place, member in enumerate(text.members):
            yield from (text.separator if place else "", (member, piece[1]))


def _typed(text: str, site: Site, into: Destination) -> Any:
    """What is encoded already is not encoded again."""
    if into is Destination.JSON and (type(text) is Json or site.source.startswith("${JSON.stringify(")):
        with suppress(ValueError):
            return json.loads(text or "null")
    if into is Destination.URL and site.source.startswith("${encodeURIComponent("):
        return Encoded(text) if re.fullmatch(r"[\w.~!*'()%-]*", text, re.ASCII) else text
    return undo(text) if (undo := by_hand.undoing(into, site)) else text
