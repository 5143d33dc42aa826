"""The files and environment variables that the text of a fan-out's body names, for `reuse` and `save`."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from fanfold.patterns import lazy_pattern
from fanfold.storage.files import resolve
from fanfold.values import File

_LARGEST_SCRIPT = 1 << 20  # a larger file counts by its size and date

_PATH = r"[\w./~-]+"
_SCRIPT = lazy_pattern(r".+\.(sh|bash|py|js|mjs|ts|rb|pl|php|R|jl|awk|sed|jq|sql)")
_PROGRAM = lazy_pattern(rf"""(?:^|[;&|(`]|\b(?:run|command):|\s-c\b)[ \t"'\[,]*(?=[\w.~-]*/)({_PATH})""", re.MULTILINE)
_INTERPRETER = r"(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|Rscript|julia|source"
_INTERPRETED = lazy_pattern(rf"""(?<![\w.-])(?:{_INTERPRETER})(?:[ ,"']+-\w+)*[ ,"']+({_PATH})""")
_REDIRECTED = lazy_pattern(rf""">[| "']*({_PATH})""")
_FOLDER = lazy_pattern(rf"""\b(?:cwd:|cd) +["']?({_PATH})""")
_IN_SQL = lazy_pattern(
    r"""\b(?:from\s|join\s|read_\w+\(|\w+_scan\()[\s\[]*((?:["']+[^"'\n]+["']+[\s,]*)+|\w+\.\w+)""", re.I
)
_IN_TEMPLATE = lazy_pattern(r"""\b(env|read|exists|file)\(\s*\\?["']+([^"'\\]+)""")
_VARIABLE = lazy_pattern(r"\$\{?(?!(?:PWD|OLDPWD|SHLVL)\b)([A-Za-z]\w*)")  # a shell sets those three itself
_TEMPLATE = lazy_pattern(r"\{\{.*?\}\}|\{%.*?%\}", re.DOTALL)
_QUOTED = lazy_pattern(r"""(?:'([^'\n]+)'|"([^"\n]+)")""")
_WORD = lazy_pattern(r"""[^\s"'`<>|;&()=,@:]+""")
_TARGET = lazy_pattern(r""">[|&]?\s*("[^"]*"|'[^']*'|[^\s;&|)]+)""")
_LONGEST_PATH = 1000


class Named:
    def __init__(self, source: Any, folders: Iterable[Path]) -> None:
        text = _flat(source)
        folders = [folder / inner for folder in folders for inner in (".", *_FOLDER.findall(text))]

        def paths(names: Iterable[str]) -> list[str]:
            return sorted({os.path.join(folder, os.path.expanduser(name)) for folder in folders for name in names})

        in_templates = _IN_TEMPLATE.findall(text)
        written = set(_REDIRECTED.findall(text))
        others = {word for word in re.findall(_PATH, text) if "/" in word or _SCRIPT.fullmatch(word)}
        self._variables = {*_VARIABLE.findall(text), *(name for kind, name in in_templates if kind == "env")}
        self._data = paths(name for kind, name in in_templates if kind != "env")
        self._tables = paths(_in_sql(text))
        self._programs = paths(set(_PROGRAM.findall(text)) - written)
        self._interpreted = paths(set(_INTERPRETED.findall(text)) - written)
        self._arguments = paths(others - written)

    def read(self) -> list[Any]:
        """The state of all that the body surely reads."""
        scripts = list(map(_content, [*filter(_is_tool, self._programs), *self._interpreted]))
        texts = [script.decode(errors="replace") for script in scripts if isinstance(script, bytes)]
        variables = self._variables.union(*map(_VARIABLE.findall, texts))
        from glob import glob

        data = [*self._data, *(path for pattern in self._tables for path in sorted(glob(pattern, recursive=True)))]
        return [
            [sha256(script).digest() if isinstance(script, bytes) else script for script in scripts],
            [[name, os.fsencode(os.environ[name])] for name in sorted(variables) if name in os.environ],
            [File.at(path) for path in data if os.path.isfile(path)],
        ]

    def data_files(self) -> list[str]:
        """The paths and globs that templates and queries name."""
        return [*self._data, *self._tables]

    def scripts(self) -> dict[str, Any]:
        """The state of every script that is named, as format 1 compared it."""
        return {path: _content(path) for path in self._arguments if _SCRIPT.fullmatch(path) or _is_tool(path)}


def files_in_command(command: Any, cwd: Any, variables: Any, folder: Path, *, appended: bool) -> list[str]:
    """Each word that could be a path or a glob, but for the target of `>`, and of `>>` unless `appended`.

    One that holds data is left out.
    """
    parts = [_TEMPLATE.sub("\0", part) for part in (*_texts(command), *_texts(variables))]
    script = "\n".join(parts)
    targets = {target.strip("'\"") for target in _TARGET.findall(script if appended else script.replace(">>", ">"))}
    quoted = [single or double for single, double in _QUOTED.findall(script)]
    words = {word for word in (*parts, *quoted, *_WORD.findall(script)) if may_be_path(word)} - targets
    folder = folder / cwd if isinstance(cwd, str) else folder
    folders = [folder, *(folder / inner for inner in _FOLDER.findall(script))]
    return sorted({os.path.normpath(each / os.path.expanduser(word)) for each in folders for word in words})


def tables_in(query: Any, folder: Path) -> list[str]:
    """The paths and globs that SQL reads."""
    return [resolve(name, folder) for name in _in_sql(_flat(query))]


def _in_sql(text: str) -> list[str]:
    return [name for names in _IN_SQL.findall(text) for name in re.findall(r"""[^"',\s][^"']*""", names)]


def may_be_path(word: str) -> bool:
    """A bare `*` is mostly no glob, and one under the root would walk the whole disk."""
    is_text = re.search(r"[\0\n$]|^-|^/+\*|//", word) or not re.search(r"\w", word)
    return len(word) < _LONGEST_PATH and not is_text


def _texts(source: Any) -> Iterator[str]:
    if isinstance(source, dict | list):
        for member in source.values() if isinstance(source, dict) else source:
            yield from _texts(member)
    elif isinstance(source, str):
        yield source


def _is_tool(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _content(path: str) -> bytes | File | None:
    with suppress(OSError):
        if os.path.isfile(path):
            return File.at(path) if os.path.getsize(path) > _LARGEST_SCRIPT else Path(path).read_bytes()
    return None


def _flat(source: Any) -> str:
    """A line for each key, and a list of words as the command line that it is."""
    if isinstance(source, dict):
        return "".join(f"\n{key}: {_flat(value)}\n" for key, value in source.items())
    return " ".join(map(_flat, source)) if isinstance(source, list) else source if isinstance(source, str) else ""
