"""A cloud's bucket. obstore moves the bytes; the cloud's own library finds the credentials, and lists.

obstore lists only whole folders, and fails a whole listing at one key such as `a//b`.
"""

import datetime as dt
import re
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event
from typing import Any, ClassVar, TypeVar

from fanfold.errors import require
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

T = TypeVar("T")

RETRIES = 8  # with back-off, they ride out about half a minute of SlowDown or of a lost network
MOST_PARTS = 10_000
_CHUNK_BYTES = 1 << 20
# A large object may take any time, so it is silence that is limited.
_CLIENT = {"allow_http": True, "timeout": dt.timedelta(days=7), "read_timeout": dt.timedelta(minutes=1)}
_BACKOFF = {"init_backoff": dt.timedelta(milliseconds=100), "max_backoff": dt.timedelta(seconds=15), "base": 3}


class Bucket(Store):
    scheme: ClassVar[str]
    extra: ClassVar[str]
    _driver: Any

    def __init__(self, name: str, retries: int = RETRIES) -> None:
        if not re.fullmatch(r"[A-Za-z0-9$][\w.-]*", name, re.ASCII):
            raise StorageError(f"{name!r} is not the name of a bucket. Write {self.scheme}://BUCKET/KEY.")
        self.name = name
        self._obstore = require("obstore", self.extra)
        self._settings = {"client_options": _CLIENT, "retry_config": {"max_retries": retries, "backoff": _BACKOFF}}

    def uri(self, key: str) -> str:
        return f"{self.scheme}://{self.name}/{key}"

    def head(self, key: str) -> Entry:
        try:
            return self._entry(key, self._call("read", key, lambda: self._driver.head(key)))
        except StorageError as error:
            if error.retryable:
                raise
            return self.open(key).entry  # only the answer to a GET says why

    def open(self, key: str, *, etag: str | None = None, version: str | None = None) -> Download:
        options = {"version": version} if version else {}
        entry, reply = self._get(key, etag, options)
        return Download(entry, dict(reply.attributes), self._chunks(entry, reply, options))

    def _get(self, key: str, etag: str | None, options: dict[str, Any]) -> tuple[Entry, Any]:
        reply = self._call("read", key, lambda: self._driver.get(key, options=options))
        entry = self._entry(key, reply.meta)
        if etag and etag != entry.etag:
            raise changed(self.uri(key))
        return entry, reply

    def _chunks(self, entry: Entry, reply: Any, options: dict[str, Any]) -> Generator[bytes, None, None]:
        """A connection that breaks, as it does while a slow run leaves it idle, is made again where it stopped."""
        done = 0
        while True:
            start = done
            try:
                for chunk in reply.stream(_CHUNK_BYTES):
                    done += len(chunk)
                    yield chunk
                return
            except (self._obstore.exceptions.BaseError, OSError) as error:
                if done == start:
                    raise self._explained("read", entry.key, error) from None
            _, reply = self._get(entry.key, entry.etag, options | {"range": {"offset": done}})

    def put(
        self,
        key: str,
        content: bytes | Path,
        *,
        attributes: Mapping[str, str] | None = None,
        cancelled: Event | None = None,
    ) -> Entry:
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        part = max(PART_BYTES, size // MOST_PARTS + 1)

        def send() -> Any:
            body = (
                _parts(content, part, cancelled) if cancelled and isinstance(content, Path) and size > part else content
            )
            return self._driver.put(key, body, attributes=attributes, chunk_size=part, max_concurrency=6)

        return self._stored(key, size, self._call("write", key, send))

    def put_if(self, key: str, content: bytes, etag: str | None) -> Entry:
        mode = "create" if etag is None else self._update(etag)
        try:
            result = self._call("write", key, lambda: self._driver.put(key, content, mode=mode))
        except Missing as error:
            raise Conflict(str(error), 412) from None
        return self._stored(key, len(content), result)

    def delete(self, key: str) -> None:
        with suppress(Missing):
            self._call("delete", key, lambda: self._driver.delete(key))

    @abstractmethod
    def copy(self, key: str, to_bucket: str, to_key: str) -> None: ...

    def move(self, key: str, to_bucket: str, to_key: str) -> None:
        self.copy(key, to_bucket, to_key)
        self.delete(key)

    def check_writable(self, key: str) -> None:
        """Raises what `put` would, and changes nothing: access is checked before a condition, and this one fails."""
        with suppress(Conflict):
            self.put_if(key, b"", "1")

    def _update(self, etag: str) -> dict[str, Any]:
        return {"e_tag": f'"{etag}"'}

    def _entry(self, key: str, meta: Mapping[str, Any]) -> Entry:
        return Entry(key, meta["size"], meta["last_modified"], (meta["e_tag"] or "").strip('"'), meta["version"])

    def _stored(self, key: str, size: int, result: Mapping[str, Any]) -> Entry:
        return self._entry(key, {"size": size, "last_modified": dt.datetime.now(dt.UTC), **result})

    def _call(self, action: str, key: str, request: Callable[[], T]) -> T:
        check_key(key)
        try:
            return request()
        except (self._obstore.exceptions.BaseError, OSError) as error:
            raise self._explained(action, key, error) from None

    def _explained(self, action: str, key: str, error: Exception) -> StorageError:
        """obstore has the status, and what the server said, only in the text of its error."""
        text = str(error).partition("\n\nDebug source")[0]
        status = int(found[1]) if (found := re.search(r"status code: (\d{3})", text)) else None
        said = [found[1] for name in ("Code", "Message") if (found := re.search(f"<{name}>([^<\n]*)", text))]
        errors = self._obstore.exceptions
        if isinstance(error, errors.PreconditionError | errors.AlreadyExistsError) and not _names_bucket(said):
            status = 412
        elif isinstance(error, FileNotFoundError):
            status, said = 404, said or ["ContainerNotFound"] * ("container does not exist" in text)
        elif "redirect without LOCATION" in text:
            status = 301
        return self.refusal(action, key, status, said, re.sub(r"\?\S*", "", text.partition("\n")[0]))

    def refusal(
        self, action: str, key: str, status: int | None, said: Sequence[str], otherwise: str = ""
    ) -> StorageError:
        known = {401: "the credentials were refused", 403: "access is denied", 404: "there is no such object"}
        cause = ": ".join(filter(None, said)) or known.get(status or 0) or otherwise
        message = f"cannot {action} {self.uri(key)}: {cause.rstrip('.')}."
        if status == 404 and not _names_bucket(said):
            return Missing(message, status)
        return (Conflict if status == 412 else StorageError)(message, status, retryable=status is None)


def in_order(page: list[Entry | str]) -> list[Entry | str]:
    return sorted(page, key=lambda found: found if isinstance(found, str) else found.key)


def _names_bucket(said: Sequence[str]) -> bool:
    return not {"NoSuchBucket", "ContainerNotFound"}.isdisjoint(said)


def _parts(path: Path, size: int, cancelled: Event) -> Iterator[bytes]:
    with path.open("rb") as file:
        while part := file.read(size):
            if cancelled.is_set():
                raise InterruptedError("the upload was cancelled")
            yield part
