"""On the coordinator: the files that a call needs, and putting in place those that come back."""

import asyncio
import os
import re
import shlex
import sys
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import DataError
from fanfold.tasks import Context
from fanfold.tasks.run import RunOptions
from fanfold.values import File
from fanfold.workers.code import imports_of, modules_named
from fanfold.workers.messages import MOST_BYTES, Call, Content, Reply, changed, landmarks, leaves

IN_LINE_BYTES = 128 << 20
_LONGEST_SCRIPT = 1 << 17  # longer text is not searched for the names of files
_UNQUOTED = re.compile(r"""[^'"$`\\]*""")  # the start of a path that every kind of quoting leaves as it is


def needed(call: Call, context: Context) -> set[Path]:
    """The files and folders that must travel. Notes in the call which parts of its text stand for them."""
    paths = {Path(leaf) for leaf in leaves(call.options) if isinstance(leaf, File)}
    return paths | _for_command(call, context) if isinstance(call.options, RunOptions) else paths


def _for_command(call: Call, context: Context) -> set[Path]:
    stdin, roots = call.options.stdin, (context.folder, context.run_folder)
    if isinstance(stdin, bytes) and os.fsencode(context.run_folder) in stdin:  # a format's message to its script
        call.options = msgspec.structs.replace(call.options, stdin=os.fsdecode(stdin))
    texts = [leaf for leaf in leaves(call.options) if isinstance(leaf, str)]
    whole, words = "\0".join(texts), set(_words(texts))
    named = {file.path for file in context.files() if file.path in whole or file.path in words}
    call.paths = [*(_UNQUOTED.findall(path)[0] for path in named), *(str(root) for root in roots if root.name)]
    call.landmarks = {name: text for name, text in landmarks().items() if text in whole}

    cwd = Path(os.path.normpath(context.folder / (call.options.cwd or "")))
    mentioned = {cwd, *(Path(os.path.normpath(cwd / word)) for word in words)}
    # An environment that lies under the workflow's folder is for this machine alone.
    environment = [Path(sys.prefix)] if not context.folder.is_relative_to(sys.prefix) else []
    paths = {context.folder, *map(Path, named)}
    for path in mentioned:
        if _under(path, roots) and not _under(path, environment):
            paths |= {path, *_staged(path, context)} if os.path.exists(path) else {path.parent}
    if _under(cwd, roots) and any(os.path.basename(word).startswith("python") for word in words):
        paths |= modules_named(words, [cwd]).keys()
    for script in [path for path in paths & mentioned if path.suffix == ".py" and os.path.isfile(path)]:
        paths |= modules_named(imports_of(script), [script.parent]).keys()
    return paths


def _words(texts: list[str]) -> Iterator[str]:
    for text in texts:
        if len(text) < _LONGEST_SCRIPT:
            words = [text, *re.split(r"""[\s"'=<>|;&(),:]+""", text)]
            with suppress(ValueError):
                words += shlex.split(text)
            yield from (word for word in words if 0 < len(word) < 1000 and "\0" not in word)


def _staged(path: Path, context: Context) -> Iterator[Path]:
    """A folder that a format has filled for this command goes whole."""
    if context.run_folder in path.parents and path.is_dir():
        yield from path.rglob("*")


def _under(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


class Allowance:
    """Files travel in memory. Each thread of the cluster may have one call's; those in line behind share a limit."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._loads: list[int] = []
        self._lighter = asyncio.Condition()

    @asynccontextmanager
    async def packed(self, call: Call, paths: set[Path]) -> AsyncIterator[None]:
        size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
        if size > MOST_BYTES:
            largest = max(filter(os.path.isfile, paths), key=os.path.getsize)
            raise DataError(f"{largest} takes a call's files over 1 GiB. Put it where workers can fetch it.")
        async with self._lighter:
            await self._lighter.wait_for(
                lambda: len(self._loads) < self._threads or sum(self._loads) + size <= IN_LINE_BYTES
            )
            self._loads.append(size)
        try:
            call.files = await asyncio.to_thread(_read, paths)
            yield
        finally:
            self._loads.remove(size)
            async with self._lighter:
                self._lighter.notify_all()


def _read(paths: set[Path]) -> dict[str, Content | None]:
    folders = dict.fromkeys(str(path) for path in paths if os.path.isdir(path))
    return folders | {str(path): Content.of(path) for path in paths if os.path.isfile(path)}


def unpack(reply: Reply, call: Call, context: Context, folders: list[Path]) -> None:
    """`folders` has a new one for each file of `reply.made`."""
    # A worker may write only where the command could be expected to: beside its inputs, or under its folders.
    roots = (context.folder, context.run_folder, *(Path(path).parent for path, sent in call.files.items() if sent))
    for name, content in reply.files.items():
        if not _under(path := Path(os.path.normpath(name)), roots):
            context.log(f"{path} is not brought back from the worker: it is outside the workflow's folder.", "warning")
            continue
        if content and (sent := call.files.get(name)) and path.exists() and path.stat().st_mtime_ns != sent.modified_ns:
            context.log(f"{path} changed while a worker had a copy, which now replaces it.", "warning")
        _write(path, content)
    for name in filter(call.files.get, reply.removed):
        Path(name).unlink(missing_ok=True)
    places = {name: folder / Path(name).name for name, folder in zip(reply.made, folders, strict=True)}
    for name, path in places.items():
        _write(path, reply.made[name])

    def here(leaf: Any) -> Any:
        if isinstance(leaf, File) and (leaf.path in places or leaf.path in reply.files):
            file = File.at(places.get(leaf.path, leaf.path))
            file.mime_type = leaf.mime_type
            return file
        return leaf

    reply.output, reply.failure = changed(reply.output, here), changed(reply.failure, here)


def _write(path: Path, content: Content | None) -> None:
    (path.parent if content else path).mkdir(parents=True, exist_ok=True)
    if content:
        with path.open("wb") as file:  # in place, as the command would have: a format may hold it open
            file.write(content.data)
            file.flush()
            os.fsync(file.fileno())  # before the record that says that it was made
        path.chmod(content.mode & 0o777)
