"""The files and environment variables that the text of a fan-out's body names, for `reuse`."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from hashlib import sha256
from pathlib import Path
from typing import Any

from fanfold.values import File

_LARGEST_SCRIPT = 1 << 20  # a larger file counts by its size and date

_PATH = r"[\w./~-]+"
_SCRIPT = re.compile(r".+\.(sh|bash|py|js|mjs|ts|rb|pl|php|R|jl|awk|sed|jq|sql)")
_PROGRAM = re.compile(rf"""(?:^|[;&|(`]|\b(?:run|command):|\s-c\b)[ \t"'\[,]*(?=[\w.~-]*/)({_PATH})""", re.MULTILINE)
_INTERPRETER = r"(?:ba|da|z)?sh|python[\d.]*|node|ruby|perl|php|Rscript|julia|source"
_INTERPRETED = re.compile(rf"""(?<![\w.-])(?:{_INTERPRETER})(?:[ ,"']+-\w+)*[ ,"']+({_PATH})""")
_REDIRECTED = re.compile(rf""">[| "']*({_PATH})""")
_FOLDER = re.compile(rf"""\b(?:cwd:|cd) +["']?({_PATH})""")
_IN_SQL = re.compile(
    r"""\b(?:from\s|join\s|read_\w+\(|\w+_scan\()[\s\[]*((?:["']+[^"'\n]+["']+[\s,]*)+|\w+\.\w+)""", re.I
)
_IN_TEMPLATE = re.compile(r"""\b(env|read|exists|file)\(\s*\\?["']+([^"'\\]+)""")
_VARIABLE = re.compile(r"\$\{?(?!(?:PWD|OLDPWD|SHLVL)\b)([A-Za-z]\w*)")  # a shell sets those three itself


class Named:
    def __init__(self, source: Any, folders: Iterable[Path]) -> None:
        text = _flat(source)
        folders = [folder / inner for folder in folders for inner in (".", *_FOLDER.findall(text))]

        def paths(names: Iterable[str]) -> list[str]:
            return sorted({os.path.join(folder, os.path.expanduser(name)) for folder in folders for name in names})

        in_templates = _IN_TEMPLATE.findall(text)
        in_sql = [name for names in _IN_SQL.findall(text) for name in re.findall(r"""[^"',\s][^"']*""", names)]
        written = set(_REDIRECTED.findall(text))
        others = {word for word in re.findall(_PATH, text) if "/" in word or _SCRIPT.fullmatch(word)}
        self._variables = {*_VARIABLE.findall(text), *(name for kind, name in in_templates if kind == "env")}
        self._data = paths(name for kind, name in in_templates if kind != "env")
        self._tables = paths(in_sql)
        self._programs = paths(set(_PROGRAM.findall(text)) - written)
        self._interpreted = paths(set(_INTERPRETED.findall(text)) - written)
        self._arguments = paths(others - written)

    def read(self) -> list[Any]:
        """The state of all that the body surely reads."""
        scripts = list(map(_content, [*filter(_is_tool, self._programs), *self._interpreted]))
        texts = [script.decode(errors="replace") for script in scripts if isinstance(script, bytes)]
        variables = self._variables.union(*map(_VARIABLE.findall, texts))
        data = [*self._data, *(path for pattern in self._tables for path in sorted(glob(pattern, recursive=True)))]
        return [
            [sha256(script).digest() if isinstance(script, bytes) else script for script in scripts],
            [[name, os.fsencode(os.environ[name])] for name in sorted(variables) if name in os.environ],
            [File.at(path) for path in data if os.path.isfile(path)],
        ]

    def arguments(self) -> dict[str, Any]:
        """The state of every script that is named, which a command may write rather than read."""
        return {path: _content(path) for path in self._arguments if _SCRIPT.fullmatch(path) or _is_tool(path)}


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
