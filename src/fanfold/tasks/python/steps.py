"""`@fanfold.step`: a function whose calls are recorded when a run's function makes them."""

import inspect
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, overload

from fanfold import units
from fanfold.errors import DataError, UsageError, suggest
from fanfold.tasks.current import CURRENT
from fanfold.tasks.python.annotations import types_of
from fanfold.tasks.python.plain import comparable
from fanfold.tasks.python.protocol import Declaration
from fanfold.tasks.python.recorder import Body, Recorder, must_be_awaited, unstorable_argument
from fanfold.tasks.python.source import function_version, source_digest, unwrapped
from fanfold.values import CREDENTIAL, SCALARS, type_name

F = TypeVar("F", bound=Callable[..., Any])

_PARSERS: dict[str, Callable[[Any], Any]] = {
    "retry": units.whole,
    "rate": units.rate,
    "timeout": units.time_limit,
    "quota": units.name,
    "cache": units.cache_age,
}


@overload
def step(function: F, /) -> F: ...
@overload
def step(
    *,
    retry: int | None = None,
    rate: str | float | None = None,
    timeout: str | float | None = None,
    quota: str | None = None,
    cache: bool | str | float | None = None,
    version: str | int | None = None,
    ignore: str | Iterable[str] = (),
) -> Callable[[F], F]: ...
def step(
    function: Any = None,
    /,
    *,
    retry: int | None = None,
    rate: str | float | None = None,
    timeout: str | float | None = None,
    quota: str | None = None,
    cache: bool | str | float | None = None,
    version: str | int | None = None,
    ignore: str | Iterable[str] = (),
) -> Any:
    """Record the calls of a plain or async function, so that neither a crash nor a retry makes one again.

    A call is known by its function, its arguments and its place among equal calls. Outside a run it is a plain call.

    retry: Extra tries, with back-off.
    rate: Calls per second, minute or hour, across all items, as in "50/s".
    timeout: The limit of one try.
    quota: Share the rate and the back-off with all steps and runs that use this name.
    cache: Make equal calls once, also across items and runs; for so long, if it is an age such as "7d".
    version: Changing it counts as an edit of the step. `cache` needs one if it reads an outer object.
    ignore: Arguments that have no bearing on the result, such as "self" or a client.
    """
    options = attempt_options({"retry": retry, "rate": rate, "timeout": timeout, "quota": quota, "cache": cache})
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)

    def decorate(function: Any) -> Any:
        if not callable(function):
            raise UsageError(f"step takes a function, not {type_name(function)}. Give its options by name.")
        recorded = _Step(function, options, version, ignored)

        def call(*args: Any, **kwargs: Any) -> Any:
            return recorded.call(args, kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await recorded.call_async(args, kwargs)

        if inspect.isasyncgenfunction(function):
            raise UsageError(f"a step's result is recorded whole, so {recorded.name} must return a list, not yield.")
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inspect.unwrap(function))
        return wraps(function)(must_be_awaited(call_async) if is_async else call)

    return decorate if function is None else decorate(function)


def attempt_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Those fields of a Declaration that are given."""
    options = {}
    for name, parse in _PARSERS.items():
        try:
            if given.get(name) is not None:
                options[name] = parse(given[name])
        except ValueError as error:
            raise UsageError(f"{name}: {error}") from None
    if "quota" in options and "rate" not in options:
        raise UsageError("quota names a shared rate, so it needs a rate beside it.")
    return options


class _Step:
    def __init__(self, function: Any, options: dict[str, Any], version: Any, ignored: frozenset[str]) -> None:
        self.function, self.options, self.version, self.ignored = function, options, version, ignored
        self.name, self.place = name_and_place(function)
        running = getattr(CURRENT.get(), "function", None)
        self.is_local = running is not None and "<locals>" in self.place  # it may use the running call's variables
        if not self.is_local:
            self.place += _distinction(unwrapped(function))
        self.not_captured = ignored | older_variables(function, running) if running else ignored
        self.declared: tuple[object, Declaration] | None = None
        parameters = inspect.signature(function).parameters
        self.positional = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
        self.rest = next((name for name, each in parameters.items() if each.kind is each.VAR_POSITIONAL), "*")
        self.defaults = {name: repr(each.default) for name, each in parameters.items() if type(each.default) in SCALARS}
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            for name in ignored - parameters.keys():
                raise UsageError(f"ignore: {self.name} has no argument {name!r}. {suggest(name, parameters)}")

    def __getstate__(self) -> dict[str, Any]:
        """A worker may be unable to read the source."""
        return vars(self) | {"declared": (None, self._declare())}

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (recorder := Recorder.current()) is None:
            return self.function(*args, **kwargs)
        if recorder.attempt.loops:
            instead = f"Make it async too, or write: await asyncio.to_thread({self.name}, ...)"
            recorder.refuse_blocking(f"the step {self.name}", instead)
        body = Body(self.function, args, kwargs)
        return self._typed(recorder.call(self._declaration(recorder), self._arguments(args, kwargs), body))

    async def call_async(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if (recorder := Recorder.current()) is None:
            return await self.function(*args, **kwargs)
        body = Body(self.function, args, kwargs)
        return self._typed(await recorder.call_async(self._declaration(recorder), self._arguments(args, kwargs), body))

    def _typed(self, output: Any) -> Any:
        return restore(output) if (restore := types_of(self.function).result) else output

    def _declaration(self, recorder: Recorder) -> Declaration:
        """Once for each time that a run is resumed: in a notebook, what it calls may be redefined in between."""
        owner = getattr(recorder.attempt.context, "owner", None)
        if self.declared is None or self.declared[0] is not owner:
            self.declared = owner, self._declare()
        return self.declared[1]

    def _declare(self) -> Declaration:
        version = zlib.crc32(repr(self.version).encode(), source_digest(self.function))
        code = function_version(self.function) if self.options.get("cache") else None
        if code and code.unknown and self.version is None:
            raise UsageError(f"the step {self.name}: {code.needs_version('cache')}")
        cache_version = code.digest if code else None
        return Declaration(self.name, self.place, version, cache_version=cache_version, **self.options)

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        named = dict(zip(self.positional, args, strict=False), **kwargs)
        if len(args) > len(self.positional):
            named[self.rest] = args[len(self.positional) :]
        arguments: list[Any] = []
        for name in sorted(named):
            if name in self.defaults and type(named[name]) in SCALARS and repr(named[name]) == self.defaults[name]:
                continue  # the same call as one that leaves it out
            try:
                arguments += () if name in self.ignored else (name, comparable(named[name]))
            except DataError as error:
                raise unstorable_argument(self.name, name, error) from None
        if self.is_local or type(self.function) is partial:
            arguments.append(captured(self.function, self.not_captured))
        return arguments


def name_and_place(function: Any) -> tuple[str, str]:
    """Neither changes when a script is imported, its project is moved, or a notebook's cell is run again."""
    function = unwrapped(function)
    named = function if hasattr(function, "__qualname__") else type(function)
    variables = getattr(function, "__globals__", None)
    module = os.path.basename(variables.get("__file__") or "") if variables else getattr(named, "__module__", "")
    package = (variables or {}).get("__package__") or ""
    return named.__name__.strip("<>"), f"{package}/{module}:{named.__qualname__}"


def _distinction(function: Any) -> str:
    """What tells lambdas apart, and the closures that one factory makes: their names, and the constants in them."""
    constants: list[Any] = []
    if getattr(function, "__name__", "") == "<lambda>":
        constants += [*function.__code__.co_names, *function.__code__.co_consts]
    for name, cell in _variables(function):
        with suppress(ValueError):  # it is empty
            constants += [] if CREDENTIAL.fullmatch(name) else [cell.cell_contents]
    return "".join(f" {each!r}" for each in constants if type(each) in (str, int, float, bool))


def captured(function: Any, ignored: frozenset[str] = frozenset()) -> list[Any]:
    """The values that a closure or a partial brings along, as far as they can be stored."""
    values: list[tuple[Any, Any]] = []
    while isinstance(function := inspect.unwrap(function), partial):
        values += [*enumerate(function.args), *function.keywords.items()]
        function = function.func
    if inspect.isfunction(function):
        values += [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
        for name, cell in _variables(function):
            with suppress(ValueError):  # it is empty
                values.append((name, cell.cell_contents))
    kept = []
    for name, value in values:
        with suppress(DataError):
            kept += [] if name in ignored else [name, comparable(value)]
    return kept


def older_variables(function: Any, running: Any) -> frozenset[str]:
    """Those of a closure that the running function has not made. They are the program's state, such as a counter."""
    if not (variables := _variables(unwrapped(function))):
        return frozenset()
    is_global = any(function is each for each in list(getattr(unwrapped(running), "__globals__", {}).values()))
    older = {id(cell) for cell in _cells(running, set())}
    return frozenset(name for name, cell in variables if is_global or id(cell) in older)


def _variables(function: Any) -> list[tuple[str, Any]]:
    closure = function.__closure__ if inspect.isfunction(function) else None
    return list(zip(function.__code__.co_freevars, closure, strict=True)) if closure else []


def _cells(function: Any, seen: set[int]) -> Iterator[Any]:
    if id(function) in seen or not callable(function):
        return
    seen.add(id(function))
    for inner in (getattr(function, "__wrapped__", None), function.func if isinstance(function, partial) else None):
        yield from _cells(inner, seen)
    for cell in getattr(function, "__closure__", None) or ():
        yield cell
        with suppress(ValueError):
            yield from _cells(cell.cell_contents, seen)
