"""Data inside an argument that its program reads as code: SQL for psql, a script for awk or sed, JSON for curl.

Escapes differ between such programs and their settings, so data that would need one is refused.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from fanfold.templates.splice.layout import HOLE, Check, Refusal, Rule, Slot, only, shown

_SQL_CLIENTS = ("psql", "mysql", "mariadb", "sqlite3", "duckdb", "clickhouse-client")
_SUBSTITUTION = re.compile(r"(?:^|[\d$/;{]\s*)s([/|#,:@!%~]).*\1.*\1", re.DOTALL).search


class _Language(Struct, frozen=True):
    name: str
    quotes: str
    bare: Callable[[str], object]  # checks data outside quotes
    advice: str


def _one_json_value(text: str) -> None:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeError):
        raise Refusal(f"outside quotes in JSON, {shown(text)} is not one value.", advice=_JSON.advice) from None


_plain = partial(only, r"(?!.*--)[\w.:+-]+", "a number or a plain word")
_SQL = _Language("SQL", "'\"`", _plain("outside quotes in SQL"), "Use an `sql` step (`--sql`), which binds it.")
_AWK = _Language("awk", '"', _plain("outside quotes in awk"), "Pass it in the environment, and read `ENVIRON`.")
_JSON = _Language("JSON", '"', _one_json_value, "Pass it through `| tojson`, without quotes around it.")


def rule_for(program: str, word: str) -> Rule | None:
    """None for a word that is a value, such as a file, a user or a variable."""
    if program in _SQL_CLIENTS and re.search(r"\s", word) and not re.match(r"\w+=", word):
        return partial(_checks, _SQL)
    if program in ("awk", "gawk", "mawk") and re.search(r"{|\$\d|^/.*/$", word):
        return partial(_checks, _AWK)
    if program == "sed" and (found := _SUBSTITUTION(word)):
        return partial(_substitution_checks, found[1])
    if re.match(r'\{\s*"|\[\s*[{"]', word):
        return partial(_checks, _JSON)
    return None


def _checks(language: _Language, word: str, holes: Sequence[int]) -> Iterator[Check]:
    quote = ""
    for hole, before in zip(holes, word.split(HOLE), strict=False):
        for char in re.sub(r"\\.", "", before):
            if char == quote or (char in language.quotes and not quote):
                quote = "" if quote else char
        # Doubled, as SQL escapes it, a single quote ends nothing.
        special = r"\\|(?<!')'(?:'')*(?!')" if quote == "'" else rf"[\\\n{quote}]"
        quoted = partial(_refuse, re.compile(special), language.name, language.advice)
        yield Check(hole, quoted if quote else language.bare, [Slot(hole)])


def _substitution_checks(delimiter: str, word: str, holes: Sequence[int]) -> Iterator[Check]:
    special = re.compile(rf"[\\&\n{re.escape(delimiter)}]")
    check = partial(_refuse, special, "a script for sed", "If it is meant so, add `| raw`.")
    return (Check(hole, check, [Slot(hole)]) for hole in holes)


def _refuse(special: re.Pattern[str], language: str, advice: str, text: str) -> None:
    if found := special.search(text):
        raise Refusal(f"{shown(text)} holds {found[0][0]!r}, which would be read as {language}.", advice=advice)
