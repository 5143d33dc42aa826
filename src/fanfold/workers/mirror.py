"""On a worker: a scratch copy of those of the coordinator's files that one call uses, under their own paths."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from fanfold.errors import DataError
from fanfold.values import File
from fanfold.workers.messages import MOST_BYTES, Call, Content, Reply, changed


class Mirror:
    def __init__(self, root: Path, call: Call) -> None:
        self._root = str(root)
        self._room = MOST_BYTES
        for name, content in call.files.items():
            path = self.path(name)
            (path.parent if content else path).mkdir(parents=True, exist_ok=True)
            if content:
                path.write_bytes(content.data)
                path.chmod(content.mode & 0o777)
        self._before = self._listing()
        known = "|".join(map(re.escape, sorted(call.paths, key=len, reverse=True)))
        # An environment that lies under the workflow's folder is the worker's own.
        self._known = known and re.compile(rf"(?<![\w/.])(?!{re.escape(sys.prefix)}/)(?:{known})(?![\w-])")

    def path(self, theirs: str) -> Path:
        return Path(self._root + theirs)

    def inward(self, leaf: Any) -> Any:
        if isinstance(leaf, File):
            return File(self._root + leaf.path, leaf.size, leaf.modified, leaf.mime_type)
        return (
            self._known.sub(lambda found: self._root + found[0], leaf)
            if self._known and isinstance(leaf, str)
            else leaf
        )

    def fill(self, reply: Reply) -> None:
        """Add what the call wrote, and turn its paths back into the coordinator's."""
        for path, stamp in self._listing().items():
            if self._before.get(path) != stamp:
                reply.files[path.removeprefix(self._root)] = self._read(path) if stamp else None

        def outward(leaf: Any) -> Any:
            if not isinstance(leaf, File):
                return leaf.replace(self._root, "") if isinstance(leaf, str) else leaf
            if not leaf.path.startswith(self._root):
                reply.made[leaf.path] = self._read(leaf.path)
            return File(leaf.path.removeprefix(self._root), leaf.size, leaf.modified)

        reply.output, reply.failure = changed(reply.output, outward), changed(reply.failure, outward)
        reply.asked = [(name, tuple(map(outward, args)), kwargs) for name, args, kwargs in reply.asked]

    def _listing(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for folder, _, names in os.walk(self._root):
            found[folder] = ()
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                found[path] = ((status := os.stat(path)).st_mtime_ns, status.st_size, status.st_ino)
        found.pop(self._root, None)
        return found

    def _read(self, path: str) -> Content:
        status = os.stat(path)
        self._room -= status.st_size
        if self._room < 0:
            raise DataError("the files that the call wrote are over the limit of 1 GiB. Have it upload them instead.")
        return Content(Path(path).read_bytes(), status.st_mode)
