"""Reading and writing a file, wherever it is. A place is a path, a URI or a file value."""

import io
import os
import stat
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from fanfold.storage import atomic_write
from fanfold.storage.remote_file import FOLDER, RemoteFile, RemotePart, name_in
from fanfold.storage.store import PART_BYTES, Download, Entry, Missing, changed, is_web
from fanfold.storage.uris import is_uri, locate, open_store, open_uri
from fanfold.values import File

if TYPE_CHECKING:
    from concurrent.futures import Future

Place = str | os.PathLike[str]

_BLOCK_BYTES = 1 << 16
_AHEAD = 6


def uri_of(place: Place) -> str | None:
    """None if it is local."""
    return place.path if isinstance(place, RemoteFile) else str(place) if is_uri(place) else None


def resolve(place: Place, folder: Path) -> str:
    """The URI, or the path from `folder`."""
    return uri_of(place) or str(folder / os.path.expanduser(place))


def find_file(place: Place) -> File:
    """Raises OSError if a local one is missing, and StorageError if a remote one is."""
    return RemoteFile.find(uri) if (uri := uri_of(place)) else File.at(place)


def content_identity(file: File) -> Any:
    """A value that differs whenever the content may. Of a folder it takes a listing."""
    if file.mime_type == FOLDER:
        store, prefix = open_store(file.path)
        return [[entry.key, entry.etag] for entry in store.list(prefix) if isinstance(entry, Entry)]
    return [file.path, file.version] if isinstance(file, RemoteFile) and file.version else file


class OpenFile(NamedTuple):
    stream: io.BufferedReader  # of a remote file or a pipe, it cannot seek
    name: str  # whose suffix may tell its format
    path: Path | None  # if it is a file on disk
    size: int | None  # None for a pipe, and 0 if it is not known
    media_type: str | None = None  # as a web server gave it
    check_unchanged: Callable[[], None] = lambda: None  # cheap enough for every chunk


def open_file(place: Place | int) -> AbstractContextManager[OpenFile]:
    """Also a file descriptor, which stays open. If the file has changed by the end of the block, that raises."""
    if isinstance(place, int) or not (uri := uri_of(place)):
        return _open_local(place if isinstance(place, int) else Path(place))
    if isinstance(place, _Prefetched):
        return _open_remote(uri, place.download.result())
    return _open_remote(uri, open_uri(uri, place.version if isinstance(place, RemoteFile) else None))


@contextmanager
def _open_local(place: Path | int) -> Iterator[OpenFile]:
    path = place if isinstance(place, Path) else None
    with open(place, "rb", _BLOCK_BYTES, closefd=bool(path)) as file:
        stream, name, before = cast(io.BufferedReader, file), path.name if path else "", os.fstat(file.fileno())
        if not stat.S_ISREG(before.st_mode):
            yield OpenFile(stream, name, None, None)
            return

        def check_unchanged() -> None:
            """One that is renamed or replaced meanwhile is still read as it was."""
            now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
                raise changed(str(path or "the input"))

        yield OpenFile(stream, name, path, before.st_size, check_unchanged=check_unchanged)
        check_unchanged()
        if path and path.exists() and not os.path.samestat(path.stat(), before):  # a library may open it by name
            raise changed(str(path))


@contextmanager
def _open_remote(uri: str, download: Download) -> Iterator[OpenFile]:
    entry, media_type = download.entry, download.attributes.get("Content-Type") if is_web(uri) else None
    with io.BufferedReader(_Stream(download), _BLOCK_BYTES) as stream:
        yield OpenFile(cast(io.BufferedReader, stream), name_in(uri), None, entry.size, media_type)
    if entry.size > PART_BYTES and not is_web(uri):  # a smaller one arrives in one piece
        bucket, key = locate(uri)
        try:
            if bucket.head(key).etag != entry.etag:
                raise changed(uri)
        except Missing:
            raise changed(uri) from None


class _Prefetched(RemotePart):
    __slots__ = ("download",)
    download: "Future[Download]"


def prefetching(files: Iterable[File]) -> Generator[File, None, None]:
    """The same files, for `open_file`. Small remote ones are read ahead, since most of their time is waiting."""
    from concurrent.futures import ThreadPoolExecutor

    ahead: deque[File] = deque()
    threads = ThreadPoolExecutor(_AHEAD, "fanfold-prefetch")
    try:
        for file in files:
            if isinstance(file, RemoteFile) and file.size <= PART_BYTES:
                file = _Prefetched(file.path, file.size, file.modified, file.mime_type, file.root, file.version)
                file.download = threads.submit(_read_whole, file.path, file.version)
            ahead.append(file)
            if len(ahead) == _AHEAD:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _read_whole(uri: str, etag: str) -> Download:
    download = open_uri(uri, etag)
    return download._replace(chunks=(chunk for chunk in list(download.chunks)))


class _Stream(io.RawIOBase):
    def __init__(self, download: Download) -> None:
        self._chunks = download.chunks
        self._rest = memoryview(b"")
        self._position = 0

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills it unless the end comes first, so that a peek sees enough."""
        filled = 0
        while filled < len(buffer):
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[: len(buffer) - filled], self._rest[len(buffer) - filled :]
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        self._position += filled
        return filled

    def close(self) -> None:
        self._chunks.close()
        super().close()


@contextmanager
def replacing(place: Place) -> Iterator[Path]:
    """A local draft that takes the file's place once it is whole."""
    if not (uri := uri_of(place)):
        with atomic_write.replacing(Path(os.path.realpath(place))) as draft:
            yield draft
        return
    import tempfile

    bucket, key = locate(uri)
    with tempfile.TemporaryDirectory(prefix="fanfold-") as scratch:
        yield (draft := Path(scratch, "draft"))
        bucket.put(key, draft)
