"""The routes that workflows declare. Each request is a run."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from fanfold.errors import FanfoldError
from fanfold.server import bodies
from fanfold.server.guard import Guard
from fanfold.server.replies import masking, refusal_of, reply, status_of, status_reply
from fanfold.server.service import Route, Served, Service, match_path
from fanfold.values import MAX_VALUE_BYTES

_FRAMING = ("content-length", "transfer-encoding", "connection")


class Match(NamedTuple):
    route: Route
    served: Served
    params: dict[str, str]


class Routes:
    def __init__(self, service: Service, guard: Guard, allowance: bodies.Allowance) -> None:
        self._service, self._guard, self._allowance = service, guard, allowance

    def fits(self, request: Request) -> bool:
        method, path = _preflight(request) or request.method, request.scope["path"]
        routes = self._service.registry.routes
        return any(method in route.methods and match_path(route.path, path) is not None for route, _ in routes)

    async def answer(self, request: Request) -> Response:
        path, routes, preflight = request.scope["path"], self._service.registry.routes, _preflight(request)
        on_path = [Match(*each, params) for each in routes if (params := match_path(each[0].path, path)) is not None]
        on_path = list(filter(self._has_its_key, on_path))
        fitting = (match for match in on_path if (preflight or request.method) in match.route.methods)
        match = min(fitting, key=lambda match: _vagueness(match.route.path), default=None)
        event: dict[str, Any] = {
            "method": request.method,
            "path": match.route.path if match and match.route.key else path,
        }
        cors: dict[str, str] = {}
        try:
            if not match:
                self._guard.check_host(request)
                raise _no_route(request.method, path, on_path)
            self._guard.admit_to_route(request, match.route, preflight=bool(preflight))
            if origin := request.headers.get("origin"):
                cors = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
            if preflight:
                asked = request.headers.get("access-control-request-headers", "")
                allowed = {"Access-Control-Allow-Methods": preflight, "Access-Control-Allow-Headers": asked}
                return reply(None, 204, cors | allowed)
            response = await self._run(request, match, event)
        except (HTTPException, FanfoldError) as error:
            refused = refusal_of(error, otherwise=400)
            shape = _shape([each.route for each in ([match] if match else on_path)] or [each[0] for each in routes])
            response = reply(shape(refused.status_code, refused.detail, event), refused.status_code, refused.headers)
        response.headers.update(cors)
        return response

    def _has_its_key(self, match: Match) -> bool:
        return not match.route.key or self._service.takes_key(match.served, match.route, match.params.pop("key"))

    async def _run(self, request: Request, match: Match, event: dict[str, Any]) -> Response:
        route = match.route
        event |= {
            "id": route.id,
            "params": match.params,
            "query": {name: request.query_params.getlist(name) for name in request.query_params},
            "headers": self._guard.headers_for_run(request),
            "ip": request.client.host if request.client else None,
            "files": [],
        }
        with self._allowance.bounded(request, min(route.max_body_bytes, MAX_VALUE_BYTES)) as receive:
            bounded, lazy = Request(request.scope, receive), match.served.takes_lazy_lists
            async with bodies.read(bounded, needs_json=route.needs_json, spool_arrays=lazy) as body:
                event["body"] = body.value
                owner = await asyncio.to_thread(self._service.answer, match.served, route, event, body.uploads)
            if not owner:
                return reply(None, 204)
            status = await status_of(owner, wait=route.wait, outputs=route.reply is not None)
        if status["halt"]:
            raise HTTPException(503, f"run {owner.run.id} has stopped: {status['halt']['message']}")
        if not route.reply:
            return await asyncio.to_thread(
                status_reply, owner.run, status, _code(status), {"Fanfold-Run": owner.run.id}
            )
        answer = route.reply(status)
        headers = {name: value for name, value in answer.headers.items() if name.lower() not in _FRAMING}
        return reply(answer.body, answer.status, {**headers, **masking(status["masked"]), "Fanfold-Run": owner.run.id})


def _preflight(request: Request) -> str | None:
    return request.headers.get("access-control-request-method") if request.method == "OPTIONS" else None


def _code(status: Mapping[str, Any]) -> int:
    if status["refused"]:  # its items are no list, or cannot be read
        return 400
    return {"running": 202, "success": 200, "warning": 200}.get(status["state"], 500)


def _shape(routes: list[Route]) -> Callable[[int, str, Mapping[str, Any]], Any]:
    """A refusal looks as the clients of these routes expect."""
    own = routes and all(route.refusal for route in routes) and routes[0].refusal
    return own or (lambda status, reason, event: {"error": reason})


def _no_route(method: str, path: str, on_path: list[Match]) -> HTTPException:
    # No route is suggested, since a path may hold a webhook's key.
    if not on_path:
        return HTTPException(404, f"there is no route {path}.")
    allowed = ", ".join(sorted({method for match in on_path for method in match.route.methods}))
    return HTTPException(405, f"{path} takes {allowed}, not {method}.", {"Allow": allowed})


def _vagueness(pattern: str) -> list[int]:
    """Of two routes that fit, the one that spells more out, from the left, gets the request."""
    return [2 if part == "*" else int(part.startswith(":")) for part in pattern.split("/")]
