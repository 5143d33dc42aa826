"""Reads the commands of a shell script, to learn which holes are run, or are read again as code."""

import re
from typing import NamedTuple

from fanfold.templates.splice.arguments import rules
from fanfold.templates.splice.layout import HOLE, Rule
from fanfold.templates.splice.programs import chosen_by_data, code_in, name_of, programs
from fanfold.templates.splice.shell_words import ARITHMETIC, Quoting, Word, WordReader

_OPENERS = ("{", "if", "while", "until", "for", "select", "case")
_CLOSERS = ("}", "fi", "done", "esac")
_BEFORE_COMMAND = ("{", "if", "while", "until", "then", "else", "elif", "do", "!", "coproc")
_ASSIGNMENT = r"([A-Za-z_]\w*)(?:\[.*\])?\+?="
_DECLARERS = ("declare", "typeset", "local", "export", "readonly")
_EVAL = "`eval`"
_PROGRAM = "the name of a command"


class _Document(NamedTuple):
    operator: int
    delimiter: Word
    strips_tabs: bool


class Script(WordReader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.as_program: set[int] = set()
        self.arguments: list[tuple[Word, Rule]] = []  # whose meaning data could change
        self._waiting: list[_Document] = []  # their text starts on the next line
        self._documents: list[tuple[int, Word]] = []  # (operator, text)
        self._assigned: list[tuple[str, range]] = []
        self._inputs: list[tuple[range, str]] = []  # redirections that feed an interpreter, and its language
        self.commands(nested=False)
        for operator, body in self._documents:
            if any(operator in stretch and language == "shell" for stretch, language in self._inputs):
                self.inner_script(body.text, body.holes)

    def unsafe_context(self, place: int) -> str | None:
        """What the hole is in, if quoting does not make it safe."""
        places = [place, *(operator for operator, body in self._documents if body.start <= place < body.end)]
        names = "|".join(name for name, stretch in self._assigned if place in stretch)
        for stretch, what in self.unsafe_spans:
            if any(each in stretch for each in places):
                return what
            if names and what in (ARITHMETIC, _EVAL, _PROGRAM):
                use = rf"\b({names})\b" if what == ARITHMETIC else rf"\$\{{?({names})\b"
                if re.search(use, self.text[stretch.start : stretch.stop]):
                    return f"a variable that is used in {what}"
        return None

    def in_document(self, place: int) -> bool:
        return any(body.start <= place < body.end for _, body in self._documents)

    def inner_script(self, text: str, holes: list[int]) -> None:
        if holes:
            outer = dict(zip((place for place, char in enumerate(text) if char == HOLE), holes, strict=False))
            inner = Script(text)
            self.as_program |= {outer[place] for place in inner.as_program & outer.keys()}
            for word, rule in inner.arguments:
                if found := [outer[place] for place in word.holes if place in outer]:
                    self.arguments.append((word._replace(holes=found), rule))

    def commands(self, *, nested: bool, fed_from: int | None = None) -> None:
        words: list[Word] = []
        inputs: list[range] = []
        # Where the commands start whose output may reach this one.
        pipeline = self.place if fed_from is None else fed_from
        enclosing: list[int] = []
        while True:
            self.skip_blanks()
            start = self.place
            if redirection := self.take(r"\d*(?:<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())"):
                self._redirection(redirection.lstrip("0123456789"), start)
                inputs += [range(start, self.place)] if re.search("<<|<$", redirection) else []
            elif self.take(r"\((?=\()"):
                self.arithmetic()
                words = []
            elif (operator := self.take(r";;&?|;&|&&|\|\||\|&?|[;&\n()]")) or not self.peek():
                self._command(words, [range(pipeline, words[0].start), *inputs] if words else [])
                words, inputs = [], []
                if not operator or (operator == ")" and nested):
                    return
                if operator == "(":
                    self.commands(nested=True, fed_from=pipeline)
                elif operator in ("|", "|&"):
                    self._skip_lines()
                else:
                    pipeline = self.place
                if operator == "\n":
                    self._read_documents()
                elif operator.startswith((";;", ";&")):
                    self._patterns()
            else:
                word = self.word()
                keyword = "" if words else self.text[word.start : word.end]
                if keyword in _OPENERS:
                    enclosing.append(pipeline)
                if keyword in _CLOSERS:
                    pipeline = enclosing.pop() if enclosing else 0
                elif not self._compound(keyword, start):
                    words.append(word)
                    if len(words) == 3 and (words[0].text, words[2].text) == ("for", "do"):
                        words = []

    def _compound(self, keyword: str, start: int) -> bool:
        """Read what belongs to a keyword, up to where a command may start."""
        if keyword == "case":
            for _ in ("subject", "in"):
                self._skip_lines()
                self.word()
            self._patterns()
        elif keyword == "function":
            self.skip_blanks()
            self.word()
        elif keyword == "[[":
            self._condition(start)
        else:
            return keyword in _BEFORE_COMMAND
        return True

    def _skip_lines(self) -> None:
        self.skip_blanks()
        while self.take("\n"):
            self._read_documents()
            self.skip_blanks()

    def _patterns(self) -> None:
        self._skip_lines()
        if re.compile(r"esac(?![^\s;&|)<>])").match(self.text, self.place):
            return
        while self.peek() and not self.take(r"\)"):
            if not self.take(r"[\s;&|<>(]"):
                self.word()

    def _condition(self, start: int) -> None:
        words = [""]
        while self.peek() and words[-1] != "]]":
            self._skip_lines()
            if not self.take(r"[;&|<>()]"):
                words.append(self.word().text)
        if {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v"} & set(words):
            self.unsafe_spans.append((range(start, self.place), ARITHMETIC))

    def _redirection(self, operator: str, start: int) -> None:
        self.skip_blanks()
        word = self.word()
        if operator in ("<<", "<<-"):
            self._waiting.append(_Document(start, word, operator == "<<-"))
            self.as_program.update(word.holes)  # data would decide which of the lines below are commands
        elif operator == ">&":  # bash expands this word twice
            self.unsafe_spans.append((range(word.start, word.end), "the target of `>&`"))

    def _read_documents(self) -> None:
        waiting, self._waiting = self._waiting, []
        for operator, delimiter, strips_tabs in waiting:
            start = self.place
            quoted = re.search(r"""['"\\]""", self.text[delimiter.start : delimiter.end])
            line = r"[^\n]*\n" if quoted else r"(?:\\.|[^\\\n])*\n"
            closing = ("\t*" if strips_tabs else "") + re.escape(delimiter.text) + r"(?=\n|\Z)"
            self.take(rf"(?:(?!{closing})(?:{line}|.+\Z))*")
            end = self.place
            self.take(closing)
            after = self.place
            if quoted:
                self.place = end
                body = Word(start, end, self.text[start:end], self.mark(start, Quoting.DOCUMENT))
                if body.holes:
                    self._unquote(delimiter, body, after)
            else:
                self.place, body = start, Word(start, end, "", [])
                body = body._replace(text=self.expanded(Quoting.DOCUMENT, body.holes, end))
            self._documents.append((operator, body))
            self.place = after
            self.take("\n")

    def _unquote(self, delimiter: Word, body: Word, after: int) -> None:
        """Rewrite a quoted document as one that expands variables, and reads the same otherwise."""
        name = "FANFOLD_END"
        while name in self.text:
            name += "_"
        self.edits[delimiter.start] = (delimiter.end, name)
        for special in re.compile(r"[\\$`]").finditer(self.text, body.start, body.end):
            self.edits[special.start()] = (special.end(), "\\" + special[0])
        if after > body.end:
            self.edits[body.end] = (after, name)

    def _command(self, words: list[Word], inputs: list[range]) -> None:
        for word in words:
            if assignment := re.match(_ASSIGNMENT, word.text, re.DOTALL):
                self._assigned.append((assignment[1], range(word.start, word.end)))
        while words and re.match(_ASSIGNMENT, self.text[words[0].start : words[0].end], re.DOTALL):
            words = words[1:]
        if not words:
            return
        texts = [word.text for word in words]
        if (chosen := chosen_by_data(texts)) is not None:
            self.as_program.update(words[chosen].holes)
        if texts[0] not in ("for", "select"):
            self.arguments += [(words[place], rule) for place, rule in rules(texts)]
        started = list(programs(texts))
        self._mark_unsafe(words[started[-1]], _PROGRAM)
        self._builtin(texts[started[-1]], words[started[-1] + 1 :])
        fed_by_xargs = "xargs" in map(name_of, texts) and any(text.startswith(("-I", "-i")) for text in texts)
        for language, place in code_in(texts):
            what = "a shell inside the shell" if language == "shell" else f"code for {language}"
            if place is None or fed_by_xargs:
                self.unsafe_spans += [(stretch, what) for stretch in inputs]
                self._inputs += [(stretch, language) for stretch in inputs if place is None]
            if place is not None:
                self._mark_unsafe(words[place], what)
                if language == "shell":
                    self.inner_script(texts[place], words[place].holes)

    def _builtin(self, name: str, arguments: list[Word]) -> None:
        """Some of the shell's own commands evaluate their arguments; a variable's name may hold arithmetic."""
        if name in ("eval", "trap"):
            holes = [hole for word in arguments for hole in word.holes]
            self.inner_script(" ".join(word.text for word in arguments), holes)
        evaluates = any(re.match(r"-\w*[iaAn]", word.text) for word in arguments)
        for previous, word in zip(["", *(word.text for word in arguments)], arguments, strict=False):
            if name in ("eval", "trap", "alias"):
                self._mark_unsafe(word, f"`{name}`")
            elif name == "let" or (name in _DECLARERS and evaluates):
                self._mark_unsafe(word, ARITHMETIC)
            elif name in (".", "source") and word.text.startswith("<("):
                self._mark_unsafe(word, "a shell inside the shell")
            elif (
                name in ("unset", "read", "mapfile", "readarray")
                or (name in _DECLARERS and HOLE in word.text.partition("=")[0])
                or (name in ("printf", "test", "[") and previous == "-v")
            ):
                self._mark_unsafe(word, "the name of a variable")

    def _mark_unsafe(self, word: Word, what: str) -> None:
        self.unsafe_spans.append((range(word.start, word.end), what))
