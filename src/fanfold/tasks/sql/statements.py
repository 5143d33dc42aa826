"""From a `query` option to single statements with their values, which each database marks in its own way."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from fanfold.errors import DataError, suggest
from fanfold.tasks.sql.result import Rows
from fanfold.templates.splice.sql_text import Token, tokens
from fanfold.values import File, LazyList, type_name

_CHANGES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "INTO"})
_ROUTINES = frozenset({"TRIGGER", "PROCEDURE", "FUNCTION", "EVENT"})
_READS_A_FILE = re.compile(r"\b(read_\w+|\w+_scan)\s*\(\s*$", re.IGNORECASE)  # DuckDB's functions
_BLOCK = re.compile(
    r"""(?:\s|--.*\n|/\*(?s:.*?)\*/)*+
    (?: BEGIN\b(?!\s*(?:;|TRAN|WORK\b)) | DECLARE\b | DO\s+BEGIN\b | EXECUTE\s+BLOCK\b
    | (?:CREATE|RECREATE)\s+(?:OR\s+\w+\s+)?(?:PROCEDURE|FUNCTION|TRIGGER|PACKAGE)\b(?![^$]*\$\$) )""",
    re.VERBOSE | re.IGNORECASE,
)
_AFTER_IN = re.compile(r"\bIN\s*(\(\s*)?$", re.IGNORECASE)


class Statement(NamedTuple):
    pieces: tuple[str, ...]  # the text around the values
    values: list[Any]
    keyword: str  # the first word, in upper case
    words: frozenset[str]

    def text(self, mark: Callable[[int, Any], str] = lambda number, value: f"${number}") -> str:
        """With what `mark` gives for each value and its number, from 1."""
        marks = (mark(number, value) for number, value in enumerate(self.values, 1))
        return self.pieces[0] + "".join(mark + piece for mark, piece in zip(marks, self.pieces[1:], strict=True))

    def with_lists_spread(self) -> "Statement":
        """For a database without arrays: a list after IN stands for its members."""
        if not any(isinstance(value, list) for value in self.values):
            return self
        pieces, values = [self.pieces[0]], []
        for value, following in zip(self.values, self.pieces[1:], strict=True):
            if not isinstance(value, list) or not (place := _AFTER_IN.search(pieces[-1])):
                values.append(value)
                pieces.append(following)
                continue
            opening, closing = ("", "") if place[1] else ("(", ")")
            pieces[-1] += opening if value else opening + "SELECT NULL WHERE 1 = 0"
            if value:
                values += value
                pieces += [*[", "] * (len(value) - 1), ""]
            pieces[-1] += closing + following
        return self._replace(pieces=tuple(pieces), values=values)

    @property
    def is_select(self) -> bool:
        return self.keyword in ("SELECT", "WITH", "VALUES", "TABLE") and self.words.isdisjoint(_CHANGES)

    @property
    def leaves_tables_alone(self) -> bool:
        exports = self.keyword == "COPY" and "TO" in self.words
        return self.is_select or exports or self.keyword in ("FROM", "SET", "INSTALL", "LOAD", "DESCRIBE", "SUMMARIZE")


class Text(NamedTuple):
    """One query as it is written, and its statements."""

    whole: Statement
    parts: list[Statement]

    @property
    def is_block(self) -> bool:
        """Procedural code, whose semicolons end no statement."""
        return _BLOCK.match(self.whole.pieces[0]) is not None and "END" in self.whole.words


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    texts: list[Text]  # only for the kind `drivers`
    statements: list[Statement]
    transaction: bool | None
    max_rows: int | None
    streams: bool
    pool_size: int
    folder: Path  # what relative paths in the statements are relative to
    copy_file: os.PathLike[str] | None = None  # what a last COPY reads as STDIN, or writes as STDOUT
    take_earlier: Callable[[Rows], None] | None = None  # is given the rows of each statement but the last


class _Shape(NamedTuple):
    pieces: tuple[str, ...]
    keys: tuple[int | str, ...]  # of each value: its number, or its name
    keyword: str
    words: frozenset[str]


def refusal(message: str) -> DataError:
    return DataError(message, kind="sql")


def is_several(query: Any) -> bool:
    """A `Query` may have become a plain list on its way, but no list of queries holds a list."""
    return isinstance(query, list) and not (len(query) == 2 and isinstance(query[1], list))


def parse(query: Any, parameters: list[Any] | dict[str, Any] | None) -> list[Statement]:
    queries = query if is_several(query) else [query]
    if found := [statement for one in queries for statement in _bind(one, parameters)]:
        return found
    raise refusal("the query holds no statement.")


def parse_texts(query: Any, parameters: list[Any] | dict[str, Any] | None) -> list[Text]:
    queries = query if is_several(query) else [query]
    return [Text(whole, list(_bind(one, parameters))) for one in queries for whole in _bind(one, parameters, False)]


def _bind(query: Any, parameters: Any, splits: bool = True) -> Iterator[Statement]:
    if isinstance(query, dict) and {"query"} <= query.keys() <= {"query", "parameters"}:
        query, parameters = query["query"], query.get("parameters")
    text, spliced = query if isinstance(query, (tuple, list)) and len(query) == 2 else (query, [])
    if not isinstance(text, str):
        raise refusal(f"a query is text, or a list of texts, not {type_name(text)}.")
    listed = parameters if isinstance(parameters, list) else []
    named = parameters if isinstance(parameters, dict) else {}
    if listed and spliced:
        raise refusal("a query with data in its text cannot also have a list of `parameters`. Make that a map.")
    numbered = listed or spliced
    shapes = _shapes(text, bool(numbered), bool(listed), frozenset(named), splits)
    if numbered and (wanted := {key for shape in shapes for key in shape.keys if isinstance(key, int)}) != set(
        range(1, len(numbered) + 1)
    ):
        raise refusal(f"the query has places for {max(wanted, default=0)} parameters, but {len(numbered)} are given.")
    for pieces, keys, keyword, words in shapes:
        given = (named[key] if isinstance(key, str) else numbered[key - 1] for key in keys)
        values = list(map(_plain, given, pieces))
        yield Statement(pieces, values, keyword, words)


def _plain(value: Any, before: str) -> Any:
    """A file stays one where it is read, and is otherwise its path or URI."""
    if isinstance(value, File):
        return value if _READS_A_FILE.search(before) else value.path
    return [_plain(member, before) for member in value] if isinstance(value, (list, LazyList)) else value


@lru_cache(maxsize=256)
def _shapes(text: str, dollars: bool, question_marks: bool, names: frozenset[str], splits: bool) -> list[_Shape]:
    found = list(tokens(text))
    # Beside $1, a question mark is PostgreSQL's operator.
    question_marks &= not any(token.text == "$" and token.after.isdigit() for token in found)
    shapes, asked = [], 0
    for statement in _split(found) if splits else [found]:
        pieces, brackets = [""], 0
        keys: list[int | str] = []
        remaining = iter(statement)
        for token in remaining:
            brackets += (token.text in ("[", "{")) - (token.text in ("]", "}"))
            if token.text == "?" and question_marks:
                keys.append(asked := asked + 1)
            elif token.text == "$" and dollars and token.after.isdigit():
                keys.append(int(number) if (number := next(remaining).text).isdecimal() else 0)
            elif token.text == ":" and names and _opens_name(token):
                if (name := next(remaining).text) not in names and brackets:  # a slice, or a field of a struct
                    pieces[-1] += ":" + name
                    continue
                if name not in names:
                    raise refusal(f"the query's parameter :{name} has no value. {suggest(name, names, 'parameters')}")
                keys.append(name)
            else:
                pieces[-1] += token.text
                continue
            pieces.append("")
        if words := [token.text.upper() for token in statement if token.kind == "word"]:
            pieces[0] = pieces[0].lstrip()
            shapes.append(_Shape(tuple(pieces), tuple(keys), words[0], frozenset(words)))
    return shapes


def _opens_name(colon: Token) -> bool:
    """Not a cast (`::int`), and no colon that ends something (`a[1:n]`, `{'key':value}`)."""
    return colon.after.isidentifier() and not (colon.before.isalnum() or colon.before in ("_", ":", "'", '"', ")", "]"))


def _split(found: list[Token]) -> Iterator[list[Token]]:
    """At each semicolon, but for those in parentheses and between the BEGIN and END of a function or a trigger."""
    start = parentheses = blocks = 0
    is_routine = False
    for place, token in enumerate(found):
        word = token.text.upper()
        parentheses += (word == "(") - (word == ")")
        is_routine |= word in _ROUTINES and _creates_next(found[start:place])
        if is_routine and token.keyword == "END" and word in ("IF", "LOOP", "WHILE", "REPEAT"):
            blocks += 1  # that END closed nothing that was counted
        elif word == "BEGIN":
            blocks += is_routine and not parentheses and token.before != "."
        elif blocks and word in ("CASE", "END") and token.before != ".":
            blocks += -1 if word == "END" else token.keyword != "END"
        elif word == ";" and parentheses <= 0 and not blocks:
            yield found[start:place]
            start, is_routine = place + 1, False
    yield found[start:]


def _creates_next(before: list[Token]) -> bool:
    """The statement so far is a CREATE that has not yet said of what."""
    words = [token.text.upper() for token in before if token.kind == "word"]
    return words[:1] == ["CREATE"] and {"TABLE", "VIEW", "INDEX"}.isdisjoint(words)
