"""From a response to a step's output, or to its failure."""

import asyncio
import os
from pathlib import Path
from typing import Any

from aiohttp import ClientResponse

from fanfold.json_parser import parse_json
from fanfold.tasks.base import Context
from fanfold.tasks.http.failures import status_failure
from fanfold.tasks.http.request import HttpOptions, Request, without_userinfo
from fanfold.tasks.limits import excerpt, too_large
from fanfold.values import MAX_VALUE_BYTES, File

REDIRECTS = frozenset((301, 302, 303, 307, 308))


async def read(
    response: ClientResponse, request: Request, options: HttpOptions, context: Context, redirected: bool
) -> dict[str, Any]:
    """Of a response that is not followed."""
    status, headers = response.status, _headers(response)
    output: dict[str, Any] = {"status": status, "headers": headers, "text": "", "json": None}
    if redirected:
        output["url"] = without_userinfo(request.url)
    dead_end = status in REDIRECTS and options.follow_redirects is not False
    accepted = (status < 400 and not dead_end) or options.allow_failure or status in options.ok_status
    if options.download and accepted:
        return output | {"file": await _download(response, context.new_folder())}
    if body := await _body(response, request):
        _decode(body, response.charset if "charset" in headers.get("content-type", "").lower() else None, output)
    if accepted:
        return output
    reason = f"HTTP {status} {_storable(response.reason or '')}".rstrip()
    detail = "it has no Location to follow. `ok_status` accepts it." if dead_end else excerpt(output["text"])
    message = f"{reason} from {request}: {detail}".removesuffix(": ")
    raise status_failure(message, status, headers, output=output)


def _headers(response: ClientResponse) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in response.headers.items():
        name, value = name.lower(), value if value.isascii() else _storable(value)
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _storable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


async def _body(response: ClientResponse, request: Request) -> bytes:
    content = response.content
    if content.is_eof() and content.total_bytes <= MAX_VALUE_BYTES:  # usually it has all come with the headers
        return content.read_nowait()
    chunks: list[bytes] = []
    size, announced = 0, response.content_length or 0
    while max(announced, size) <= MAX_VALUE_BYTES:
        if content.at_eof():
            return b"".join(chunks)
        chunks.append(await content.readany())
        size += len(chunks[-1])
    raise too_large(f"the reply to {request}", "Save it to a file with `download: true`.")


def _decode(body: bytes, charset: str | None, output: dict[str, Any]) -> None:
    try:
        text = body.decode(charset or "utf-8", "replace")
    except (LookupError, UnicodeError):  # the charset is the name of no encoding
        text = body.decode(errors="replace")
    if (charset or not text.isascii()) and text.encode(errors="replace") != body:
        output["body_bytes"] = body
    output["text"] = text = text.removeprefix("\ufeff")
    try:  # noqa: SIM105
        output["json"] = parse_json(text)
    except ValueError:
        pass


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
