"""What the pages reply with."""

from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from fanfold.server.service import Service
from fanfold.web.queries.actions import Actions
from fanfold.web.queries.snapshot import RunSnapshot
from fanfold.web.rendering import render

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def page(template: str, status: int = 200, **variables: Any) -> Response:
    return HTMLResponse(render(template, **variables), status, HEADERS)


def run_page(template: str, service: Service, snapshot: RunSnapshot, **variables: Any) -> Response:
    served = service.registry.loaded_from(snapshot.run.definition().entry)
    return page(template, snapshot=snapshot, actions=Actions(snapshot), served=served and served.name, **variables)


def refusal(request: Request, error: HTTPException) -> Response:
    """The page for a request that cannot be answered."""
    if error.status_code == 401:
        wanted = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
        response = page("signin", 401, next=wanted, problem=None)
    else:
        run = getattr(request.state, "run", None)
        reason = f"there is no page at {request.url.path}." if error.detail == "Not Found" else error.detail
        response = page("refusal", error.status_code, code=error.status_code, reason=reason, run=run)
    response.headers.update(error.headers or {})
    return response


def attachment(name: str) -> dict[str, str]:
    return HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
