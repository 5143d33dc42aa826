"""On the coordinator: the files that a call needs."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fanfold.executors.dask.code import imports_of, modules_named
from fanfold.executors.dask.messages import Inputs, is_local, landmarks, leaves
from fanfold.storage.remote_file import wanted
from fanfold.tasks import Context
from fanfold.tasks.process.declared_files import listed, matching, required
from fanfold.tasks.run import RunOptions

_LONGEST_SCRIPT = 1 << 17  # longer text is not searched for the names of files
_UNQUOTED = re.compile(r"""[^'"$`\\]*""")  # the start of a path that every kind of quoting leaves as it is
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_APPENDED_TO = re.compile(r""">>\s*((?:"[^"]*"|'[^']*'|[^\s\0"'\\;&|()<>])+)""")


def of_values(value: Any) -> Inputs | None:
    """For the arguments of a function, or the options of a task."""
    paths = {Path(leaf.path) for leaf in leaves(value) if is_local(leaf)}
    return _holding(paths, Inputs()) if paths else None


def of_command(options: RunOptions, context: Context) -> Inputs:
    texts = [leaf for leaf in leaves(options) if isinstance(leaf, str)]
    whole, words = "\0".join(texts), set(_words(texts))
    values = {file.path for file in context.files() if is_local(file) and (file.path in whole or file.path in words)}
    cwd = Path(os.path.normpath(context.folder / (options.cwd or "")))
    roots = (str(root) for root in (context.folder, context.run_folder) if root.name)
    targets = (_QUOTED.sub(r"\2", word) for word in _APPENDED_TO.findall(whole))
    inputs = Inputs(
        paths=[*(_UNQUOTED.findall(path)[0] for path in values), *roots],
        landmarks={name: text for name, text in landmarks().items() if text in whole},
        remote={os.path.dirname(path): file for path, file in wanted(whole).items()},
        appends={os.path.normpath(cwd / target) for target in targets},
    )
    paths = {context.folder, *map(Path, values), *(Path(leaf.path) for leaf in leaves(options) if is_local(leaf))}
    if options.input_files is None:
        paths |= _named_in_text(words, cwd, context)
    else:
        local = [name for name in listed(options.input_files) if os.path.dirname(name) not in inputs.remote]
        declared = [Path(path) for path in required(local, str(cwd), "input_files")]
        paths |= {cwd, *declared, *(inner for path in declared if path.is_dir() for inner in path.rglob("*"))}
        paths |= {Path(target).parent for target in inputs.appends}
        inputs.paths += [str(path) for path in declared if not under(path, [context.folder])]
    for pattern in listed(options.output_files):
        paths.add(Path(os.path.normpath(cwd / pattern)).parent)
    inputs.replaces = {str(path): stamp(path) for path in _matches(options.output_files, cwd)}
    copies = [Path(folder) for folder in inputs.remote]  # the worker makes its own
    return _holding({path for path in paths if not under(path, copies)}, inputs)


def _holding(paths: set[Path], inputs: Inputs) -> Inputs:
    inputs.files = {str(path) for path in paths if os.path.isfile(path)}
    inputs.folders = {str(path) for path in paths if os.path.isdir(path)}
    return inputs


def _matches(patterns: str | list[str], cwd: Path) -> list[Path]:
    return [Path(path) for pattern in listed(patterns) for path in matching(pattern, str(cwd)) if os.path.isfile(path)]


def stamp(path: Path) -> tuple[int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns


def _named_in_text(words: set[str], cwd: Path, context: Context) -> set[Path]:
    """For a command that declares no `input_files`: what it names, and what a Python script among that imports."""
    roots, paths = (context.folder, context.run_folder), set[Path]()
    mentioned = {cwd, *(Path(os.path.normpath(cwd / word)) for word in words)}
    # An environment that lies under the workflow's folder is for this machine alone.
    environment = [Path(sys.prefix)] if not context.folder.is_relative_to(sys.prefix) else []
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
