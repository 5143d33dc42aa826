"""The calls of the batch API. They outlast a passing fault, and any other interrupts the run."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.limits import excerpt
from fanfold.tasks.llm.client import Client, Unavailable
from fanfold.values import File

T = TypeVar("T")

PATIENCE_SECONDS = 300
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 60.0  # between looks at a batch, or tries of a call
SETTLE_SECONDS = 10.0  # for a batch to show in the list, if the reply to its submission was lost
_CLOCK_SKEW = 86_400
_LABEL = "fanfold_batch"


class NotFound(Unavailable):
    """The server has no batch API, or the batch is not this account's."""


class Problem(msgspec.Struct):
    code: str | None = None
    message: str | None = None
    line: int | None = None


class _Problems(msgspec.Struct):
    data: list[Problem] | None = None


class Remote(msgspec.Struct):
    """A batch as the provider has it."""

    id: str
    status: str
    created_at: float = 0
    metadata: dict[str, Any] | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Problems | None = None

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "expired", "cancelled")

    @property
    def problems(self) -> list[Problem]:
        return (self.errors and self.errors.data) or []


class _Page(msgspec.Struct):
    data: list[Remote]
    has_more: bool = False


class _Upload(msgspec.Struct):
    id: str


class Api:
    def __init__(self, client: Client, api_key: str | None, context: Context) -> None:
        self._client, self._api_key, self.context = client, api_key, context

    @property
    def url(self) -> str | None:
        """Not if it may hold a credential."""
        base = self._client.server.base
        has_query = any(not part.startswith("api-version=") for part in base.query.split("&") if part)
        return None if has_query or "@" in base.netloc else self._client.server.url()

    def account(self, salt: str) -> str:
        """A digest of the server and the key."""
        server = self._client.server
        return sha256(f"{salt} {server.url()} {server.key(self._api_key)}".encode(errors="replace")).hexdigest()[:8]

    async def upload(self, path: Path) -> str:
        form = {"purpose": "batch", "file": File.at(path)}
        return (await patiently(lambda: self._call(_Upload, "/files", form=form))).id

    async def create(self, name: str, file: str, endpoint: str) -> Remote:
        """One try: after a Failure, the batch may exist."""
        body = {"input_file_id": file, "endpoint": endpoint, "completion_window": "24h", "metadata": {_LABEL: name}}
        return await self._call(Remote, "/batches", json=body)

    async def find(self, name: str, named_at: float) -> Remote | None:
        after: dict[str, str] = {}
        while True:  # the newest come first
            page = await patiently(lambda: self._call(_Page, "/batches", query={"limit": 100} | after))
            for batch in page.data:
                if (batch.metadata or {}).get(_LABEL) == name:
                    return batch
            if not (page.has_more and page.data) or 0 < page.data[-1].created_at < named_at - _CLOCK_SKEW:
                return None
            after["after"] = page.data[-1].id

    async def get(self, id: str) -> Remote:
        return await patiently(lambda: self._call(Remote, f"/batches/{quote(id, safe='')}"))

    async def cancel(self, id: str) -> None:
        await self._send(f"/batches/{quote(id, safe='')}/cancel", method="POST")

    async def download(self, file: str) -> Path:
        reply = await patiently(lambda: self._send(f"/files/{quote(file, safe='')}/content", download=True))
        return Path(reply["file"])

    async def _call(self, shape: type[T], path: str, **options: Any) -> T:
        reply = await self._send(path, **options)
        try:
            return msgspec.convert(reply["json"], shape)
        except msgspec.ValidationError:
            raise Failure(
                f"the reply to {path} is not the batch API's: {excerpt(reply['text'])}", kind="reply"
            ) from None

    async def _send(self, path: str, **options: Any) -> dict[str, Any]:
        request = HttpOptions(url=self._client.server.url(path), ok_status=[404, 405], **options)
        reply = await self._client.send(request, self._api_key, self.context)
        if reply["status"] >= 400:
            advice = "`mode: batch` needs a server with OpenAI's batch API, and the account that submitted the batch."
            raise NotFound(f"HTTP {reply['status']} for {path}. {advice}")
        return reply


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    pause, deadline = FIRST_PAUSE, time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return await call()
        except Failure as failure:
            if not failure.retryable or time.monotonic() > deadline:
                raise Unavailable(f"the batch API failed: {failure}") from None
            await asyncio.sleep(max(pause, min(failure.retry_after or 0, PATIENCE_SECONDS)))
            pause = min(2 * pause, LONGEST_PAUSE)
