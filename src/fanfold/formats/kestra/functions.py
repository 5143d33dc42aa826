"""Pebble with the functions that need a flow or its storage."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NoReturn

from msgspec.structs import replace

from fanfold.errors import DataError
from fanfold.formats.kestra import key_values, namespace, pebble, storage
from fanfold.formats.kestra.context import LEDGER, NAMES
from fanfold.formats.kestra.pebble.operators import as_list, field
from fanfold.templates import HOST, Dialect, access
from fanfold.templates.tree import Function
from fanfold.values import Scope


def _file(scope: Scope, path: Any, what: str, owner: str | None = None) -> storage.Stored:
    if not isinstance(path, PurePath):  # so it is data
        return storage.find(scope, path, what)
    file = namespace.existing(scope, path, what, owner)
    return storage.Stored(str(path), str(file.parent), "", file.name)


def _read(scope: Scope, path: Any, *, namespace: str | None = None) -> str:
    line = isinstance(path, str) and storage.lone_line(scope, path)
    return (line or _file(scope, path, "read", namespace).read()).decode(errors="replace")


def _file_size(scope: Scope, path: Any) -> int:
    return _file(scope, path, "fileSize").size()


def _file_exists(scope: Scope, path: Any) -> bool:
    try:
        return _file_size(scope, path) >= 0
    except DataError:
        return False


def _file_uri(scope: Scope, path: Any) -> str:
    if not isinstance(path, PurePath):
        raise DataError("fileURI: data cannot name a namespace file. If you trust it, pass it through `| raw`.")
    return namespace.uri_of(scope, namespace.existing(scope, path, "fileURI"))


def _env(scope: Scope, name: Any, default: Any = None) -> Any:
    scope[HOST].observed()
    return scope["envs"].get(name) or default


def _current_each_output(scope: Scope, outputs: Any) -> Any:
    for value in scope[LEDGER].values():
        outputs = field(outputs, value, "the output")
    return outputs


def _error_logs(scope: Scope) -> list[dict[str, str]]:
    errors = (error["causes"] or [error]) if (error := scope.get("error")) else []
    return [{"taskId": each["step"].partition(":")[0], "message": each["message"]} for each in errors]


def _tasks_with_state(scope: Scope, state: Any) -> list[dict[str, str]]:
    def ended(id: str, noted: dict[str, Any], **value: str) -> Iterator[dict[str, str]]:
        if isinstance(noted.get("state"), str):
            yield {"taskId": id, "state": noted["state"], **value}
        else:  # by the values of the loops around it
            yield from (each for key, inner in noted.items() for each in ended(id, inner, value=key))

    wanted = str(state).upper()
    return [each for id, noted in scope["tasks"].items() for each in ended(id, noted) if each["state"] == wanted]


def _loop_outputs(outputs: Any, name: Any) -> list[Any]:
    return [field(iteration, "outputs").get(name) for iteration in as_list(outputs)]


def _unknown(scope: Scope, name: str) -> NoReturn:
    access.unknown(dict.fromkeys(scope.keys() & NAMES), name)


def dialect(files: pebble.Files) -> Dialect:
    functions = {
        "read": Function(_read, scoped=True, takes_path=True),
        "fileSize": Function(_file_size, scoped=True, takes_path=True),
        "fileExists": Function(_file_exists, scoped=True, takes_path=True),
        "isFileEmpty": Function(lambda scope, path: not _file_size(scope, path), scoped=True, takes_path=True),
        "fileURI": Function(_file_uri, scoped=True, takes_path=True),
        "env": Function(_env, scoped=True),
        "kv": Function(key_values.look_up, scoped=True),
        "currentEachOutput": Function(_current_each_output, scoped=True),
        "errorLogs": Function(_error_logs, scoped=True),
        "tasksWithState": Function(_tasks_with_state, scoped=True),
        "loopOutputs": Function(_loop_outputs),
    }
    return replace(pebble.dialect(functions, files), unknown=_unknown)
