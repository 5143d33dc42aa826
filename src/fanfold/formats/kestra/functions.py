"""Pebble with the functions that need a flow or its storage."""

from functools import cache
from pathlib import Path, PurePath
from typing import Any, NoReturn

from msgspec.structs import replace

from fanfold.errors import DataError
from fanfold.formats.kestra import pebble, storage
from fanfold.formats.kestra.context import LEDGER, NAMES
from fanfold.formats.kestra.pebble.operators import as_list, field
from fanfold.templates import HOST, Dialect, access
from fanfold.templates.tree import Function
from fanfold.values import Scope


def beside(folder: Path, written: object) -> Path:
    """A namespace file: one that the author names, in the flow's folder."""
    return folder / str(written).removeprefix("nsfile:").lstrip("/")


def _file(scope: Scope, path: Any, what: str) -> storage.Stored:
    if not isinstance(path, PurePath):  # so it is data
        return storage.find(scope, path, what)
    scope[HOST].observed()
    if not (file := beside(scope[HOST].folder, path)).is_file():
        raise DataError(f"{what}: there is no file {str(path)!r} beside the flow.")
    return storage.Stored(str(path), str(file.parent), "", file.name)


def _read(scope: Scope, path: Any) -> str:
    return _file(scope, path, "read").read().decode(errors="replace")


def _file_size(scope: Scope, path: Any) -> int:
    return _file(scope, path, "fileSize").size()


def _current_each_output(scope: Scope, outputs: Any) -> Any:
    for value in scope[LEDGER].values():
        outputs = field(outputs, value, "the output")
    return outputs


def _error_logs(scope: Scope) -> list[dict[str, str]]:
    errors = (error["causes"] or [error]) if (error := scope.get("error")) else []
    return [{"taskId": each["step"].partition(":")[0], "message": each["message"]} for each in errors]


def _loop_outputs(outputs: Any, name: Any) -> list[Any]:
    return [field(iteration, "outputs").get(name) for iteration in as_list(outputs)]


def _unknown(scope: Scope, name: str) -> NoReturn:
    access.unknown(dict.fromkeys(scope.keys() & NAMES), name)


@cache
def dialect() -> Dialect:
    functions = {
        "read": Function(_read, scoped=True, takes_path=True),
        "fileSize": Function(_file_size, scoped=True, takes_path=True),
        "currentEachOutput": Function(_current_each_output, scoped=True),
        "errorLogs": Function(_error_logs, scoped=True),
        "loopOutputs": Function(_loop_outputs),
    }
    return replace(pebble.dialect(functions), unknown=_unknown)
