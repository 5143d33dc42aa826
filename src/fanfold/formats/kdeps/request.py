"""The request that a run answers: one that the server took, or one made from `--body` and `-i`."""

import mimetypes
import os
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import DataError
from fanfold.formats.inputs import Argument, Input, Inputs
from fanfold.formats.kdeps import replies
from fanfold.formats.kdeps.language.operators import Headers, from_json
from fanfold.json_parser import parse_json
from fanfold.plan import Route
from fanfold.sources import read_glob
from fanfold.values import File, Scope, type_name

FILES = "files"


def admit(body_file: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of the body. Only here can text name files, and a request never comes this way."""
    body = _read_body(body_file) if body_file else {}
    for name, value in given.items():
        body[name] = from_json(_text(name, value)) if isinstance(value, Argument) else value
        if name == FILES and isinstance(body[name], str):
            body[name] = _matches(body[name])
    return body


def _text(name: str, argument: Argument) -> str:
    return str(Inputs("", {name: Input(type="string", convert=str)}).admit({name: argument})[name])


def _read_body(path: str) -> dict[str, Any]:
    try:
        return msgspec.convert(parse_json(_text("--body", Argument(f"@{path}"))), dict[str, Any])
    except ValueError as error:
        raise DataError(f"--body: {path} must hold a JSON object. {error}.", kind="input") from None


def _matches(pattern: str) -> File | list[File]:
    if os.path.exists(pattern := os.path.expanduser(pattern)):
        return File.at(pattern)
    if files := list(chain.from_iterable(read_glob(pattern, Path.cwd()).chunks)):
        return files
    raise DataError(f"input {FILES!r}: no file matches {pattern}.", kind="input")


def describe(scope: Scope, first: Route) -> dict[str, Any]:
    """What expressions see as `request`."""
    trigger = scope["trigger"]
    body = trigger["body"] if trigger else dict(scope["inputs"])
    if not trigger and files(scope):
        del body[FILES]
    return {
        "method": trigger.get("method", first.methods[0]),
        "path": trigger.get("path", first.path),
        "headers": Headers({name.title(): value for name, value in trigger.get("headers", {}).items()}),
        "query": {name: values[0] for name, values in trigger.get("query", {}).items()} | trigger.get("params", {}),
        "body": {} if body is None else body,
    }


def files(scope: Scope) -> list[dict[str, Any]]:
    if trigger := scope["trigger"]:
        return [_entry(each["file"], each["name"], each["mime_type"]) for each in trigger["files"]]
    given = scope["inputs"].get(FILES)
    found = [file for file in (given if isinstance(given, list) else [given]) if isinstance(file, File)]
    return [_entry(file, file.name, mimetypes.guess_type(Path(file))[0]) for file in found]


def _entry(file: File, name: str, mime_type: str | None) -> dict[str, Any]:
    return {
        "name": name,
        "path": os.fspath(file),
        "mimeType": mime_type or "application/octet-stream",
        "size": file.size,
    }


def check_body(scope: Scope) -> None:
    if not isinstance(body := scope["input"], dict):
        raise replies.refusal(400, "BAD_REQUEST", f"the body must be a JSON object or a form, not {type_name(body)}.")
