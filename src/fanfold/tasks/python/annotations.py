"""From a stored value back to the type that an annotation names. Types that are stored as they are need nothing."""

import collections.abc as abc
import dataclasses
import datetime as dt
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

import msgspec

from fanfold.errors import DataError
from fanfold.values import File

Restore = Callable[[Any], Any]

_SCALARS = (bool, int, float, Decimal, dt.datetime, dt.date, dt.time, dt.timedelta)
_LISTS = (list, abc.Sequence, abc.Iterable, abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
_LIBRARY_TYPES = {
    ("numpy", "ndarray"): "asarray",
    ("torch", "Tensor"): "as_tensor",
    ("pandas", "Series"): "Series",
    ("pandas", "DataFrame"): "DataFrame",
    ("polars", "Series"): "Series",
    ("polars", "DataFrame"): "DataFrame",
}


class Types:
    """What a function's annotations ask of its arguments and say of its result."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._positional: list[Restore | None] = []
        self._named: dict[str, Restore] = {}
        self.result: Restore | None = None
        self.annotation: Any = Any  # of its result
        with suppress(ValueError, TypeError):  # a built-in may have no signature
            signature, names = inspect.signature(function), _names_seen_by(function)
            for name, parameter in signature.parameters.items():
                restore = restorer(_evaluated(parameter.annotation, names))
                if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                    self._positional.append(restore)
                if restore and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    self._named[name] = restore
            self.annotation = function if isinstance(function, type) else _evaluated(signature.return_annotation, names)
            self.result = restorer(self.annotation)
        self.restores_arguments = bool(self._named) or any(self._positional)

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        restored = [restore(arg) if restore else arg for restore, arg in zip(self._positional, args, strict=False)]
        named = {name: self._named[name](arg) if name in self._named else arg for name, arg in kwargs.items()}
        return [*restored, *args[len(restored) :]], named

    def element(self) -> Restore | None:
        """For one member of its result."""
        return restorer(next(iter(typing.get_args(self.annotation)), Any))


_known = WeakKeyDictionary[Callable[..., Any], Types]()


def types_of(function: Callable[..., Any]) -> Types:
    try:
        return _known[function]
    except KeyError:
        return _known.setdefault(function, Types(function))
    except TypeError:  # it cannot be hashed, or be referred to weakly
        return Types(function)


def restorer(annotation: Any) -> Restore | None:
    """None if there is nothing to do. The function raises DataError."""
    if (restore := _restorer(annotation, None)) is None:
        return None

    def checked(value: Any) -> Any:
        try:
            return restore(value)
        except Exception as error:  # also from a class's own checks
            name = annotation.__name__ if isinstance(annotation, type) else annotation
            raise DataError(f"the value does not fit {name}: {_one_line(error)}", kind="type") from error

    return checked


def _field_errors(error: Exception) -> list[Any]:
    """Those of a pydantic model."""
    pydantic = sys.modules.get("pydantic_core")
    return error.errors() if pydantic and isinstance(error, pydantic.ValidationError) else []


def _one_line(error: Exception) -> str:
    """A summary shows only an error's first line, where pydantic has just a count."""
    faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in _field_errors(error))
    return "; ".join(faults) or str(error)


def _is_empty_cell(value: Any) -> bool:
    return isinstance(value, (str, float)) and (value == "" or value != value)


def _names_seen_by(function: Any) -> dict[str, Any]:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    if not any(isinstance(each, str) for each in getattr(function, "__annotations__", {}).values()):
        return getattr(function, "__globals__", {})
    return {**function.__globals__, **inspect.getclosurevars(function).nonlocals}


def _evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names)["it"]
    except Exception:  # such as a name that is imported only for type checkers
        return Any


def _restorer(kind: Any, within: dict[type, Restore] | None) -> Restore | None:
    """`within` holds the classes whose fields are being looked at. There, a file's text is parsed too."""
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if inner := getattr(kind, "__supertype__", None) or (type(kind).__name__ == "TypeAliasType" and kind.__value__):
        return _restorer(inner, within)
    if origin in (typing.Union, types.UnionType):
        return _of_union(members, within)
    if not isinstance(kind := origin or kind, type):
        return None
    if kind is tuple and members and members[-1] is not Ellipsis:
        parts = [_restorer(member, within) or _same for member in members]
        return lambda value: tuple(part(each) for part, each in zip(parts, _listed(value), strict=True))
    if kind in (tuple, set, frozenset, *_LISTS):
        member = _restorer(members[0], within) if members else None
        make: Any = list if kind in _LISTS else kind
        return None if make is list and not member else lambda value: make(map(member or _same, _listed(value)))
    if kind in (dict, abc.Mapping, abc.MutableMapping) and len(members) == 2:
        key, member = (_restorer(each, within) for each in members)
        if key or member:
            return lambda value: {(key or _same)(name): (member or _same)(each) for name, each in value.items()}
    return _of_class(kind, within)


def _of_class(kind: type, within: dict[type, Restore] | None) -> Restore | None:
    library = kind.__module__.partition(".")[0]
    if hasattr(kind, "model_validate"):  # pydantic
        return partial(_of_model, kind)
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields") or issubclass(kind, msgspec.Struct):
        return (within or {}).get(kind) or _of_record(kind, within or {})
    if issubclass(kind, PurePath):
        return lambda value: kind(os.fspath(value))
    if issubclass(kind, (Enum, UUID)) or (within is not None and kind in _SCALARS):
        return lambda value: value if isinstance(value, kind) else msgspec.convert(value, kind, strict=False)
    if maker := _LIBRARY_TYPES.get((library, kind.__name__)):
        return getattr(sys.modules[library], maker)  # type: ignore[no-any-return]
    return kind.from_pylist if (library, kind.__name__) == ("pyarrow", "Table") else None  # type: ignore[attr-defined]


def _of_record(kind: type, within: dict[type, Restore]) -> Restore:
    """Columns that it has no field for are left out."""
    fields: dict[str, Restore] = {}
    parameters = inspect.signature(kind).parameters

    def restore(value: Any) -> Any:
        if isinstance(value, kind):
            return value
        if not isinstance(value, dict):
            raise TypeError(f"it is {type(value).__name__}, and not a map")
        made = {}
        for name in fields.keys() & value.keys():
            try:
                made[name] = fields[name](value[name])
            except (ValueError, TypeError, msgspec.ValidationError) as error:
                raise ValueError(f"{name}: {error}") from None
        record = kind(**{name: made.pop(name) for name in parameters if name in made})
        for name, member in made.items():  # those that its constructor does not take
            object.__setattr__(record, name, member)
        return record

    own = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        names = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), kind.__name__: kind}
        hints |= {name: _evaluated(hint, names) for name, hint in inspect.get_annotations(base).items()}
    for name in (*parameters, *own):
        fields[name] = _restorer(hints.get(name), within | {kind: restore}) or _same
    return restore


def _of_model(kind: Any, value: Any) -> Any:
    """A model is stored under its fields' names, and a file may have their aliases."""
    try:
        return kind.model_validate(value, by_name=True)
    except ValueError as error:
        rejected = [each["loc"][0] for each in _field_errors(error) if each["loc"] and isinstance(value, dict)]
        if not (nulls := {name: None for name in rejected if _is_empty_cell(value.get(name))}):
            raise
    return kind.model_validate(value | nulls, by_name=True)


def _of_union(members: tuple[Any, ...], within: dict[type, Restore] | None) -> Restore | None:
    """A value that is one of its plain types stays. Otherwise the first type that fits is taken, the closest first."""
    choices = [(typing.get_origin(member) or member, _restorer(member, within)) for member in members]
    restorers = [(kind, restore) for kind, restore in choices if restore]
    kept = tuple(kind for kind, restore in choices if isinstance(kind, type) and (kind in _SCALARS or not restore))
    if not restorers or Any in kept:
        return None

    def restore(value: Any) -> Any:
        if type(value) in kept or (File in kept and isinstance(value, File)):
            return value
        if type(None) in kept and _is_empty_cell(value):
            return None
        keys = set(value) if isinstance(value, dict) else set()
        *others, (_, last) = sorted(
            restorers, key=lambda each: len(keys ^ set(getattr(each[0], "__annotations__", ())))
        )
        for _, other in others:
            with suppress(Exception):
                return other(value)
        return last(value)

    return restore


def _listed(value: Any) -> Any:
    if isinstance(value, (str, bytes, dict)):
        raise TypeError(f"it is {type(value).__name__}, and not a list")
    return value


def _same(value: Any) -> Any:
    return value
