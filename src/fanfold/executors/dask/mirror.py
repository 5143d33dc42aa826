"""On a worker: a scratch copy of those of the coordinator's files that one call uses, under their own paths."""

import os
import pickle
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from fanfold.executors.dask.file_transfer import Transfer
from fanfold.executors.dask.messages import Change, Inputs, Outputs, changed, digest, is_local, landmarks
from fanfold.values import File


class Mirror:
    def __init__(self, root: str, inputs: Inputs, folder: str) -> None:
        self.root, self._inputs = root, inputs
        self._seen: dict[str, tuple[int, bytes]] = {}  # the size and digest of each file as it came
        self._before: dict[str, tuple[int, ...]] = {}
        self._places = {path: root + path for path in inputs.paths}
        if inputs.paths and not Path(folder).is_relative_to(sys.prefix):
            self._places[sys.prefix] = sys.prefix  # it may lie under the workflow's folder, and is the worker's own
        self._places |= {theirs: landmarks()[name] for name, theirs in inputs.landmarks.items()}
        self._places |= {theirs: os.path.dirname(file.local_path) for theirs, file in inputs.remote.items()}
        known = "|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._known = known and re.compile(rf"(?<![\w/.])(?:{known})(?![\w-])")

    def settle(self) -> None:
        """Call once the files are here."""
        for folder in self._inputs.folders:
            self.path(folder).mkdir(parents=True, exist_ok=True)
        self._before = self._listing()
        self._seen = {path: (stamp[0], digest(path)) for path, stamp in self._before.items() if stamp}

    def path(self, theirs: str) -> Path:
        return Path(self.root + theirs)

    def inward(self, leaf: Any) -> Any:
        if is_local(leaf):
            return _moved(leaf, lambda path: self.root + path)
        if self._known and isinstance(leaf, str):
            return self._known.sub(lambda found: self._places[found[0]], leaf)
        return leaf

    def outward(self, leaf: Any) -> Any:
        return _outward(self.root, leaf)

    def collect(self, named: list[File]) -> tuple[Outputs, list[Transfer]]:
        """What the call wrote and removed, and the other files that its output names; and what must travel."""
        after, outputs, transfers = self._listing(), Outputs(), list[Transfer]()
        prefix = os.urandom(8).hex()  # Dask may run the call twice

        def send(path: str, start: int = 0) -> str:
            transfers.append(Transfer(path, f"/{prefix}/{len(transfers)}", start))
            return transfers[-1].name

        for path, stamp in after.items():
            theirs = path.removeprefix(self.root)
            if not stamp and path not in self._before:
                outputs.folders.append(theirs)
            elif stamp and self._before.get(path) != stamp:
                size, seen = self._seen.get(path, (0, None))
                appended = digest(path, size) == seen if seen else theirs in self._inputs.appends
                outputs.files[theirs] = Change(send(path, size if appended else 0), seen, appended)
        outputs.removed = {
            path.removeprefix(self.root): seen for path, (_, seen) in self._seen.items() if not after.get(path)
        }
        outputs.made = {file.path: send(file.path) for file in named if not file.path.startswith(self.root)}
        return outputs, transfers

    def _listing(self) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for folder, folders, names in os.walk(self.root):
            folders[:] = set(folders) - {"__pycache__"}  # it holds this mirror's paths
            found[folder] = ()
            for path in filter(os.path.isfile, (os.path.join(folder, name) for name in names)):
                found[path] = ((status := os.stat(path)).st_size, status.st_mtime_ns, status.st_ino, status.st_mode)
        found.pop(self.root, None)
        return found


async def answer_unmirrored(context: Any, root: str, request: bytes) -> Any:
    """On the coordinator. Each call has another mirror, so a step would never be known again by its paths there."""
    handler, args = pickle.loads(request)
    return await handler(context, *changed(args, partial(_outward, root)))


def _outward(root: str, leaf: Any) -> Any:
    if is_local(leaf):
        return _moved(leaf, lambda path: path.removeprefix(root))
    return leaf.replace(root, "") if isinstance(leaf, str) else leaf


def _moved(file: File, move: Callable[[str], str]) -> File:
    return File(move(file.path), file.size, file.modified, file.mime_type, file.root and move(file.root))
