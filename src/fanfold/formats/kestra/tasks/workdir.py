"""The working folder of one attempt at a script or a query: files go in before it, and are stored after it.

Its files may hold secrets, so they are never in the home: the run's `work` is a link to a private folder among the
system's temporary files, which lasts only as long as the run's owner. Only the folder of a WorkingDirectory lies in the
run's own, since it holds the work of tasks that are on record and do not run again.
"""

import glob
import os
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import DataError
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.kestra import namespace, properties, storage
from fanfold.formats.kestra.context import NAMESPACE_FILES, short_id
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import LONE, Spec
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.plan import Expr, Task
from fanfold.storage.atomic_write import sync
from fanfold.tasks import Context
from fanfold.tasks.process.undo import undone_by
from fanfold.templates import HOST, Destination
from fanfold.values import Scope

SHARED = "<directory>"  # the folder of the enclosing WorkingDirectory
OWN = ".fanfold-task"  # in a working folder: what only one attempt needs
_CODE = {".py": Destination.PYTHON, ".sh": Destination.SHELL, ".sql": Destination.SQL_TEXT}


def working_dir(scope: Scope) -> Path:
    """Known before the attempt, since templates name it."""
    return scope.get(SHARED) or Path(scope[HOST].run_folder, "work", scope["idempotency_key"])


def in_working_dir(task: Task, named_outputs: Collection[str] = (), **places: str) -> Task:
    """The same task, whose templates see `workingDir`, `outputFiles` and these other places in it."""

    def request(scope: Scope) -> Any:
        folder = working_dir(scope)
        files = {name: str(inside(folder, name, "outputFiles")) for name in named_outputs}
        paths = {variable: str(folder / name) for variable, name in places.items()}
        return task.request({**scope, "workingDir": str(folder), "outputFiles": files, **paths})

    return replace(task, request=request)


def inside(folder: Path, name: str, what: str) -> Path:
    if os.path.isabs(name) or ".." in name.split("/") or "\0" in name or not name.strip("./"):
        raise DataError(f"{what}: {name!r} is not a path inside the working directory.")
    return folder / name


def staged_files(spec: Spec, key: str = "inputFiles", code: Mapping[str, Destination] = {}) -> Expr:
    """Gives the argument of `WorkingDir.add`. `code` has the suffixes of further files that are programs."""
    renders = {"given": _input_files(spec, key, {**_CODE, **code})}
    chosen = spec.part("namespaceFiles").takes("enabled", "include", "exclude", "namespaces", "ifExists")
    if chosen.flag("enabled", "namespaceFiles" in spec):
        own = spec.flow.namespace
        renders["namespaces"] = chosen.setting("namespaces", lambda names: [namespace.own(n, own) for n in names])
        renders["include"] = chosen.setting("include", properties.texts, ["**"])
        renders["exclude"] = chosen.setting("exclude", properties.texts, [])
        chosen.parsed("ifExists", one_of("OVERWRITE"))
    return lowering.together(renders)


def _input_files(spec: Spec, key: str, code: Mapping[str, Destination]) -> Expr:
    if not isinstance(spec.get(key), dict):
        return spec.setting(key, properties.mapping, {})
    files, renders = spec.part(key), []
    for name, source in files.source.items():
        if str(source).startswith(namespace.SCHEME) and "{" not in source:
            content: Expr = partial(namespace.existing, written=source, what=key)
        else:  # a file that is a program is spliced as one
            into = None if LONE.fullmatch(str(source)) else code.get(os.path.splitext(name)[1])
            content = files.value(name, "", into or Destination.VALUE)
        renders.append((files.template(name, name).render, content))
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
        self._files: dict[Path, storage.Stored | Path | str] = {}

    @classmethod
    def for_keys(cls, scope: Scope, context: Context) -> "WorkingDir":
        """A folder of its own, also in a WorkingDirectory, which is kept after a failure."""
        return cls({key: value for key, value in scope.items() if key != SHARED}, context)

    async def add(self, files: Mapping[str, Any]) -> None:
        """What `staged_files` gave. A file is given as its content, a storage URI or a namespace file."""
        if "include" in files:
            names = await in_thread(self._context, namespace.matching, self._scope, files["include"], files["exclude"])
            self._files |= {self.path / name: self._scope[NAMESPACE_FILES] / name for name in names}
        for name, content in files["given"].items():
            self.write(name, storage.find(self._scope, content, "inputFiles") if storage.is_uri(content) else content)

    def write(self, name: str, content: Any) -> None:
        source = content if isinstance(content, storage.Stored | Path) else to_text(content)
        self._files[inside(self.path, name, "inputFiles")] = source

    def localise(self, code: str) -> str:
        """With the path of a copy for each URI of this run. Any other stays the text that it is."""

        def copy(found: re.Match[str]) -> str:
            try:
                stored = storage.find(self._scope, found[0], "")
            except DataError:
                return found[0]
            name = f"{OWN}/{short_id(found[0])}/" + re.sub(r"[^\w.-]", "_", stored.name, flags=re.ASCII)
            self._files[self.path / name] = stored
            # The code is quoted already, so a folder whose name would need more quoting is left out.
            return str(self.path / name) if re.fullmatch(r"[\w./ -]+", str(self.path)) else name

        return storage.IN_TEXT.sub(copy, code)

    @asynccontextmanager
    async def filled(self, *folders: str) -> AsyncIterator[None]:
        context, shared, started = self._context, SHARED in self._scope, time.time()
        if not shared:
            await context.shared(__name__, lambda: _temporary(self.path.parent, context))
        elif not self.path.is_dir():
            raise DataError("the folder of this WorkingDirectory is gone, with its earlier tasks' files. Start anew.")
        scratch = self.path / OWN if shared else self.path
        try:
            await in_thread(context, shutil.rmtree, scratch, True)  # what a cancelled attempt has left
            await in_thread(context, self._fill, folders)
            yield
        finally:
            await in_thread(context, shutil.rmtree, scratch, True)
            if shared:
                await in_thread(context, _sync_changed, self.path, started)
                await in_thread(context, self._scope[HOST].keep_changes, self.path)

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
        for folder in ("", *folders):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        for path, source in self._files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source, str):
                path.write_text(source, encoding="utf-8", newline="")
            elif isinstance(source, Path):
                shutil.copy(source, path)
            else:
                source.copy(path)


def _sync_changed(top: Path, since: float) -> None:
    """What a task has changed is on disk before the task is on record."""
    changed = [top.parent.parent, top.parent]
    for folder, _, names in os.walk(top):
        paths = (Path(folder), *(Path(folder, name) for name in names))
        changed += [path for path in paths if path.lstat().st_ctime >= since - 2]  # some file systems round to 2 s
    for path in changed:
        if not path.is_symlink() and (path.is_file() or path.is_dir()) and os.access(path, os.R_OK):
            sync(path)
