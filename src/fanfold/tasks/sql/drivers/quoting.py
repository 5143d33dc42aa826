"""Data is placed in a query by the quotes and comments of standard SQL. Where a database reads those otherwise, data
could become code, so such a query is refused.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fanfold.tasks.sql.statements import refusal
from fanfold.templates.splice.sql_text import tokens


class Quoting(NamedTuple):
    quoted: tuple[str, ...]  # patterns of texts and names
    line_comments: str = "--"
    nests_comments: bool = False
    brackets: bool = False  # quote names


def _plain(quote: str) -> str:
    return f"{quote}[^{quote}]*{quote}?"


def _escaping(quote: str) -> str:
    return rf"{quote}(?:(?!{quote})[^\\]|\\.)*(?:{quote})?"


_STANDARD = (_plain("'"), _plain('"'))
_BACKSLASHES = (_escaping("'"), _escaping('"'), _escaping("`"))
_DOLLARS = r"(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"
_E_TEXT = r"e'(?:[^'\\]|\\.|'')*'?"
_Q_TEXT = r"n?q'(?:\[.*?\]|\(.*?\)|\{.*?\}|<.*?>|(?P<end>[^\[({<]).*?(?P=end))'"

STANDARD = (Quoting((*_STANDARD, _plain("`"))), Quoting((*_STANDARD, _plain("`")), nests_comments=True))
POSTGRES = (Quoting((_E_TEXT, _DOLLARS, *_STANDARD), nests_comments=True),)
REDSHIFT = (Quoting((f"e?{_BACKSLASHES[0]}", _DOLLARS, _plain('"')), nests_comments=True),)
MYSQL = (
    Quoting((*_BACKSLASHES[:2], _plain("`")), r"#|--(?=\s|\Z)"),
    Quoting((*_STANDARD, _plain("`")), r"#|--(?=\s|\Z)"),
)
SQLITE = (Quoting((*_STANDARD, _plain("`")), brackets=True),)
TRANSACT = (Quoting(_STANDARD, nests_comments=True, brackets=True),)
ORACLE = (Quoting((_Q_TEXT, *_STANDARD)),)
CALCITE = (Quoting((*_STANDARD, _plain("`")), "--|//"),)
SNOWFLAKE = (Quoting((_escaping("'"), _plain('"'), r"\$\$.*?(?:\$\$|\Z)"), "--|//"),)
CLICKHOUSE = (Quoting((*_BACKSLASHES, _DOLLARS), "--|//|#[ !]", nests_comments=True),)
BIGQUERY = (Quoting((_escaping("'''"), _escaping('"""'), *_BACKSLASHES), "--|#"),)
UNKNOWN = (*STANDARD, *POSTGRES, *SQLITE, *ORACLE, *SNOWFLAKE, Quoting(_BACKSLASHES, "--|//|#"))  # any of them

# Without these, what only the database takes for a comment or a name holds no data, and hides no statement's end.
_MATTERS = re.compile(r"""['"`;?$]|--|/\*|\*/""")
_COMMENT_MARK = re.compile(r"/\*|\*/")


@lru_cache(maxsize=256)
def check_quoting(text: str, readings: tuple[Quoting, ...], database: str) -> None:
    """`text` has a `?` for each value."""
    standard = set(_joined(_standard_spans(text)))
    for quoting in readings:
        if differences := standard.symmetric_difference(_joined(_spans(text, quoting))):
            line = text.count("\n", 0, min(differences)[0]) + 1
            raise refusal(
                f"in line {line} of the query, {database} may read a quote or a comment otherwise than standard SQL "
                "does, so data could become code. Start comments with `-- `, put no backslash before a quote, and "
                "use plain quotes, or pass the text as a parameter."
            )


def _standard_spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for token in tokens(text):
        if token.kind not in ("word", "other"):
            yield start, start + len(token.text)
        start += len(token.text)


def _spans(text: str, quoting: Quoting) -> Iterator[tuple[int, int]]:
    brackets = r"\[(?:[^\]]|\]\])*\]?" if quoting.brackets else "(?!)"
    pattern = (
        rf"(?P<quoted>{'|'.join(quoting.quoted)})|(?P<block>/\*(?!M?!))"  # MySQL runs what is in /*! */
        rf"|(?P<own>(?:{quoting.line_comments})[^\n]*|{brackets})|\w[\w$]*|."
    )
    match, start = re.compile(pattern, re.DOTALL | re.IGNORECASE).match, 0
    while found := match(text, start):
        end = _comment_end(text, start, quoting.nests_comments) if found["block"] else found.end()
        if own := found["own"]:
            if own.startswith("--") or _MATTERS.search(own):
                yield start, start + len(own.rstrip("\r"))
        elif found["quoted"] or found["block"]:
            yield text.index("'", start) if found[0][0] in "nNqQ" else start, end
        start = end


def _comment_end(text: str, start: int, nests: bool) -> int:
    if not nests:
        return end + 2 if (end := text.find("*/", start + 2)) >= 0 else len(text)
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        if not (depth := depth + (1 if mark[0] == "/*" else -1)):
            return mark.end()
    return len(text)


def _joined(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    """A doubled quote ends one span and starts the next."""
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == start else start, end))
    return joined
