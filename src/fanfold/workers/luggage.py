"""On the coordinator: the files that a call needs, and putting in place those that come back."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fanfold.errors import DataError
from fanfold.tasks import Context
from fanfold.tasks.python import PythonOptions, loading, shipped
from fanfold.tasks.run import RunOptions
from fanfold.values import File, loaded
from fanfold.workers.messages import MOST_BYTES, Call, Content, Reply, changed

_INSTALLED = tuple({f"{prefix}/" for prefix in (sys.prefix, sys.base_prefix, Path(__file__).parents[1])})


def pack(call: Call, context: Context) -> None:
    leaves: list[Any] = []
    call.options = changed(call.options, loaded)
    changed(call.options, leaves.append)
    paths = {Path(leaf) for leaf in leaves if isinstance(leaf, File)}
    if isinstance(call.options, RunOptions):
        texts = [leaf for leaf in leaves if isinstance(leaf, str)]
        named = {file.path for file in context.files() if any(file.path in text for text in texts)}
        roots = (context.folder, context.run_folder)
        call.paths = [*named, *(str(root) for root in roots if root != Path("/"))]
        cwd = Path(os.path.normpath(context.folder / (call.options.cwd or "")))
        call.files = dict.fromkeys([call.folder, *([str(cwd)] if _under(cwd, roots) else [])])
        paths |= {*map(Path, named), *_staged(cwd, context)}
        for path in _mentioned(texts, cwd):
            if _under(path, roots) and not str(path).startswith(_INSTALLED):
                paths |= {path, *_staged(path, context)} if os.path.exists(path) else {path.parent}
    room = MOST_BYTES
    for path in filter(os.path.exists, paths):
        if (room := room - path.stat().st_size) < 0:
            raise DataError(f"{path} takes a call's files over the limit of 1 GiB. Put it where workers can fetch it.")
        call.files[str(path)] = Content(path.read_bytes(), path.stat().st_mode) if path.is_file() else None


def _mentioned(texts: list[str], cwd: Path) -> Iterator[Path]:
    for text in texts:
        try:
            words = shlex.split(text)
        except ValueError:
            words = []
        for word in {text, *words, *re.split(r"""[\s"'=<>|;&(),]+""", text)}:
            if 0 < len(word) < 1000 and "\0" not in word:
                yield Path(os.path.normpath(cwd / word))


def _staged(path: Path, context: Context) -> Iterator[Path]:
    """A folder that a format has filled for this command goes whole."""
    if context.run_folder in path.parents and path.is_dir():
        yield from path.rglob("*")


def _under(path: Path, roots: tuple[Path, ...]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def code_of(function: Any, folder: Path) -> tuple[Any, dict[str, bytes]]:
    """How a worker finds the function, and the user's modules that are imported from beside it."""
    reference = function if isinstance(function, str) else loading.reference_to(function)
    if reference:
        place, _, name = reference.rpartition(":")
        if (file := folder / (place if place.endswith(".py") else f"{place}.py")).is_file():
            folder, reference = file.resolve().parent, f"{file.name}:{name}"
        elif found := getattr(sys.modules.get(place), "__file__", None):
            folder = Path(found).parents[place.count(".") + (Path(found).name == "__init__.py")]
    names = (getattr(module, "__file__", None) for name, module in list(sys.modules.items()) if name != "__main__")
    own = (
        Path(name)
        for name in names
        if isinstance(name, str) and name.endswith(".py") and not name.startswith(_INSTALLED)
    )
    modules = {
        str(path.relative_to(folder)): path.read_bytes() for path in own if folder in path.parents and path.is_file()
    }
    return reference or shipped(function), modules


def with_code(call: Call, code: tuple[Any, dict[str, bytes]]) -> None:
    assert isinstance(call.options, PythonOptions)
    call.options, call.modules = msgspec.structs.replace(call.options, function=code[0]), code[1]


def unpack(reply: Reply, call: Call, context: Context) -> None:
    """A worker may write only where the command could be expected to: beside its inputs, or under its folders."""
    roots = (
        context.folder,
        context.run_folder,
        *(Path(path).parent for path, content in call.files.items() if content),
    )
    for name, content in reply.files.items():
        if _under(path := Path(os.path.normpath(name)), roots):
            _write(path, content)
    places = {name: _write(context.new_folder() / Path(name).name, content) for name, content in reply.made.items()}

    def here(leaf: Any) -> Any:
        return File.at(places.get(leaf.path, leaf.path)) if isinstance(leaf, File) else leaf

    reply.output, reply.failure = changed(reply.output, here), changed(reply.failure, here)


def _write(path: Path, content: Content | None) -> Path:
    (path.parent if content else path).mkdir(parents=True, exist_ok=True)
    if content:
        with path.open("wb") as file:
            file.write(content.data)
            file.flush()
            os.fsync(file.fileno())  # before the record that says that it was made
        path.chmod(content.mode & 0o777)
    return path
