"""What a store is: objects under keys, each written whole or not at all. Methods block, and any thread may call."""

import datetime as dt
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from threading import Event
from typing import NamedTuple

from fanfold.errors import Failure

PART_BYTES = 8 << 20


class StorageError(Failure):
    def __init__(self, message: str, status: int | None = None, *, retryable: bool = False) -> None:
        """Only a lost connection, which has no status, needs `retryable` said."""
        passes = retryable or status in (408, 429) or (status or 0) >= 500
        super().__init__(message, kind="storage", status=status, retryable=passes)
        if status in (429, 503):  # S3 says SlowDown, and Azure ServerBusy
            self.trouble = "throttled"
        elif status in (401, 403):
            self.trouble = "denied"


class Missing(StorageError):
    """There is no such object, in a bucket that exists."""


class Conflict(StorageError):
    """The object is not in the state that the request depended on."""


class Entry(NamedTuple):
    key: str
    size: int
    modified: dt.datetime
    etag: str  # differs whenever the content does
    version: str | None = None  # in a bucket that keeps old ones


class Download(NamedTuple):
    entry: Entry
    attributes: Mapping[str, str]  # standard headers, with capitals, and the owner's metadata
    chunks: Generator[bytes, None, None]


def is_web(place: str) -> bool:
    return place[:8].lower().startswith(("http://", "https://"))


def without_credentials(uri: str) -> str:
    """Without a web address's password and query, which is where a signature is."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", uri) if is_web(uri) else uri


def changed(uri: str) -> Conflict:
    return Conflict(
        f"{without_credentials(uri)} has changed under this run. Once nothing writes to it, start a new run.", 412
    )


def check_key(key: str) -> None:
    # obstore would drop a slash at either end, and so act on another object.
    if not {"", ".", ".."}.isdisjoint(key.split("/")) or any(char < " " or char == "\x7f" for char in key):
        raise StorageError(
            f"the key {key!r} cannot be used: it holds a control character, or a part between its slashes that is "
            "empty, `.` or `..`. Copy the object to another key."
        )


class Store(ABC):
    @abstractmethod
    def uri(self, key: str) -> str: ...

    @abstractmethod
    def head(self, key: str) -> Entry: ...

    @abstractmethod
    def open(self, key: str, *, etag: str | None = None, version: str | None = None) -> Download:
        """Raises Conflict unless the object has this `etag`."""

    @abstractmethod
    def put(
        self,
        key: str,
        content: bytes | Path,
        *,
        attributes: Mapping[str, str] | None = None,
        cancelled: Event | None = None,
    ) -> Entry: ...

    @abstractmethod
    def put_if(self, key: str, content: bytes, etag: str | None) -> Entry:
        """Only if the object has this `etag`, or with None, if there is none. Otherwise it raises Conflict.

        A request whose answer was lost is sent again, and may then conflict with itself: `get` shows who won.
        """

    @abstractmethod
    def list(self, prefix: str = "", delimiter: str | None = None) -> Iterator[Entry | str]:
        """All whose keys start with `prefix`, in order of key, a page at a time.

        Keys that hold `delimiter` after the prefix are rolled up into their text as far as that.
        """

    @abstractmethod
    def delete(self, key: str) -> None:
        """One that is not there is no error."""

    def get(self, key: str) -> tuple[bytes, Entry]:
        download = self.open(key)
        return b"".join(download.chunks), download.entry
