"""Values cut down to what a person reads."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from fanfold.values import File, to_json, to_text


class Named(NamedTuple):
    name: str
    size: int
    place: str | None  # within the run's own storage. Other files of this machine are never handed out


def line(value: Any, width: int = 160) -> str:
    """On one line. A record reads as its fields, without JSON's punctuation."""
    value = _Clipper(width, members=12, nodes=40).clip(value)
    if isinstance(value, dict) and value:
        text = " · ".join(f"{key}: {to_text(member)}" for key, member in value.items() if member not in (None, ""))
    else:
        text = to_text(value)
    return _cut(text.strip().replace("\n", " "), width)


def block(value: Any) -> str:
    """Text as it is, and anything else as indented JSON."""
    value = _Clipper(10_000, members=100, nodes=1000).clip(value)
    return value if isinstance(value, str) else msgspec.json.format(to_json(value)).decode()


def files(values: Iterable[Any], folder: Path) -> Iterator[Named]:
    """The files among the values, and those in `folder` that they name by a storage URI."""
    for value in values:
        clipper = _Clipper(1000, members=100, nodes=1000)
        clipper.clip(value)
        for file in clipper.files:
            place = os.path.relpath(file.path, folder)
            yield Named(file.name, file.size, place if inside(folder, place) else None)
        for uri in clipper.uris:
            parts = unquote(uri).split("/")
            for place in ("/".join(parts[-depth:]) for depth in range(2, 7)):
                if path := inside(folder, place):
                    yield Named(path.name, path.stat().st_size, place)
                    break


def inside(folder: Path, place: str) -> Path | None:
    """A file that is really in the folder, whatever links and dots the name holds."""
    try:
        path = (folder / place).resolve()
        return path if path.is_relative_to(folder.resolve()) and path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


class _Clipper:
    def __init__(self, width: int, *, members: int, nodes: int) -> None:
        self._width, self._members, self._left = width, members, nodes
        self.files: list[File] = []
        self.uris: list[str] = []

    def clip(self, value: Any) -> Any:
        self._left -= 1
        if isinstance(value, bytes):
            return f"({len(value):,} bytes)"
        if isinstance(value, File):
            self.files.append(value)
        elif isinstance(value, str) and ":///" in value[:20]:
            self.uris.append(value)
        if isinstance(value, str | File):
            return _cut(str(value).encode(errors="replace").decode(), self._width)
        if not isinstance(value, Mapping | Sequence):
            return value
        shown = max(0, min(self._members, self._left))
        rest = f"{len(value) - shown:,} more" if len(value) > shown else None
        if isinstance(value, Mapping):
            kept = {to_text(self.clip(key)): self.clip(member) for key, member in islice(value.items(), shown)}
            return kept | {"…": rest} if rest else kept
        return [*map(self.clip, islice(value, shown)), *([f"… {rest}"] if rest else [])]


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
