"""How format 1 described a fan-out's body, so that its reuse records are found once more.

A function is described only as far as it reads plain values, functions and modules. Where format 1 saw anything else,
such as a class or a list that the function changes, the descriptions differ, and its items run again.
"""

import dis
import os
import re
from hashlib import sha256
from pathlib import Path
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from fanfold.tasks.python import source
from fanfold.tasks.python.source import PLAIN, attributes, is_library, nested
from fanfold.values import SECRET_PREFIX


def function_name(function: Any) -> str:
    return source.function_name(function, _bytecode)


def digest(value: Any) -> str:
    return sha256(ascii(_describe(value, {})).encode()).hexdigest()


def _describe(value: Any, met: dict[object, tuple[int, Any]]) -> Any:
    if isinstance(value, PLAIN):
        return value
    key = (id(value.__func__), id(value.__self__)) if isinstance(value, MethodType) else id(value)
    if key in met:
        return ["as before", met[key][0]]
    met[key] = len(met), value
    match value:
        case dict():
            return {repr(_describe(name, met)): _describe(member, met) for name, member in value.items()}
        case list() | tuple():
            return [_describe(member, met) for member in value]
        case set() | frozenset():
            return sorted(repr(_describe(member, met)) for member in value)
        case re.Pattern():
            return [value.pattern, value.flags]
        case MethodType() | BuiltinMethodType():
            return [value.__name__, _describe(value.__self__, met)]
        case type() | ModuleType():
            return value.__name__
        case FunctionType(__code__=code) if not is_library(code.co_filename):
            file, defaults = (
                Path(code.co_filename),
                (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()),
            )
            return [
                code.co_qualname,
                sha256(file.read_bytes()).digest() if os.path.isfile(file) else _bytecode(code),
                code.co_name == "<lambda>" and _bytecode(code),
                [_describe(default, met) for default in defaults],
                [_describe(read, met) for each in nested(code) for read in _reads(each, value)],
            ]
    named = value if isinstance(value, FunctionType) else type(value)
    return [named.__qualname__, _describe(attributes(value).get("__wrapped__"), met)]


def _reads(code: CodeType, function: FunctionType) -> list[Any]:
    """The value of each `a.b.c` that starts outside the function."""
    own = function.__code__
    local = dict(zip(reversed(own.co_varnames[: own.co_argcount]), reversed(function.__defaults__ or ()), strict=False))
    local |= function.__kwdefaults__ or {}
    local |= {name: cell.cell_contents for name, cell in zip(own.co_freevars, function.__closure__ or (), strict=True)}
    reads, chained = [], False
    for step in dis.get_instructions(code):
        kind, name, was_chained = step.opname, step.argval, chained
        outer = function.__globals__ if kind == "LOAD_GLOBAL" else local if kind in ("LOAD_DEREF", "LOAD_FAST") else {}
        if chained := bool(outer) and name in outer:
            reads.append(outer[name])
        elif was_chained and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            if chained := name in attributes(reads[-1]) and not isinstance(reads[-1], type):
                reads[-1] = attributes(reads[-1])[name]
            elif isinstance(method := getattr(type(reads[-1]), name, None), FunctionType):
                reads.append(MethodType(method, reads[-1]))
        elif kind == "LOAD_CONST" and isinstance(name, str) and {"environ", "getenv"} & {*code.co_names}:
            reads.append(os.environ.get(name) if name.isidentifier() and not name.startswith(SECRET_PREFIX) else None)
    return reads


def _bytecode(code: CodeType) -> str:
    return digest([(each.co_code, each.co_names, each.co_freevars, each.co_consts) for each in nested(code)])
