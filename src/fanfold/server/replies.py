"""Replies as JSON, and the status for each kind of error."""

import asyncio
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from fanfold import api
from fanfold.errors import BusyError, FanfoldError, JournalError, NotFound
from fanfold.server.service import Overloaded, Stopping
from fanfold.values import to_json

_STATUSES = {NotFound: 404, BusyError: 409, Stopping: 503, Overloaded: 429, JournalError: 503}


def reply(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(b"" if status in (204, 304) else to_json(body), status, headers, "application/json")


def refusal_of(error: FanfoldError | HTTPException, otherwise: int = 422) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), otherwise)
    return HTTPException(status, str(error), {"Retry-After": "1"} if status in (429, 503) else None)


async def status_of(owner: api.Owner, *, wait: bool) -> api.Status:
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
    return await asyncio.to_thread(owner.run.status, outputs=True, live=False)
