"""Answering a paused step."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request
from starlette.datastructures import FormData
from starlette.responses import RedirectResponse, Response

from fanfold import api
from fanfold.errors import UsageError
from fanfold.server.runs import TheService
from fanfold.server.service import Service
from fanfold.web import forms
from fanfold.web.parameters import TheSnapshot
from fanfold.web.queries.snapshot import RunSnapshot
from fanfold.web.responses import run_page

router = APIRouter(include_in_schema=False)


@router.get("/runs/{run}/pauses/{id}")
def ask(service: TheService, snapshot: TheSnapshot, id: str) -> Response:
    return _form(service, snapshot, id, given=None, problem=None)


@router.post("/runs/{run}/pauses/{id}")
async def answer(service: TheService, snapshot: TheSnapshot, request: Request, id: str) -> Response:
    async with request.form() as form:
        return await asyncio.to_thread(_answer, service, snapshot, id, form)


def _answer(service: Service, snapshot: RunSnapshot, id: str, form: FormData) -> Response:
    fields, reject = forms.fields_of(snapshot.pause(id)), "reject" in form
    try:
        typed = {} if reject else forms.Submission(fields, form, forms.KeptValues()).inputs()
        snapshot.run.answer(id, {name: api.Argument(text) for name, text in typed.items()}, reject=reject)
    except UsageError as error:
        return _form(service, snapshot, id, status=422, given=form, problem=error)
    return RedirectResponse(f"/runs/{snapshot.run.id}", 303)


def _form(service: Service, snapshot: RunSnapshot, id: str, **again: Any) -> Response:
    pause = snapshot.pause(id)
    fields = forms.fields_of(pause)
    return run_page("pause", service, snapshot, pause=pause, fields=fields, kept={}, missing={}, **again)
