"""The `embed` task: a text to a vector. Texts that are ready together share a request, but each has its own outcome."""

import asyncio
import os
import struct
from base64 import b64decode
from collections.abc import Coroutine
from functools import partial
from itertools import accumulate, pairwise
from typing import Annotated, Any, NamedTuple, Self, cast

from msgspec import Meta

from fanfold.errors import DataError, Failure, OverBudget
from fanfold.tasks.base import Altered, Context, TaskType
from fanfold.tasks.limits import excerpt
from fanfold.tasks.llm import batch, ollama
from fanfold.tasks.llm.client import Call, Client, connect
from fanfold.tasks.llm.options import TUNING, ModelOptions, check_limits, unpaid
from fanfold.tasks.llm.providers import URL_VARIABLE, find_server, origin
from fanfold.tasks.llm.usage import Usage, estimate
from fanfold.values import Array, to_json

MODEL_VARIABLE = "FANFOLD_EMBED_MODEL"
DEFAULT_MODEL = "nomic-embed-text"
MOST_TEXTS = 100  # of a request; Gemini takes no more
MOST_BYTES = 250_000  # OpenAI takes 300,000 tokens
LINGER_SECONDS = 0.01  # how long a text waits for others
_PATH = "/embeddings"


class EmbedOptions(ModelOptions, kw_only=True):
    text: str
    dimensions: Annotated[int, Meta(gt=0)] | None = None


class _Row(NamedTuple):
    text: str
    size: int
    context: Context
    outcome: asyncio.Future[dict[str, Any]]


async def perform(options: EmbedOptions, context: Context) -> dict[str, Any]:
    try:
        check_limits({"budget": options.budget, "rate": options.rate})
        server = find_server(options.url)
        size = len(options.text.encode())
    except ValueError as error:
        raise DataError(str(error), kind="request") from None
    if not options.text.strip():
        raise DataError("there is nothing to embed: the text is empty.", kind="request")
    client = await connect(server, _model(options), context)
    if answered := await batch.collect(client, _PATH, options, context):
        return _outputs(*answered, [size], options)[0]
    if options.mode == "batch":
        await batch.submit(client, _PATH, _call([options.text], estimate(size), client, options), options, context)
    alike = to_json([getattr(options, name) for name in options.__struct_fields__ if name not in ("text", "price")])
    batcher = await context.shared((__name__, client, alike, options.price), partial(_Batcher, client, options))
    return await batcher.add(_Row(options.text, size, context, asyncio.get_running_loop().create_future()))


def _model(options: EmbedOptions) -> str:
    return options.model or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL


class _Batcher:
    def __init__(self, client: Client, options: EmbedOptions) -> None:
        self._client, self._options = client, options
        self._rows: list[_Row] = []
        self._timer: asyncio.TimerHandle | None = None
        self._sending: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._timer:
            self._timer.cancel()
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)

    def add(self, row: _Row) -> asyncio.Future[dict[str, Any]]:
        if self._rows and row.size + sum(each.size for each in self._rows) > MOST_BYTES:
            self._flush()
        self._rows.append(row)
        if len(self._rows) == MOST_TEXTS:
            self._flush()
        elif len(self._rows) == 1:
            self._timer = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._flush)
        return row.outcome

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._start(self._send(self._rows))
        self._rows = []

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._sending.add(task := asyncio.create_task(work))
        task.add_done_callback(self._sending.discard)

    async def _send(self, rows: list[_Row]) -> None:
        if not (rows := _waiting(rows)):
            return
        try:
            outputs = await self._embed(rows)
        except Exception as error:
            refused = isinstance(error, Failure) and error.status in (400, 413, 422)
            if len(rows) > 1 and (refused or isinstance(error, OverBudget)):
                # One text may be at fault, or their number. Nothing has been spent.
                await self._send(rows[: len(rows) // 2])
                await self._send(rows[len(rows) // 2 :])
                return
            for row in _waiting(rows):
                row.outcome.set_exception(Failure(**error.fields()) if isinstance(error, Failure) else error)
        else:
            for row, output in zip(rows, outputs, strict=True):
                if not row.outcome.done():
                    row.outcome.set_result(output)

    async def _embed(self, rows: list[_Row]) -> list[dict[str, Any]]:
        def clock(*, running: bool) -> None:
            for row in _waiting(rows):
                row.context.clock(running=running)

        client, options = self._client, self._options
        context = cast(Context, Altered(rows[0].context, clock=clock))
        call = _call([row.text for row in rows], sum(estimate(row.size) for row in rows), client, options)
        if await ollama.is_ollama(client, options.api_key, context):
            url, body = ollama.native_url(client.server, "embed"), {"truncate": False} | call.body
            call = call._replace(url=url, body=body, read_usage=_ollama_usage)
        return _outputs(*await client.call(call, options, context), [row.size for row in rows], options)


def _call(texts: list[str], tokens: int, client: Client, options: EmbedOptions) -> Call:
    body: dict[str, Any] = {"model": client.model, "input": texts, "encoding_format": "base64"}
    if options.dimensions:
        body["dimensions"] = options.dimensions
    return Call(client.server.url(_PATH), body | options.extra, tokens, 0)


def _outputs(body: Any, usage: Usage, sizes: list[int], options: EmbedOptions) -> list[dict[str, Any]]:
    rows = zip(_vectors(body, len(sizes), options.dimensions), _shares(usage, sizes), strict=True)
    return [{"vector": vector, "usage": share.output()} for vector, share in rows]


def _waiting(rows: list[_Row]) -> list[_Row]:
    return [row for row in rows if not row.outcome.done()]


def _ollama_usage(body: Any) -> Usage | None:
    count = body.get("prompt_eval_count") if isinstance(body, dict) else None
    return Usage(count) if isinstance(count, int) else None


def _vectors(body: Any, count: int, dimensions: int | None) -> list[Array]:
    try:
        if "embeddings" in body:
            found = dict(enumerate(body["embeddings"]))
        else:  # Gemini leaves out an index of 0
            found = {entry.get("index", place): entry["embedding"] for place, entry in enumerate(body["data"])}
        vectors = [_vector(found[index]) for index in range(count)]
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, struct.error):
        vectors = []
    if not vectors or len(found) != count or not all(vectors):
        raise Failure(f"the server's reply has no vector for each of the texts: {excerpt(body)}", kind="reply")
    if dimensions and len(vectors[0]) != dimensions:
        raise DataError(f"the server ignores `dimensions`, and gives {len(vectors[0])}. Leave it out.", kind="reply")
    return vectors


def _vector(given: Any) -> Array:
    return Array.from_bytes(b64decode(given), "float32") if isinstance(given, str) else Array.rounded(given, "float32")


def _shares(usage: Usage, sizes: list[int]) -> list[Usage]:
    """A server counts by request, so its tokens are shared out by size. They add up."""
    total = sum(sizes)
    bounds = [usage.tokens * size // total for size in accumulate(sizes, initial=0)]
    each = None if usage.cost is None else usage.cost / max(usage.tokens, 1)
    return [Usage(end - start, cost=each and each * (end - start)) for start, end in pairwise(bounds)]


TASK = TaskType(
    options=EmbedOptions,
    perform=perform,
    short="text",
    destinations={"text": "prompt", "model": "text", "url": "url", "api_key": "header"},
    tuning=TUNING,
    variables=(URL_VARIABLE, MODEL_VARIABLE),
    local=False,
    origin=origin,
    on_cache_hit=unpaid,
    concurrency=4 * MOST_TEXTS,
    check=lambda options, folder: check_limits(options),
)
