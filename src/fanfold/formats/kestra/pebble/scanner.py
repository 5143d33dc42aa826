"""A place in a template's source. There is no token list, since what `}}` or `-` means depends on the grammar."""

import re
from functools import cache

from fanfold.errors import Position, WorkflowError
from fanfold.templates.faults import quoting
from fanfold.templates.jinja import line_of
from fanfold.templates.tree import Site

NAME = r"[^\W\d]\w*"
_AS_TEXT = "If the braces are meant as text, put them between {% raw %} and {% endraw %}."


class Scanner:
    def __init__(self, source: str, at: Position) -> None:
        self.source = source
        self.at = at
        self.place = 0
        self.opened = 0  # where the current `{{` or `{%` is

    def peek(self, pattern: str) -> re.Match[str] | None:
        """What comes next, past white space, is its group 1."""
        return _after_space(pattern).match(self.source, self.place)

    def take(self, pattern: str) -> str:
        """The next piece if it matches, or else nothing."""
        if not (found := self.peek(pattern)):
            return ""
        self.place = found.end()
        return found[1]

    def expect(self, pattern: str, what: str = "") -> str:
        if taken := self.take(pattern):
            return taken
        raise self.unexpected(what or "`" + pattern.replace("\\b", "").replace("\\", "") + "`")

    def unexpected(self, wanted: str) -> WorkflowError:
        found = self.peek(r"\w+|\}\}|%\}|\S")
        seen = f"`{found[1]}`" if found else "the end"
        return self.fault(f"bad template syntax: expected {wanted}, but found {seen}. {_AS_TEXT}")

    def unclosed(self, what: str, end: str) -> WorkflowError:
        return self.fault(f"bad template syntax: {what} is never closed by `{end}`. {_AS_TEXT}")

    def site(self) -> Site:
        """What is inside the current marks."""
        end = re.compile(r"-?(?:\}\}|%\})|\n|\Z").search(self.source, max(self.place, self.opened + 2))
        written = self.source[self.opened + 2 : end.start() if end else None].removeprefix("-")
        return Site(written.strip(), line_of(self.at, self.source.count("\n", 0, self.opened)))

    def fault(self, message: str) -> WorkflowError:
        site = self.site()
        return WorkflowError(quoting(message, site), site.at)


@cache
def _after_space(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*({pattern})", re.DOTALL)
