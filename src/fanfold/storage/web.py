"""A file on the web. obstore's client needs a Content-Length, which an export or a compressed reply lacks."""

import datetime as dt
import http.client
import time
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Generator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from fanfold.storage.store import Download, Entry, Missing, StorageError, changed, without_credentials
from fanfold.tls import system_trust

_WAITS_SECONDS = (0.2, 0.6, 2)
_LONGEST_WAIT_SECONDS = 60
_ALREADY_A_URL = "%/:=&?~+!$,;'@()*[]"


def open_url(url: str, etag: str | None = None) -> Download:
    """The entry's `etag` is empty if the server tells nothing by which a change would show."""
    reply = _answer(url)
    headers, modified = reply.headers, dt.datetime.now(dt.UTC)
    with suppress(ValueError):
        modified = parsedate_to_datetime(headers["Last-Modified"]).astimezone(dt.UTC)
    size = reply.length or 0
    version = headers["ETag"] or (f"{headers['Last-Modified']} {size}" if headers["Last-Modified"] else "")
    if etag and etag != version.strip('"'):
        reply.close()
        raise changed(url)
    attributes = {"Content-Type": headers.get_content_type()} if headers["Content-Type"] else {}
    return Download(Entry(url, size, modified, version.strip('"')), attributes, _chunks(url, reply))


def _answer(url: str) -> Any:
    for wait in _WAITS_SECONDS:
        try:
            return _request(url)
        except StorageError as error:
            if not error.retryable or (error.retry_after or 0) > _LONGEST_WAIT_SECONDS:
                raise
            time.sleep(error.retry_after or wait)
    return _request(url)


def _request(url: str) -> Any:
    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="")
        bare = bare._replace(path=quote(bare.path, _ALREADY_A_URL), query=quote(bare.query, _ALREADY_A_URL))
        request = urllib.request.Request(bare.geturl(), headers={"User-Agent": "fanfold"})
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            request.add_unredirected_header("Authorization", "Basic " + b64encode(login.encode()).decode())
        opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=system_trust()))
        return opener.open(request, timeout=60)
    except urllib.error.HTTPError as reply:
        with reply:
            kind = Missing if reply.code in (404, 410) else StorageError
            error = kind(
                f"cannot read {without_credentials(url)}: the server says {reply.code} {reply.reason}.", reply.code
            )
            error.retry_after = int(wait) if (wait := reply.headers.get("Retry-After", "")).isdecimal() else None
        raise error from None
    except (ValueError, http.client.InvalidURL):
        raise StorageError("the URL is not valid. Write it as https://HOST/PATH.") from None
    except (OSError, http.client.HTTPException) as error:
        raise _broken(url, getattr(error, "reason", error)) from None


def _chunks(url: str, reply: Any) -> Generator[bytes, None, None]:
    with reply:
        try:
            while chunk := reply.read1(1 << 20):
                yield chunk
        except (OSError, http.client.HTTPException) as error:
            raise _broken(url, error) from None
        if reply.length:  # what is still to come
            raise _broken(url, f"the reply ended {reply.length} bytes early")


def _broken(url: str, cause: object) -> StorageError:
    return StorageError(
        f"cannot read {without_credentials(url)}: {getattr(cause, 'strerror', None) or cause}.", retryable=True
    )
