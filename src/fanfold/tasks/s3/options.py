"""The options of the `s3` task, and which of them go together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from fanfold.errors import require
from fanfold.tasks.base import Options

_NEEDS = {"list": (), "upload": ("key", "body"), **dict.fromkeys(("download", "delete", "copy", "move"), ("key",))}
_ONLY_FOR = {
    **dict.fromkeys(("prefix", "delimiter", "regexp", "limit"), ("list",)),
    "key": ("download", "upload", "delete", "copy", "move"),
    "version": ("download",),
    **dict.fromkeys(("body", "content_type", "metadata"), ("upload",)),
    **dict.fromkeys(("to_bucket", "to_key"), ("copy", "move")),
}


class S3Options(Options):
    bucket: str
    action: Literal["list", "download", "upload", "delete", "copy", "move"] = "list"
    prefix: str | None = None
    delimiter: str | None = None
    regexp: str | None = None
    limit: int | None = None
    key: str | None = None
    version: str | None = None
    body: Any = None
    content_type: str | None = None
    metadata: dict[str, Any] | None = None
    to_bucket: str | None = None
    to_key: str | None = None
    region: str | None = None
    endpoint: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    unsigned: bool = False


def check(options: Mapping[str, Any], folder: Path) -> None:
    require("obstore", "s3")
    if (bucket := options.get("bucket")) is not None and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise ValueError(f"{bucket!r} is not the name of a bucket. Give the name alone, without s3:// or a key.")
    for key in (options.get("key"), options.get("to_key")):
        # The driver would drop a slash at either end, and so act on another object.
        if key is not None and {"", ".", ".."} & set(key.split("/")):
            raise ValueError(f"the key {key!r} cannot be used: no part between its slashes may be empty, `.` or `..`.")
    if (endpoint := options.get("endpoint")) and not re.fullmatch(r"https?://[\w\[][\w.:\[\]/-]*", endpoint):
        raise ValueError("the endpoint must be a URL such as https://host:9000.")
    try:
        re.compile(options.get("regexp") or "")
    except re.error as error:
        raise ValueError(f"`regexp` is not a regular expression: {error}.") from None


def check_request(options: S3Options) -> None:
    check({name: getattr(options, name) for name in options.__struct_fields__}, Path())
    for name in _NEEDS[options.action]:
        if getattr(options, name) is None:
            raise ValueError(f"`action: {options.action}` needs `{name}`.")
    for name, actions in _ONLY_FOR.items():
        if getattr(options, name) is not None and options.action not in actions:
            raise ValueError(f"`{name}` needs `action` to be {' or '.join(actions)}, but it is {options.action}.")
