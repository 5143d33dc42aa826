"""The files or folders that a pattern matches, here or in a store, in order of name."""

import datetime as dt
import fnmatch
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fanfold.storage.remote_file import FOLDER, RemoteFile, RemotePart
from fanfold.storage.store import Entry, StorageError, is_web
from fanfold.storage.uris import is_uri, locate
from fanfold.values import File

_WILDCARD = re.compile(r"[*?[]")
_NO_TIME = dt.datetime.fromtimestamp(0, dt.UTC)  # a store's folders have none

Matcher = Callable[[str], Any] | None  # of one name; None stands for `**`


def is_glob(text: str) -> bool:
    """In a web address, `?` starts the query."""
    return not is_web(text) and ("*" in text or "?" in text)


def matches(pattern: str, folder: Path, *, as_parts: bool = False) -> Iterator[File]:
    """A pattern that ends in `/` gives folders. As in a shell, no wildcard matches the dot that starts a name."""
    return _remote(pattern, RemotePart if as_parts else RemoteFile) if is_uri(pattern) else _local(pattern, folder)


def _fixed(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def _local(pattern: str, folder: Path) -> Iterator[File]:
    """Only the names are held in memory."""
    import glob

    base, pattern = os.path.abspath(folder), os.path.expanduser(pattern)
    root = os.path.normpath(os.path.join(base, os.path.dirname(_fixed(pattern.rstrip("/")))))
    is_wanted, kind = (stat.S_ISDIR, FOLDER) if pattern.endswith("/") else (stat.S_ISREG, None)
    names = glob.iglob(pattern, root_dir=base, recursive=True)
    for path in sorted(
        {os.path.normpath(name if name.startswith("/") else f"{base}/{name}") for name in names} - {root}
    ):
        try:
            found = os.stat(path)
        except FileNotFoundError:  # a broken link, or removed this very moment
            continue
        except OSError as error:
            raise StorageError(f"{path}: cannot be read: {error.strerror}.") from None
        if is_wanted(found.st_mode):
            yield File(path, found.st_size, dt.datetime.fromtimestamp(found.st_mtime, dt.UTC), kind, root)


def _remote(pattern: str, kind: type[RemoteFile]) -> Iterator[File]:
    bucket, written = locate(pattern)
    wants_folders, written = written.endswith("/"), written.rstrip("/")
    prefix = _fixed(written)
    above = prefix[: prefix.rfind("/") + 1]
    matchers, root = list(map(_matcher, written.removeprefix(above).split("/"))), bucket.uri(above).rstrip("/")
    listing = bucket.list(prefix, "/" if len(matchers) == 1 and matchers[0] else None)
    if wants_folders:
        for key in _folders(listing, above):
            if _fits(key.removeprefix(above).split("/"), matchers):
                yield RemoteFile(bucket.uri(key), 0, _NO_TIME, FOLDER, root)
        return
    for entry in listing:
        if isinstance(entry, str) or entry.key.endswith("/"):  # a folder, or the empty object that marks one
            continue
        if _fits(entry.key.removeprefix(above).split("/"), matchers):
            yield kind.of(bucket.uri(entry.key), entry, root)


def _folders(listing: Iterator[Entry | str], above: str) -> Iterator[str]:
    """Each one that the keys imply. Keys come in order, so those of a folder come together."""
    last = above
    for found in listing:
        key = found if isinstance(found, str) else found.key
        for slash in re.compile("/").finditer(key, len(above)):
            if not last.startswith(key[: slash.end()]):
                yield key[: slash.start()]
        last = key


def _matcher(part: str) -> Matcher:
    if part == "**":
        return None
    return re.compile(("" if part.startswith(".") else r"(?!\.)") + fnmatch.translate(part)).match


def _fits(names: Sequence[str], matchers: Sequence[Matcher]) -> bool:
    for place, matcher in enumerate(matchers):
        if matcher is None:
            for end in range(place, len(names) + 1):
                if _fits(names[end:], matchers[place + 1 :]):
                    return True
                if end < len(names) and names[end].startswith("."):
                    break
            return False
        if place >= len(names) or not matcher(names[place]):
            return False
    return len(names) == len(matchers)
