"""On a worker: a scratch copy of those of the coordinator's files that one call uses, under their own paths."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from fanfold.errors import DataError
from fanfold.values import File
from fanfold.workers.messages import MOST_BYTES, Call, Content, Reply, changed, landmarks


class Mirror:
    def __init__(self, root: str, call: Call) -> None:
        self._root, self._call = root, call
        self._room = MOST_BYTES
        self._before: dict[str, tuple[int, ...]] = {}
        self._places = {path: root + path for path in call.paths}
        if call.paths and not Path(call.folder).is_relative_to(sys.prefix):
            self._places[sys.prefix] = sys.prefix  # it may lie under the workflow's folder, and is the worker's own
        self._places |= {theirs: landmarks()[name] for name, theirs in call.landmarks.items()}
        known = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._known = known and re.compile(rf"(?<![\w/.])(?:{known})(?![\w-])")

    def lay_out(self) -> None:
        for name, content in self._call.files.items():
            path = self.path(name)
            (path.parent if content else path).mkdir(parents=True, exist_ok=True)
            if content:
                path.write_bytes(content.data)
                path.chmod(content.mode)
                os.utime(path, ns=(content.modified_ns, content.modified_ns))
        self._before = self._listing()

    def path(self, theirs: str) -> Path:
        return Path(self._root + theirs)

    def inward(self, leaf: Any) -> Any:
        if isinstance(leaf, File):
            return File(self._root + leaf.path, leaf.size, leaf.modified, leaf.mime_type)
        if self._known and isinstance(leaf, str):
            return self._known.sub(lambda found: self._places[found[0]], leaf)
        return leaf

    def outward(self, leaf: Any) -> Any:
        if isinstance(leaf, File):
            return File(leaf.path.removeprefix(self._root), leaf.size, leaf.modified, leaf.mime_type)
        return leaf.replace(self._root, "") if isinstance(leaf, str) else leaf

    def collect(self, reply: Reply, named: list[File]) -> None:
        """Add what the call wrote and removed, and the other files that its output names."""
        after = self._listing()
        for path, stamp in after.items():
            if self._before.get(path) != stamp:
                reply.files[path.removeprefix(self._root)] = self._read(path) if stamp else None
        reply.removed = [path.removeprefix(self._root) for path in self._before.keys() - after.keys()]
        reply.made = {file.path: self._read(file.path) for file in named if not file.path.startswith(self._root)}

    def readdress(self, reply: Reply) -> None:
        reply.output, reply.failure = changed(reply.output, self.outward), changed(reply.failure, self.outward)

    def _listing(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for folder, _, names in os.walk(self._root):
            found[folder] = ()
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                found[path] = ((status := os.stat(path)).st_mtime_ns, status.st_size, status.st_ino, status.st_mode)
        found.pop(self._root, None)
        return found

    def _read(self, path: str) -> Content:
        self._room -= os.path.getsize(path)
        if self._room < 0:
            raise DataError("the files that the call wrote are over the limit of 1 GiB. Have it upload them instead.")
        return Content.of(Path(path))
