"""The `http` task. aiohttp is slow to import, so it waits for the first request."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

from fanfold.tasks.base import Context, TaskType
from fanfold.tasks.http.request import HttpOptions, check, prepare

if TYPE_CHECKING:
    from fanfold.tasks.http.client import Client


async def perform(options: HttpOptions, context: Context) -> dict[str, Any]:
    request = prepare(options)
    client = await context.shared(__name__, _open_client)
    return await client.fetch(request, options, context)


def _open_client() -> AbstractAsyncContextManager["Client"]:
    from fanfold.tasks.http.client import Client

    return Client()


TASK = TaskType(
    options=HttpOptions,
    perform=perform,
    short="url",
    destinations={"url": "url", "headers": "header", "method": "text", "body": "json"},
    check=check,
)
