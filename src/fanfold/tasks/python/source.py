"""What a function's results depend on: the source of the user's own code that it uses, and the values that this reads.

Comments, layout and libraries' decorators do not count, and nor does the rest of a file.
"""

import ast
import dataclasses
import datetime as dt
import dis
import inspect
import os
import re
import sys
import textwrap
import typing
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from importlib.util import find_spec
from numbers import Number
from pathlib import Path, PurePath
from types import BuiltinMethodType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

from fanfold.errors import UsageError
from fanfold.patterns import lazy_pattern
from fanfold.values import CREDENTIAL, SECRET_PREFIX

PLAIN = (type(None), str, bytes, Number, dt.date, dt.time, dt.timedelta, dt.tzinfo, PurePath, Enum, UUID, range)
_CONSTANT = (str, bytes, Number, tuple, frozenset, re.Pattern)
_LIBRARIES = (
    os.path.dirname(inspect.__file__) + os.sep,  # the standard library
    str(Path(__file__).parents[2]) + os.sep,
    "<frozen",
    "<string>",
)
# The types of objects that bear on no result.
_IGNORED = lazy_pattern(r"\w*(Lock|lock|Semaphore|Logger\w*)|Condition|_Environ|\w*_descriptor|_tuplegetter|ContextVar")
_SECRET_CONSTANT = lazy_pattern(r"(?!.*(SORT|PARTITION|PRIMARY|OBJECT|S3)_)([A-Z\d]+_)*(KEY|PASS|PWD)")
_MADE_FOR_CLASSES = lazy_pattern(r"_\w*_|_abc_impl|model_(config|fields|computed_fields)")
_SHORTEST_CREDENTIAL = 16  # a shorter TOKEN may be a model's


class Version(NamedTuple):
    digest: str
    unknown: list[str]  # the outer objects that it reads and that cannot be compared, each by its name and type

    def needs_version(self, option: str) -> str:
        return (
            f"the function reads {', '.join(self.unknown[:3])}, and {option!r} cannot tell whether that has changed. "
            "Give a 'version' (--version 1, or version=\"1\"), and change it whenever earlier results must not be "
            "reused."
        )


def source_digest(function: Any) -> int:
    """For a retry, which must not take the program's working state for an edit: of the values, only CONSTANTS count."""
    return int(_Walk(function, all_values=False).version().digest[:8], 16)


def function_version(function: Any) -> Version:
    """For results that outlive their run."""
    return _Walk(function, all_values=True).version()


def function_name(function: Any, of_lambda: Callable[[CodeType], str] | None = None) -> str:
    """What tells it from the other functions of a program, and outlasts an edit."""
    named = unwrapped(function)
    named = named if hasattr(named, "__qualname__") else type(named)
    module = getattr(named, "__module__", None) or ""
    body = (of_lambda or _bytecode)(named.__code__) if named.__name__ == "<lambda>" else ""
    return f"{getattr(sys.modules.get(module), '__file__', module)}:{named.__qualname__}{body}"


def unwrapped(function: Any) -> Any:
    while inner := function.func if isinstance(function, partial) else attributes(function).get("__wrapped__"):
        function = inner
    return function


def attributes(value: Any) -> Mapping[str, Any]:
    """Found without running any code of the value's own."""
    with suppress(AttributeError):
        return vars(value) if isinstance(value, type) else object.__getattribute__(value, "__dict__")
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    names = getattr(type(value), "__struct_fields__", slots)
    return {name: getattr(value, name, None) for name in names if not name.startswith("__")}


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or "-packages/" in file


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


class _Walk:
    """Describes a value by plain data. `name` is what the user's code calls it."""

    def __init__(self, function: Any, *, all_values: bool) -> None:
        self._function, self._all_values = function, all_values
        code = getattr(unwrapped(function), "__code__", None)
        self._file = code and code.co_filename  # the function's own is followed even if it is installed as a library
        self._met: dict[int, tuple[int, Any]] = {}  # keeping a value keeps its id from being used again
        self._unknown: dict[str, None] = {}

    def version(self) -> Version:
        try:
            text = ascii(self._describe(self._function, getattr(self._function, "__name__", "function")))
        except RecursionError:
            raise UsageError(
                "the function reads a value that is nested too deeply to compare. Make it inside the function."
            ) from None
        return Version(sha256(text.encode()).hexdigest(), list(self._unknown))

    def _read(self, value: Any, name: str) -> Any:
        last = name.rpartition(".")[2]
        if isinstance(value, str) and len(value) >= _SHORTEST_CREDENTIAL and _is_secret(last):
            return None
        if self._all_values or callable(value) or isinstance(value, classmethod | property | cached_property):
            return self._describe(value, name)
        counts = last.isupper() and isinstance(value, _CONSTANT) and not (isinstance(value, str) and _is_secret(last))
        return self._describe(value, name) if counts else None

    def _describe(self, value: Any, name: str) -> Any:
        if isinstance(value, Enum):
            return [self._describe(type(value), name), value.name, self._describe(value.value, name)]
        if isinstance(value, PLAIN):
            return _without_addresses(value) if isinstance(value, dt.tzinfo | dt.datetime) else value
        if isinstance(value, tuple | frozenset):  # whether two equal ones are one object is chance
            return self._data(value, name)
        if id(value) in self._met:
            return ["as before", self._met[id(value)][0]]
        self._met[id(value)] = len(self._met), value
        match value:
            case ModuleType():
                return value.__name__
            case partial():
                parts = [*((name, part) for part in (value.func, *value.args)), *value.keywords.items()]
                return [list(value.keywords), [self._read(part, key) for key, part in parts]]
            case staticmethod() | classmethod():
                return self._describe(value.__func__, name)
            case property() | cached_property():
                return self._describe(value.fget if isinstance(value, property) else value.func, name)
            case MethodType() | BuiltinMethodType():
                return self._method(value, name)
            case FunctionType() if self._is_own(value.__code__.co_filename):
                return self._own_function(value)
            case type():
                return self._own_class(value) if self._is_own_module(value.__module__) else value.__qualname__
        if typing.get_origin(value) or type(value).__module__ == "typing":
            return [_without_addresses(value), [self._annotation(part, {}) for part in typing.get_args(value)]]
        if (inner := attributes(value).get("__wrapped__")) is not None:  # under a library's decorator
            return self._describe(inner, name)
        if inspect.isroutine(value) or type(value).__name__ == "ufunc":
            return value.__name__
        return self._data(value, name)

    def _data(self, value: Any, name: str) -> Any:
        kind = type(value)
        match value:
            case tuple() | list() | deque():
                return [self._describe(member, f"{name}[{at}]") for at, member in enumerate(list(value))]
            case set() | frozenset():
                return sorted(ascii(self._describe(member, name)) for member in list(value))
            case dict() | MappingProxyType():
                members = list(value.items())
                return [[self._describe(key, name), self._read(each, f"{name}.{key}")] for key, each in members]
            case re.Pattern():
                return [value.pattern, value.flags]
        is_record = isinstance(value, SimpleNamespace) or kind.__name__ == "Namespace" or dataclasses.is_dataclass(kind)
        if is_record or self._is_own_module(kind.__module__):
            fields = {key: self._read(each, f"{name}.{key}") for key, each in list(attributes(value).items())}
            return [self._describe(kind, name), fields if self._all_values else None]
        if self._all_values and hasattr(kind, "__array__"):  # an array or a data frame
            import pickle

            with suppress(pickle.PicklingError, TypeError, AttributeError):
                return sha256(pickle.dumps(value)).hexdigest()
        if kind is not object and not kind.__module__.startswith("fanfold.") and not _IGNORED.fullmatch(kind.__name__):
            self._unknown[f"{name} ({kind.__module__.partition('.')[0]}.{kind.__name__})"] = None
        return kind.__qualname__

    def _method(self, method: Any, name: str) -> Any:
        owner, own_name = method.__self__, method.__name__
        if getattr(sys.modules.get(type(owner).__module__), own_name, None) is method:
            return own_name  # a module's function that is made this way, as those of `random` are
        return [self._describe(getattr(method, "__func__", own_name), name), self._read(owner, name)]

    def _own_function(self, function: FunctionType) -> Any:
        code = function.__code__
        defaults = zip(
            reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
        )
        outer = dict(defaults) | (function.__kwdefaults__ or {})
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                outer[name] = cell.cell_contents
        steps = [step for each in nested(code) for step in dis.get_instructions(each)]
        for step in steps:
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                outer.setdefault(step.argval, function.__globals__[step.argval])
        names = sorted({name for each in nested(code) for name in each.co_names})
        for name, value in (reads := list(outer.items())):  # it grows, as by helpers.clean and helpers.text.LIMIT
            if isinstance(value, ModuleType) and self._is_own_module(value.__name__) and name.count(".") < 4:
                reads += ((f"{name}.{inner}", vars(value)[inner]) for inner in names if inner in vars(value))
        parts: list[Any] = [
            _source(function),
            [self._read(value, name) for name, value in sorted(reads, key=lambda read: read[0])],
            [self._annotation(each, function.__globals__) for each in _annotations(function).values()],
        ]
        if self._all_values:
            texts = (text for each in nested(code) for text in each.co_consts if isinstance(text, str))
            variables = filter(str.isidentifier, texts) if {"environ", "getenv"} & {*names} else ()
            parts += [[name, os.environ.get(name)] for name in sorted(variables) if not _is_secret(name)]
            parts += [_own_file(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        return parts

    def _own_class(self, kind: type) -> Any:
        """By what it holds, since a notebook keeps no source of a class."""
        members = {}
        for name, member in list(vars(kind).items()):
            function = unwrapped(getattr(member, "__func__", member) if isinstance(member, classmethod) else member)
            if isinstance(function, FunctionType):  # others were made from its fields, as a dataclass's are
                members[name] = self._is_own(function.__code__.co_filename) and self._describe(member, name)
            elif not _MADE_FOR_CLASSES.fullmatch(name):
                members[name] = self._read(member, f"{kind.__name__}.{name}")
        outer = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
        fields = {name: self._annotation(each, outer) for name, each in _annotations(kind).items()}
        declared = [getattr(kind, name, None) for name in ("model_fields", "model_config", "__struct_defaults__")]
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            made = field.default_factory if field.default is dataclasses.MISSING else field.default
            declared.append(made is not dataclasses.MISSING and self._describe(made, f"{kind.__name__}.{field.name}"))
        bases = [self._describe(base, base.__name__) for base in kind.__bases__]
        documented = self._all_values and hasattr(kind, "model_fields") and kind.__doc__  # it is part of the schema
        return [kind.__qualname__, bases, members, fields, _without_addresses(declared), documented]

    def _annotation(self, annotation: Any, outer: Mapping[str, Any]) -> Any:
        if isinstance(annotation, str):
            named = (outer.get(word) for word in re.findall(r"\w+", annotation))
            return [annotation, [self._annotation(each, {}) for each in named if not isinstance(each, str | None)]]
        if isinstance(annotation, type) or typing.get_origin(annotation):
            return self._describe(annotation, "an annotation")
        if isinstance(annotation, list):  # the parameters of a Callable
            return [self._annotation(each, outer) for each in annotation]
        return annotation.__name__ if isinstance(annotation, ModuleType) else _without_addresses(annotation)

    def _is_own(self, file: str) -> bool:
        return file == self._file or not is_library(file)

    def _is_own_module(self, name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None)
        return name == "__main__" or bool(file and self._is_own(file))


def _annotations(owner: Any) -> Mapping[str, Any]:
    with suppress(NameError):  # it names what is imported only for a type checker
        return inspect.get_annotations(owner)
    return {}


def _is_secret(name: str) -> bool:
    return name.startswith(SECRET_PREFIX) or bool(CREDENTIAL.fullmatch(name) or _SECRET_CONSTANT.fullmatch(name))


def _without_addresses(value: Any) -> str:
    return re.sub(r" at 0x\w+", "", repr(value))


def _own_file(module: str) -> str | None:
    """Of a module that a function imports itself. It may not be imported yet, so its whole text counts."""
    with suppress(ImportError, ValueError, OSError):
        top, *inner = module.split(".")
        if (spec := find_spec(top)) and spec.has_location and spec.origin and not is_library(spec.origin):
            path = Path(spec.origin).parent.joinpath(*inner) if inner else Path(spec.origin)
            file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            return sha256(file.read_bytes()).hexdigest()
    return None


def _source(function: FunctionType) -> str:
    if (code := function.__code__).co_name == "<lambda>":
        return _bytecode(code)
    # Given the function, `inspect` would follow `__wrapped__`. Given its code, it would look at every module's file.
    bare = FunctionType(code, function.__globals__, closure=function.__closure__)
    with suppress(OSError, SyntaxError, IndexError):
        node = ast.parse(textwrap.dedent(inspect.getsource(bare))).body[0]
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            node.decorator_list = []
            return ast.unparse(node)
    return _bytecode(code)


def _bytecode(code: CodeType) -> str:
    return repr([(each.co_code, each.co_names, _constant(each.co_consts)) for each in nested(code)])


def _constant(value: Any) -> Any:
    """The same in every process."""
    if isinstance(value, tuple | frozenset):
        members = [repr(_constant(member)) for member in value]
        return sorted(members) if isinstance(value, frozenset) else members
    return value if isinstance(value, PLAIN) else type(value).__name__
