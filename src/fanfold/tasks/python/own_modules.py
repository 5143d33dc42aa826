"""The user's modules that workflows have brought into this process, which may outlive an edit of them."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any

from fanfold.tasks.python.source import attributes, is_library

_NO_FILES = ("/proc/", "/sys/", "/dev/")


class OwnModules:
    """Those that the program has imported by itself are left to it."""

    def __init__(self) -> None:
        self.folders: set[str] = set()  # put on the path for workflows, so whatever comes from them is theirs
        self.edits = 0
        self._names: set[str] = set()
        self._libraries: set[str] = set()  # a program may have thousands, which are looked at once
        self._sources: dict[str, bytes | None] = {}  # by file, what was imported; None if that is not known
        self._bytecode: list[str] = []
        self._data: dict[str, tuple[int, ...] | None] = {}  # by file, how it was when it was read; None if written
        self._watches_data = False
        self._looked = time.time_ns()

    def watch_data(self) -> None:
        """From now on, a file that one of them reads as it is imported counts as part of it.

        That cannot be undone, and costs a little for every audit event of the process.
        """
        if not self._watches_data:
            self._watches_data = True
            sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or not _is_importing():
            return
        file = os.path.abspath(os.fsdecode(arguments[0]))
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):  # such as its log, or its cache
            self._data[file] = None
        elif not (is_library(file) or file.endswith((".py", ".pyc")) or file.startswith(_NO_FILES)):
            self._data.setdefault(file, _stamp(file))

    def note(self, names: Iterable[str], since: int) -> None:
        """They were imported at some time since then."""
        for name in names:
            if file := _own_file(name):
                self._names.add(name)
                self._bytecode.append(attributes(sys.modules.get(name)).get("__cached__") or "")
                with suppress(OSError):
                    is_certain = not since <= os.stat(file).st_ctime_ns <= time.time_ns()
                    self._sources.setdefault(file, _source(file) if is_certain else None)

    def prefer(self, folder: Path) -> None:
        """The folders of two workflows may each have a `helpers.py`."""
        if str(folder) not in self.folders:
            return
        first = next(at for at, entry in enumerate(sys.path) if entry in self.folders)
        sys.path.remove(str(folder))
        sys.path.insert(first, str(folder))
        self._note_later_imports()
        for name in list(self._names):
            top, file = folder / name.partition(".")[0], Path(_own_file(name) or "")
            own = top.with_suffix(".py")
            if (own.is_file() or (top / "__init__.py").is_file()) and file != own and not file.is_relative_to(top):
                self._names.remove(name)
                sys.modules.pop(name, None)

    def forget_if_edited(self) -> list[str]:
        """After one edit all go, since any may hold a value of another. Gives their files."""
        self._note_later_imports()
        has_new_data = any(stamp not in (None, _stamp(file)) for file, stamp in self._data.copy().items())
        if not has_new_data and all(_source(file) == source for file, source in self._sources.items()):
            return []
        for name in self._names:
            sys.modules.pop(name, None)
        for file in self._bytecode:  # it misses an edit that keeps the size within the same second
            with suppress(OSError):
                os.unlink(file)
        files = list(self._sources)
        self._names, self._sources, self._bytecode, self._data = set(), {}, [], {}
        self.edits += 1
        return files

    def _note_later_imports(self) -> None:
        """Those that are inside functions."""
        since, self._looked = self._looked, time.time_ns()
        if folders := tuple(folder + os.sep for folder in list(self.folders)):
            others = set(sys.modules) - self._libraries - self._names
            self._libraries.update(name for name in others if is_library(_file(name)))
            self.note([name for name in others if (_own_file(name) or "").startswith(folders)], since)


def _is_importing() -> bool:
    """Whether this thread is running the top level of one of the user's modules."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "<module>" and name != "__main__" and _own_file(name):
            return True
        frame = frame.f_back
    return False


def _stamp(file: str) -> tuple[int, ...]:
    with suppress(OSError, ValueError):
        found = os.stat(file)
        return found.st_ino, found.st_size, found.st_mtime_ns
    return ()


def _file(name: str) -> str:
    file = attributes(sys.modules.get(name)).get("__file__")
    return file if isinstance(file, str) else ""


def _own_file(name: str) -> str | None:
    return file if (file := _file(name)).endswith(".py") and not is_library(file) else None


def _source(file: str) -> bytes:
    with suppress(OSError):
        return Path(file).read_bytes()
    return b"\0"
