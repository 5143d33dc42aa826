"""Data in a command that is a list of words. A word needs no escaping, unless it is code for an interpreter."""

import re
from collections.abc import Iterator

from fanfold.templates.splice import python, shell
from fanfold.templates.splice.arguments import rules, words_not_alone
from fanfold.templates.splice.layout import (
    AROUND_WORDS,
    BREAK,
    HOLE,
    Check,
    Layout,
    Part,
    Refusal,
    slotted,
    without_nul,
)
from fanfold.templates.splice.programs import AS_PROGRAM, chosen_by_data, code_in


def lay_out(text: str, *, strict: bool) -> Layout:
    words = without_nul(text).split(BREAK)
    if AROUND_WORDS in text:
        words = list(_spread(words))
    firsts = [0]
    for word in words:
        firsts.append(firsts[-1] + word.count(HOLE))
    if (program := chosen_by_data(words)) is not None:
        raise Refusal(AS_PROGRAM, firsts[program])
    languages = _languages(words)
    parts: list[Part] = []
    checks: list[Check] = []
    for place, rule in rules(words) if strict else ():
        checks += rule(words[place], range(firsts[place], firsts[place + 1]))
    for place, (word, first) in enumerate(zip(words, firsts, strict=False)):
        match languages.get(place):
            case "shell":
                script = shell.lay_out(word, first, strict=strict)
                parts += script.parts
                checks += script.checks
            case _ if AROUND_WORDS in word:
                raise words_not_alone()
            case None:
                parts += slotted(word, without_nul, first)
            case "python":
                parts += python.lay_out(word, first).parts
            case language:
                parts += slotted(word, shell.plain(f"code for {language}"), first)
        parts.append("\0")  # the one character that no word can hold
    return Layout(parts[:-1], lambda joined: joined.split("\0"), checks=checks)


def _languages(words: list[str]) -> dict[int | None, str]:
    languages: dict[int | None, str] = {}
    for code in code_in(words):
        languages.setdefault(code.word, code.language)  # the outermost reads the word first
    return languages


def _spread(words: list[str]) -> Iterator[str]:
    for word in words:
        alone = re.fullmatch(f"{AROUND_WORDS}(?:{HOLE}{AROUND_WORDS})*", word)
        yield from [HOLE] * word.count(HOLE) if alone else [word]
