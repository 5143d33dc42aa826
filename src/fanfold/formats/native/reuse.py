"""`reuse`: everything besides its item that a result depends on. If any of it changes, the item runs again."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from fanfold.formats.fields import Fields
from fanfold.formats.native.compile_context import CompileContext, Loop
from fanfold.formats.native.named import Named, may_be_path
from fanfold.plan import Reuse
from fanfold.storage.files import content_identity
from fanfold.storage.remote_file import RemoteFile
from fanfold.templates import find_field
from fanfold.values import File, Scope, to_text

_BODY_KEYS = ("call", "inputs", "as", "result", "succeeds_when")
_TUNING = ("retry", "timeout", "rate", "quota", "concurrency", "description")  # these change no result


def lower_reuse(fields: Fields, written_steps: list[Any], loop: Loop, ctx: CompileContext) -> Reuse | None:
    """Call once the body is lowered."""
    if fields.get("reuse") not in (None, False, True, "key"):
        raise fields.error("reuse", "'reuse' is true, false or key.")
    if not fields.get("reuse"):
        for key in filter(fields.__contains__, ("version", "depends_on")):
            raise fields.error(key, f"{key!r} is compared by 'reuse', which is not on. Turn that on, or remove this.")
        return None
    project, entry = ctx.project, ctx.project.definition.entry
    steps = [{key: value for key, value in step.items() if key not in _TUNING} for step in written_steps]
    source = [steps, [fields.get(key) for key in _BODY_KEYS], *([fields.get("more")] if "more" in fields else [])]
    called = sorted(project.reachable(loop.calls))
    written = [source, ctx.vars_in(source), [project.definition.texts[str(path)] for path in called]]
    named = Named(written, [ctx.folder, *(path.parent for path in called)])
    functions = [*loop.functions, *(function for path in called for function in project.functions[path])]
    commands = files_of_commands(loop, ctx)
    reads = sorted(path for path in loop.reads if path[0] not in (loop.name, "index", "slot", "batch"))
    text = repr(_plain(written, _function_name))
    code = function_versions(functions, fields, "reuse", vouched="version" in fields or fields.get("reuse") == "key")

    def files(scope: Scope) -> list[str]:
        texts = (_at(scope, path) for path in reads if commands and path[0] == "inputs")
        paths = (os.path.join(ctx.folder, text) for text in texts if isinstance(text, str) and may_be_path(text))
        return [*commands, *filter(os.path.isfile, paths)]

    @cache
    def as_in_format_1() -> tuple[str, str, list[str]]:
        from fanfold.formats.native import reuse_format_1

        text = repr(_plain(written, reuse_format_1.function_name))
        of_job = f"{ctx.folder}:{project.entry_id}:{text if project.entry_id == 'each' else ''}"
        name = f"{entry}:{ctx.workflow}:{fields.get('id')}" if entry else of_job
        return name, text, list(map(reuse_format_1.digest, functions))

    def format_1(scope: Scope) -> tuple[str, list[Any], dict[str, Any]]:
        name, text, code = as_in_format_1()
        return name, [text, code, named.read(), [_at(scope, path) for path in reads]], named.scripts()

    folder = os.path.dirname(entry) if entry else str(ctx.folder)
    if entry:
        name = f"{os.path.basename(entry)}:{os.path.relpath(ctx.workflow, folder)}:{fields.get('id')}"
    else:  # without a name to go by, each action keeps records of its own
        name = f":{project.entry_id}:{text if project.entry_id == 'each' else ''}"
    return Reuse(
        name=name,
        folder=folder,
        workflow_folder=Path(ctx.folder),
        within=lambda scope: _enclosing(scope.get("parent")),
        body=lambda scope: [text, code, named.read(), [_at(scope, path) for path in reads]],
        files=files,
        version=ctx.noting().setting(fields, "version", to_text),
        depends_on=ctx.noting().setting(fields, "depends_on", _globs, has_parts=True) or (lambda scope: []),
        format_1=format_1,
        reads_index=any(path[0] == "index" for path in loop.reads),
        by_key_alone=fields.get("reuse") == "key",
    )


def files_of_commands(loop: Loop, ctx: CompileContext) -> list[str]:
    """The paths and globs that the commands of a fan-out's body name, or may name."""
    called = (ctx.project.command_files[path] for path in ctx.project.reachable(loop.calls))
    return sorted(set(loop.command_files).union(*called))


def function_versions(functions: list[Any], fields: Fields, key: str, *, vouched: bool) -> list[str]:
    """`key` is the option that compares them. Unless the user has `vouched`, all that they read must be comparable."""
    if not functions:
        return []
    from fanfold.tasks.python.source import function_version

    versions = list(map(function_version, functions))
    for version in versions:
        if version.unknown and not vouched:
            raise fields.error(key, version.needs_version(key))
    return [version.digest for version in versions]


def _function_name(function: Any) -> str:
    from fanfold.tasks.python.source import function_name

    return function_name(function)


def _globs(value: Any) -> list[str]:
    globs = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | File) and each for each in globs):
        raise ValueError("it takes a path or a glob, or a list of them.")
    return list(map(to_text, globs))


def _plain(source: Any, name_of: Callable[[Any], str]) -> Any:
    if isinstance(source, dict):
        return sorted((str(key), _plain(value, name_of)) for key, value in source.items())
    if isinstance(source, list):
        return [_plain(member, name_of) for member in source]
    return name_of(source) if callable(source) else source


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
