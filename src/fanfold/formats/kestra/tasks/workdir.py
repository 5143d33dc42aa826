"""The working folder of one attempt at a script or a query: files go in before it, and are stored after it.

Its files may hold secrets, so they are never in the home: the run's `work` is a link to a private folder among the
system's temporary files, which lasts only as long as the run's owner.
"""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fanfold.errors import DataError
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.context import short_id
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.plan import Expr
from fanfold.tasks import Context
from fanfold.tasks.process.undo import undone_by
from fanfold.templates import HOST, Destination
from fanfold.values import Scope


def working_dir(scope: Scope) -> Path:
    """Known before the attempt, since templates name it."""
    return Path(scope[HOST].run_folder, "work", scope["idempotency_key"])


def inside(folder: Path, name: str, what: str) -> Path:
    if os.path.isabs(name) or ".." in name.split("/") or "\0" in name or not name.strip("./"):
        raise DataError(f"{what}: {name!r} is not a path inside the working directory.")
    return folder / name


def input_files(spec: Spec) -> Expr:
    if not isinstance(spec.get("inputFiles"), dict):
        return spec.setting("inputFiles", properties.mapping, {})
    # A file that is a program is spliced as one.
    code = {".py": Destination.PYTHON, ".sh": Destination.SHELL, ".sql": Destination.SQL_TEXT}
    files, renders = spec.part("inputFiles"), []
    for name, source in files.source.items():
        lone = isinstance(source, str) and re.fullmatch(r"\s*\{\{((?!\}\}).)*\}\}\s*", source, re.DOTALL)
        into = Destination.VALUE if lone else code.get(os.path.splitext(name)[1], Destination.VALUE)
        renders.append((files.template(name, name).render, files.value(name, "", into)))
    return lambda scope: {name(scope): content(scope) for name, content in renders}


@asynccontextmanager
async def _temporary(link: Path, context: Context) -> AsyncIterator[None]:
    folder = tempfile.mkdtemp(prefix="fanfold-")
    async with undone_by(context, "/bin/rm", "-rf", folder, str(link)):
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
        yield


class WorkingDir:
    def __init__(self, scope: Scope, context: Context) -> None:
        self.path, self._scope, self._context = working_dir(scope), scope, context
        self._files: dict[Path, storage.Stored | str] = {}

    def add(self, files: Mapping[str, Any]) -> None:
        """By name: content, or a storage URI."""
        for name, content in files.items():
            source = storage.find(self._scope, content, "inputFiles") if storage.is_uri(content) else to_text(content)
            self._files[inside(self.path, name, "inputFiles")] = source

    def localise(self, code: str) -> str:
        """With the path of a copy for each URI of this run. Any other stays the text that it is."""

        def copy(found: re.Match[str]) -> str:
            try:
                stored = storage.find(self._scope, found[0], "")
            except DataError:
                return found[0]
            name = f".{short_id(found[0])}/" + re.sub(r"[^\w.-]", "_", stored.name, flags=re.ASCII)
            self._files[self.path / name] = stored
            # The code is quoted already, so a folder whose name would need more quoting is left out.
            return str(self.path / name) if re.fullmatch(r"[\w./ -]+", str(self.path)) else name

        return storage.IN_TEXT.sub(copy, code)

    @asynccontextmanager
    async def filled(self, *folders: str) -> AsyncIterator[None]:
        await self._context.shared(__name__, lambda: _temporary(self.path.parent, self._context))
        try:
            await in_thread(self._context, self._fill, folders)
            yield
        finally:
            await in_thread(self._context, shutil.rmtree, self.path, True)

    def matching(self, patterns: list[str]) -> dict[str, Path]:
        """A wildcard passes over an input file that is still the flow's own text, since that is often a key."""
        found = {}
        for pattern in patterns:
            inside(self.path, pattern, "outputFiles")
            for name in sorted(glob.glob(pattern, root_dir=self.path, recursive=True)):
                if (path := self.path / name).is_file() and (name == pattern or not self._is_as_written(path)):
                    found[os.path.normpath(name)] = path
        return found

    def under(self, folder: str) -> dict[str, Path]:
        top = self.path / folder
        return {str(path.relative_to(top)): path for path in sorted(top.rglob("*")) if path.is_file()}

    def _is_as_written(self, path: Path) -> bool:
        text = self._files.get(path)
        return isinstance(text, str) and path.stat().st_size == len(data := text.encode()) and path.read_bytes() == data

    async def store(self, files: Mapping[str, Path]) -> dict[str, str]:
        """Gives their URIs, by the same names."""
        if not files:
            return {}
        folder = self._context.new_folder()
        targets = {name: folder / path.relative_to(self.path) for name, path in files.items()}

        def keep() -> None:
            for name, path in files.items():
                targets[name].parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, targets[name])

        await in_thread(self._context, keep)
        return {name: storage.uri_of(self._scope, target) for name, target in targets.items()}

    def _fill(self, folders: tuple[str, ...]) -> None:
        shutil.rmtree(self.path, ignore_errors=True)  # what a cancelled attempt has left
        for folder in ("", *folders):
            (self.path / folder).mkdir(parents=True)
        for path, source in self._files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, str):
                path.write_text(source, encoding="utf-8", newline="")
            else:
                source.copy(path)
