"""The `http` task. aiohttp is slow to import, so it waits for the first request."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from fanfold.errors import Failure
from fanfold.storage.remote_file import RemoteFile, fetch
from fanfold.tasks.base import Context, TaskType
from fanfold.tasks.descriptions import details
from fanfold.tasks.http.auth import authorization
from fanfold.tasks.http.failures import origin_of
from fanfold.tasks.http.request import HttpOptions, check, prepare, without_userinfo

if TYPE_CHECKING:
    from fanfold.tasks.http.client import Client


async def perform(options: HttpOptions, context: Context, *, patient: bool = False) -> dict[str, Any]:
    """With `patient`, or if the step has a time-out, the request has none of its own."""
    request, patient = prepare(options), patient or context.timeout is not None
    client = await context.shared(__name__, _open_client)
    if RemoteFile.ever_made:  # or opening one would block the loop
        await fetch([value for _, value in request.body] if isinstance(request.body, list) else [request.body])
    if options.auth is None:
        return await client.fetch(request, options, context, patient)

    async def post(url: str, headers: dict[str, str], form: dict[str, Any]) -> dict[str, Any]:
        return await perform(HttpOptions(url=url, headers=headers, form=form, verify=options.verify), context)

    request.headers["Authorization"] = used = await authorization(options.auth, context, post)
    try:
        return await client.fetch(request, options, context, patient)
    except Failure as failure:
        if failure.status != 401 or not options.auth.oauth2:
            raise
    request.headers["Authorization"] = await authorization(options.auth, context, post, refused=used)
    return await client.fetch(request, options, context, patient)


def _open_client() -> AbstractAsyncContextManager["Client"]:
    from fanfold.tasks.http.client import Client

    return Client()


def describe(options: HttpOptions) -> str:
    method, url, headers, body = prepare(options)
    parts = {"body": body.decode(errors="replace") if isinstance(body, bytes) else body} if body is not None else {}
    auth = {"auth": "***"} if options.auth else {}
    return f"{method} {without_userinfo(url)}" + details(headers | auth | parts)


TASK = TaskType(
    describe=describe,
    options=HttpOptions,
    perform=perform,
    short="url",
    destinations={"url": "url", "headers": "header", "method": "text", "body": "body"},
    check=check,
    local=False,
    origin=lambda options: origin_of(options.url),
)
