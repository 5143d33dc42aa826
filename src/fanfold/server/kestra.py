"""The calls of the `kestra` Python client, and that which resumes a Pause."""

import ast
import asyncio
import datetime as dt
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.responses import Response, StreamingResponse

from fanfold import api
from fanfold.errors import UsageError
from fanfold.server import bodies, shapes
from fanfold.server.replies import masking, reply, status_of
from fanfold.server.runs import TheRun, TheService, form_inputs, pairs
from fanfold.server.service import Served, Text, log
from fanfold.server.service.ended_runs import served_name


class _RunId(StringConvertor):
    """So that a flow which is named `resume` can still be started."""

    regex = r"\d{8}-\d{6}-[0-9a-f]+"


register_url_convertor("run_id", _RunId())
router = APIRouter(tags=["kestra"], responses=shapes.REFUSALS)

# An interrupted run goes on when its server is back, so the client keeps waiting.
_STATES = {"interrupted": "RUNNING", "cancelled": "KILLED"}
_STRUCTURED = ("JSON", "ARRAY", "MULTISELECT")
_LEVELS = {"warning": "WARN", "stdout": "INFO", "stderr": "WARN"}


@router.post("/executions/{run:run_id}/resume", status_code=204)
async def resume_execution(request: Request, found: TheRun) -> Response:
    """Let the first Pause go on. The body is a form, with a part for each of its inputs."""
    async with bodies.read(request, needs_json=True) as body:
        if body.uploads or (body.value and not body.is_form):
            raise UsageError("send the inputs as a form, with text for each.")
        inputs = {name: api.Argument(value) for name, value in (body.value or {}).items()}
    first = await asyncio.to_thread(next, found.pauses(), None)
    await asyncio.to_thread(found.answer, first and first["id"], inputs)
    return Response(status_code=204)


@router.post("/executions/{namespace}/{flow}")
async def create_execution(
    service: TheService,
    request: Request,
    namespace: str,
    flow: str,
    labels: Annotated[list[str], Query(default_factory=list, description="KEY:VALUE; may be repeated.")],
    wait: bool = False,
) -> Response:
    """Start a flow. The body is a form, with a part for each input."""
    served = service.registry.find(f"{namespace}/{flow}")
    async with bodies.read(request, needs_json=True) as body:
        how = (_inputs(served, body), pairs(labels, ":"), api.settings("start"))
        owner = await asyncio.to_thread(service.start, served, *how, awaited=wait)
    status = await status_of(owner, wait=wait)
    return reply(_execution(status, namespace), headers=masking(status["masked"]))


@router.get("/executions/{run}")
def get_execution(service: TheService, found: TheRun) -> Response:
    status = found.status(outputs=True)
    execution = _execution(status, (served_name(service.registry, found) or "").rpartition("/")[0] or None)
    if next(found.pauses(), None):
        execution["state"]["current"] = "PAUSED"
    return reply(execution | {"inputs": found.inputs()}, headers=masking(status["masked"]))


@router.get("/logs/{run}/download", response_class=StreamingResponse)
def download_logs(found: TheRun) -> Response:
    lines = (
        f"{_instant(line.time)} {_LEVELS.get(line.level, line.level.upper())} {line.text}\n" for line in found.logs()
    )
    # In pieces of many lines, since each piece costs a change of thread.
    pieces = iter(lambda: "".join(islice(lines, 1000)), "")
    return StreamingResponse(pieces, media_type="text/plain")


def _inputs(served: Served, body: bodies.Body) -> dict[str, Any]:
    if not body.is_form:
        if body.value:
            raise UsageError("send the inputs as a form, with a part for each.")
        return {}
    declared = served.job.plan.about.get("inputs", {})
    # A file's input is named by its part, or else by its file name.
    uploads = tuple(each if each.field in declared else each._replace(field=each.name) for each in body.uploads)
    inputs = form_inputs(body._replace(uploads=uploads))
    for name in inputs.keys() - declared.keys():  # as in Kestra, whose client sends labels this way too
        log.warning("%s has no input %r, so it is left out", served.name, name)
    return {
        name: _as_printed(value) if declared[name]["type"] in _STRUCTURED and isinstance(value, Text) else value
        for name, value in inputs.items()
        if name in declared
    }


def _as_printed(text: Text) -> Any:
    """The client sends a list or a dict as Python prints it, which is seldom JSON."""
    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode(str(text))
        return text
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(text) if len(text) < 1 << 20 else text  # parsing takes a hundred times its size
    return text


def _execution(status: Mapping[str, Any], namespace: str | None) -> dict[str, Any]:
    state = {
        "current": _STATES.get(status["state"], status["state"].upper()),
        "startDate": _instant(status["started"]),
        "endDate": status["ended"] and _instant(status["ended"]),
    }
    labels = [{"key": key, "value": value} for key, value in status["labels"].items()]
    about = {"id": status["run"], "namespace": namespace, "flowId": status["workflow"]}
    return about | {"state": state, "labels": labels, "outputs": status["outputs"]}


def _instant(time: float) -> str:
    return dt.datetime.fromtimestamp(time, dt.UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
