"""The list of runs, and each workflow's page, from which it is started."""

import asyncio
import atexit
import datetime as dt
import time
from concurrent.futures import wait
from contextlib import closing
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from pydantic import BeforeValidator
from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from fanfold import api
from fanfold.errors import FanfoldError, UsageError
from fanfold.server.replies import refusal_of
from fanfold.server.runs import TheService
from fanfold.server.service import Served, Service
from fanfold.values import MAX_VALUE_BYTES
from fanfold.web import forms
from fanfold.web.queries.runs import MANUAL, RunFilter, find_runs, trigger_of
from fanfold.web.responses import page

RUNS_SHOWN = 50
WORKFLOW_RUNS_SHOWN = 15
READING_SECONDS = 5  # how long a form waits to hear whether its file can be read
STATES = ("running", "interrupted", "success", "warning", "failed", "cancelled", "stale")

router = APIRouter(include_in_schema=False)
_kept = forms.KeptValues()
atexit.register(_kept.close)
Day = Annotated[dt.date | None, BeforeValidator(lambda text: text or None)]


@router.get("/")
def runs(
    service: TheService,
    workflow: str = "",
    state: str = "",
    trigger: str = "",
    label: str = "",
    since: Day = None,
    until: Day = None,
    start: Annotated[int, Query(ge=0, lt=1 << 31)] = 0,
) -> Response:
    wanted = RunFilter(workflow=workflow, state=state, trigger=trigger, label=label, since=since, until=until)
    found = find_runs(service.home, wanted, (end := start + RUNS_SHOWN) + 1)
    workflows = [served.describe() for served in service.registry.workflows.values()]
    triggers = {each["id"] for served in workflows for each in served["triggers"]} | set(map(trigger_of, found))
    return page(
        "runs",
        runs=found[start:end],
        newer=max(0, start - RUNS_SHOWN) if start else None,
        older=end if len(found) > end else None,
        filters=asdict(wanted),
        states=STATES,
        names=sorted({each["workflow"] for each in (*workflows, *found)}),
        triggers=sorted((triggers | {trigger, MANUAL}) - {""}),
        workflows=workflows,
        problems=service.problems(),
    )


@router.get("/workflows/{name:path}")
def workflow(service: TheService, name: str) -> Response:
    return _workflow_page(service, service.registry.find(name))


@router.post("/workflows/{name:path}")
async def start(service: TheService, request: Request, name: str) -> Response:
    served = service.registry.find(name)
    async with request.form(max_part_size=MAX_VALUE_BYTES) as form:
        return await asyncio.to_thread(_submit, service, served, form)


def _submit(service: Service, served: Served, form: FormData) -> Response:
    with closing(forms.Submission(forms.fields_of(served.describe()), form, _kept)) as submission:
        try:
            settings = api.settings("start", sample=form.get("sample") or None)
            owner = service.start(served, submission.inputs(), {}, settings, awaited=False)
            if submission.has_files:
                _await_source(service, owner)
        except FanfoldError as error:
            again = {"given": form, "kept": submission.keep(), "missing": submission.missing, "problem": error}
            return _workflow_page(service, served, refusal_of(error).status_code, **again)
    return RedirectResponse(f"/runs/{owner.run.id}", 303)


def _await_source(service: Service, owner: api.Owner) -> None:
    """A run that comes to nothing but the refusal of its file is removed, and the form asks again."""
    deadline = time.monotonic() + READING_SECONDS
    while not wait([owner.ended], 0.05).done:
        if time.monotonic() > deadline or owner.run.status()["fanouts"]:
            return
    if (status := owner.ended.result())["refused"]:
        api.prune([owner.run], home=service.home)
        raise UnreadableFile(status["error"] or "")


class UnreadableFile(UsageError):
    """The form then opens the options for reading."""


def _workflow_page(service: Service, served: Served, status: int = 200, **again: Any) -> Response:
    about = served.describe()
    return page(
        "workflow",
        status,
        workflow=about,
        fields=forms.fields_of(about),
        reading_options=forms.READING_OPTIONS if about["format"] == "native" else {},
        unreadable=isinstance(again.get("problem"), UnreadableFile),
        largest_file=MAX_VALUE_BYTES,
        runs=find_runs(service.home, RunFilter(workflow=about["workflow"]), WORKFLOW_RUNS_SHOWN),
        problems=service.problems(),
        **{"given": None, "kept": {}, "missing": {}, "problem": None} | again,
    )
