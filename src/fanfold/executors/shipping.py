"""Turns a function into what a worker can load: its name if it has one, else a copy with all that it refers to."""

import functools
import inspect
import io
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Generic, TypeVar

from fanfold.errors import Halt
from fanfold.tasks.base import Context, Function
from fanfold.tasks.python.loading import reference_to

T = TypeVar("T")

_MOST_REMEMBERED = 1000  # nested fan-outs may each bring a closure of their own


class Shipments(Generic[T]):
    """Remembers what `prepare` has made of each function, so that a run sees one version of it."""

    def __init__(self, prepare: Callable[[Function, Context], T]) -> None:
        self._prepare = prepare
        self._made: dict[object, tuple[T, Function]] = {}

    def of(self, function: Function, context: Context) -> T:
        # Not every callable can be hashed. The entry keeps it alive, so that its id stays its own.
        target, setup = function.target, function.setup
        key = (
            target if isinstance(target, str) else id(target),
            setup if isinstance(setup, str) else id(setup),
            function.max_items_per_worker,
            context.folder,
        )
        if (made := self._made.get(key)) is None:
            if len(self._made) >= _MOST_REMEMBERED:
                del self._made[next(reversed(self._made))]
            made = self._made[key] = self._prepare(function, context), function
        return made[0]


def name_of(function: Any) -> Any:
    """Its name, if another process can import it. Else the function itself."""
    return (reference_to(function) or function) if callable(function) else function


def shipped(target: Any, setup: Any) -> bytes:
    """Both in one pickle, so that they share their variables there as they do here. Raises Halt."""
    import pickle

    parts = name_of(target), name_of(setup)
    if not any(map(callable, parts)):
        return pickle.dumps(parts)
    try:
        return _dumps(parts)
    except Exception as error:
        culprit = next(part for part in parts if _fault(part) or part is parts[-1])
        raise Halt(_explain(culprit, error)) from None


def _dumps(value: Any) -> bytes:
    file = io.BytesIO()
    _pickler()(file).dump(value)
    return file.getvalue()


@functools.cache
def _pickler() -> Any:
    import cloudpickle

    cached_function = type(_pickler)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            # It would be pickled by its name, which the worker could not find.
            if isinstance(value, cached_function) and not reference_to(value):
                raise TypeError("its cache belongs to this process")
            return super().reducer_override(value)

    return Pickler


def _fault(value: Any) -> Exception | None:
    try:
        _dumps(value)
    except Exception as error:
        return error
    return None


def _explain(function: Any, error: Exception) -> str:
    """Follows what cannot be copied, from the function down to the variable that holds it."""
    name, value, seen = None, function, {id(function)}
    while found := next((each for each in _outer_objects(value) if id(each[1]) not in seen and _fault(each[1])), None):
        name, value = found
        seen.add(id(value))
    kind = "cached function" if hasattr(value, "cache_info") else type(value).__name__
    what = f"it uses `{name}`, a {kind}, which" if name else f"it is a {kind} that"
    return (
        f"{getattr(function, '__name__', 'the function')} cannot be sent to a worker: {what} cannot be copied "
        f"({error}). Make that in a function given as `setup=`, which each worker calls once, and read it as "
        "`fanfold.current().resource`."
    )


def _outer_objects(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, functools.partial):
        yield getattr(value.func, "__name__", "func"), value.func
        yield from ((f"argument {place}", given) for place, given in enumerate(value.args, 1))
        yield from value.keywords.items()
    elif inspect.ismethod(value):
        yield from ((f"self.{name}", member) for name, member in getattr(value.__self__, "__dict__", {}).items())
        yield "self", value.__self__
    elif inspect.isfunction(value):
        if inner := getattr(value, "__wrapped__", None):  # before the variables of a decorator, such as `step`
            yield value.__name__, inner
        yield from inspect.getclosurevars(value).nonlocals.items()
        yield from ((name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__)
        parameters = inspect.signature(value, follow_wrapped=False).parameters
        yield from ((name, parameter.default) for name, parameter in parameters.items())


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)
