"""On the coordinator: the files that a call needs."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fanfold.executors.dask.code import imports_of, modules_named
from fanfold.executors.dask.messages import Call, landmarks, leaves
from fanfold.tasks import Context
from fanfold.tasks.run import RunOptions
from fanfold.values import File

_LONGEST_SCRIPT = 1 << 17  # longer text is not searched for the names of files
_UNQUOTED = re.compile(r"""[^'"$`\\]*""")  # the start of a path that every kind of quoting leaves as it is
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_APPENDED_TO = re.compile(r""">>\s*((?:"[^"]*"|'[^']*'|[^\s\0"'\\;&|()<>])+)""")


def list_needs(call: Call, context: Context) -> None:
    """Notes in the call the files and folders that must travel, and which parts of its text stand for them."""
    paths = {Path(leaf) for leaf in leaves(call.options) if isinstance(leaf, File)}
    if isinstance(call.options, RunOptions):
        paths |= _for_command(call, context)
    call.files, call.folders = ({str(path) for path in paths if is_(path)} for is_ in (os.path.isfile, os.path.isdir))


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
    targets = (_QUOTED.sub(r"\2", word) for word in _APPENDED_TO.findall(whole))
    call.appends = {os.path.normpath(cwd / target) for target in targets}
    mentioned = {cwd, *(Path(os.path.normpath(cwd / word)) for word in words)}
    # An environment that lies under the workflow's folder is for this machine alone.
    environment = [Path(sys.prefix)] if not context.folder.is_relative_to(sys.prefix) else []
    paths = {context.folder, *map(Path, named)}
    for path in mentioned:
        if under(path, roots) and not under(path, environment):
            paths |= {path, *_staged(path, context)} if os.path.exists(path) else {path.parent}
    if under(cwd, roots) and any(os.path.basename(word).startswith("python") for word in words):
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


def under(path: Path, roots: Iterable[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)
