"""The `files` task: listing, downloading, uploading, deleting, copying and moving, in a bucket or on a file server."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal, TypeVar

from fanfold.errors import DataError, Failure, require, suggest
from fanfold.storage import azure, gcs, remote_file, s3
from fanfold.storage.bucket import Bucket
from fanfold.storage.servers import SERVERS, FileServer, Login
from fanfold.storage.store import Missing, StorageError, check_key
from fanfold.tasks import objects
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.threads import Threads

T = TypeVar("T")
Place = Bucket | FileServer

_RETRIES = 2  # beyond these, waiting is left to the step's `retry` and to the run's back-off
_CONNECTIONS = 8  # to one file server. OpenSSH drops those beyond ten that are logging in
_CREDENTIALS: dict[str, tuple[str, ...]] = {
    "s3": (),
    "gs": ("service_account",),
    "az": azure.Access._fields,
    "sftp": Login._fields,
    **dict.fromkeys(("ftp", "ftps"), ("username", "password", "verify")),
}
_LIBRARIES = {  # a module of each scheme, and its extra
    "s3": ("botocore", "s3"),
    "gs": ("google.auth", "gcs"),
    "az": ("azure.storage.blob", "azure"),
    "sftp": ("paramiko", "sftp"),
    **dict.fromkeys(("ftp", "ftps"), ("ftputil", "ftp")),
}
_ONLY_FOR = {
    **dict.fromkeys(("regexp", "recursive", "limit"), ("list",)),
    **dict.fromkeys(("body", "content_type", "metadata"), ("upload",)),
    "to": ("copy", "move"),
    "overwrite": ("upload", "copy", "move"),
}


class FilesOptions(Options):
    uri: str
    action: Literal["list", "download", "upload", "delete", "copy", "move"] = "list"
    regexp: str | None = None
    recursive: bool | None = None
    limit: int | None = None
    body: Any = None
    content_type: str | None = None
    metadata: dict[str, Any] | None = None
    to: str | None = None
    overwrite: bool | None = None
    username: str | None = None
    password: str | None = None
    private_key: str | None = None
    passphrase: str | None = None
    verify: bool | None = None
    service_account: str | None = None
    connection_string: str | None = None
    endpoint: str | None = None
    account: str | None = None
    account_key: str | None = None
    sas_token: str | None = None


async def perform(
    options: FilesOptions, context: Context, matches: Callable[[str], object] | None = None
) -> dict[str, Any]:
    """`matches` chooses the keys of a listing, in place of `regexp`."""
    cancelled = Event()
    await remote_file.fetch([options.body])
    folder = context.new_folder() if options.action == "download" else Path()

    def act(place: Place, key: str) -> dict[str, Any]:
        if options.action == "list":
            wanted = matches or re.compile(options.regexp or "(?s).*").fullmatch
            entries = place.list(key, None if options.recursive else "/")
            found = objects.listing(entries, wanted, options.limit, cancelled)
            listed = [{"uri": place.uri(each["key"]), **each} for each in found["objects"]]
            return {"objects": listed, "folders": [place.uri(each) for each in found["folders"]]}
        if options.action == "download":
            return {"uri": options.uri, **objects.saved(place.open(key), folder, cancelled)}
        if options.action == "delete":
            if was_there := _exists(place, key):
                place.delete(key)
            return {"uri": options.uri, "deleted": was_there}
        if options.action == "upload":
            _may_replace(place, key, options)
            attributes = objects.attributes(options.metadata, options.content_type)
            entry = place.put(key, objects.content(options.body), attributes=attributes, cancelled=cancelled)
            return {"uri": options.uri, **objects.described(entry)}
        return _copy(place, key, options)

    try:
        return await at_place(options, context, act)
    finally:
        cancelled.set()


async def at_place(options: FilesOptions, context: Context, act: Callable[[Any, str], T]) -> T:
    """Calls `act` on a thread, with the bucket or the server of the URI, and the key in it."""

    def on_server() -> T:
        login = Login(**{option: value for option, value in given if value is not None})
        with closing(SERVERS[scheme](scheme, name, login)) as server:
            return act(server, key)

    try:
        _check_request(options)
        scheme, name, key = _parts(options.uri)
        given = tuple((option, getattr(options, option)) for option in _CREDENTIALS[scheme])
        if scheme in SERVERS:
            threads = await context.shared((scheme, name), partial(Threads, _CONNECTIONS))
            return await threads.submit(on_server)
        threads, bucket = await context.shared((scheme, name, given), partial(_opened, scheme, name, dict(given)))
        return await threads.submit(act, bucket, key)
    except ValueError as error:
        raise DataError(str(error), kind="storage") from None
    except OSError as error:
        raise Failure(f"cannot {options.action} {options.uri}: {error.strerror}.", kind="storage") from None


@asynccontextmanager
async def _opened(scheme: str, name: str, given: dict[str, Any]) -> AsyncIterator[tuple[Threads, Bucket]]:
    def bucket() -> Bucket:
        if scheme == "gs":
            return gcs.GoogleBucket(name, given["service_account"], _RETRIES)
        if scheme == "az":
            return azure.AzureContainer(name, azure.Access(**given), _RETRIES)
        return s3.S3Bucket(name, retries=_RETRIES)

    async with Threads() as threads:
        yield threads, await threads.submit(bucket)


def _exists(place: Place, key: str) -> bool:
    try:
        return bool(place.head(key))
    except Missing:
        return False


def _may_replace(place: Place, key: str, options: FilesOptions) -> None:
    if options.overwrite is False and _exists(place, key):
        raise StorageError(f"{place.uri(key)} exists already, and `overwrite` is false.")


def _copy(place: Place, key: str, options: FilesOptions) -> dict[str, Any]:
    to = str(options.to) + key.rpartition("/")[2] * str(options.to).endswith("/")
    scheme, name, to_key = _parts(to)
    check_key(to_key)
    if scheme != place.scheme or (name != place.name and (scheme in SERVERS or options.overwrite is False)):
        raise ValueError("`to` is in another place than `uri`. Download the file, and upload it there.")
    # On a server the same file has two names: one from the root, and one from the login's folder.
    if name == place.name and (
        to_key == key or (scheme in SERVERS and key.startswith("~/") != to_key.startswith("~/"))
    ):
        raise ValueError("`to` must differ from `uri`, and on a server both or neither must start with ~/.")
    _may_replace(place, to_key, options)
    if options.action == "move":
        place.move(key, name, to_key)
    elif isinstance(place, Bucket):
        place.copy(key, name, to_key)
    else:
        raise ValueError("a file server cannot copy. Download the file, and upload it again.")
    return {"uri": to, "key": to_key}


def _parts(uri: str) -> tuple[str, str, str]:
    scheme, found, rest = uri.partition("://")
    if not found or scheme not in _CREDENTIALS:
        raise ValueError(f"write a URI such as sftp://HOST/PATH. {suggest(scheme[:20], _CREDENTIALS, 'schemes')}")
    name, _, key = rest.partition("/")
    if "@" in name:
        raise ValueError("a URI holds no user or password here. Give `username` and `password`.")
    if scheme not in SERVERS and not re.fullmatch(r"[A-Za-z0-9$][\w.-]*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of a bucket. Write {scheme}://BUCKET/KEY.")
    return scheme, name, key


def require_library(scheme: str) -> None:
    require(*_LIBRARIES[scheme])


def _check(options: Mapping[str, Any], folder: Path) -> None:
    if (uri := options.get("uri")) is not None:
        own = _CREDENTIALS[scheme := _parts(uri)[0]]
        require_library(scheme)
        for name in (name for names in _CREDENTIALS.values() for name in names if name not in own):
            if options.get(name) is not None:
                raise ValueError(f"`{name}` does not apply to {scheme}://.")
    try:
        re.compile(options.get("regexp") or "")
    except re.error as error:
        raise ValueError(f"`regexp` is not a regular expression: {error}.") from None


def _check_request(options: FilesOptions) -> None:
    _check({name: getattr(options, name) for name in options.__struct_fields__}, Path())
    for name, actions in _ONLY_FOR.items():
        if getattr(options, name) is not None and options.action not in actions:
            raise ValueError(f"`{name}` needs `action` to be {' or '.join(actions)}, but it is {options.action}.")
        if getattr(options, name) is None and options.action in actions and name in ("body", "to"):
            raise ValueError(f"`action: {options.action}` needs `{name}`.")


TASK = TaskType(
    options=FilesOptions,
    perform=perform,
    short="uri",
    destinations=dict.fromkeys(("uri", "to", "regexp"), "text"),
    check=_check,
)
