"""Data in the text of a BigQuery query, where a quote is escaped by a backslash, and double quotes hold text too."""

import re

from fanfold.templates.splice.layout import AFTER_BACKSLASH, HOLE, Layout, Part, Refusal, ends_in_escape, only, slotted
from fanfold.templates.splice.sql_text import Token, in_place, tokens


def lay_out(text: str) -> Layout:
    return Layout([part for token in tokens(text) for part in _parts(token)])


def _parts(token: Token) -> list[Part]:
    if HOLE not in token.text or token.kind not in ("literal", "name"):
        return in_place(token)
    if token.text[0] == "`":
        return slotted(token.text, only(r"[\w .:$-]*", "a part of a name", "in a quoted name of BigQuery"), token.hole)
    if token.keyword in ("R", "RB", "BR"):
        return slotted(
            token.text, only(r"[^'\"\\\r\n]*", "text without quotes or backslashes", "in raw text"), token.hole
        )
    for hole, piece in enumerate(token.text.split(HOLE)[:-1], token.hole):
        if ends_in_escape(piece):
            raise Refusal(AFTER_BACKSLASH, hole)
    return slotted(token.text, _escaped, token.hole)


def _escaped(text: str) -> str:
    return re.sub(r"""['"\\\x00-\x1f]""", lambda found: f"\\x{ord(found[0]):02x}", text)
