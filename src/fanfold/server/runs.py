"""The JSON API: workflows, and the runs of the home, whoever started them."""

import asyncio
from itertools import chain, islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request
from starlette.responses import FileResponse, Response, StreamingResponse

from fanfold import api
from fanfold.api import Run
from fanfold.errors import UsageError
from fanfold.server import bodies, shapes
from fanfold.server.replies import masking, reply, status_of, status_reply, temporary_file_reply
from fanfold.server.service import Service, Text

router = APIRouter(prefix="/api", responses=shapes.REFUSALS)


async def _service(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


TheService = Annotated[Service, Depends(_service)]


def _run(service: TheService, run: str) -> Run:
    return service.run(run)


TheRun = Annotated[Run, Depends(_run)]
Wait = Annotated[bool, Query(description="Reply when the run has ended, with its outputs.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, lt=1 << 32)]
Labels = Annotated[list[str], Query(default_factory=list, description="KEY=VALUE; may be repeated.")]
Step = Annotated[str | None, Query(description="The fan-out, if there are several. Default: the last.")]


@router.get("/workflows", response_model=shapes.Workflows)
async def list_workflows(service: TheService) -> Response:
    """What is served, and what stands in the way of the rest."""
    workflows = [served.describe() for served in service.registry.workflows.values()]
    return reply({"workflows": workflows, "problems": service.problems()})


@router.post("/workflows/{name:path}/runs", **shapes.starting(shapes.Start))
async def start_run(service: TheService, request: Request, name: str, label: Labels, wait: Wait = False) -> Response:
    """The body is JSON, or a form with a field or a file for each input."""
    served = service.registry.find(name)
    async with bodies.read(request, needs_json=True, spool_arrays=served.takes_lazy_lists) as body:
        start = shapes.checked(shapes.Start, {"inputs": form_inputs(body)} if body.is_form else body.value)
        settings = api.settings("start", **start.model_dump(include={"concurrency", "rate", "budget", "sample"}))
        labels = start.labels | pairs(label, "=")
        owner = await asyncio.to_thread(service.start, served, start.inputs, labels, settings, awaited=wait)
    return await _started(owner, wait)


@router.get("/runs", response_model=shapes.Runs)
def list_runs(
    service: TheService,
    label: Labels,
    state: shapes.State | None = None,
    workflow: str | None = None,
    start: Offset = 0,
    limit: Limit = 50,
) -> Response:
    """The newest first."""
    end = start + limit
    found = api.runs(limit=None if workflow else end + 1, state=state, labels=pairs(label, "="), home=service.home)
    found = [status for status in found if workflow in (None, status["workflow"])]
    return reply({"runs": found[start:end], "next": end if len(found) > end else None})


@router.get("/runs/{run}", response_model=shapes.Status)
def get_run(found: TheRun) -> Response:
    return status_reply(found, found.status())


@router.get("/runs/{run}/items", response_model=shapes.Items)
def list_items(
    found: TheRun, step: Step = None, failed: bool = False, start: Offset = 0, limit: Limit = 100
) -> Response:
    """In input order, also while the run goes on."""
    rows, total = found.page(step, start, limit + 1, failed=failed)
    following = rows[limit].index if len(rows) > limit else None
    page = {"items": [row._asdict() for row in rows[:limit]], "total": total, "next": following}
    return reply(page, headers=masking(found.has_masked))


@router.get("/runs/{run}/logs", response_model=shapes.Logs)
def list_logs(found: TheRun, item: Offset | None = None, after: Offset = 0, limit: Limit = 1000) -> Response:
    """To follow a run, ask again with the `after` of the reply."""
    lines = list(islice(found.logs(item, after=after), limit))
    return reply({"logs": [line._asdict() for line in lines], "after": lines[-1].id if lines else after})


@router.get("/runs/{run}/results", response_class=FileResponse)
def download_results(
    found: TheRun,
    format: Literal["jsonl", "csv", "tsv", "parquet", "xlsx"] = "jsonl",
    step: Step = None,
    failed: bool = False,
    exact: bool = False,
) -> Response:
    """All rows as one file."""
    name = f"{found.id}.{format}"
    if format == "jsonl":
        pages = map(api.result_lines, found.pages(step, failed=failed))
        first = next(pages, b"")  # so that an unknown step is refused before the reply begins
        headers = {"Content-Disposition": f'attachment; filename="{name}"', **masking(found.has_masked)}
        return StreamingResponse(chain([first], pages), headers=headers, media_type="application/jsonl")
    response = temporary_file_reply(found, format, lambda path: found.save(path, step, failed=failed, exact=exact))
    response.headers.update(masking(found.has_masked))
    return response


@router.post("/runs/{run}/cancel", response_model=shapes.Status)
def cancel_run(found: TheRun) -> Response:
    """Replies when the run and all its children have ended."""
    found.cancel()
    return reply(found.status())


@router.get("/runs/{run}/pauses", response_model=shapes.Pauses)
def list_pauses(found: TheRun, start: Offset = 0, limit: Limit = 100) -> Response:
    """The steps that wait for an answer."""
    pauses = list(islice(found.pauses(), start, start + limit + 1))
    return reply({"pauses": pauses[:limit], "next": start + limit if len(pauses) > limit else None})


@router.post(
    "/runs/{run}/continue",
    response_model=shapes.Pauses,
    openapi_extra={"requestBody": {"content": shapes.json_content(shapes.Continue)}},
)
async def continue_run(request: Request, found: TheRun) -> Response:
    """Answer a paused step. Gives those that were answered."""
    options = await _options(request, shapes.Continue)
    return reply({"pauses": await asyncio.to_thread(found.answer, **options)})


@router.post("/runs/{run}/resume", **shapes.starting(shapes.Resume))
async def resume_run(service: TheService, request: Request, found: TheRun, wait: Wait = False) -> Response:
    """Continue an interrupted or cancelled run."""
    settings = api.settings("resume", **await _options(request, shapes.Resume))
    return await _started(await asyncio.to_thread(service.resume_run, found, settings, awaited=wait), wait)


@router.post("/runs/{run}/retry", **shapes.starting(shapes.Retry))
async def retry_run(service: TheService, request: Request, found: TheRun, wait: Wait = False) -> Response:
    """Run again what did not succeed, on today's workflow file."""
    settings = api.settings("retry", **await _options(request, shapes.Retry))
    return await _started(await asyncio.to_thread(service.resume_run, found, settings, awaited=wait), wait)


async def _options(request: Request, shape: type[shapes.Running | shapes.Continue]) -> dict[str, Any]:
    async with bodies.read(request, needs_json=True) as body:
        return shapes.checked(shape, body.value).model_dump(exclude_defaults=True)


def form_inputs(body: bodies.Body) -> dict[str, Any]:
    fields = {name: Text(value) if isinstance(value, str) else value for name, value in body.value.items()}
    for upload in body.uploads:
        if upload.field in fields:
            raise UsageError(f"the input {upload.field!r} is given twice.")
        fields[upload.field] = upload
    return fields


def pairs(labels: list[str], separator: str) -> dict[str, str]:
    if not all(separator in label for label in labels):
        raise UsageError(f"a label is written KEY{separator}VALUE.")
    return dict(label.split(separator, 1) for label in labels)


async def _started(owner: api.Owner, wait: bool) -> Response:
    status, headers = await status_of(owner, wait=wait, outputs=False), {"Location": f"/api/runs/{owner.run.id}"}
    return await asyncio.to_thread(status_reply, owner.run, status, 200 if wait else 202, headers)
