"""On a worker: a scratch copy of those of the coordinator's files that one call uses, under their own paths."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from fanfold.executors.dask.freight import Load
from fanfold.executors.dask.messages import Call, Change, Reply, changed, digest, landmarks
from fanfold.values import File


class Mirror:
    def __init__(self, root: str, call: Call) -> None:
        self.root, self._call = root, call
        self._seen: dict[str, tuple[int, bytes]] = {}  # the size and digest of each file as it came
        self._before: dict[str, tuple[int, ...]] = {}
        self._places = {path: root + path for path in call.paths}
        if call.paths and not Path(call.folder).is_relative_to(sys.prefix):
            self._places[sys.prefix] = sys.prefix  # it may lie under the workflow's folder, and is the worker's own
        self._places |= {theirs: landmarks()[name] for name, theirs in call.landmarks.items()}
        known = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._known = known and re.compile(rf"(?<![\w/.])(?:{known})(?![\w-])")

    def settle(self) -> None:
        """Call once the files are here."""
        for folder in self._call.folders:
            self.path(folder).mkdir(parents=True, exist_ok=True)
        self._before = self._listing()
        self._seen = {path: (stamp[0], digest(path)) for path, stamp in self._before.items() if stamp}

    def path(self, theirs: str) -> Path:
        return Path(self.root + theirs)

    def inward(self, leaf: Any) -> Any:
        if isinstance(leaf, File):
            return File(self.root + leaf.path, leaf.size, leaf.modified, leaf.mime_type)
        if self._known and isinstance(leaf, str):
            return self._known.sub(lambda found: self._places[found[0]], leaf)
        return leaf

    def outward(self, leaf: Any) -> Any:
        if isinstance(leaf, File):
            return File(leaf.path.removeprefix(self.root), leaf.size, leaf.modified, leaf.mime_type)
        return leaf.replace(self.root, "") if isinstance(leaf, str) else leaf

    def collect(self, reply: Reply, named: list[File]) -> list[Load]:
        """Notes what the call wrote and removed, and the other files that its output names. Gives what must travel."""
        after, loads = self._listing(), list[Load]()

        def load(path: str, start: int = 0) -> str:
            loads.append(Load(path, f"/{reply.id.hex()}/{len(loads)}", start))
            return loads[-1].name

        for path, stamp in after.items():
            theirs = path.removeprefix(self.root)
            if not stamp and path not in self._before:
                reply.folders.append(theirs)
            elif stamp and self._before.get(path) != stamp:
                size, seen = self._seen.get(path, (0, None))
                appended = digest(path, size) == seen if seen else theirs in self._call.appends
                reply.files[theirs] = Change(load(path, size if appended else 0), seen, appended)
        reply.removed = {
            path.removeprefix(self.root): seen for path, (_, seen) in self._seen.items() if not after.get(path)
        }
        reply.made = {file.path: load(file.path) for file in named if not file.path.startswith(self.root)}
        return loads

    def readdress(self, reply: Reply) -> None:
        reply.output, reply.failure = changed(reply.output, self.outward), changed(reply.failure, self.outward)

    def _listing(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for folder, folders, names in os.walk(self.root):
            folders[:] = set(folders) - {"__pycache__"}  # it holds this mirror's paths
            found[folder] = ()
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                found[path] = ((status := os.stat(path)).st_size, status.st_mtime_ns, status.st_ino, status.st_mode)
        found.pop(self.root, None)
        return found
