"""KDeps' envelopes. A run's outputs are its reply, so that it reads the same served or run once."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from uuid import uuid4

from fanfold.errors import Failure
from fanfold.formats.kdeps.language.operators import from_json
from fanfold.formats.kdeps.language.variables import timestamp
from fanfold.plan import Reply
from fanfold.templates import HOST
from fanfold.values import Scope

_REFUSED = "refused"
_HTTP = "http"  # among the outputs of a served run: its status and headers, which are no part of the body
_INTERNAL = {"code": "INTERNAL_ERROR", "message": "Internal server error"}
_CODES = {413: "REQUEST_TOO_LARGE", 429: "RATE_LIMIT_EXCEEDED", 500: "INTERNAL_ERROR"}


def refusal(status: int, code: str, message: str, *, headers: Mapping[str, str] = {}, errors: Any = None) -> Failure:
    """A failure that the client is told about. Of any other it learns only that there was one."""
    told = {"code": code, "message": message} | ({"details": {"errors": errors}} if errors else {})
    reasons = "; ".join(error["message"] for error in errors or ())
    output = {"error": told, "headers": dict(headers)}
    return Failure(f"{message}: {reasons}" if reasons else message, kind=_REFUSED, status=status, output=output)


def invalid(errors: list[dict[str, str]]) -> Failure:
    return refusal(400, "VALIDATION_ERROR", "Input validation failed", errors=errors)


def is_refusal(error: Mapping[str, Any]) -> bool:
    return bool(error["kind"] == _REFUSED)


def status_code(value: object) -> int:
    if not (str(value).isdecimal() and 200 <= int(str(value)) <= 599):
        raise ValueError(f"{value!r} is not an HTTP status from 200 to 599.")
    return int(str(value))


def success(scope: Scope, data: Any, status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    data = from_json(data) if isinstance(data, str) else data
    body = {"success": True, "data": data, "meta": {"requestID": scope[HOST].run_id, "timestamp": timestamp()}}
    return _with_http(scope, body, status, headers)


def failure(scope: Scope, resource: str, request: Mapping[str, Any]) -> dict[str, Any]:
    error = scope["error"]
    told, status = (error["output"], error["status"]) if is_refusal(error) else ({"error": _INTERNAL}, 500)
    body = _envelope(told["error"] | {"resourceId": resource}, scope[HOST].run_id, request)
    return _with_http(scope, body, status, told.get("headers", {}))


def of_run(status: Mapping[str, Any]) -> Reply:
    if _HTTP not in (body := dict(status["outputs"])):  # it was cancelled
        return Reply(500, _envelope(_INTERNAL, status["run"], {}))
    http = body.pop(_HTTP)
    return Reply(http["status"], body, http["headers"])


def of_server(status: int, reason: str, request: Mapping[str, Any]) -> dict[str, Any]:
    """For a request that started no run."""
    return _envelope({"code": _CODES.get(status, HTTPStatus(status).name), "message": reason}, str(uuid4()), request)


def _with_http(scope: Scope, body: dict[str, Any], status: int, headers: Mapping[str, str]) -> dict[str, Any]:
    return body | {_HTTP: {"status": status, "headers": headers}} if scope["trigger"] else body


def _envelope(error: Mapping[str, Any], id: str, request: Mapping[str, Any]) -> dict[str, Any]:
    meta = {"requestID": id, "timestamp": timestamp(), "path": request.get("path"), "method": request.get("method")}
    error, meta = ({key: value for key, value in part.items() if value} for part in (error, meta))
    return {"success": False, "error": error, "meta": meta}
