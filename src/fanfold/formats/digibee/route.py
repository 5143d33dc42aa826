"""A pipeline under a server: a request becomes the message, and the final message the reply."""

import re
from collections.abc import Mapping
from typing import Any

from fanfold.formats.digibee.comparisons import as_number
from fanfold.plan import Reply, Route
from fanfold.values import Scope


def route(name: str, *, wraps: bool, statuses: Mapping[str, int]) -> Route:
    def inputs(scope: Scope) -> dict[str, Any]:
        request = scope["trigger"]
        return {"message": _wrapped(request) if wraps else request["body"]}

    def reply(run: Mapping[str, Any]) -> Reply:
        message = run["outputs"]
        if run["state"] in ("success", "warning"):
            return Reply(200, message)
        if run["state"] != "failed":
            return Reply(503, {"error": f"the run was {run['state']}", "code": 503})
        code = as_number(message.get("code")) if isinstance(message, dict) else None
        code = statuses.get(run["failed_step"], code)
        return Reply(int(code) if code and 200 <= code < 600 else 500, message)

    return Route(
        id="pipeline",
        path="/" + re.sub(r"[^\w.-]+", "-", name),
        inputs=inputs,
        needs_json=not wraps,
        reply=reply,
        refusal=lambda status, reason, request: {"error": reason, "code": status},
    )


def _wrapped(request: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "body": request["body"],
        "headers": request["headers"],
        "queryAndPath": {name: values[0] if len(values) == 1 else values for name, values in request["query"].items()},
        "method": request["method"],
        "contentType": request["headers"].get("content-type", ""),
        "path": request["path"],
    }
