"""The user's function in the place of a task type, named by --implement or offered by an installed package."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from fanfold.errors import Position, UsageError
from fanfold.formats.findings import Unsupported
from fanfold.plan import Expr, Task
from fanfold.values import loaded, unlocated

ENTRY_POINTS = "fanfold.implementations"


class _Given(str):
    """A function from Python. A run stores only its reference, which is empty if it cannot be imported."""

    function: Callable[..., Any]


def references(given: Mapping[str, str | Callable[..., Any]]) -> dict[str, str]:
    """As `Definition.implement`."""
    return {name: each if isinstance(each, str) else _reference(each) for name, each in given.items()}


def _reference(function: Callable[..., Any]) -> _Given:
    from fanfold.tasks.python.loading import reference_to

    given = _Given(reference_to(function) or "")
    given.function = function
    return given


class Implementation(Struct, frozen=True):
    function: str | Callable[..., Any]

    def task(self, properties: Expr) -> Task:
        """It calls the function with what `properties` renders. Its output is what the function returns."""
        from fanfold.tasks import python

        def request(scope: Any) -> python.PythonOptions:
            return python.PythonOptions(function=self.function, args=[unlocated(loaded(properties(scope)))])

        return Task(request, python.perform)


def find_implementation(given: Mapping[str, str], folder: str, *names: str, built_in: bool) -> Implementation | None:
    """By any of a type's names. Only the user, and no package, can replace a type that is built in."""
    function = next((given[name] for name in names if name in given), None)
    if function is None and not built_in:
        from importlib.metadata import entry_points

        function = next((offer.value for offer in entry_points(group=ENTRY_POINTS) if offer.name in names), None)
    if isinstance(function, _Given):
        return Implementation(function.function)
    if function == "":
        raise UsageError(f"{names[0]} was a function that cannot be imported. Give it again, with implement=.")
    return None if function is None else Implementation(_checked(function, Path(folder), names[0]))


def _checked(reference: str, folder: Path, name: str) -> str:
    """The reference as one that holds in any workflow's folder."""
    from fanfold.tasks import python
    from fanfold.tasks.python.loading import file_of

    try:
        python.check({"function": reference}, folder)
    except ValueError as error:
        raise UsageError(f"--implement {name}: {error}") from None
    place, _, function = reference.rpartition(":")
    return f"{path}:{function}" if (path := file_of(place, folder)).is_file() else reference


def nearest(name: str, known: Iterable[str], likeness: float = 0.8) -> str:
    """A hint only for what looks like a typo. Types are named alike, so a loose match would offer another one."""
    import difflib

    names = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), names, n=1, cutoff=likeness)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def lacking(message: str, name: str, at: Position) -> Unsupported:
    """For a task type that neither Fanfold nor the user has."""
    import shlex

    advice = f"Your own function can stand in for it: --implement {shlex.quote(name + '=FILE:FUNCTION')}"
    return Unsupported(f"{message} {advice}", at, kind=f"the task type {name}")
