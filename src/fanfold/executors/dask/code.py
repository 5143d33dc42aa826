"""On the coordinator: the user's own Python source that a function or a script needs. Installed packages stay."""

import ast
import pickletools
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from fanfold.executors.dask.messages import Code
from fanfold.executors.shipping import name_of, shipped
from fanfold.tasks.base import Function
from fanfold.tasks.python import loading


def code_of(function: Function, folder: Path) -> Code:
    search = [path for path in (folder, *(Path(entry).absolute() for entry in sys.path)) if not _installed(path)]
    files: dict[Path, Path] = {}

    def portable(part: Any) -> Any:
        if isinstance(part := name_of(part), str):
            part, modules = _with_modules(part, folder, search)
            files.update(modules)
        return part

    pickled = shipped(portable(function.target), portable(function.setup))
    # The modules that a copied function refers to, and those that it imports once it runs, are among its strings.
    names = (text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str) and len(text) < 200)
    copied = callable(name_of(function.target)) or callable(name_of(function.setup))
    return Code(pickled, function.max_items_per_worker, _read((modules_named(names, search) if copied else {}) | files))


def _with_modules(reference: str, folder: Path, search: list[Path]) -> tuple[str, dict[Path, Path]]:
    """The function's name on a worker, and the files that it needs there."""
    place, _, name = reference.rpartition(":")
    file = loading.file_of(place, folder).resolve()
    if file.is_file():
        return f"{file.name}:{name}", modules_named(imports_of(file), [file.parent, *search]) | {file: file.parent}
    if (loaded := getattr(sys.modules.get(place), "__file__", None)) and not _installed(Path(loaded)):
        search = [Path(loaded).parents[place.count(".") + (Path(loaded).name == "__init__.py")], *search]
    return reference, modules_named([place], search)


def modules_named(names: Iterable[str], search: Sequence[Path]) -> dict[Path, Path]:
    """The files of these modules and of all that they import, each with the folder of `search` that holds it."""
    found: dict[Path, Path] = {}
    waiting, seen = list(names), {"fanfold", *sys.stdlib_module_names}
    while waiting:
        if (name := waiting.pop().partition(".")[0]) in seen or not name.isidentifier() or len(name) > 200:
            continue
        seen.add(name)
        for folder in search:
            single = folder / f"{name}.py"
            if files := [file for file in (single, *(folder / name).rglob("*.py")) if file.is_file()]:
                found |= dict.fromkeys(files, folder)
                waiting += (each for file in files for each in imports_of(file))
                break
    return found


def imports_of(file: Path) -> frozenset[str]:
    return _imports(file, file.stat().st_mtime_ns)


@lru_cache(maxsize=1000)
def _imports(file: Path, _version: int) -> frozenset[str]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):  # whoever runs it will say so
        return frozenset()
    plain = (alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names)
    return frozenset((*plain, *(node.module or "" for node in nodes if isinstance(node, ast.ImportFrom))))


def _installed(path: Path) -> bool:
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _read(files: dict[Path, Path]) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file, folder in files.items()}
