"""Which of a command's words is the program, and which are code for an interpreter."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fanfold.templates.splice.layout import HOLE

AS_PROGRAM = "data cannot be the command itself."

# Programs that run the rest of their words: the options that take a value, and the operands before the command.
_WRAPPERS = {
    "sudo": ("-u -g -h -p -C -D -R -T -U --user --group --chdir", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n", 0),
    "time": ("-f -o", 0),
    "stdbuf": ("-i -o -e", 0),
    "xargs": ("-a -d -E -I -L -n -P -s", 0),
    "timeout": ("-k -s --kill-after --signal", 1),
    "flock": ("-w -E", 1),
    "chroot": ("", 1),
    "taskset": ("", 1),
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox"), ("", 0)),
}
# Language: its programs, the option that is followed by code, and the options that take some other value.
_INTERPRETERS = {
    "shell": (
        r"(ba|da|a|z|k|mk)?sh|\$SHELL|\$BASH",
        r"-[a-zA-Z]*c[a-zA-Z]*",
        r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file",
    ),
    "python": (r"(python|pypy)[\d.]*|\$PYTHON", r"-[bBdEiIOPqsSuvx]*c", r"-[WX]"),
    "perl": (r"perl|ruby", r"-[a-zA-Z0-9]*[eE]", r"-[Ir]"),
    "node": (r"node(js)?", r"-[ep]+|--eval|--print", r"-r|--require"),
    "php": (r"php", r"-r", r"-d"),
    "another shell": (r"fish|t?csh|pwsh", r"-c|-[cC]ommand", r"-o"),
}
# These hand their words to a shell, after joining them.
_REMOTE = ("ssh", "su", "runuser", "watch", "parallel", "script")


class Code(NamedTuple):
    language: str
    word: int | None  # None: it is read from standard input


def name_of(word: str) -> str:
    return word.rpartition("/")[2]


def programs(words: Sequence[str]) -> Iterator[int]:
    """The place of the program, and if that only runs another, of that one too."""
    place = 0
    while place < len(words):
        yield place
        wrapper = name_of(words[place])
        if wrapper not in _WRAPPERS or (wrapper == "command" and {"-v", "-V"} & set(words[place + 1 : place + 2])):
            return
        valued, operands = _WRAPPERS[wrapper]
        place += 1
        while place < len(words) and re.match(r"-(?!S|-split)|\w+=", words[place]):
            place += 2 if words[place] in valued.split() else 1
        place += operands + (words[place + operands : place + operands + 1] in (["-c"], ["-S"]))


def chosen_by_data(words: Sequence[str]) -> int | None:
    """The place of a program that holds data."""
    after_exec = [place + 1 for place, word in enumerate(words[:-1]) if word in ("-exec", "-execdir")]
    return next((place for place in [*programs(words), *after_exec] if HOLE in words[place]), None)


def code_in(words: Sequence[str]) -> Iterator[Code]:
    """Interpreters count anywhere among the words, to cover `docker exec`, `find -exec`, `uv run` and their like."""
    started = list(programs(words))
    for place, word in enumerate(words):
        if place in started and name_of(word) in _REMOTE:
            yield from (Code("a remote or inner shell", later) for later in range(place + 1, len(words)))
            if sum(not later.startswith("-") for later in words[place + 1 :]) <= 1:
                yield Code("a remote or inner shell", None)
            started = list(range(len(words)))
        for language, (program, _, _) in _INTERPRETERS.items():
            if re.fullmatch(program, name_of(word)):
                runs = place in started or name_of(words[started[-1]]) in ("docker", "podman", "kubectl", "uv")
                yield from (code for code in _code_of(language, words, place + 1) if code.word or runs)


def _code_of(language: str, words: Sequence[str], place: int) -> Iterator[Code]:
    _, takes_code, takes_value = _INTERPRETERS[language]
    inline = piped = False
    while place < len(words) and re.match(r"[-+].", word := words[place]):
        if language == "python" and word.startswith("-m"):
            return
        if HOLE in word:  # an option that data completes may be the one that takes code
            yield Code(f"the options of {language}", place)
        if re.fullmatch(takes_code, word):
            inline = True
            if language != "shell" and place + 1 < len(words):  # only a shell takes more options in between
                place += 1
                yield Code(language, place)
                if language == "python":
                    return
        piped |= word == "-s"
        place += 2 if re.fullmatch(takes_value, word) else 1
    if inline:
        if language == "shell" and place < len(words):
            yield Code(language, place)
    elif piped or place >= len(words) or words[place] in ("-", "/dev/stdin"):
        yield Code(language, None)
    elif words[place].startswith("<("):
        yield Code(f"a script for {language}", place)
