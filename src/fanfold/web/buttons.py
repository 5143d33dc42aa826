"""What a run's buttons post to. Each does what its page said, or nothing."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Query
from starlette.responses import RedirectResponse, Response

from fanfold import api
from fanfold.engine import Settings
from fanfold.errors import NotFound, UsageError
from fanfold.server.runs import TheService
from fanfold.web.parameters import Number, TheFilter, TheSnapshot
from fanfold.web.queries.item_list import ItemList

router = APIRouter(include_in_schema=False)


@router.post("/runs/{run}/cancel")
def cancel(snapshot: TheSnapshot) -> Response:
    snapshot.run.cancel()
    return _to(snapshot.run)


@router.post("/runs/{run}/resume")
def resume(service: TheService, snapshot: TheSnapshot, budget: Annotated[str | None, Form()] = None) -> Response:
    return _to(service.resume_run(snapshot.run, api.settings("resume", budget=budget)).run)


@router.post("/runs/{run}/retry")
def retry(
    service: TheService,
    snapshot: TheSnapshot,
    cause: Annotated[str | None, Query(pattern=r"^\d{1,9}\.\d{1,9}$")] = None,
    stale: Literal["rerun", "keep"] | None = None,
) -> Response:
    number = None
    if cause:
        fanout, place = map(int, cause.split("."))
        if (number := snapshot.cause_number(snapshot.fanout(fanout), place)) is None:
            raise NotFound("no item has that cause any more, so nothing was retried.")
    settings = Settings(
        action="retry",
        cause=number,
        indexes=[] if stale and not cause else None,
        downstream=stale == "rerun",
        keep_stale=stale == "keep",
    )
    return _to(service.resume_run(snapshot.run, settings).run)


@router.post("/runs/{run}/retry-items")
def retry_items(
    service: TheService, snapshot: TheSnapshot, wanted: TheFilter, count: int, fanout: Number, from_start: bool = False
) -> Response:
    found = snapshot.fanout(fanout)
    if snapshot.enclosing(found):
        raise UsageError("the items of an inner fan-out are retried with the item that they are in.")
    rows = (row for page in ItemList(snapshot, found, wanted).pages_of_rows() for row in page)
    indexes = [row.index for row in rows if from_start or row.state == "failed"]
    if len(indexes) != count or not indexes:
        raise UsageError(f"the filter now has {len(indexes):,} such items and not {count:,}, so nothing was run.")
    settings = Settings(action="retry", step=found.shape.address, indexes=indexes, from_start=from_start)
    return _to(service.resume_run(snapshot.run, settings).run)


@router.post("/runs/{run}/whole")
def run_whole(service: TheService, snapshot: TheSnapshot) -> Response:
    return _to(service.start_whole(snapshot.run))


def _to(run: api.RunView) -> Response:
    return RedirectResponse(f"/runs/{run.id}", 303)
