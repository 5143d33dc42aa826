"""Reading a request's body, within bounds of size, time and memory."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import Request
from starlette.types import Message, Receive

from fanfold.json_parser import parse_json
from fanfold.server.replies import refusal_of
from fanfold.server.service import Overloaded, Upload, large_json
from fanfold.values import MAX_VALUE_BYTES

HELD_BYTES = 2 * MAX_VALUE_BYTES  # of all requests that are being answered
SILENCE_SECONDS = 30
PAGE_FORM_BYTES = 1 << 30
_FORM = "application/x-www-form-urlencoded"


class Allowance:
    """The bytes that all requests together may hold."""

    def __init__(self) -> None:
        self._held = 0

    @contextmanager
    def bounded(self, request: Request, limit: int = MAX_VALUE_BYTES, *, on_disk: bool = False) -> Iterator[Receive]:
        """A body `on_disk` takes nothing of the allowance."""
        size, held, more = 0, 0, True
        too_large = HTTPException(413, f"the body is over the limit of {limit:,} bytes.")

        async def receive() -> Message:
            nonlocal size, held, more
            try:
                async with asyncio.timeout(SILENCE_SECONDS if more else None):
                    message = await request.receive()
            except TimeoutError:
                raise HTTPException(408, f"no more of the body came for {SILENCE_SECONDS}s.") from None
            more = message.get("more_body", False)
            size += (count := len(message.get("body", b"")))
            if not on_disk:
                held += count
                self._held += count
            if size > limit:
                raise too_large
            if count and self._held > HELD_BYTES:
                raise refusal_of(Overloaded("the server holds too many large requests. Try again."))
            return message

        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "a compressed body is not taken. Send it without Content-Encoding.")
        try:
            yield receive
        finally:
            self._held -= held


class Body(NamedTuple):
    value: Any  # None if there is no body. Of a form, its fields: text, or a list of texts for one that repeats
    is_form: bool = False
    uploads: tuple[Upload, ...] = ()


@asynccontextmanager
async def read(request: Request, *, needs_json: bool, spool_arrays: bool = False) -> AsyncIterator[Body]:
    """JSON is known by its first character too, since `curl -d` labels it as a form."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "multipart/form-data":
        data = await _whole(request)
        if kind != _FORM or _starts_like_json(data) or not data:
            with ExitStack() as files:
                parse = partial(large_json.parse, files=files) if spool_arrays else parse_json
                value = _parse(data, parse, strict=needs_json or kind.endswith((_FORM, "/json", "+json")))
                data.clear()
                yield Body(value)
            return
        request = Request(request.scope, partial(_replay, bytes(data)))
    try:
        form = await request.form(max_part_size=MAX_VALUE_BYTES)
    except MultiPartException as error:
        raise HTTPException(400, error.message) from None
    try:
        fields: dict[str, list[str]] = {}
        uploads = []
        for name, part in form.multi_items():
            if isinstance(part, str):
                fields.setdefault(name, []).append(part)
            elif part.filename or part.size:  # a browser sends an empty part for a file that was not chosen
                mime_type = part.content_type or "application/octet-stream"
                uploads.append(Upload(name, part.filename or "", mime_type, part.file))
        yield Body({name: each if len(each) > 1 else each[0] for name, each in fields.items()}, True, tuple(uploads))
    finally:
        await form.close()


async def _whole(request: Request) -> bytearray:
    """Unlike `Request.body`, this never holds it twice."""
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
    if data.startswith(codecs.BOM_UTF8):
        del data[: len(codecs.BOM_UTF8)]
    return data


async def _replay(body: bytes) -> Message:
    return {"type": "http.request", "body": body}


def _starts_like_json(data: bytearray) -> bool:
    return data[:100].lstrip().startswith((b"{", b"["))


def _parse(data: bytearray, parse: Callable[[bytearray], Any], *, strict: bool) -> Any:
    if not data or data.isspace():
        return None
    try:
        if strict or _starts_like_json(data):
            return parse(data)
    except ValueError as error:
        if strict:
            raise HTTPException(400, f"the body is not valid JSON: {error}") from None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return bytes(data)
