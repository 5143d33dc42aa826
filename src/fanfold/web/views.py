"""The pages. Each reads its address or its form, calls `api`, and fills a template."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, Query, Request
from fastapi import Path as InPath
from starlette.responses import FileResponse, RedirectResponse, Response

from fanfold import api
from fanfold.errors import NotFound, UsageError
from fanfold.server.service import Service
from fanfold.web.queries.listing import STATES, Wanted
from fanfold.web.queries.snapshot import RunSnapshot
from fanfold.web.rendering import STATIC, report
from fanfold.web.responses import HEADERS, download, page

router = APIRouter(include_in_schema=False)
Place = Annotated[int, InPath(ge=0, lt=1 << 31)]
Number = Annotated[int | None, Query(ge=0, lt=1 << 31)]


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
    return download(report(found).encode(), f"{found.id}.html")


@router.get("/runs/{run}/output")
def download_output(snapshot: TheSnapshot, key: Annotated[int, Query(ge=0, lt=1 << 63)], path: str) -> Response:
    return download(snapshot.whole_output(key, path), "output.json")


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
        chosen: dict[str, Any] = {"cause": number, "downstream": downstream} if action == "retry" else {}
        service.take_up(found, api.settings(action, budget=budget, **chosen))
    return RedirectResponse(f"/runs/{found.id}", 303)


def _cause_number(run: api.Run, fanout: int, place: int) -> int:
    """Causes are numbered by their counts, which may have changed since the page was made."""
    with RunSnapshot(run) as snapshot:
        for cause in snapshot.causes(snapshot.fanout(fanout)):
            if cause["place"] == place and cause["retriable"]:
                return int(cause["cause"])
    raise NotFound("no item has that cause any more, so nothing was retried.")
