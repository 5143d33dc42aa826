"""Kestra's internal storage: URIs for the files of a run, and for byte ranges of them.

    kestra:///<namespace>/<flow>/executions/<execution>/tasks/<task>/<folder>/<name>

is the file `<folder>/<name>` among the run's files. A batch adds its range to the folder, so it needs no file and no
record of its own. A URI is data: only one of this run is resolved, and never to a place outside the run's files.
The one exception is a file that the run before it has handed on.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from fanfold.errors import DataError
from fanfold.sources import ranges
from fanfold.templates import HOST
from fanfold.values import MAX_VALUE_BYTES, Scope, to_text

SCHEME = "kestra:///"
# Only the last character is restricted further, so that a sentence can end after a URI.
IN_TEXT = re.compile(r"kestra:///[\w./%~-]*[\w%~-]", re.ASCII)
_URI = re.compile(
    r"kestra:///(?:[\w-]++/)+?executions/(?P<run>[\w-]+)(?:\.\w+)?/tasks/[\w-]+/"
    r"(?P<folder>\w+(?:\.\d{1,18}-\d{1,18}-[chn](?:[0-9a-f]{2})+){0,8})/(?P<name>[\w./%~-]+)",
    re.ASCII,
)
# A batch without a header, whose separator is the line end.
_OF_LINES = re.compile(r"(.+)\.(\d{1,18})-(\d{1,18})-[cn]0a(/[^/]+)", re.ASCII)
_PAGE_BYTES = 64 << 10
_CLIMBS = frozenset(("", ".", ".."))


class Cut(NamedTuple):
    """How a file is split. One of the first three is given."""

    rows: int | None = None
    bytes: int | None = None
    partitions: int | None = None
    separator: str = "\n"
    header: bool = False


def is_uri(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(SCHEME)


class Stored(NamedTuple):
    """A file or a batch. Its methods block."""

    uri: str
    files: str
    folder: str
    name: str

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1]

    def path(self) -> str:
        """A batch becomes a file here."""
        path = f"{self.files}/{self.folder}/{self.name}"
        if os.path.isfile(path):
            return path
        source, span, how = self._batch()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as draft:
            ranges.copy_batch(source, *span, draft.name, **how)
            os.fsync(draft.fileno())  # a later walk takes the file for whole if it is there
        os.replace(draft.name, path)
        return path

    def read(self) -> bytes:
        if "." not in self.folder:
            with open(self.path(), "rb") as file:
                self._fits(os.fstat(file.fileno()).st_size)
                return file.read()
        source, (start, stop), how = self._batch()
        self._fits(stop - start)
        return ranges.read_batch(source, start, stop, **how)

    def size(self) -> int:
        if "." in self.folder and (span := self._batch()[1])[1] - span[0] < 1 << 20:
            return len(self.read())
        return os.path.getsize(self.path())

    def copy(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        if "." in self.folder:
            source, span, how = self._batch()
            ranges.copy_batch(source, *span, target, **how)
        else:
            shutil.copyfile(self.path(), target)

    def split(self, cut: Cut) -> Iterator[str]:
        """The URIs of its batches."""
        csv = self.suffix.lower() == ".csv"
        if cut.header and not csv:
            raise DataError(f"`header` is for a .csv file, which {self.name} is not.", kind="storage")
        before, _, name = self.uri.rpartition(f"/{self.folder}/")
        head, tail = (
            f"{before}/{self.folder}",
            f"{'h' if cut.header else 'c' if csv else 'n'}{cut.separator.encode().hex()}",
        )
        for start, stop in ranges.split_file(self.path(), csv=csv, **cut._asdict()):
            yield f"{head}.{start}-{stop}-{tail}/{name}"

    def _batch(self) -> tuple[str, tuple[int, int], dict[str, Any]]:
        folder, _, span = self.folder.rpartition(".")
        if not folder:
            raise DataError(f"there is no file {self.uri} in this run's storage.", kind="storage")
        start, stop, marks = span.split("-")
        separator = bytes.fromhex(marks[1:]).decode(errors="replace")
        how = {"separator": separator, "csv": marks[0] != "n", "header": marks[0] == "h"}
        return Stored(self.uri, self.files, folder, self.name).path(), (int(start), int(stop)), how

    def _fits(self, size: int) -> None:
        if size > MAX_VALUE_BYTES:
            raise DataError(f"{self.name} is over the limit of 64 MiB for a value. Split it with ForEachItem.")


def lone_line(scope: Scope, uri: str) -> bytes | None:
    """The content, if the URI is a batch of one ordinary line. Neighbouring batches then share one check and read."""
    if not (found := _OF_LINES.fullmatch(uri)):
        return None
    before, first, last, name = found.groups()
    page, offset = divmod(start := int(first), _PAGE_BYTES)
    size = int(last) - start
    line = _page(scope[HOST].run_folder, before + name, page)[offset : offset + size]
    whole = 0 < len(line) == size and line.find(b"\n") == size - 1
    return line if whole and b"\r" not in line and not line.isspace() else None


@lru_cache(maxsize=16)  # a stored file never changes
def _page(run_folder: Path, uri: str, number: int) -> bytes:
    """Empty if there is no such file in that run."""
    if not (found := _parts(uri)) or found[0] != run_folder.name:
        return b""
    try:
        with open(f"{run_folder}/files/{found[1]}/{found[2]}", "rb") as file:
            file.seek(number * _PAGE_BYTES)
            return file.read(_PAGE_BYTES)
    except (OSError, ValueError):
        return b""


def _parts(uri: str) -> tuple[str, str, str] | None:
    """Its run, folder and name."""
    if not (found := _URI.fullmatch(uri)):
        return None
    name = unquote(found["name"])
    return (found["run"], found["folder"], name) if "\0" not in name and _CLIMBS.isdisjoint(name.split("/")) else None


def find(scope: Scope, uri: Any, what: str) -> Stored:
    """`what` is the property or function that was given the URI."""
    if isinstance(uri, str) and (found := _parts(uri := uri.strip())) and found[0] == (host := scope[HOST]).run_id:
        return Stored(uri, f"{host.run_folder}/files", found[1], found[2])
    shown = to_text(uri)[:200]
    if is_uri(uri):
        raise DataError(f"{what}: {shown!r} is not a file in this run's storage.", kind="storage")
    raise DataError(
        f"{what}: {shown!r} is not a storage URI (kestra:///...). "
        "Give it a FILE input, or a task's file such as {{ outputs.extract.uri }}.",
        kind="storage",
    )


def handed_on(scope: Scope, uri: Any) -> Stored | None:
    """The file, if it is an output of the run that fired this one's Flow trigger."""
    trigger = scope["trigger"]
    if not (is_uri(uri) and (found := _parts(uri)) and found[0] == trigger.get("executionId")):
        return None
    if uri not in IN_TEXT.findall(to_text(trigger.get("outputs"))):
        return None
    return Stored(uri, f"{scope[HOST].run_folder.parent}/{found[0]}/files", found[1], found[2])


def uri_of(scope: Scope, path: str | os.PathLike[str]) -> str:
    """For a file that the scope's task has put in a folder from `Context.new_folder`."""
    flow, task = scope["flow"], scope["task"]["id"] if "task" in scope else "inputs"
    place = quote(os.path.relpath(path, scope[HOST].run_folder / "files"), errors="surrogateescape")
    owner = f"{flow['namespace'].replace('.', '/')}/{flow['id']}/executions/{scope['execution']['id']}"
    return f"{SCHEME}{owner}/tasks/{task}/{place}"
