"""The workflow's `vars`. They are the author's own text, and are found when a template is compiled."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from fanfold.errors import WorkflowError
from fanfold.templates.access import MISSING, attempt
from fanfold.templates.tree import Const, Expr, Name, Site, split_path


class Variable(NamedTuple):
    name: str  # such as vars.db.host
    source: Any  # as written
    rest: list[Expr]  # the keys that can only be followed in a render


class Variables:
    def __init__(self, sources: Mapping[str, Any], field: Callable[[Any, Any, str], Any]) -> None:
        self._sources = sources
        self._field = field
        self.open: list[str] = []  # those being expanded, outermost first
        self._expansions = 0

    def find(self, expr: Expr) -> Variable | None:
        root, keys = split_path(expr)
        if not isinstance(root, Name) or root.name != "vars":
            return None
        name, source = "vars", self._sources
        while keys and isinstance(key := keys[0], Const) and isinstance(source, Mapping | list):
            if (member := attempt(self._field, source, key.value, name)) is MISSING:
                break
            name, source, keys = f"{name}.{key.value}", member, keys[1:]
        return Variable(name, source, keys)

    @contextmanager
    def expanding(self, name: str, site: Site) -> Iterator[None]:
        if name in self.open:
            cycle = " -> ".join([*self.open[self.open.index(name) :], name])
            raise WorkflowError(f"a variable is defined by itself, in a cycle: {cycle}.", site.at)
        self._expansions += 1
        if self._expansions > 5000:
            raise WorkflowError("variables are expanded over 5,000 times in one value. Use a `set` step.", site.at)
        self.open.append(name)
        yield
        self.open.pop()
