"""From a URI to its store. A cloud's libraries are imported when it is first named."""

import os
import re
import threading
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fanfold.errors import suggest
from fanfold.storage.store import Download, StorageError, Store, is_web

if TYPE_CHECKING:
    from fanfold.storage.bucket import Bucket

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)/?(.*)", re.DOTALL)
_BUCKETS = {"s3": ("s3", "S3Bucket"), "az": ("azure", "AzureContainer"), "gs": ("gcs", "GoogleBucket")}
_opening = threading.Lock()


def is_uri(place: object) -> bool:
    """Also of an unknown scheme, which is then refused and never taken for a folder."""
    return isinstance(place, str) and _URI.match(place) is not None


def split_uri(uri: str) -> tuple[str, str, str]:
    """Its scheme, its bucket and its key, which is taken as it is written: nothing is percent-encoded."""
    if is_web(uri):
        raise StorageError("a web address can only be read, as one file. Name a store: s3://, az:// or gs://.")
    found = _URI.match(uri)
    assert found
    scheme, name, key = found.groups()
    if scheme.lower() not in _BUCKETS:
        raise StorageError(f"unknown scheme {scheme}://. {suggest(scheme, [*_BUCKETS, 'http', 'https'], 'schemes')}")
    return scheme.lower(), name, key


def locate(uri: str) -> tuple["Bucket", str]:
    scheme, name, key = split_uri(uri)
    settings = tuple(pair for pair in os.environ.items() if pair[0].startswith(("AWS_", "AZURE_", "GOOGLE_")))
    with _opening:
        return _bucket(scheme, name, settings, os.getpid()), key


@lru_cache(maxsize=32)
def _bucket(scheme: str, name: str, settings: object, process: int) -> "Bucket":
    module, kind = _BUCKETS[scheme]
    bucket: Bucket = getattr(import_module(f"fanfold.storage.{module}"), kind)(name)
    return bucket


def open_store(place: str | Path) -> tuple[Store, str]:
    """A folder or a store's URI, and the start of the keys in it, which is empty or ends in `/`."""
    if not is_uri(place):
        from fanfold.storage.folder import FolderStore

        return FolderStore(Path(place).expanduser().absolute()), ""
    bucket, key = locate(str(place))
    return bucket, key and key.rstrip("/") + "/"


def open_uri(uri: str, etag: str | None = None) -> Download:
    if is_web(uri):
        from fanfold.storage.web import open_url

        return open_url(uri, etag)
    bucket, key = locate(uri)
    if not key or key.endswith("/"):
        raise StorageError(f"{uri} is a folder. For the files in it, use a glob: '{bucket.uri(key)}*'.")
    return bucket.open(key, etag=etag)
