"""From a response to a step's output, or to its failure."""

import asyncio
import math
import os
import time
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from typing import Any

import msgspec
from aiohttp import ClientResponse

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http.request import HttpOptions, Request
from fanfold.tasks.limits import excerpt, too_large
from fanfold.values import MAX_VALUE_BYTES, File


async def read(response: ClientResponse, request: Request, options: HttpOptions, context: Context) -> dict[str, Any]:
    status, headers = response.status, _headers(response)
    output: dict[str, Any] = {"status": status, "headers": headers, "text": "", "json": None}
    accepted = status < 400 or options.allow_failure or status in options.ok_status
    if options.download and accepted:
        return output | {"file": await _download(response, context.new_folder())}
    body = await _body(response, request)
    output["text"] = text = _text(body, response.charset if "charset" in headers.get("content-type", "") else None)
    output["json"] = _json(text)
    if accepted:
        return output
    reason = f"HTTP {status} {_storable(response.reason or '')}".rstrip()
    raise Failure(
        f"{reason} from {request}: {excerpt(text)}".removesuffix(": "),
        kind="http",
        status=status,
        retryable=status in (408, 429) or status >= 500,
        retry_after=(retry_after := _retry_after(headers.get("retry-after", ""))),
        trouble="throttled" if status == 429 or (status == 503 and retry_after is not None) else None,
        output=output,
    )


def _headers(response: ClientResponse) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in response.headers.items():
        name, value = name.lower(), value if value.isascii() else _storable(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _storable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


async def _body(response: ClientResponse, request: Request) -> bytearray:
    body, content = bytearray(), response.content
    announced = 0 if content.is_eof() else response.content_length or 0
    while max(announced, len(body)) <= MAX_VALUE_BYTES:
        if content.at_eof():
            return body
        body += await content.readany()
    raise too_large(f"the reply to {request}", "Save it to a file with `download: true`.")


def _text(body: bytearray, charset: str | None) -> str:
    try:
        text = body.decode(charset or "utf-8", "replace")
    except (LookupError, UnicodeError):
        text = body.decode(errors="replace")
    return text.removeprefix("\ufeff")


def _json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


async def _download(response: ClientResponse, folder: Path) -> File:
    name = response.url.name  # the server chooses it if it redirects
    usable = name not in ("", ".", "..") and "/" not in name and name.isprintable() and len(name.encode()) < 200
    path = folder / (name if usable else "download")
    try:
        with path.open("wb") as file:
            async for chunk in response.content.iter_any():
                file.write(chunk)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())  # the record that names the file survives a power cut
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return File.at(path)


def _retry_after(header: str) -> float | None:
    try:
        seconds = float(header) if not (date := parsedate_tz(header)) else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
