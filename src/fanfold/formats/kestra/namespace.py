"""Namespace files: those in the flow's folder, or where --namespace-files or --namespaces says."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from fanfold.errors import DataError
from fanfold.formats.kestra import storage
from fanfold.formats.kestra.context import NAMESPACE_FILES, NAMESPACES, short_id
from fanfold.storage.atomic_write import replacing
from fanfold.templates import HOST
from fanfold.values import Scope

SCHEME = "nsfile:"
_GLOB = {"**": ".*", "*": "[^/]*", "?": "[^/]", "[": "[", "[!": "[^", "]": "]"}


def beside(folder: Path, written: object) -> Path:
    return folder / str(written).removeprefix(SCHEME).lstrip("/")


def missing(written: object, folder: Path) -> str:
    return f"there is no file {str(written)!r} in {folder}. If it lies elsewhere, use --namespace-files."


def existing(scope: Scope, written: object, what: str, namespace: str | None = None) -> Path:
    scope[HOST].observed()
    folder = (
        scope[NAMESPACE_FILES] if namespace in (None, scope["flow"]["namespace"]) else scope[NAMESPACES] / namespace
    )
    if not (file := beside(folder, written)).is_file():
        raise DataError(f"{what}: {missing(written, folder)}")
    return file


def uri_of(scope: Scope, file: Path) -> str:
    """That of a copy in the run's storage, which is made once for each version of the file."""
    about = file.stat()
    copy = scope[HOST].run_folder / "files" / short_id(f"{file} {about.st_size} {about.st_mtime_ns}") / file.name
    if not copy.exists():
        with replacing(copy) as draft:
            shutil.copyfile(file, draft)
        scope[HOST].keep_files(copy.parent)
    return storage.uri_of(scope, copy)


def pattern(glob: str) -> re.Pattern[str]:
    """A Java glob, for a path that starts with a slash. One that does not start with one matches in any folder."""
    if glob.startswith("regex:"):
        return re.compile(glob.removeprefix("regex:"))

    def translate(found: re.Match[str]) -> str:
        if (part := found[0]).startswith("{") and len(part) > 1:
            return f"(?:{'|'.join(map(translated, part[1:-1].split(',')))})"
        return _GLOB.get(part) or (part if part == "-" else re.escape(part))

    def translated(text: str) -> str:
        return re.sub(r"\*\*|\[!|\{[^{}]*\}|.", translate, text)

    return re.compile(translated(re.sub(r"^(?!/|\*\*)", "**/", glob.removeprefix("glob:"))))


def matching(scope: Scope, include: Iterable[str], exclude: Iterable[str] = ()) -> list[str]:
    """Relative paths. Hidden files, which may hold keys or a whole repository, count only if `include` has a dot."""
    try:
        wanted, unwanted = ([pattern(glob) for glob in globs] for globs in (include, exclude))
    except re.error as error:
        raise DataError(f"a pattern for namespace files is not valid: {error}.") from None
    named = [each for glob, each in zip(include, wanted, strict=True) if re.search(r"(^|/)\.\w", glob)]
    root, home, found = scope[NAMESPACE_FILES], scope[HOST].run_folder.parent.parent.resolve(), []
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if (named or name[0] != ".") and Path(folder, name).resolve() != home]
        for path in (f"/{Path(folder, name).relative_to(root)}" for name in names):
            if any(each.fullmatch(path) for each in (named if "/." in path else wanted)):
                found += [] if any(each.fullmatch(path) for each in unwanted) else [path[1:]]
    return sorted(found)


def own(name: object, namespace: str) -> str:
    if name != namespace:
        raise ValueError(f"only the files of the flow's own namespace, {namespace}, are known here.")
    return namespace
