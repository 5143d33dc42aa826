"""From a step's options to the request that they mean."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urljoin

import msgspec

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Options
from fanfold.tasks.http.auth import Auth
from fanfold.tasks.http.failures import origin_of
from fanfold.tasks.limits import excerpt, too_large
from fanfold.values import MAX_VALUE_BYTES, File, LazyList, to_json, to_text

_NEEDS_QUOTING = re.compile(r"[^\w\-.~:/?#\[\]@!$&'()*+,;=%]+", re.ASCII)
_USERINFO = re.compile(r"\A(\s*\w+://)([^/?#]*@)")
_HOST = re.compile(r"\w+://(?:[^/?#]*@)?([^/?#:]*)")
# Any other header may be a credential (X-Api-Key), so only these follow a redirect to another origin.
_HARMLESS_HEADERS = ("accept", "accept-encoding", "accept-language", "content-type", "range", "user-agent")

Fields = list[tuple[str, Any]]


class HttpOptions(Options):
    url: str
    method: str | None = None
    headers: dict[str, Any] = {}  # noqa: RUF012
    query: dict[str, Any] = {}  # noqa: RUF012
    json: Any = msgspec.UNSET
    body: Any = None
    form: dict[str, Any] | None = None
    multipart: bool = False  # even if the form holds no file
    follow_redirects: bool | None = None  # by default, all but those that would drop the body
    verify: bool = True
    ok_status: list[int] = []  # noqa: RUF012
    allow_failure: bool = False
    download: bool = False
    auth: Auth | None = None


class Request(NamedTuple):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes | File | Fields | None  # fields are sent as multipart

    def __str__(self) -> str:
        return f"{self.method} {excerpt(without_userinfo(self.url))}"

    def redirected(self, status: int, location: str, *, may_drop_body: bool) -> "Request":
        method, url, headers, body = self
        target = _encoded(urljoin(url, location))
        if (status == 303 and method != "HEAD") or (status in (301, 302) and method == "POST"):
            if body and status != 303 and not may_drop_body:  # as from http to https: nothing would be delivered
                raise Failure(
                    f"{self} is redirected ({status}) to {excerpt(target)}, where its body would not be sent. "
                    "Use that URL, or set `follow_redirects: true` to go on with a GET.",
                    kind="redirect",
                    retryable=False,
                )
            method, body = "GET", None
            headers = {name: value for name, value in headers.items() if not name.lower().startswith("content-")}
        if origin_of(target) != origin_of(url):
            headers = _harmless(headers)
        return Request(method, target, headers, body)


def prepare(options: HttpOptions) -> Request:
    try:
        url = _encoded(options.url)
        if query := options.query and _urlencoded(_fields(options.query)):
            url = url.partition("#")[0]
            url += ("&" if "?" in url else "?") + query
        body, content_type = _body(options)
    except ValueError as error:
        raise DataError(f"the request is not valid: {error}", kind="request") from None
    if isinstance(body, bytes) and len(body) > MAX_VALUE_BYTES:
        raise too_large("the request body", "Send it as a file.")
    headers = {name: to_text(value) for name, value in options.headers.items() if value is not None}
    if content_type and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = content_type
    return Request((options.method or ("GET" if body is None else "POST")).upper(), url, headers, body)


def at_url(options: HttpOptions, url: str, *, base: str) -> HttpOptions:
    """The same request to a URL that the reply from `base` has named. Credentials stay with their origin."""
    try:
        url = urljoin(base, url)
        foreign = origin_of(_encoded(url)) != origin_of(_encoded(options.url))
    except ValueError as error:
        raise DataError(f"the next URL is not valid: {error}", kind="request") from None
    if foreign:
        options = msgspec.structs.replace(options, headers=_harmless(options.headers), auth=None)
    elif (userinfo := _USERINFO.search(options.url)) and not _USERINFO.search(url):
        url = url.replace("//", "//" + userinfo[2], 1)
    return msgspec.structs.replace(options, url=url, query={})


def without_userinfo(url: str) -> str:
    return _USERINFO.sub(r"\1", url)


def _harmless(headers: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in headers.items() if name.lower() in _HARMLESS_HEADERS}


def check(options: Mapping[str, Any], folder: Path) -> None:
    _refuse_two_bodies(*(name in options for name in ("json", "body", "form")))
    if isinstance(url := options.get("url"), str):
        _encoded(url)


def _refuse_two_bodies(*given: bool) -> None:
    if sum(given) > 1:
        raise ValueError("give only one of `json`, `body` and `form`.")


def _body(options: HttpOptions) -> tuple[bytes | File | Fields | None, str | None]:
    body = options.body
    _refuse_two_bodies(options.json is not msgspec.UNSET, body is not None, options.form is not None)
    if options.json is not msgspec.UNSET:
        return to_json(options.json), "application/json"
    if options.form is not None:
        fields = _fields(options.form)
        if options.multipart or any(isinstance(value, (File, bytes)) for _, value in fields):
            return fields, None
        return _urlencoded(fields).encode(), "application/x-www-form-urlencoded"
    if body is None or isinstance(body, (bytes, File)):
        return body, None
    data = to_text(body).encode()
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return data, "text/plain; charset=utf-8"
    return data, "application/json"


def _fields(values: dict[str, Any]) -> Fields:
    """A list repeats its name, and null leaves it out."""
    return [
        (name, member if isinstance(member, (File, bytes)) else to_text(member))
        for name, value in values.items()
        for member in (value if isinstance(value, (list, LazyList)) else [value])
        if member is not None
    ]


def _urlencoded(fields: Fields) -> str:
    return urlencode(fields, quote_via=quote)


def _encoded(url: str) -> str:
    """The URL with only those characters encoded that cannot be sent as they are."""
    url = url.strip()
    if not url[:8].lower().startswith(("http://", "https://")):
        raise ValueError(f"{excerpt(without_userinfo(url))!r} does not start with http:// or https://.")
    if not url.isascii() and (host := _HOST.match(url)) and not host[1].isascii():
        url = url[: host.start(1)] + _ascii_host(host[1]) + url[host.end(1) :]
    return _NEEDS_QUOTING.sub(lambda found: quote(found[0], errors="surrogateescape"), url)


def _ascii_host(host: str) -> str:
    """By IDNA 2008. Python's own codec has the rules of 2003, which make faß.example another host."""
    import idna

    try:
        return idna.encode(host, uts46=True).decode()
    except UnicodeError as error:
        raise ValueError(f"{excerpt(host)!r} is no valid name for a host: {error}.") from None
