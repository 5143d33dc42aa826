"""The Python source of one template. Each line knows its expression, so a render pays nothing to locate errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from fanfold.errors import WorkflowError
from fanfold.templates.faults import explain, quoting
from fanfold.templates.tree import Site
from fanfold.values import Scope

_HEAD = ["def render(scope):", " try:"]
_TAIL = [" except Exception as error:", "  raise fail(error) from None"]


class Program:
    def __init__(self, site: Site) -> None:
        self.site = site  # of the lines that are being written
        self.lines: list[tuple[str, Site]] = []
        self._depth = 2
        self._numbers = count()
        self._globals: dict[str, Any] = {}

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        """Source for a value. Text only ever enters the program through here."""
        if isinstance(value, str):
            return str.__repr__(value)
        if value is None or type(value) in (bool, int):
            return f"({value!r})"
        name = self.variable()
        self._globals[name] = value
        return name

    def write(self, code: str) -> None:
        self.lines.append((" " * self._depth + code, self.site))

    def assign(self, code: str) -> str:
        name = self.variable()
        self.write(f"{name} = {code}")
        return name

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.write(f"{head}:")
        self._depth += 1
        self.write("pass")
        yield
        self._depth -= 1

    def finish(self, result: str) -> Callable[[Scope], Any]:
        self.write(f"return {result}")
        sites = [site for _, site in self.lines]
        namespace = self._globals

        def fail(error: Exception) -> Exception:
            site, trace = sites[-1], error.__traceback__
            while trace:
                if trace.tb_frame.f_globals is namespace:
                    site = sites[trace.tb_lineno - len(_HEAD) - 1]
                trace = trace.tb_next
            return explain(error, site)

        namespace["fail"] = fail
        try:
            exec("\n".join([*_HEAD, *(code for code, _ in self.lines), *_TAIL]), namespace)
        except (SyntaxError, MemoryError):  # Python's own limits on nesting
            raise WorkflowError(quoting("this is nested too deeply.", self.site), self.site.at) from None
        render: Callable[[Scope], Any] = namespace["render"]
        return render
