"""A digest of a function's source, so that a retry sees that it was edited."""

import ast
import inspect
import os
import sysconfig
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[2]) + os.sep, "<frozen")
_CONSTANTS = (str, bytes, int, float, tuple, frozenset, type(None))
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASS")


def source_digest(function: Any) -> int:
    """Of it, of the user's functions and classes that it names, and of the CONSTANTS that they name.

    Comments, layout and decorators do not count, and nor does the rest of its file.
    """
    texts: list[str] = []
    waiting, seen = [_unwrapped(function)], set[int]()
    for each in waiting:
        if id(each) not in seen:
            seen.add(id(each))
            texts.append(_source(each))
            for name, value in _named_by(each):
                if _is_users(inner := _unwrapped(value)):
                    waiting.append(inner)
                elif (
                    name.isupper() and isinstance(value, _CONSTANTS) and not any(word in name for word in _SECRET_WORDS)
                ):
                    texts.append(f"{name}={_constant(value)}")
    return zlib.crc32("\n".join(texts).encode(errors="replace"))


def _unwrapped(value: Any) -> Any:
    while isinstance(value, partial | MethodType | staticmethod | classmethod) or "__wrapped__" in _attributes(value):
        value = value.func if isinstance(value, partial) else getattr(value, "__func__", None) or value.__wrapped__
    return value


def _attributes(value: Any) -> Any:
    with suppress(AttributeError):  # without running any code of the value's own
        return object.__getattribute__(value, "__dict__")
    return {}


def _is_users(value: Any) -> bool:
    if isinstance(value, type):
        return any(_is_users(_unwrapped(member)) for member in vars(value).values() if not isinstance(member, type))
    file = value.__code__.co_filename if isinstance(value, FunctionType) else None
    return file is not None and not (file.startswith(_LIBRARIES) or "-packages/" in file or file == "<string>")


def _source(value: Any) -> str:
    if not isinstance(value, FunctionType):  # a class, whose methods are looked at one by one
        return (value if isinstance(value, type) else type(value)).__qualname__
    with suppress(OSError, SyntaxError):
        node = ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == value.__code__.co_name:
            node.decorator_list = []
            return ast.unparse(node)
    return repr([(code.co_code, code.co_names, _constant(code.co_consts)) for code in _nested(value.__code__)])


def _constant(value: Any) -> Any:
    """The same in every process."""
    if isinstance(value, tuple | frozenset):
        members = [repr(_constant(member)) for member in value]
        return sorted(members) if isinstance(value, frozenset) else members
    return value if isinstance(value, _CONSTANTS) else type(value).__name__


def _named_by(value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, FunctionType):
        yield from list(vars(value if isinstance(value, type) else type(value)).items())
        return
    names = list(dict.fromkeys(name for code in _nested(value.__code__) for name in code.co_names))
    for name in filter(value.__globals__.__contains__, names):
        yield name, (found := value.__globals__[name])
        if isinstance(found, ModuleType):  # as in helpers.clean(...)
            yield from (
                (inner, vars(found)[inner])
                for inner in names
                if isinstance(vars(found).get(inner), FunctionType | type)
            )
    for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            yield name, cell.cell_contents


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
