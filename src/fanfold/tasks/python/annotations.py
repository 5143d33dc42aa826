"""From a stored value back to the type that an annotation names. Types that are stored as they are need nothing."""

import collections.abc as abc
import datetime as dt
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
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
from fanfold.tasks.python import classes
from fanfold.tasks.python.classes import CLASS, evaluated
from fanfold.tasks.python.plain import plain
from fanfold.templates import find_field
from fanfold.values import File, to_text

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
        self._positional: list[Restorer | None] = []
        self._named: dict[str, Restore] = {}
        self.result: Restorer | None = None
        self.annotation: Any = Any  # of its result
        with suppress(ValueError, TypeError):  # a built-in may have no signature
            signature, names = inspect.signature(function), _names_seen_by(function)
            for name, parameter in signature.parameters.items():
                restore = restorer(evaluated(parameter.annotation, names), of_rows=True)
                if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                    self._positional.append(restore)
                if restore and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                    self._named[name] = restore
            self.annotation = function if isinstance(function, type) else evaluated(signature.return_annotation, names)
            self.result = restorer(self.annotation)
        self.restores_arguments = bool(self._named) or any(self._positional)
        self.item = next(iter(self._positional), None)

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


class Restorer:
    """Calling it raises DataError."""

    def __init__(self, annotation: Any, restore: Restore, kinds: list[type]) -> None:
        self._annotation, self._restore, self._kinds = annotation, restore, kinds

    def __call__(self, value: Any) -> Any:
        try:
            return self._restore(value)
        except Exception as error:  # also from a class's own checks
            name = self._annotation.__name__ if isinstance(self._annotation, type) else self._annotation
            raise DataError(f"the value does not fit {name}: {_one_line(error)}", kind="type") from error

    def needs_marks(self) -> bool:
        return classes.may_come_back_changed(self._kinds)

    def marked(self, value: Any) -> Any:
        """The value to store. Its maps name their classes only if it would come back as something else without."""
        if not self.needs_marks():
            return value
        try:
            marked = classes.with_classes(value)
            if marked == (unmarked := plain(value)):
                return value
            right = classes.with_classes(self(marked))
        except (DataError, RecursionError):  # reported when it is stored or restored
            return value
        with suppress(DataError):
            found = classes.with_classes(self(unmarked))
            if found == right or repr(found) == repr(right):  # NaN is not equal to itself
                return value
        return marked


def restorer(annotation: Any, *, of_rows: bool = False) -> Restorer | None:
    """None if there is nothing to do. `of_rows` says that the values may come from a table, not from the class."""
    builder = _Builder(of_rows)
    restore = builder.of(annotation, in_field=False)
    return Restorer(annotation, restore, list(builder.records)) if restore else None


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


class _Builder:
    def __init__(self, of_rows: bool) -> None:
        self._of_rows = of_rows
        self.records: dict[type, Restore] = {}

    def of(self, kind: Any, *, in_field: bool = True) -> Restore | None:
        """In a class's field, a file's text is parsed too."""
        origin, members, of = typing.get_origin(kind), typing.get_args(kind), partial(self.of, in_field=in_field)
        if inner := getattr(kind, "__supertype__", None) or (type(kind).__name__ == "TypeAliasType" and kind.__value__):
            return of(inner)
        if origin in (typing.Union, types.UnionType):
            return _of_union([(typing.get_origin(member) or member, of(member)) for member in members])
        if origin is typing.Literal and in_field:  # it may be what tells the classes of a union apart
            return partial(_one_of, members)
        if not isinstance(kind := origin or kind, type):
            return None
        if kind is tuple and members and members[-1] is not Ellipsis:
            parts = [of(member) or _same for member in members]
            return lambda value: tuple(part(each) for part, each in zip(parts, _listed(value), strict=True))
        if kind in (tuple, set, frozenset, *_LISTS):
            member = of(members[0]) if members else None
            make: Any = list if kind in _LISTS else kind
            return None if make is list and not member else lambda value: make(map(member or _same, _listed(value)))
        if kind in (dict, abc.Mapping, abc.MutableMapping) and len(members) == 2:
            key, member = map(of, members)
            if key or member:
                return lambda value: {(key or _same)(name): (member or _same)(each) for name, each in value.items()}
        return self._of_class(kind, in_field)

    def _of_class(self, kind: type, in_field: bool) -> Restore | None:
        library = kind.__module__.partition(".")[0]
        if classes.is_model(kind) or classes.is_record(kind):
            return self.records.get(kind) or self._of_record(kind)
        if issubclass(kind, PurePath):
            return lambda value: kind(os.fspath(value))
        if in_field and self._of_rows and kind in _OF_CELLS:
            return _OF_CELLS[kind]
        if issubclass(kind, (Enum, UUID)) or (in_field and kind in _SCALARS):
            return partial(_converted, kind)
        if maker := _LIBRARY_TYPES.get((library, kind.__name__)):
            return getattr(sys.modules[library], maker)  # type: ignore[no-any-return]
        return kind.from_pylist if (library, kind.__name__) == ("pyarrow", "Table") else None  # type: ignore[attr-defined]

    def _of_record(self, kind: type) -> Restore:
        """Columns that it has no field for are left out."""
        fields: dict[str, Restore] = {}
        is_model = classes.is_model(kind)
        parameters = {} if is_model else inspect.signature(kind).parameters
        optional = {name for name, parameter in parameters.items() if parameter.default is None}
        as_stored = _Builder(of_rows=False).of if self._of_rows else self.of

        def restore(value: Any) -> Any:
            if isinstance(value, kind):
                return value
            if is_marked := isinstance(value, dict) and CLASS in value:
                if (named := classes.class_named(value[CLASS], kind)) is not kind or self._of_rows:
                    return (as_stored(named) or _same)(value)
            elif is_model:
                return _of_model(kind, value)
            elif not isinstance(value, dict):
                raise TypeError(f"it is {type(value).__name__}, and not a map")
            elif not fields.keys() <= value.keys():
                value = _renamed(value, fields)
            made = {}
            for name in filter(value.__contains__, fields):
                try:
                    made[name] = None if value[name] is None and name in optional else fields[name](value[name])
                except (ValueError, TypeError, msgspec.ValidationError) as error:
                    raise ValueError(f"{name}: {error}") from None
            if is_model:
                record = _of_model(kind, {name: each for name, each in value.items() if name != CLASS} | made)
            else:
                record = kind(**{name: made[name] for name in parameters if name in made})
            # The class's own code has changed a marked map's fields once already.
            for name in made if is_marked and not isinstance(record, tuple) else made.keys() - parameters.keys():
                object.__setattr__(record, name, made[name])
            return record

        self.records[kind], hints = restore, classes.field_types(kind)
        for name in (*parameters, *classes.field_names(kind)):
            fields[name] = self.of(hints.get(name)) or _same
        return restore


def _converted(kind: type, value: Any) -> Any:
    return value if isinstance(value, kind) else msgspec.convert(value, kind, strict=False)


def _one_of(members: tuple[Any, ...], value: Any) -> Any:
    if found := [each for each in members if each == value] or [
        each for each in members if to_text(plain(each)) == to_text(value)
    ]:
        return found[0]
    raise ValueError(f"it is not one of {', '.join(map(repr, members))}")


def _filled(cell: Any) -> Any:
    if cell is None or (isinstance(cell, (float, Decimal)) and cell != cell):
        raise ValueError("it is empty or NaN. To allow that, add `| None` to the field's type")
    return cell


def _text_of(cell: Any) -> Any:
    """A workbook or a frame has a number where a CSV file has its text."""
    if type(_filled(cell)) is float and cell.is_integer():  # as pandas makes of whole numbers beside an empty cell
        if abs(cell) >= 2**53:
            raise ValueError(f"{cell} is a float, and may have lost digits. Keep the column as text")
        cell = int(cell)
    return to_text(cell) if type(cell) in _SCALARS else cell


def _date_of(cell: Any) -> Any:
    if not isinstance(cell, dt.datetime):
        return _converted(dt.date, cell)
    if cell.time() != dt.time():
        raise ValueError("it has a time of day. Make the field a datetime")
    return cell.date()


_OF_CELLS: dict[type, Restore] = {
    str: _text_of,
    dt.date: _date_of,
    Decimal: lambda cell: _filled(_converted(Decimal, cell)),
}


def _renamed(row: dict[Any, Any], fields: Collection[str], taken: Collection[Any] = ()) -> dict[Any, Any]:
    """As in templates, the field `first_name` finds the column `First Name`. Else its default would hide the cell."""
    others = [column for column in row if column not in fields and column not in taken]
    names = {column: name for name in fields if name not in row and (column := find_field(others, name))}
    return {names.get(column, column): cell for column, cell in row.items()} if names else row


def _of_model(kind: Any, value: Any) -> Any:
    """A model is stored under its fields' names, and a file may have their aliases."""
    if isinstance(value, dict) and not (fields := kind.model_fields).keys() <= value.keys():
        aliases = [field.validation_alias for field in fields.values()]
        value = _renamed(value, fields, [name for alias in aliases for name in getattr(alias, "choices", [alias])])
    try:
        return kind.model_validate(value, by_name=True)
    except ValueError as error:
        rejected = [each["loc"][0] for each in _field_errors(error) if each["loc"] and isinstance(value, dict)]
        if not (nulls := {name: None for name in rejected if _is_empty_cell(value.get(name))}):
            raise
    return kind.model_validate(value | nulls, by_name=True)


def _of_union(choices: list[tuple[Any, Restore | None]]) -> Restore | None:
    """A value that is one of its plain types stays. Otherwise the first type that fits is taken, the closest first."""
    restorers = [(set(classes.field_names(kind)), restore) for kind, restore in choices if restore]
    kept = [kind for kind, restore in choices if isinstance(kind, type) and (kind in (str, *_SCALARS) or not restore)]
    if not restorers or Any in kept:
        return None

    def restore(value: Any) -> Any:
        if type(value) in kept or (File in kept and isinstance(value, File)):
            return value
        if type(None) in kept and _is_empty_cell(value):
            return None
        keys = set(value) if isinstance(value, dict) else set()
        # Only where nothing else fits is a number taken for text.
        *others, (_, last) = sorted(restorers, key=lambda each: (each[1] is _text_of, len(keys ^ each[0])))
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
