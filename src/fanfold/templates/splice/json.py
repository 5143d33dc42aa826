"""Data in JSON text: escaped inside a string, and a literal of its type outside."""

import re
from typing import Any

from fanfold.templates.splice.layout import AFTER_BACKSLASH, HOLE, Encoded, Layout, Part, Refusal, Slot, ends_in_escape
from fanfold.values import to_json


def lay_out(text: str) -> Layout:
    *pieces, last = text.split(HOLE)
    parts: list[Part] = []
    inside = False
    for hole, piece in enumerate(pieces):
        inside ^= re.findall(r'\\.|"', piece, re.DOTALL).count('"') % 2 == 1
        if ends_in_escape(piece):
            raise Refusal(AFTER_BACKSLASH, hole)
        parts += [piece, Slot(hole, _escaped) if inside else Slot(hole, _literal, typed=True)]
    return Layout([*parts, last])


def _escaped(text: str) -> str:
    return to_json(text)[1:-1].decode()


def _literal(value: Any) -> str:
    return str(value) if isinstance(value, Encoded) else to_json(value).decode()
