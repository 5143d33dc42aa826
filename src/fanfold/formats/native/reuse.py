"""`reuse`: everything besides its item that a result depends on. If any of it changes, the item runs again."""

import os
from typing import Any

from fanfold.formats.fields import Fields
from fanfold.formats.native.function_digest import function_name
from fanfold.formats.native.named import Named
from fanfold.formats.native.place import Loop, Place
from fanfold.plan import Reuse
from fanfold.storage.files import content_identity
from fanfold.storage.remote_file import RemoteFile
from fanfold.templates import find_field
from fanfold.values import File, Scope

_BODY_KEYS = ("call", "inputs", "as", "result", "succeeds_when")
_TUNING = ("retry", "timeout", "rate", "quota", "concurrency", "description")  # these change no result


def lower_reuse(fields: Fields, written_steps: list[Any], loop: Loop, place: Place) -> Reuse | None:
    """Call once the body is lowered."""
    if fields.get("reuse") not in (None, False, True, "key"):
        raise fields.error("reuse", "'reuse' is true, false or key.")
    if not fields.get("reuse"):
        return None
    project = place.project
    steps = [{key: value for key, value in step.items() if key not in _TUNING} for step in written_steps]
    source = [steps, [fields.get(key) for key in _BODY_KEYS], *([fields.get("more")] if "more" in fields else [])]
    called = sorted(project.reachable(loop.calls))
    written = [source, place.vars_in(source), [project.definition.texts[str(path)] for path in called]]
    text, named = repr(_plain(written)), Named(written, [place.folder, *(path.parent for path in called)])
    code = [*loop.code, *(digest for path in called for digest in project.code[path])]
    reads = sorted(path for path in loop.reads if path[0] not in (loop.name, "index", "slot", "batch"))

    def body(scope: Scope) -> list[Any]:
        return [text, code, named.read(), [_at(scope, path) for path in reads]]

    # Without a file there is no name to go by, so each action keeps records of its own.
    name = project.definition.entry and f"{project.definition.entry}:{place.workflow}:{fields.get('id')}"
    return Reuse(
        name=name or f"{place.folder}:{project.entry_id}:{text if project.entry_id == 'each' else ''}",
        within=lambda scope: _enclosing(scope.get("parent")),
        body=body,
        files=named.arguments,
        reads_index=any(path[0] == "index" for path in loop.reads),
        by_key_alone=fields.get("reuse") == "key",
    )


def _plain(source: Any) -> Any:
    if isinstance(source, dict):
        return sorted((str(key), _plain(value)) for key, value in source.items())
    if isinstance(source, list):
        return list(map(_plain, source))
    return function_name(source) if callable(source) else source


def _at(value: Any, path: tuple[str, ...]) -> Any:
    """As far along the path as there are maps. What the body itself makes is not there, and counts as null."""
    for name in path:
        if not isinstance(value, dict):
            break
        value = value.get(name if name in value else find_field(value, name))
    if isinstance(value, RemoteFile):
        return content_identity(value)
    # A folder's date moves with each file in it.
    return value.path if isinstance(value, File) and os.path.isdir(value) else value


def _enclosing(parent: Any) -> list[Any]:
    return [parent["item"], *_enclosing(parent.get("parent"))] if parent else []
