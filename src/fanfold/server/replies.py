"""Replies as JSON, and the status for each kind of error."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response, StreamingResponse

from fanfold import api
from fanfold.errors import BusyError, FanfoldError, JournalError, NotFound
from fanfold.server.service import Overloaded, Stopping
from fanfold.sources.source import chunked
from fanfold.values import LazyList, to_json

SMALL_REPLY_BYTES = 1 << 20
_STATUSES = {NotFound: 404, BusyError: 409, Stopping: 503, Overloaded: 429, JournalError: 503}


def reply(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(b"" if status in (204, 304) else to_json(body), status, headers, "application/json")


def json_reply_from_disk(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """For a body with lazy lists, which are never whole in memory. They are read before this returns."""
    with ExitStack() as closing:
        file = closing.enter_context(tempfile.SpooledTemporaryFile(SMALL_REPLY_BYTES))
        for piece in _json_pieces(body):
            file.write(piece)
        size = file.tell()
        file.seek(0)
        if size <= SMALL_REPLY_BYTES:
            return Response(file.read(), status, headers, "application/json")
        blocks, done = iter(partial(file.read, 1 << 18), b""), BackgroundTask(closing.pop_all().close)
    return StreamingResponse(blocks, status, {**(headers or {}), "Content-Length": str(size)}, "application/json", done)


def _json_pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, LazyList):
        yield b"["
        for number, chunk in enumerate(chunked(value)):
            yield b"," * bool(number) + to_json(chunk)[1:-1]
        yield b"]"
    elif isinstance(value, dict) and any(isinstance(member, dict | LazyList) for member in value.values()):
        for number, (key, member) in enumerate(value.items()):
            yield (b"," if number else b"{") + to_json({key: 0})[1:-2]
            yield from _json_pieces(member)
        yield b"}"
    else:
        yield to_json(value)


def masking(has_masked: bool) -> dict[str, str]:
    """The header of a reply that has *** in place of a secret."""
    return {"Fanfold-Masked": "true"} if has_masked else {}


def status_reply(
    run: api.RunView, status: api.Status, code: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """With its outputs, if it has ended."""
    if status["ended"] is None:
        return reply(status, code, headers)
    with run.reader() as reader:
        body = {**status, "outputs": reader.metadata.outputs, "masked": reader.codec.has_masked}
        response = json_reply_from_disk(body, code, headers)
        response.headers.update(masking(reader.codec.has_masked))
        return response


def temporary_file_reply(
    run: api.RunView, suffix: str, write: Callable[[str], object], headers: Mapping[str, str] | None = None
) -> Response:
    folder, name = Path(tempfile.mkdtemp(dir=run.folder.path, prefix="download-")), f"{run.id}.{suffix}"
    try:
        write(str(folder / name))
    except BaseException:
        shutil.rmtree(folder)
        raise
    return FileResponse(
        folder / name, 200, headers, filename=name, background=BackgroundTask(shutil.rmtree, folder, True)
    )


def refusal_of(error: FanfoldError | HTTPException, otherwise: int = 422) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), otherwise)
    return HTTPException(status, str(error), {"Retry-After": "1"} if status in (429, 503) else None)


async def status_of(owner: api.Owner, *, wait: bool, outputs: bool = True) -> api.Status:
    """With `wait`, once the run has ended. It goes on even if the client leaves."""
    if not wait:
        return await asyncio.to_thread(owner.run.status, live=True)
    # No Retry-After: the same request again would be a second run.
    stopping = HTTPException(503, f"the server is stopping. Run {owner.run.id} goes on when it is back.")
    try:
        ended = await asyncio.wrap_future(owner.ended)
    except asyncio.CancelledError:  # an effect in flight outlasts the server's patience with open connections
        raise stopping from None
    if ended["state"] == "interrupted" and not ended["halt"]:
        raise stopping
    return await asyncio.to_thread(owner.run.status, outputs=True, live=False) if outputs else ended
