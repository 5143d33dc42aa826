"""A run's pages. Each reads its address, takes a snapshot of the run, and fills a template."""

import hashlib
from typing import Literal

from fastapi import APIRouter, Request
from starlette.responses import FileResponse, RedirectResponse, Response

from fanfold.errors import UsageError
from fanfold.server.runs import TheService
from fanfold.web.parameters import Number, Place, Texts, TheFilter, TheSnapshot
from fanfold.web.queries import logs
from fanfold.web.queries.item_list import ItemList
from fanfold.web.queries.listing import Position
from fanfold.web.rendering import STATIC
from fanfold.web.responses import HEADERS, run_page

router = APIRouter(include_in_schema=False)


@router.get("/_static/{name}")
def static(request: Request, name: Literal["fanfold.css", "fanfold.js", "icon.svg"]) -> Response:
    """Asked for anew at each page, so that an upgrade shows at once."""
    tag = f'"{hashlib.sha256((STATIC / name).read_bytes()).hexdigest()[:16]}"'
    headers = HEADERS | {"Cache-Control": "no-cache", "ETag": tag}
    if request.headers.get("if-none-match") == tag:
        return Response(status_code=304, headers=headers)
    return FileResponse(STATIC / name, headers=headers)


@router.get("/runs/{run}")
def overview(service: TheService, snapshot: TheSnapshot) -> Response:
    return run_page("run", service, snapshot)


@router.get("/runs/{run}/fanouts/{fanout}")
def fanout_page(service: TheService, snapshot: TheSnapshot, fanout: Place) -> Response:
    return run_page("fanout", service, snapshot, fanout=snapshot.fanout(fanout))


@router.get("/runs/{run}/items")
def items(
    service: TheService,
    snapshot: TheSnapshot,
    wanted: TheFilter,
    hide: Texts,
    fanout: Number = None,
    start: Number = None,
    before: Number = None,
    count: bool = False,
) -> Response:
    if not snapshot.fanouts and fanout is None:
        return run_page("items", service, snapshot, view=None)
    found = snapshot.fanout(fanout)
    if wanted.text.startswith("#") and wanted.text[1:].isdecimal():
        return RedirectResponse(f"/runs/{snapshot.run.id}/items/{found.id}/{int(wanted.text[1:11])}", 303)
    view = ItemList(snapshot, found, wanted, Position(start or 0, before), hide, counts_values=count)
    return run_page("items", service, snapshot, view=view)


@router.get("/runs/{run}/items/{fanout}/{index}")
def item(service: TheService, snapshot: TheSnapshot, wanted: TheFilter, fanout: Place, index: Place) -> Response:
    found = snapshot.fanout(fanout)
    detail = snapshot.item_detail(found, index)
    return run_page("item", service, snapshot, detail=detail, view=ItemList(snapshot, found, wanted))


@router.get("/runs/{run}/logs")
def log(service: TheService, snapshot: TheSnapshot, q: str = "", level: str = "", before: Number = None) -> Response:
    if level and level not in logs.LEVELS:
        raise UsageError(f"there is no level {level!r}. These are: {', '.join(logs.LEVELS)}.")
    found = logs.search(snapshot.reader, q.strip(), level, before)
    return run_page("logs", service, snapshot, found=found, text=q, level=level, levels=logs.LEVELS, before=before)
