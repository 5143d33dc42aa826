"""A folder as a store. Several processes, or machines that share it, may write at once."""

import datetime as dt
import os
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import BinaryIO

from fanfold.storage.atomic_write import replacing
from fanfold.storage.store import (
    PART_BYTES,
    Conflict,
    Download,
    Entry,
    Missing,
    StorageError,
    Store,
    changed,
    check_key,
)


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self._root = root

    def uri(self, key: str) -> str:
        return str(self._root / key)

    def head(self, key: str) -> Entry:
        with self._file("read", key) as path:
            return _entry(key, path.stat())

    def open(self, key: str, *, etag: str | None = None, version: str | None = None) -> Download:
        with self._file("read", key) as path:
            file = path.open("rb")
        entry = _entry(key, os.fstat(file.fileno()))
        if etag not in (None, entry.etag):
            file.close()
            raise changed(self.uri(key))
        return Download(entry, {}, self._chunks(key, file))

    def _chunks(self, key: str, file: BinaryIO) -> Generator[bytes, None, None]:
        with self._file("read", key), file:
            while chunk := file.read(PART_BYTES):
                yield chunk

    def put(
        self,
        key: str,
        content: bytes | Path,
        *,
        attributes: Mapping[str, str] | None = None,
        cancelled: Event | None = None,
    ) -> Entry:
        with self._file("write", key) as path, replacing(path) as draft:
            return _write(key, draft, content)

    def put_if(self, key: str, content: bytes, etag: str | None) -> Entry:
        with self._file("write", key) as path, replacing(path, must_lock=True) as draft:
            if etag != (self.head(key).etag if path.exists() else None):
                raise Conflict(f"{path} was written by someone else.", 412)
            return _write(key, draft, content)

    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        rolled_up = None
        for entry in self._walk(prefix[: prefix.rfind("/") + 1], prefix):
            if not delimiter or (cut := entry.key.find(delimiter, len(prefix))) < 0:
                yield entry
            elif rolled_up != (rolled_up := entry.key[: cut + len(delimiter)]):
                yield rolled_up

    def _walk(self, folder: str, prefix: str) -> Iterator[Entry]:
        try:
            with os.scandir(self._root / folder) as members:
                keys = sorted(folder + member.name + "/" * member.is_dir() for member in members)
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            raise StorageError(f"cannot list {self.uri(folder)}: {error.strerror}.") from None
        for key in keys:
            if not key.startswith(prefix) or (key.endswith(".partial/") and key.startswith(folder + ".")):
                continue
            try:
                yield from self._walk(key, prefix) if key.endswith("/") else [self.head(key)]
            except Missing:  # deleted this very moment
                continue

    def delete(self, key: str) -> None:
        with self._file("delete", key) as path:
            path.unlink(missing_ok=True)

    @contextmanager
    def _file(self, action: str, key: str) -> Iterator[Path]:
        check_key(key)
        try:
            yield self._root / key
        except OSError as error:
            message = f"cannot {action} {self.uri(key)}: {error.strerror}."
            if isinstance(error, FileNotFoundError):
                raise Missing(message, 404) from None
            raise StorageError(message, 403 if isinstance(error, PermissionError) else None) from None


def _write(key: str, draft: Path, content: bytes | Path) -> Entry:
    import shutil

    if isinstance(content, Path):
        shutil.copyfile(content, draft)
    else:
        draft.write_bytes(content)
    # The system's own stamps are milliseconds apart, and an inode is soon used again.
    os.utime(draft, ns=(now := time.time_ns(), now))
    return _entry(key, draft.stat())


def _entry(key: str, found: os.stat_result) -> Entry:
    modified = dt.datetime.fromtimestamp(found.st_mtime, dt.UTC)
    return Entry(key, found.st_size, modified, f"{found.st_mtime_ns:x}-{found.st_size:x}")
