"""Functions. One that looks outside its arguments tells the host, so that its result is recorded."""

import datetime as dt
import os
import random
from pathlib import Path, PurePath
from typing import Any

from fanfold import units
from fanfold.errors import DataError
from fanfold.storage.files import find_file, uri_of
from fanfold.storage.store import Missing
from fanfold.templates.access import MISSING, Miss, field, members
from fanfold.templates.host import HOST, Host, new_uuid
from fanfold.templates.tree import Function
from fanfold.values import MAX_VALUE_BYTES, File, Scope, type_name

_LONGEST_RANGE = 1_000_000  # it is a list in memory


def _observe(scope: Scope) -> Host:
    host: Host = scope[HOST]
    host.observed()
    return host


def _secret(scope: Scope, name: str) -> Any:
    return scope[HOST].secret(name)


def _env(scope: Scope, name: str, default: Any = MISSING) -> Any:
    _observe(scope)
    if (value := os.environ.get(name, default)) is MISSING:
        raise Miss(lambda: f"the environment variable {name} is not set. Set it, or write env({name!r}, 'a default').")
    return value


def _now(scope: Scope) -> dt.datetime:
    _observe(scope)
    return dt.datetime.now(dt.UTC)


def _random(scope: Scope) -> float:
    _observe(scope)
    return random.random()


def pick_at_random(scope: Scope, value: Any) -> Any:
    choices = list(members(value))
    return field(choices, int(_random(scope) * len(choices)), "the list")


def _range(start: int, stop: int | None = None, step: int = 1) -> list[int]:
    if not all(isinstance(each, int) for each in (start, stop or 0, step)):
        raise DataError("range takes whole numbers. Convert text with `| int`.")
    numbers = range(0, start, step) if stop is None else range(start, stop, step)
    if len(numbers) > _LONGEST_RANGE:
        raise DataError(f"range gives at most {_LONGEST_RANGE:,} numbers. For more, use `range` as a source.")
    return list(numbers)


def _path(scope: Scope, path: Any) -> Path:
    if not isinstance(path, (str, File, PurePath)) or path == "":
        raise DataError(f"expected a path, but got {'empty text' if path == '' else type_name(path)}.")
    return _observe(scope).folder / path


def _file(scope: Scope, path: Any) -> File:
    if not isinstance(path, (str, File)) or not uri_of(path):
        return File.at(_path(scope, path))
    _observe(scope)
    return find_file(path)


def _exists(scope: Scope, path: Any) -> bool:
    try:
        return bool(_file(scope, path))
    except (OSError, ValueError, Missing):
        return False


def _read(scope: Scope, file: Any, /, encoding: str = "utf-8") -> str:
    if isinstance(file, str):
        raise DataError("text from data is never taken for a path. To read the file that it names: read(file(...)).")
    scope[HOST].note_read(path := _path(scope, file))
    return content_of(path).decode(encoding)


def content_of(file: os.PathLike[str]) -> bytes:
    with open(file, "rb") as stream:
        content = stream.read(MAX_VALUE_BYTES + 1)
    if len(content) > MAX_VALUE_BYTES:
        raise DataError(f"{file} is larger than {MAX_VALUE_BYTES >> 20} MiB, the most that a value holds.")
    return content


FUNCTIONS = {
    "secret": Function(_secret, scoped=True),
    "env": Function(_env, scoped=True),
    "now": Function(_now, scoped=True),
    "duration": Function(lambda text: dt.timedelta(seconds=units.duration(text))),
    "uuid": Function(new_uuid, scoped=True),
    "random": Function(_random, scoped=True),
    "range": Function(_range),
    "dict": Function(lambda pairs=(), /, **named: dict(pairs, **named)),
    "read": Function(_read, scoped=True, takes_path=True),
    "exists": Function(_exists, scoped=True),
    "file": Function(_file, scoped=True),
}
