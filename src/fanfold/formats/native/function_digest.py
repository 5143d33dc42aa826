"""What a Python function's results depend on, for `reuse`: its code, and the values that it reads from outside."""

import datetime as dt
import dis
import os
import pickle
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import sha256
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from fanfold.errors import UsageError
from fanfold.values import SECRET_PREFIX

_PLAIN = (type(None), str, bytes, Number, dt.date, dt.time, dt.timedelta, dt.tzinfo, PurePath, Enum, UUID, range)
_MUTABLE = (list, dict, set, deque)
_CHANGES = re.compile(r"(append|extend|pop)(left|item)?|add|insert|update|setdefault|remove|discard|clear|subtract")
_LIBRARIES = (sysconfig.get_path("stdlib") + os.sep, str(Path(__file__).parents[2]) + os.sep, "<frozen")
_UNKNOWN = object()


def function_name(function: Any) -> str:
    """What tells it from the other functions of a program, and outlasts an edit."""
    while inner := function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None):
        function = inner
    named = function if hasattr(function, "__qualname__") else type(function)
    module = getattr(named, "__module__", None) or ""
    body = _bytecode(function.__code__) if named.__name__ == "<lambda>" else ""
    return f"{getattr(sys.modules.get(module), '__file__', module)}:{named.__qualname__}{body}"


def function_digest(function: Callable[..., Any]) -> str:
    survey = _Survey(function_name(function).partition(":")[0])
    try:
        survey.describe(function)  # only once all of the code has been met is it known what it changes
        survey.met.clear()
        return sha256(ascii(survey.describe(function)).encode()).hexdigest()
    except RecursionError:
        raise UsageError(
            "the function reads a value that is nested too deeply to compare. Make it inside the function."
        ) from None


class _Survey:
    """What the code changes, such as a list or a counter, is its working state, and is left out."""

    def __init__(self, file: str) -> None:
        self._file = file  # the function's own, which is followed even if it is installed as a library
        self._changed: set[object] = set()  # a container's id, or an owner's id with a name
        self.met: dict[object, tuple[int, Any]] = {}  # keeping a value keeps its id from being used again

    def describe(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return re.sub(r" at 0x\w+", "", repr(value)) if isinstance(value, dt.tzinfo | dt.datetime) else value
        key = (id(value.__func__), id(value.__self__)) if isinstance(value, MethodType) else id(value)
        if key in self.met:
            return ["as before", self.met[key][0]]
        self.met[key] = len(self.met), value
        return None if key in self._changed else self._parts(value)

    def _parts(self, value: Any) -> Any:
        match value:
            case dict() | MappingProxyType():
                return {repr(self.describe(key)): self.describe(member) for key, member in list(value.items())}
            case list() | tuple() | deque():
                return list(map(self.describe, list(value)))
            case set() | frozenset():
                return sorted(repr(self.describe(member)) for member in list(value))
            case re.Pattern():
                return [value.pattern, value.flags]
            case partial():
                return [self.describe(part) for part in (value.func, value.args, value.keywords)]
            case staticmethod() | classmethod():
                return self.describe(value.__func__)
            case property():
                return self.describe(value.fget)
            case MethodType(__func__=FunctionType() as function) if self._is_own(function.__code__.co_filename):
                return [self._function(function, value.__self__), self.describe(value.__self__)]
            case MethodType() | BuiltinMethodType():
                return [value.__name__, None if _CHANGES.fullmatch(value.__name__) else self.describe(value.__self__)]
            case FunctionType() if self._is_own(value.__code__.co_filename):
                return self._function(value)
            case type() if self._is_own_class(value):
                return [value.__qualname__, self._attributes(value), self.describe(value.__bases__)]
            case type() | ModuleType():
                return value.__name__
        kind = type(value)
        if hasattr(kind, "__array__"):  # an array or a data frame
            with suppress(pickle.PicklingError, TypeError, AttributeError):
                return sha256(pickle.dumps(value)).digest()
        if self._is_own_class(kind) or kind.__name__.endswith("Namespace"):
            call = value.__call__ if callable(value) else None
            return [self.describe(call), self.describe(kind), self._attributes(value)]
        inner = _namespace(value).get("__wrapped__")  # under a library's decorator
        return [value.__qualname__ if kind is FunctionType else kind.__qualname__, self.describe(inner)]

    def _attributes(self, owner: Any) -> Any:
        return {
            name: self.describe(member)
            for name, member in list(_namespace(owner).items())
            if (id(owner), name) not in self._changed and (name == "__init__" or not str(name).startswith("__"))
        }

    def _function(self, function: FunctionType, instance: Any = _UNKNOWN) -> Any:
        code, defaults, keywords = function.__code__, function.__defaults__ or (), function.__kwdefaults__ or {}
        parameters = code.co_varnames[: code.co_argcount]
        given = dict(zip(reversed(parameters), reversed(defaults), strict=False)) | keywords
        given |= dict(zip(parameters, [instance], strict=False)) if instance is not _UNKNOWN else {}
        local: dict[str, tuple[Any, Any]] = {name: (function, value) for name, value in given.items()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                local[name] = cell, cell.cell_contents
        reads = [read for each in _nested(code) for read in self._reads(each, function, local)]
        source = Path(code.co_filename)
        return [
            code.co_qualname,
            sha256(source.read_bytes()).digest() if os.path.isfile(source) else _bytecode(code),
            code.co_name == "<lambda>" and _bytecode(code),
            [self.describe(value) for value in (*defaults, *keywords.values())],
            [self.describe(value) for slot, value in reads if slot not in self._changed],
        ]

    def _reads(self, code: CodeType, function: FunctionType, local: dict[str, tuple[Any, Any]]) -> list[list[Any]]:
        """For each `a.b.c` that starts outside: where its value is held, and the value."""
        reads: list[list[Any]] = []
        chains: dict[object, list[Any]] = {}  # the instructions of one `a.b[c]` all start at one place in the source
        for step in dis.get_instructions(code):
            kind, name = step.opname, step.argval
            at = step.positions[::2] if step.positions and step.positions.col_offset is not None else step.offset
            value = chains[at][1] if at in chains else _UNKNOWN
            owner: Any = None
            outer = _UNKNOWN
            if kind.endswith("_GLOBAL"):
                owner, outer = function.__globals__, function.__globals__.get(name, _UNKNOWN)
            elif kind.endswith("_DEREF") or kind.startswith("LOAD_FAST"):
                owner, outer = local.get(name, (None, _UNKNOWN))
            if outer is not _UNKNOWN and kind.startswith("LOAD"):
                reads.append(chains.setdefault(at, []))
                chains[at][:] = (id(owner), name), outer
            elif outer is not _UNKNOWN and owner is not function:
                self._changed.add((id(owner), name))
            elif value is _UNKNOWN:
                if isinstance(name, str) and kind == "LOAD_CONST" and {"environ", "getenv"} & {*code.co_names}:
                    reads.append([None, None if name.startswith(SECRET_PREFIX) else _variable(name)])
            elif kind == "STORE_ATTR":
                slot = chains[at][0]  # `a.b += 1` has read `a.b` by now
                self._changed.add(
                    slot if slot and slot[1] == name and name not in _namespace(value) else (id(value), name)
                )
            elif kind in ("STORE_SUBSCR", "DELETE_SUBSCR") and isinstance(value, _MUTABLE):
                self._changed.add(id(value))
            elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
                if name in _namespace(value) and not isinstance(value, type):
                    chains[at][:] = (id(value), name), _namespace(value)[name]
                    continue
                if isinstance(value, _MUTABLE) and _CHANGES.fullmatch(name):
                    self._changed.add(id(value))
                elif isinstance(method := getattr(type(value), name, None), FunctionType):
                    reads.append([None, MethodType(method, value)])
                elif isinstance(value, type) and isinstance(held := vars(value).get(name), _MUTABLE):
                    reads.append(chains.pop(at).copy())
                    chains[at] = [None, held]
                    continue
                del chains[at]
        return reads

    def _is_own(self, file: str) -> bool:
        return file == self._file or not (file.startswith(_LIBRARIES) or re.search(r"/(site|dist)-packages/", file))

    def _is_own_class(self, kind: type) -> bool:
        name = kind.__module__
        file = getattr(sys.modules.get(name), "__file__", None)
        return self._is_own(file) if file else name == "__main__"


def _variable(name: str) -> str | None:
    return os.environ.get(name) if name.isidentifier() else None


def _namespace(value: Any) -> Any:
    """Its attributes, found without running any code of its own."""
    with suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")
    slots = getattr(type(value), "__slots__", ())
    return {name: getattr(value, name, None) for name in slots if not name.startswith("__")}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _bytecode(code: CodeType) -> str:
    parts = [(each.co_code, each.co_names, each.co_freevars, each.co_consts) for each in _nested(code)]
    return sha256(ascii(_Survey("").describe(parts)).encode()).hexdigest()
