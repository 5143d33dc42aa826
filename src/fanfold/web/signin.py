"""How a browser gets its cookie: for the token, typed once, or for an invitation."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request
from starlette.responses import RedirectResponse, Response

from fanfold.server.guard import SIGN_IN, Guard
from fanfold.web.responses import HEADERS, page

router = APIRouter(include_in_schema=False)


@router.get(SIGN_IN)
async def accept_invitation(request: Request, ticket: str = "", next: str = "/") -> Response:
    guard: Guard = request.app.state.guard
    if guard.redeem(ticket) or guard.has_cookie(request):
        return _signed_in(request, guard, next)
    return page("signin", 401, next=next, problem=ticket and "That link has been used. Each signs one browser in.")


@router.post(SIGN_IN)
async def take_token(
    request: Request, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "/"
) -> Response:
    guard: Guard = request.app.state.guard
    if guard.is_token(token):
        return _signed_in(request, guard, next)
    return page("signin", 401, next=next, problem="That is not this server's token.")


@router.post("/_signout")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse("/", 303, HEADERS)
    response.delete_cookie(request.app.state.guard.cookie_name)
    return response


def _signed_in(request: Request, guard: Guard, next: str) -> Response:
    response = RedirectResponse(next if re.match(r"/[\w?]", next) else "/", 303, HEADERS)  # never to another site
    secure = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(guard.cookie_name, guard.cookie, httponly=True, samesite="lax", secure=secure)
    return response
