"""Objects that are stored as a map of their fields: dataclasses, named tuples, structs and pydantic models."""

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Iterator
from typing import Any

import msgspec

from fanfold.tasks.python.plain import plain

CLASS = "__class__"  # in a map whose fields alone would not give the same object again


def is_model(kind: type) -> bool:
    return hasattr(kind, "model_validate")


def is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields") or issubclass(kind, msgspec.Struct)


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if is_model(kind):
        return list(kind.model_fields)
    return list(getattr(kind, "_fields", None) or getattr(kind, "__struct_fields__", ()))


def field_types(kind: Any) -> dict[str, Any]:
    if is_model(kind):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    hints: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        names = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), kind.__name__: kind}
        hints |= {name: evaluated(hint, names) for name, hint in inspect.get_annotations(base).items()}
    return hints


def evaluated(annotation: Any, names: dict[str, Any]) -> Any:
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names)["it"]
    except Exception:  # such as a name that is imported only for type checkers
        return Any


def class_named(name: Any, base: type) -> type:
    """Only among those that the annotation allows. Of several, as after a notebook's cell has run again, the latest."""
    if name == base.__name__:
        return base
    if found := [kind for kind in _subclasses(base) if kind.__name__ == name]:
        return found[-1]
    raise TypeError(f"it is of the class {name}, which is not {base.__name__} or an imported subclass of it")


def _subclasses(base: type) -> Iterator[type]:
    kinds: list[type] = type.__subclasses__(base)
    for kind in kinds:
        yield kind
        yield from _subclasses(kind)


def may_come_back_changed(kinds: list[type]) -> bool:
    """Whether the classes of one annotation can be mistaken for others, or have code that could alter their fields."""
    for kind in kinds:
        if type.__subclasses__(kind) or is_model(kind) or hasattr(kind, "__post_init__"):
            return True
        if not getattr(getattr(kind, "__dataclass_params__", None), "init", True):
            return True
    return len(kinds) > 1 and len({frozenset(field_names(kind)) for kind in kinds}) < len(kinds)


def with_classes(value: Any) -> Any:
    """As it is stored, but each object's map names its class. Raises DataError."""
    if is_record(kind := type(value)) or is_model(kind):
        fields = {name: getattr(value, name) for name in field_names(kind)}
        if is_model(kind) and _has_its_own_form(plain(value), fields):
            return plain(value)
        return with_classes(fields | (getattr(value, "model_extra", None) or {})) | {CLASS: kind.__name__}
    if isinstance(value, dict):
        return plain({key: with_classes(member) for key, member in value.items()})
    return list(map(with_classes, value)) if kind in (list, tuple, set, frozenset) else plain(value)


def _has_its_own_form(dumped: Any, fields: dict[str, Any]) -> bool:
    """A model may leave a field out or rewrite it, perhaps to keep it from being stored."""
    if not isinstance(dumped, dict) or not fields.keys() <= dumped.keys():
        return True
    return any(dumped[name] != plain(each) == with_classes(each) for name, each in fields.items())
