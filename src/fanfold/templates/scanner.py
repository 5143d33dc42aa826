"""A place in a template's source. There is no token list, since what `}}` or `-` means depends on the grammar."""

import re
from abc import ABC, abstractmethod
from functools import lru_cache

from fanfold.errors import WorkflowError
from fanfold.templates.faults import quoting
from fanfold.templates.tree import Site

NAME = r"[^\W\d]\w*"


class Scanner(ABC):
    def __init__(self, source: str, place: int = 0) -> None:
        self.source, self.place = source, place

    @abstractmethod
    def site(self) -> Site:
        """The expression that is being read."""

    def peek(self, pattern: str) -> str:
        """What comes next, past white space, if it matches; or else nothing."""
        return found[1] if (found := _after_space(pattern).match(self.source, self.place)) else ""

    def take(self, pattern: str) -> str:
        if not (found := _after_space(pattern).match(self.source, self.place)):
            return ""
        self.place = found.end()
        return found[1]

    def expect(self, pattern: str, what: str = "") -> str:
        if taken := self.take(pattern):
            return taken
        raise self.unexpected(what or "`" + pattern.replace("\\b", "").replace("\\", "") + "`")

    def unexpected(self, wanted: str) -> WorkflowError:
        found = self.peek(r"\w+|\}\}|%\}|\S")
        return self.malformed(f"expected {wanted}, but found {f'`{found}`' if found else 'the end'}.")

    def malformed(self, message: str) -> WorkflowError:
        """A fault of syntax, to which a language may add its advice."""
        return self.fault(message)

    def fault(self, message: str) -> WorkflowError:
        site = self.site()
        return WorkflowError(quoting(message, site), site.at)


@lru_cache(maxsize=512)
def _after_space(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\s*({pattern})", re.DOTALL)
