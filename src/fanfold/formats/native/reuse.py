"""`reuse`: everything besides its item that a result depends on. If any of it changes, the item runs again."""

import inspect
import marshal
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from hashlib import file_digest, sha256
from pathlib import Path
from typing import Any

from fanfold.formats.fields import Fields
from fanfold.formats.native.place import Loop, Place
from fanfold.plan import Reuse
from fanfold.templates import find_field
from fanfold.values import File, Scope

_BODY_KEYS = ("call", "inputs", "as", "result", "succeeds_when")
_TUNING = ("retry", "timeout", "rate", "concurrency", "description")  # these change no result
_NAMED = re.compile(r"""\b(env|read|exists|file)\(\s*\\?["']([^"'\\]+)""")
_SCRIPTS = re.compile(r"(?<![\w./~-])[\w./~-]+\.(?:sh|bash|py|js|mjs|ts|rb|pl|php|R|jl|awk|sed|jq|sql)\b")


def lower_reuse(fields: Fields, loop: Loop, place: Place) -> Reuse | None:
    """Call once the body is lowered."""
    if fields.get("reuse") not in (None, False, True, "key"):
        raise fields.error("reuse", "'reuse' is true, false or key.")
    if not fields.get("reuse"):
        return None
    project = place.project
    steps = [{key: value for key, value in step.items() if key not in _TUNING} for step in fields.listed("steps")]
    source = [steps, [fields.get(key) for key in _BODY_KEYS]]
    called = sorted(project.reachable(loop.calls))
    text = repr(_plain([source, place.vars_in(source), [project.definition.texts[str(path)] for path in called]]))
    code = [*loop.code, *(digest for path in called for digest in project.code[path])]
    reads = sorted(path for path in loop.reads if path[0] not in (loop.name, "index", "batch"))

    def body(scope: Scope) -> list[Any]:
        outside = [_outside(kind, name, place.folder) for kind, name in _NAMED.findall(text)]
        outside += [_content(place.folder / name) for name in _SCRIPTS.findall(text)]
        return [text, code, outside, [_at(scope, path) for path in reads]]

    # Without a file there is no name to go by, so each action keeps records of its own.
    name = project.definition.entry and f"{project.definition.entry}:{place.workflow}:{fields.get('id')}"
    return Reuse(
        name=name or f"{place.folder}:{project.entry_id}:{text if project.entry_id == 'each' else ''}",
        within=lambda scope: _enclosing(scope.get("parent")),
        body=body,
        reads_index=any(path[0] == "index" for path in loop.reads),
        by_key_alone=fields.get("reuse") == "key",
    )


def code_digest(function: Callable[..., Any]) -> str:
    """Of the function's source file, and of what it has closed over or been given in part."""
    parts: list[Any] = []
    while isinstance(function, partial):
        parts += [function.args, function.keywords]
        function = function.func
    function = inspect.unwrap(function)
    parts.append(
        getattr(getattr(function, "__self__", None if inspect.isroutine(function) else function), "__dict__", None)
    )
    if code := getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None):
        path = Path(code.co_filename)
        parts += [code.co_qualname, code.co_firstlineno * (code.co_name == "<lambda>")]
        parts.append(path.read_bytes() if path.is_file() else marshal.dumps(code.replace(co_filename=""), 2))
        parts += [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if _is_setting(cell)]
    return sha256(re.sub(r" at 0x\w+", "", repr(parts)).encode()).hexdigest()


def _is_setting(cell: Any) -> bool:
    """A list or a client that a function has closed over is its working state, and differs on every run."""
    try:
        return isinstance(cell.cell_contents, str | bytes | int | float | tuple | dict | Path)
    except ValueError:
        return False


def _plain(source: Any) -> Any:
    if isinstance(source, dict):
        return sorted((str(key), _plain(value)) for key, value in source.items())
    if isinstance(source, list):
        return list(map(_plain, source))
    return "a function" if callable(source) else source


def _at(value: Any, path: tuple[str, ...]) -> Any:
    """As far along the path as there are maps. What the body itself makes is not there, and counts as null."""
    for name in path:
        if not isinstance(value, dict):
            break
        value = value.get(name if name in value else find_field(value, name))
    # A folder's date moves with each file in it.
    return value.path if isinstance(value, File) and os.path.isdir(value) else value


def _outside(kind: str, name: str, folder: Path) -> Any:
    if kind == "env":
        return os.environ.get(name)
    return File.at(folder / name) if (folder / name).is_file() else None


def _content(script: Path) -> str | None:
    """Other files that a command names may be its output, which changes with every run."""
    with suppress(OSError), script.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
    return None


def _enclosing(parent: Any) -> list[Any]:
    return [parent["item"], *_enclosing(parent.get("parent"))] if parent else []
