"""A list of file names, as `find` writes it. A name is bytes, and need not be text in any encoding."""

import datetime as dt
import os
from collections.abc import Iterator

from fanfold.sources.opened import Opened
from fanfold.sources.source import Layout, Reading, chunked
from fanfold.values import File


def read(file: Opened) -> Reading:
    separator = file.options.separator or "\n"
    yield Layout("paths", separator=separator, suffix=".txt")
    count = file.options.skip_rows or 0
    for names in file.pieces(separator):
        yield from chunked(_files(file, names, count + 1))
        count += len(names)


def _files(file: Opened, names: list[str], first: int) -> Iterator[File]:
    folder = os.path.abspath(file.options.folder or ".")
    for line, name in enumerate(names, first):
        path = os.path.join(folder, name)
        if not file.options.separator and name.endswith("\r") and not os.path.lexists(path):  # a list from Windows
            name, path = name[:-1], path[:-1]
        if not name:
            continue
        try:
            found = os.stat(path) if os.path.exists(path) else os.lstat(path)  # a broken link is a file too
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise file.error(
                f"{name[:200]!r}: {cause}. Remove it, or set {file.option('format', 'lines')} for text.", line
            ) from None
        # `link/..` is not the link's folder, so only the file system can shorten it.
        head, tail = os.path.split(path)
        path = os.path.normpath(os.path.join(os.path.realpath(head), tail) if ".." in name.split("/") else path)
        root = folder if path.startswith(os.path.join(folder, "")) else "/"  # so that `relative` mirrors a tree
        yield File(path, found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC), root=root)
