"""The storage tasks, and what all tasks that read or write stored files share."""

import asyncio
import datetime as dt
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats.fields import boolean
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Expr, Value
from fanfold.tasks import Context
from fanfold.tasks.threads import Threads
from fanfold.values import Scope

T = TypeVar("T")

CUT_KEYS = ("rows", "bytes", "partitions", "separator", "header")


async def in_thread(context: Context, function: Callable[..., T], *arguments: Any) -> T:
    threads = await context.shared(__name__, Threads)
    try:
        return await threads.submit(function, *arguments)
    except OSError as error:
        raise Failure(f"{error.filename or 'a stored file'}: {error.strerror}.", kind="storage") from None


def stored(spec: Spec, key: str) -> Expr:
    """A property that is a storage URI, as the file."""
    render, what = spec.setting(key, properties.filled, needed=True), f"{spec.position(key)}: {key}"
    return lambda scope: storage.find(scope, render(scope), what)


def write_ion(path: Path, chunks: Iterable[list[Any]]) -> int:
    """Appends, and gives the number of records."""
    from fanfold.sources.ion import dumps

    count = 0
    with path.open("a", encoding="utf-8", newline="") as file:
        for chunk in chunks:
            count += len(chunk)
            file.write("".join([f"{dumps(record)}\n" for record in chunk]))
    return count


def in_zone(rows: list[Any], zone: dt.tzinfo) -> list[Any]:
    """The same rows, with their instants moved to the zone."""
    for row in rows:
        for name, value in row.items() if isinstance(row, dict) else ():
            if type(value) is dt.datetime and value.tzinfo:
                row[name] = value.astimezone(zone)
    return rows


async def store_ion(chunks: Iterable[list[Any]], scope: Scope, context: Context) -> str:
    """For records that are the run's own, which only the event loop may read."""
    (path := context.new_folder() / "outputs.ion").touch()
    for chunk in chunks:
        write_ion(path, [chunk])
        await asyncio.sleep(0)
    return storage.uri_of(scope, path)


def _separator(value: Any) -> str:
    if not (text := to_text(value)):
        raise ValueError("it is empty. Give the text that stands between records.")
    return text.replace("\\r", "\r").replace("\\n", "\n").replace("\\t", "\t")  # as plain YAML hands them over


def lower_cut(spec: Spec) -> Expr:
    parsers = {"bytes": units.size, "partitions": units.count, "rows": units.count}
    amounts = {key: spec.setting(key, parser, 1) for key, parser in parsers.items()}
    by = next((key for key in parsers if key in spec), "rows")
    separator, header = spec.setting("separator", _separator, "\n"), spec.setting("header", boolean, False)
    return lambda scope: storage.Cut(separator=separator(scope), header=header(scope), **{by: amounts[by](scope)})


def split(spec: Spec) -> Action:
    if not any(key in spec.takes("from", *CUT_KEYS) for key in CUT_KEYS[:3]):
        raise spec.error("type", f"{spec.what} needs one of 'rows', 'bytes' and 'partitions'.")

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, list[str]]:
        return {"uris": await in_thread(context, list, given["from"].split(given["cut"]))}

    return spec.effect(perform, {"from": stored(spec, "from"), "cut": lower_cut(spec)})


def concat(spec: Spec) -> Action:
    spec.takes("files", "separator", "extension")

    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        files = [storage.find(scope, uri, f"{spec.position('files')}: files") for uri in given["files"]]
        path = context.new_folder() / f"concat{given['extension']}"

        def write() -> None:
            with path.open("wb") as target:
                for file in files:
                    with open(file.path(), "rb") as source:
                        shutil.copyfileobj(source, target)
                    target.write(given["separator"].encode())

        await in_thread(context, write)
        return {"uri": storage.uri_of(scope, path)}

    files = spec.structured("files", properties.texts)
    separator, extension = spec.text("separator", ""), spec.setting("extension", _extension, ".tmp")
    return spec.effect(perform, {"files": files, "separator": separator, "extension": extension})


def write(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, str]:
        path = context.new_folder() / f"content{given['extension']}"
        await in_thread(context, path.write_bytes, given["content"].encode())
        return {"uri": storage.uri_of(scope, path)}

    content = spec.takes("content", "extension").text("content", needed=True)
    return spec.effect(perform, {"content": content, "extension": spec.setting("extension", _extension, ".tmp")})


def _extension(value: Any) -> str:
    return "." + properties.dotted(to_text(value).lstrip("."))


def purge(spec: Spec) -> Action:
    _keeps(spec.takes("includeChildExecutions"))
    return Value(lambda scope: {"uris": []})


def delete(spec: Spec) -> Action:
    _keeps(spec.takes("uri", "errorOnMissing"))
    uri = spec.text("uri", needed=True)
    return Value(lambda scope: {"uri": uri(scope), "deleted": False})


def _keeps(spec: Spec) -> None:
    reason = "a resume or a retry needs the run's files. `fanfold prune` removes them."
    spec.notice("type", f"{spec.what} deletes nothing: {reason}")


def size(spec: Spec) -> Action:
    file = stored(spec.takes("uri"), "uri")
    return Value(lambda scope: {"size": file(scope).size()})
