"""A file in a store or on the web, as a value, and the local copies that are made of such files.

A copy is made when the content is first needed, and belongs to the innermost item that is running. So the disk holds
only the files of the items in the window.
"""

import atexit
import datetime as dt
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import unquote

from fanfold.storage.store import Download, Entry, Missing, StorageError, is_web, without_credentials
from fanfold.storage.uris import locate, open_uri
from fanfold.values import File, files_in

if TYPE_CHECKING:
    from concurrent.futures import Future

FOLDER = "inode/directory"


def name_in(uri: str) -> str:
    return (unquote(without_credentials(uri)) if is_web(uri) else uri).rpartition("/")[2]


class RemoteFile(File):
    """`path` is its URI. Opening it, as any `os.PathLike` is opened, fetches it."""

    __slots__ = ("_copies", "version")
    ever_made: ClassVar = False  # until then, items need not be searched for one
    is_value: ClassVar = True

    def __init__(
        self,
        path: str,
        size: int,
        modified: dt.datetime,
        mime_type: str | None = None,
        root: str | None = None,
        version: str = "",
    ) -> None:
        super().__init__(path, size, modified, mime_type, root)
        self.version = version  # its ETag; empty if a change would not show
        self._copies: Copies | None = None
        RemoteFile.ever_made |= self.is_value

    @classmethod
    def of(cls, uri: str, entry: Entry, root: str | None = None) -> "RemoteFile":
        return cls(uri, entry.size, entry.modified, root=root, version=entry.etag)

    @classmethod
    def find(cls, uri: str) -> "RemoteFile":
        if not is_web(uri):
            bucket, key = locate(uri)
            return cls.of(uri, bucket.head(key))
        download = open_uri(uri)  # a signed URL is good for a GET only
        with closing(download.chunks):
            next(download.chunks, None)
        return cls.of(uri, download.entry)

    @property
    def name(self) -> str:
        return name_in(self.path)

    @property
    def local_path(self) -> str:
        """Where its copy will be. A task finds it among those `wanted`, and makes it with `fetch`."""
        copies = self._owner()
        (_current.get() or copies).wanted[path := copies.path_of(self)] = self
        return path

    def __fspath__(self) -> str:
        return self._owner().fetch(self)

    def start_fetching(self) -> "Future[str]":
        future: Future[str] = _threads().submit(self._owner().fetch, self)
        return future

    def exists(self) -> bool:
        with suppress(Missing):
            return self.mime_type == FOLDER or bool(self.find(self.path))
        return False

    def __repr__(self) -> str:
        return f"File({without_credentials(self.path)!r})"

    def __reduce__(self) -> Any:
        return RemoteFile, (self.path, self.size, self.modified, self.mime_type, self.root, self.version)

    def _owner(self) -> "Copies":
        return self._copies or _current.get() or _of_the_process(os.getpid())


class RemotePart(RemoteFile):
    """One whose records are the items. No step sees it, so it costs them nothing."""

    __slots__ = ()
    is_value: ClassVar = False


class Copies:
    """A folder of local copies. A copy's path depends on nothing but the folder and the file."""

    __slots__ = ("_fetching", "folder", "on_fetching", "removed", "wanted")

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.wanted: dict[str, RemoteFile] = {}  # named in a command, by where they will be
        self.on_fetching: Callable[[], None] | None = None  # called on the thread that is about to wait for a file
        self.removed = threading.Event()
        self._fetching: dict[str, threading.Lock] = {}

    def path_of(self, file: RemoteFile) -> str:
        import hashlib

        identity = hashlib.sha256(os.fsencode(f"{file.path}\0{file.version}")).hexdigest()[:16]
        name = file.name.replace("\0", "").encode()[-255:].decode(errors="ignore")
        return os.path.join(self.folder, identity, "file" if name in ("", ".", "..") else name)

    def fetch(self, file: RemoteFile) -> str:
        folder = os.path.dirname(path := self.path_of(file))
        with self._fetching.setdefault(path, threading.Lock()):
            if not os.path.isdir(folder):  # and not the file, which a command may have moved
                if self.on_fetching:
                    self.on_fetching()
                try:
                    self._fetch(file, Path(folder), os.path.basename(path))
                except OSError as error:
                    message = (
                        f"cannot keep a copy of {without_credentials(file.path)} in {self.folder}: {error.strerror}."
                    )
                    raise StorageError(message, retryable=True) from None
                finally:
                    if self.removed.is_set():  # its item was cancelled meanwhile
                        self.remove()
        return path

    def _fetch(self, file: RemoteFile, folder: Path, name: str) -> None:
        import tempfile

        os.makedirs(self.folder, 0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            if file.mime_type != FOLDER:
                save(open_uri(file.path, file.version), draft / name, self.removed)
            else:
                bucket, key = locate(file.path + "/")
                (draft / name).mkdir()
                for entry in bucket.list(key):
                    if isinstance(entry, Entry) and not entry.key.endswith("/"):
                        download = bucket.open(entry.key, etag=entry.etag)  # which refuses a key with `..`
                        (member := draft / name / entry.key.removeprefix(key)).parent.mkdir(parents=True, exist_ok=True)
                        save(download, member, self.removed)
            draft.rename(folder)

    def remove(self) -> None:
        self.removed.set()
        if os.path.exists(self.folder):
            import shutil

            shutil.rmtree(self.folder, ignore_errors=True)


_current: ContextVar[Copies | None] = ContextVar("copies", default=None)


@cache
def _of_the_process(pid: int) -> Copies:
    """For a file that is opened outside any item, such as one among a run's results."""
    import tempfile

    copies = Copies(tempfile.mkdtemp(prefix="fanfold-"))
    atexit.register(copies.remove)
    return copies


@contextmanager
def keeping_copies(folder: str, value: Any = None) -> Iterator[Copies]:
    """Copies go to `folder` until the block ends. Those of the files in `value` do so from inner blocks too."""
    copies = Copies(folder)
    own = [file for file in files_in(value) if isinstance(file, RemoteFile) and file._copies is None]
    for file in own:
        file._copies = copies
    token = _current.set(copies)
    try:
        yield copies
    finally:
        _current.reset(token)
        for file in own:
            file._copies = None
        copies.remove()


def wanted(command: object) -> dict[str, RemoteFile]:
    """The files whose `local_path` this item has put into the command, by that path.

    A name may have been escaped on the way, but not the digest that names its folder.
    """
    copies, text = _current.get(), str(command)
    named = copies.wanted.items() if copies else ()
    return {path: file for path, file in named if os.path.basename(os.path.dirname(path)) in text}


async def fetch(files: Iterable[Any]) -> None:
    """Makes the copies of the remote files among these, so that opening them does not block the event loop."""
    import asyncio

    for file in files:
        if isinstance(file, RemoteFile):
            await asyncio.wrap_future(file.start_fetching())


@cache
def _threads() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(64, "fanfold-fetch")


def save(download: Download, path: Path, cancelled: threading.Event) -> None:
    with closing(download.chunks), path.open("wb") as file:
        for chunk in download.chunks:
            if cancelled.is_set():
                raise InterruptedError(0, "it was cancelled")
            file.write(chunk)
    os.utime(path, (modified := download.entry.modified.timestamp(), modified))
