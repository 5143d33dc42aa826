"""Ollama cuts what does not fit a model's context and says nothing. Only its own API can be told not to."""

from typing import Any
from urllib.parse import urlunsplit

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.llm.client import Client
from fanfold.tasks.llm.providers import OTHER, Server
from fanfold.tasks.llm.question import Question
from fanfold.tasks.llm.usage import Usage

_SMALLEST_CONTEXT = 256  # no shorter prompt is looked into
_MOST_BYTES_PER_TOKEN = 12  # English has 4, and hardly any text over 7


def native_url(server: Server, path: str) -> str:
    return urlunsplit(server.base._replace(path=f"{server.base.path.removesuffix('/v1')}/api/{path}"))


async def is_ollama(client: Client, api_key: str | None, context: Context) -> bool:
    if "version" not in client.learned:
        possible = client.server.provider is OTHER and client.server.base.path.endswith("/v1")
        client.learned["version"] = possible and await _get(client, "version", "version", api_key, context)
    return bool(client.learned["version"])


async def check_whole(body: Any, usage: Usage, question: Question, client: Client, context: Context) -> None:
    """Fails if the answer is to a part of the prompt."""
    size, read, api_key = question.text_bytes, usage.input_tokens, question.options.api_key
    if size < _SMALLEST_CONTEXT:
        return
    from_ollama = isinstance(body, dict) and body.get("system_fingerprint") == "fp_ollama"
    length = await _context_length(client, api_key, context) if from_ollama else None
    if length is None:  # a gateway may stand before it, so go by the count. A context is a multiple of 512
        if not (read > _SMALLEST_CONTEXT and (read + 1) % 512 < 2 and size > read * _MOST_BYTES_PER_TOKEN):
            return
        length = read
    elif read < length - 1:
        # Newer versions cut a prompt to half of the context, and all of them drop the oldest messages.
        suspect = size > length and (abs(read - length / 2) < 32 or question.earlier)
        if not suspect or await _fits(question, client, context):
            return
    raise Failure(
        f"the prompt ({size:,} bytes) does not fit the model's context length of {length:,} tokens, so the server read "
        "only a part of it. Shorten it, or raise the context length (for Ollama: OLLAMA_CONTEXT_LENGTH).",
        kind="context",
        retryable=False,
    )


async def _context_length(client: Client, api_key: str | None, context: Context) -> int | None:
    if not client.learned.get("context"):
        for loaded in await _get(client, "ps", "models", api_key, context) or ():
            if loaded.get("name", "").lower().removesuffix(":latest") == client.model.lower().removesuffix(":latest"):
                client.learned["context"] = loaded.get("context_length")
    return client.learned.get("context")


async def _fits(question: Question, client: Client, context: Context) -> bool:
    options = question.options
    messages = [{"role": "system", "content": options.system}] if options.system else []
    messages += [
        {"role": message.get("role", "user"), "content": text}
        for message, text in zip(options.messages, question.earlier, strict=True)
    ]
    messages += [{"role": "user", "content": question.prompt}] * bool(question.prompt)
    body = {"model": client.model, "messages": messages, "stream": False, "truncate": False}
    request = HttpOptions(url=native_url(client.server, "chat"), json=body | {"options": {"num_predict": 1}})
    try:
        await client.send(request, options.api_key, context)
    except Failure as failure:
        if failure.status in (400, 500) and "context" in failure.output["text"]:
            return False
        raise
    return True


async def _get(client: Client, path: str, field: str, api_key: str | None, context: Context) -> Any:
    request = HttpOptions(url=native_url(client.server, path), allow_failure=True)
    body = (await client.send(request, api_key, context))["json"]
    return body.get(field) if isinstance(body, dict) else None
