"""Data in the text of a query: escaped inside a literal or quoted name; bare, only a number or a plain name."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fanfold.templates.splice.layout import (
    AFTER_BACKSLASH,
    HOLE,
    Layout,
    Part,
    Refusal,
    ends_in_escape,
    only,
    slotted,
    without_nul,
)

_TOKEN = re.compile(
    rf"""(?P<comment>--[^\r\n]*) | (?P<block>/\*)
    | (?P<escaped>e'(?:[^'\\]|\\.|''|'\s*\n\s*')*'?)
    | (?P<literal>'(?:[^']|'')*'?)
    | (?P<name>"(?:[^"]|"")*"?|`[^`]*`?)
    | (?P<dollars>(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z))
    | (?P<hole>{HOLE}) | (?P<word>\w[\w$]*) | (?P<other>\s+|.)""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NAME = r"[^\W\d]\w*(\.[^\W\d]\w*)*"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
# After these SQL wants a name or a number.
_BEFORE_A_VALUE = {*"=<>+-*/%", "FROM", "JOIN", "INTO", "TABLE", "EXISTS", "UPDATE", "DESCRIBE", "AS", "LIMIT"}


class Token(NamedTuple):
    kind: str
    text: str
    hole: int  # the number of holes before it
    keyword: str  # the token before it, in upper case, spaces and comments aside
    before: str  # the characters on its two sides
    after: str


def lay_out(text: str) -> Layout:
    return Layout([part for token in tokens(text) for part in in_place(token)])


def tokens(text: str) -> Iterator[Token]:
    start, hole, keyword = 0, 0, ""
    while found := _TOKEN.match(text, start):
        kind, end = str(found.lastgroup), found.end()
        if kind == "block":
            kind, end = "comment", _comment_end(text, start)
        piece = text[start:end]
        if kind == "dollars" and HOLE in piece and keyword not in ("DO", "AS", "PLPGSQL", "IMMEDIATE"):
            body = piece.removeprefix(found["tag"]).removesuffix(found["tag"])
            kind, piece = "literal", "'" + body.replace("'", "''") + "'"
        yield Token(kind, piece, hole, keyword, text[start - 1 : start], text[end : end + 1])
        if kind != "comment" and not piece.isspace():
            keyword = piece.upper()
        start, hole = end, hole + piece.count(HOLE)


def _comment_end(text: str, start: int) -> int:
    depth = 0
    for mark in re.compile(r"/\*|\*/").finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)


def in_place(token: Token) -> list[Part]:
    if HOLE not in token.text:
        return [token.text]
    if token.kind == "comment":
        return [token.text.replace(HOLE, " ")]
    return slotted(token.text, _escape(token), token.hole)


def _escape(token: Token) -> Callable[[str], str]:
    if token.kind in ("literal", "name"):
        return partial(_doubled, token.text[0])
    if token.kind == "escaped":
        for hole, piece in enumerate(token.text.split(HOLE)[:-1], token.hole):
            if ends_in_escape(piece):
                raise Refusal(AFTER_BACKSLASH, hole)
        return lambda text: _doubled("'", text).replace("\\", "\\\\")
    if token.kind == "dollars":
        return only(rf"{_NAME}|\d+(\.\d+)?", "a number or a plain name", "in a block of code inside SQL")
    if token.after in ("'", "$", "&") or token.before == "$":
        raise Refusal("data here could change how the SQL next to it is quoted. Put a space between them.", token.hole)
    if is_joined(token):
        return only(r"\w+", "letters, digits and underscores", "as part of a name in SQL")
    check = only(f"{_NAME}|{_NUMBER}", "a number or a plain name", "outside quotes in SQL")
    # Two minus signs would start a comment.
    return (lambda text: " " + check(text)) if token.before == "-" else check


def is_joined(token: Token) -> bool:
    return re.search(rf"[\w.{HOLE}]", token.before + token.after) is not None


def is_used_as_sql(token: Token) -> bool:
    """Whether it is data in a place where more than a name or a number is likely to be meant."""
    return token.kind == "hole" and not is_joined(token) and token.keyword not in _BEFORE_A_VALUE


def _doubled(quote: str, text: str) -> str:
    return without_nul(text).replace(quote, quote * 2)
