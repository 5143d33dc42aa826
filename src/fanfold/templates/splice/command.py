"""Data in a command that is a list of words. A word needs no escaping, unless it is code for an interpreter."""

from fanfold.templates.splice import python, shell
from fanfold.templates.splice.layout import BREAK, HOLE, Layout, Part, Refusal, slotted, without_nul
from fanfold.templates.splice.programs import AS_PROGRAM, chosen_by_data, code_in


def lay_out(text: str) -> Layout:
    words = without_nul(text).split(BREAK)
    firsts = [0]
    for word in words:
        firsts.append(firsts[-1] + word.count(HOLE))
    if (program := chosen_by_data(words)) is not None:
        raise Refusal(AS_PROGRAM, firsts[program])
    languages: dict[int | None, str] = {}
    for code in code_in(words):
        languages.setdefault(code.word, code.language)  # the outermost reads the word first
    parts: list[Part] = []
    for place, (word, first) in enumerate(zip(words, firsts, strict=False)):
        match languages.get(place):
            case None:
                parts += slotted(word, without_nul, first)
            case "shell":
                parts += shell.lay_out(word, first).parts
            case "python":
                parts += python.lay_out(word, first).parts
            case language:
                parts += slotted(word, shell.plain(f"code for {language}"), first)
        parts.append("\0")  # the one character that no word can hold
    return Layout(parts[:-1], lambda joined: joined.split("\0"))
