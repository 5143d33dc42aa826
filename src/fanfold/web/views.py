"""The pages. Each reads its address or its form, calls `api`, and fills a template."""

import asyncio
import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Query, Request
from fastapi import Path as InPath
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, HTMLResponse, RedirectResponse, Response

from fanfold import api
from fanfold.errors import NotFound, UsageError
from fanfold.server.service import Service, Text, Upload
from fanfold.values import MAX_VALUE_BYTES
from fanfold.web.queries.listing import STATES, Wanted
from fanfold.web.queries.snapshot import RunSnapshot
from fanfold.web.rendering import STATIC, render, report

RUNS_SHOWN = 50
RUN_STATES = ("running", "interrupted", "success", "warning", "failed", "cancelled")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

router = APIRouter(include_in_schema=False)
Place = Annotated[int, InPath(ge=0, lt=1 << 31)]
Number = Annotated[int | None, Query(ge=0, lt=1 << 31)]


def page(template: str, status: int = 200, **variables: Any) -> Response:
    return HTMLResponse(render(template, **variables), status, HEADERS)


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


def _service(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


def _run(request: Request, name: str) -> api.Run:
    found = _service(request).run(name)
    request.state.run = found.id  # a refusal then has a way back
    return found


def _snapshot(request: Request, run: str) -> Iterator[RunSnapshot]:
    with RunSnapshot(_run(request, run)) as snapshot:
        yield snapshot


TheSnapshot = Annotated[RunSnapshot, Depends(_snapshot)]


@router.get("/_static/{name}")
def static(request: Request, name: Literal["fanfold.css", "fanfold.js", "icon.svg"]) -> Response:
    """Asked for anew at each page, so that an upgrade shows at once."""
    tag = f'"{hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:16]}"'
    headers = HEADERS | {"Cache-Control": "no-cache", "ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    return FileResponse(STATIC / name, headers=headers)


@router.get("/")
def runs(request: Request, workflow: str = "", state: str = "", label: str = "", start: Number = None) -> Response:
    service, first = _service(request), start or 0
    labels = dict(pair.partition("=")[::2] for pair in label.split())
    end = first + RUNS_SHOWN
    found = api.runs(limit=None if workflow else end + 1, state=state or None, labels=labels, home=service.home)
    found = [status for status in found if workflow.casefold() in status["workflow"].casefold()]
    return page(
        "runs",
        runs=found[first:end],
        newer=max(0, first - RUNS_SHOWN) if first else None,
        older=end if len(found) > end else None,
        filters={"workflow": workflow, "state": state, "label": label},
        states=RUN_STATES,
        workflows=[served.describe() for served in service.registry.workflows.values()],
        problems=service.problems(),
    )


@router.get("/workflows/{name:path}")
def workflow(request: Request, name: str) -> Response:
    return page("workflow", workflow=_service(request).registry.find(name).describe(), given={}, problem=None)


@router.post("/workflows/{name:path}")
async def start(request: Request, name: str) -> Response:
    """A field that is left empty is not given, so that its input takes its default."""
    service = _service(request)
    served = service.registry.find(name)
    async with request.form(max_part_size=MAX_VALUE_BYTES) as form:
        given = {field: value for field, value in form.items() if isinstance(value, str)}
        inputs: dict[str, Text | Upload] = {}
        for field, value in form.items():
            key = field.removeprefix("input.")
            if key != field and isinstance(value, str) and value:
                inputs[key] = Text(value.replace("\r\n", "\n"))
            elif key != field and not isinstance(value, str) and value.filename:
                inputs[key] = Upload(key, value.filename, value.content_type or "", value.file)
        try:
            settings = api.settings(sample=given.get("sample") or None)
            owner = await asyncio.to_thread(service.start, served, inputs, {}, settings, awaited=False)
        except UsageError as error:
            return page("workflow", 422, workflow=served.describe(), given=given, problem=str(error))
    return RedirectResponse(f"/runs/{owner.run.id}", 303)


@router.get("/runs/{run}")
def run_page(snapshot: TheSnapshot) -> Response:
    return page("run", snapshot=snapshot)


@router.get("/runs/{run}/fanouts/{fanout}")
def fanout_page(snapshot: TheSnapshot, fanout: Place) -> Response:
    return page("fanout", snapshot=snapshot, fanout=snapshot.fanout(fanout))


@router.get("/runs/{run}/items")
def items(
    snapshot: TheSnapshot,
    fanout: Number = None,
    state: str = "",
    cause: Number = None,
    q: str = "",
    start: Number = None,
    before: Number = None,
) -> Response:
    if state and state not in STATES:
        raise UsageError(f"no item is {state!r}. The states are: {', '.join(STATES)}.")
    found = snapshot.fanout(fanout) if snapshot.fanouts or fanout is not None else None
    if found and q.startswith("#") and q[1:].isdecimal():
        return RedirectResponse(f"/runs/{snapshot.run.id}/items/{found.id}/{int(q[1:11])}", 303)
    wanted = Wanted(state=state or None, cause=cause, text=q.strip(), start=start or 0, before=before)
    listed = found and snapshot.page(found, wanted)
    return page("items", snapshot=snapshot, fanout=found, wanted=wanted, page=listed, states=STATES)


@router.get("/runs/{run}/items/{fanout}/{index}")
def item(snapshot: TheSnapshot, fanout: Place, index: Place) -> Response:
    return page("item", snapshot=snapshot, detail=snapshot.item_detail(snapshot.fanout(fanout), index))


@router.get("/runs/{run}/logs")
def logs(snapshot: TheSnapshot, before: Number = None) -> Response:
    return page("logs", snapshot=snapshot, lines=snapshot.logs(before=before), before=before)


@router.get("/runs/{run}/report")
def download_report(request: Request, run: str) -> Response:
    found = _run(request, run)
    return _download(report(found).encode(), f"{found.id}.html")


@router.get("/runs/{run}/output")
def download_output(snapshot: TheSnapshot, key: Annotated[int, Query(ge=0, lt=1 << 63)], path: str) -> Response:
    return _download(snapshot.whole_output(key, path), "output.json")


@router.get("/runs/{run}/files/{place:path}")
def download_file(request: Request, run: str, place: str) -> Response:
    with RunSnapshot(_run(request, run)) as snapshot:  # closed before the download, which may be long
        path = snapshot.file(place)
    return FileResponse(path, headers=HEADERS, media_type="application/octet-stream", filename=path.name)


@router.post("/runs/{run}/{action}")
def act(
    request: Request,
    run: str,
    action: Literal["cancel", "resume", "retry"],
    cause: Annotated[str | None, Form(pattern=r"^\d{1,9}\.\d{1,9}$")] = None,
    downstream: Annotated[bool, Form()] = False,
    budget: Annotated[str | None, Form()] = None,
) -> Response:
    service, found = _service(request), _run(request, run)
    if action == "cancel":
        found.cancel()
    else:
        number = _cause_number(found, *map(int, cause.split("."))) if cause else None
        service.take_up(
            found, api.settings(budget=budget, retry=action == "retry", cause=number, downstream=downstream)
        )
    return RedirectResponse(f"/runs/{found.id}", 303)


def _cause_number(run: api.Run, fanout: int, place: int) -> int:
    """Causes are numbered by their counts, which may have changed since the page was made."""
    with RunSnapshot(run) as snapshot:
        for cause in snapshot.causes(snapshot.fanout(fanout)):
            if cause["place"] == place and cause["retriable"]:
                return int(cause["cause"])
    raise NotFound("no item has that cause any more, so nothing was retried.")


def _download(content: bytes, name: str) -> Response:
    headers = HEADERS | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="application/octet-stream")
