"""Data in Python source: escaped inside a string, and a literal of its type outside."""

import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from fanfold.patterns import lazy_pattern
from fanfold.templates.splice.layout import (
    AFTER_BACKSLASH,
    HOLE,
    Layout,
    Part,
    Refusal,
    Slot,
    ends_in_escape,
    only,
    slotted,
)
from fanfold.values import LazyList, to_text

_TOKEN = lazy_pattern(
    rf"""(?P<comment>\#[^\r\n]*)
    | (?P<prefix>\b[rbuft]{{1,2}})? (?P<quote>'{{3}}|"{{3}}|'|") (?P<body>(?:\\.|[^\\])*?) (?:(?P=quote)|\\?\Z)
    | {HOLE}""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_NUMBER = r"-?\d+(\.\d+)?"


def lay_out(text: str, first: int = 0) -> Layout:
    parts: list[Part] = []
    done, hole, lost = 0, first, False
    for token in _TOKEN.finditer(text):
        parts.append(text[done : token.start()])
        if lost:
            parts += slotted(token[0], only(_NUMBER, "a number", "after quotes nested in an f-string"), hole)
        elif token["comment"]:
            parts.append(token[0].replace(HOLE, ""))
        elif token["quote"]:
            parts += _string(token, hole)
            lost = _formats(token["prefix"] or "") and _in_braces(token["body"])
        else:
            parts.append(_bare(text[token.start() - 1 : token.start()], text[token.end() : token.end() + 1], hole))
        done, hole = token.end(), hole + token[0].count(HOLE)
    return Layout([*parts, text[done:]])


def _bare(before: str, after: str, hole: int) -> Slot:
    # A neighbour could become the prefix of a string literal, or join its quotes to make three.
    if re.search(rf"[\w'\"{HOLE}]", before + after):
        return Slot(hole, only(r"\d+", "digits", "joined to other Python code"))
    return Slot(hole, _literal, typed=True)


def _string(token: re.Match[str], first: int) -> list[Part]:
    prefix, quote = (token["prefix"] or "").lower(), token["quote"]
    *pieces, last = token["body"].split(HOLE)
    parts: list[Part] = [token.string[token.start() : token.start("body")]]
    before = ""
    for hole, piece in enumerate(pieces, first):
        before += piece
        escape: Callable[[str], str]
        if _formats(prefix) and _in_braces(before):
            escape = only(_NUMBER, "a number", "between the braces of an f-string")
        elif "r" in prefix and before.endswith(("\\", quote[0])):
            escape = only(r"[\w ./:@+-]+", "plain words", "after a quote or backslash in a raw string")
        elif "r" in prefix:  # nothing can be escaped in it, so step out: neighbouring literals are joined
            escape = partial(_between, f"{quote} {prefix.replace('r', '')}'", f"' {prefix}{quote}", prefix)
        elif ends_in_escape(piece):
            raise Refusal(AFTER_BACKSLASH, hole)
        else:
            escape = partial(_escaped, prefix, before.endswith(quote[0]) or token.string.startswith(quote, token.end()))
        parts += [piece, Slot(hole, escape)]
    return [*parts, last, token.string[token.end("body") : token.end()]]


def _formats(prefix: str) -> bool:
    return bool(set(prefix.lower()) & {"f", "t"})


def _in_braces(body: str) -> bool:
    depth = 0
    for run in re.findall(r"\{+|\}+", body):
        if run[0] == "}":
            depth = max(0, depth - len(run))
        else:
            depth += len(run) if depth else len(run) % 2
    return depth > 0


def _escaped(prefix: str, near_quote: bool, text: str) -> str:
    if near_quote and not text:
        return "\\\n"  # nothing, but it keeps the quotes on its two sides apart
    # With both kinds of quote in it, repr() is sure to pick single ones and escape them.
    body = repr(f'{text}"'.encode())[2:-2] if "b" in prefix else repr(f'{text}"')[1:-2]
    body = body.replace('"', '\\"')
    return body.replace("{", "{{").replace("}", "}}") if _formats(prefix) else body


def _between(opening: str, closing: str, prefix: str, text: str) -> str:
    return opening + _escaped(prefix, False, text) + closing


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(member)}" for key, member in value.items()) + "}"
    if isinstance(value, (list, LazyList)):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, (float, Decimal)) and not math.isfinite(value):
        return f"float('{float(value)}')"
    if isinstance(value, (int, float, Decimal)):
        return f"({value})" if value < 0 else str(value)  # or `x ** 2` would bind before the sign
    return repr(value if value is None or isinstance(value, bytes) else to_text(value))
