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
_SQL_WORDS = (
    "select|from|where|set|into|values|with|insert|update|delete|merge|create|drop|alter|truncate|rename|copy|load|grant"
    "|revoke|call|do|exec|execute|use|show|describe|explain|vacuum|analyze|optimize|refresh|reindex|attach|pragma|table"
    "|database|comment|notify|kill"
)
_CLIENT_COMMAND = r"\s*(-c|--command=)?[.\\][a-z]"  # such as `.import` and `\copy`
_STATEMENT = re.compile(rf"(?<!\w)(-[ce])?({_SQL_WORDS})\s|^{_CLIENT_COMMAND}.*\s", re.IGNORECASE).search
_SUBSTITUTION = re.compile(r"(?:^|[\d$/;{]\s*)s([/|#,:@!%~]).*\1.*\1", re.DOTALL).search
_QUOTED = r"(?P<quote>{})(?:\\.|(?!(?P=quote)).)*(?P=quote)?|\\."

_Check = Callable[[str], object]


class _Language(Struct, frozen=True):
    name: str
    tokens: str  # matches what is quoted, and whatever else may hold a quote
    bare: Callable[[str, str], _Check]  # for data outside quotes, given the text before and after it
    advice: str


_WORD = r"[\w.:+-]+"


def _plain(language: str, pattern: str = _WORD, allowed: str = "a number or a plain word") -> _Check:
    return only(rf"(?!.*--){pattern}", allowed, f"outside quotes in {language}")


def _bare_sql(before: str, after: str) -> _Check:
    if re.search(r"\bin\s*\(\s*\Z", before, re.IGNORECASE) and after.lstrip().startswith(")"):
        return _plain("SQL", rf"{_WORD}(, *{_WORD})*", "a list of numbers or plain words")
    if re.match(_CLIENT_COMMAND, before):
        return _plain("SQL", r"[\w./:+-]+", "a plain word or path")
    return _plain("SQL")


def _bare_json(before: str, after: str) -> _Check:
    if before.endswith("."):  # a fraction, or a field for jq
        return _plain("JSON")
    if before.rstrip().endswith("[") and after.lstrip().startswith("]"):
        return partial(_one_json_value, "[{}]")
    return partial(_one_json_value, "{}")


def _one_json_value(around: str, text: str) -> None:
    try:
        msgspec.json.decode(around.format(text), type=msgspec.Raw)
    except (msgspec.DecodeError, UnicodeError):
        raise Refusal(f"outside quotes in JSON, {shown(text)} is not one value.", advice=_JSON.advice) from None


_SQL = _Language(
    "SQL",
    _QUOTED.format("['\"`]") + r"|(?<=[\s;])--[^\n]*|/\*.*?\*/",
    _bare_sql,
    "Use an `sql` step (`--sql`), which binds it.",
)
_AWK = _Language(
    "awk",
    r"(?:(?:^|(?<=[~(,!&|{};\n]))\s*|(?=\"))" + _QUOTED.format('["/]'),  # after a value, a slash divides
    lambda before, after: _plain("awk"),
    "Pass it in the environment, and read `ENVIRON`.",
)
_JSON = _Language("JSON", _QUOTED.format('"'), _bare_json, "Pass it through `| tojson`, without quotes around it.")


def rule_for(program: str, word: str) -> Rule | None:
    """None for a word that is a value, such as a file, a user or a variable."""
    is_variable = re.match(r"\w+=", word)
    if program in _SQL_CLIENTS and _STATEMENT(word) and not is_variable:
        return partial(_checks, _SQL)
    if program in ("awk", "gawk", "mawk") and re.search("{" if is_variable else r"{|\$\d|^/.*/$", word):
        return partial(_checks, _AWK)
    if program == "sed" and (found := _SUBSTITUTION(word)):
        return partial(_substitution_checks, found[1])
    if re.match(r'\{\s*"|\[\s*[{"]', word):
        return partial(_checks, _JSON)
    return None


def _checks(language: _Language, word: str, holes: Sequence[int]) -> Iterator[Check]:
    tokens = list(re.finditer(language.tokens, word, re.DOTALL))
    for hole, found in zip(holes, re.finditer(HOLE, word), strict=False):
        check: _Check
        if quote := next((token["quote"] for token in tokens if token.start() <= found.start() < token.end()), None):
            # Doubled, as SQL escapes it, a single quote ends nothing.
            special = r"\\|(?<!')'(?:'')*(?!')" if quote == "'" else rf"[\\\n{quote}]"
            check = partial(_refuse, re.compile(special), language.name, language.advice)
        else:
            check = language.bare(word[: found.start()], word[found.end() :])
        yield Check(hole, check, [Slot(hole)])


def _substitution_checks(delimiter: str, word: str, holes: Sequence[int]) -> Iterator[Check]:
    special = re.compile(rf"[\\&\n{re.escape(delimiter)}]")
    check = partial(_refuse, special, "a script for sed", "If it is meant so, add `| raw`.")
    return (Check(hole, check, [Slot(hole)]) for hole in holes)


def _refuse(special: re.Pattern[str], language: str, advice: str, text: str) -> None:
    if found := special.search(text):
        raise Refusal(f"{shown(text)} holds {found[0][0]!r}, which would be read as {language}.", advice=advice)
