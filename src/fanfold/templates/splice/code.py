"""Data in a language whose escapes are not known here: only what can mean nothing but itself is let in."""

import re

from fanfold.templates.splice.layout import HOLE, Layout, Part, Slot, only

_BARE = only(r"\d+(\.\d+)?|true|false", "a number or a boolean", "outside quotes in this language")
_QUOTED = only(r"[\w ./:,=+-]*", "plain words or a path", "between quotes in this language")
_OPEN_STRING = re.compile(r"""(?:[^'"`#/]|'[^'\\]*'|"[^"\\]*")*+('[^'\\]*|"[^"\\{$@]*)""")  # up to a hole


def lay_out(text: str) -> Layout:
    *pieces, last = text.split(HOLE)
    parts: list[Part] = []
    before = ""
    for hole, piece in enumerate(pieces):
        before += piece
        parts += [piece, Slot(hole, _QUOTED if _is_in_string(before) else _BARE)]
    return Layout([*parts, last])


def _is_in_string(before: str) -> bool:
    """Surely so: the line opens a plain string, and no earlier line can have left that kind of quote open."""
    earlier, _, line = before.rpartition("\n")
    found = _OPEN_STRING.fullmatch(line)
    return found is not None and earlier.count(found[1][0]) % 2 == 0
