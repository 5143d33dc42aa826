"""The application. Every path that is added to it is behind the guard; all others are the workflows' routes."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.metadata import version
from typing import Any, NamedTuple

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.errors import FanfoldError
from fanfold.server import kestra, runs
from fanfold.server.bodies import PAGE_FORM_BYTES, Allowance
from fanfold.server.guard import Guard
from fanfold.server.metrics import Metrics
from fanfold.server.replies import refusal_of, reply
from fanfold.server.routes import Routes
from fanfold.server.service import Service


class Pages(NamedTuple):
    """What a browser sees."""

    router: APIRouter
    refusal: Callable[[Request, HTTPException], Response]


def create_app(service: Service, guard: Guard, pages: Pages) -> FastAPI:
    # No /docs: that page loads its script from another site.
    app = FastAPI(title="Fanfold", version=version("fanfold"), docs_url=None, redoc_url=None)
    app.state.service, app.state.guard, app.state.pages = service, guard, pages
    bearer = [Depends(HTTPBearer(auto_error=False))]  # only for OpenAPI
    app.add_api_route("/health", health)
    metrics = Metrics(service)
    app.add_api_route("/metrics", metrics.scrape, dependencies=bearer, response_class=PlainTextResponse)
    app.include_router(runs.router, dependencies=bearer)
    app.include_router(kestra.router, prefix="/api/v1", dependencies=bearer)
    app.include_router(kestra.router, prefix="/api/v1/{tenant}", include_in_schema=False)
    app.include_router(pages.router)
    for kind in (FanfoldError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(_Door, service=service, guard=guard)
    app.add_middleware(_Counting, metrics=metrics)
    return app


async def health(service: runs.TheService) -> Response:
    """Needs no token. A server of one workflow names it."""
    plans = [served.job.plan for served in service.registry.workflows.values()]
    lone = (
        {"workflow": {"name": plans[0].entry.id, "version": plans[0].about.get("version")}} if len(plans) == 1 else {}
    )
    return reply({"status": "ok", **lone})


class _Counting:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._responses = app, metrics.responses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._responses.labels(message["status"]).inc()
            await send(message)

        await self._app(scope, receive, counting)


class _Door:
    def __init__(self, app: ASGIApp, service: Service, guard: Guard) -> None:
        self._app, self._guard, self._allowance = app, guard, Allowance()
        self._routes = Routes(service, guard, self._allowance)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            if self._is_for_a_workflow(request):
                return await (await self._routes.answer(request))(scope, receive, send)
            try:
                self._guard.admit(request)
                with self._bounded(request) as bounded:
                    await self._app(scope, bounded, send)
            except HTTPException as error:
                await (await _refuse(request, error))(scope, receive, send)
        return None

    def _bounded(self, request: Request) -> AbstractContextManager[Receive]:
        """A page's form is read past the limit, so that it can refuse a large file and keep all that was typed."""
        is_form = request.headers.get("content-type", "").startswith("multipart/form-data")
        if is_form and request.scope["path"].startswith("/workflows/"):
            return self._allowance.bounded(request, PAGE_FORM_BYTES, on_disk=True)
        return self._allowance.bounded(request)

    def _is_for_a_workflow(self, request: Request) -> bool:
        """A workflow's route comes before a page and the metrics, but not the API. A lost browser gets a page."""
        scope = request.scope
        if scope["path"].split("/")[1:2] in ([""], ["runs"], ["workflows"], ["metrics"]) and self._routes.fits(request):
            return True
        unknown = all(route.matches(scope)[0] is Match.NONE for route in request.app.routes)
        return unknown and (not _wants_page(request) or self._routes.fits(request))


def _wants_page(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


async def _refuse(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        text = "; ".join(f"{'.'.join(map(str, each['loc'])) or 'the body'}: {each['msg']}" for each in error.errors())
        error = HTTPException(422, f"{text}.")
    refused = refusal_of(error)
    if _wants_page(request):
        pages: Pages = request.app.state.pages
        return pages.refusal(request, refused)
    return reply({"error": refused.detail}, refused.status_code, refused.headers)
