"""Finds the function that `file_or_module:function` names."""

import importlib
import importlib.util
import inspect
import os
import sys
import threading
import time
import zlib
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from fanfold.errors import suggest
from fanfold.tasks.python.exceptions import describe
from fanfold.tasks.python.own_modules import OwnModules

_lock = threading.RLock()
_own = OwnModules()
_imported: dict[Path, tuple[bytes, ModuleType]] = {}  # with the source that each was made from


def load(reference: str, folder: Path) -> Callable[..., Any]:
    """Raises ValueError with what is wrong."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise ValueError(f"{reference!r} does not name a function. Write it like tasks.py:enrich or my.module:enrich.")
    path = file_of(place, folder)
    if not path.is_file() and (place.endswith(".py") or "/" in place):
        nearby = (each.name for each in path.parent.glob("*.py"))
        raise ValueError(f"there is no file {path}. {suggest(path.name, nearby, 'Python files')}")
    try:
        with _lock:
            before, since = set(sys.modules), time.time_ns()
            try:
                found: Any = _import_file(path.resolve()) if path.is_file() else _import_module(place, folder)
            finally:
                _own.note(set(sys.modules) - before, since)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import {place}: {describe(error)}{_line_in(path, error)}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            known = (each for each in dir(found) if not each.startswith("_") and callable(getattr(found, each, None)))
            raise ValueError(f"{place} has no function {name!r}. {suggest(part, known, 'functions')}")
        found = getattr(found, part)
    if not callable(found):
        raise ValueError(f"{name!r} in {place} is not a function.")
    return found  # type: ignore[no-any-return]


def watch_data() -> None:
    """For a server: `forget_edited` then also looks at the files that modules have read as they were imported."""
    _own.watch_data()


def forget_edited() -> int:
    """So that `load` gives the code as it is on disk now. Gives how often it has found an edit."""
    with _lock:
        for file in _own.forget_if_edited():
            _imported.pop(Path(file), None)
        return _own.edits


def file_of(place: str, folder: Path) -> Path:
    """The file that the part before the colon means, if there is one. Else it means a module."""
    return folder / (place if place.endswith(".py") else f"{place}.py")


def reference_to(function: Callable[..., Any]) -> str | None:
    """How another process would name the function. None for a lambda, a closure, or anything in `__main__`."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    if module in (None, "__main__", "__mp_main__"):
        return None
    found: object = reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(str(module))
    )
    return f"{module}:{name}" if found is function else None


def newest(function: Any) -> Any:
    """What its name means by now. A notebook's cell may have defined it anew."""
    if isinstance(function, partial):
        return partial(newest(function.func), *function.args, **function.keywords)
    name, inner = getattr(function, "__qualname__", ""), inspect.unwrap(function)
    found = getattr(inner, "__globals__", {}).get(name)
    return found if getattr(found, "__qualname__", None) == name else function


def _import_module(name: str, folder: Path) -> ModuleType:
    search_in(folder)
    _own.prefer(folder)
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    if path in _imported and _imported[path][0] == source:
        return _imported[path][1]
    search_in(path.parent)
    _own.prefer(path.parent)
    name = _module_name(path)
    module = sys.modules.get(name)
    if module is None or path in _imported:  # else the program, or a file beside this one, has imported it
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Not from cached bytecode, which misses an edit that keeps the size within the same second.
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
    _imported[path] = source, module
    return module


def _module_name(path: Path) -> str:
    """The name that `import` would give the file, unless that name means another module."""
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = importlib.util.find_spec(path.stem)
        if spec and spec.origin and Path(spec.origin).resolve() == path:
            return path.stem
    return f"{path.stem.replace('.', '_')}_{zlib.crc32(os.fsencode(path)):08x}"


def search_in(folder: Path) -> None:
    importlib.invalidate_caches()
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # last, so that a user's `email.py` cannot replace a module that we import later
        _own.folders.add(str(folder))


def _line_in(path: Path, error: BaseException) -> str:
    import traceback

    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f" (line {lines[-1]})" if lines else ""
