"""The `llm` task: one chat completion from any server that speaks OpenAI's API, sent by the `http` task."""

import asyncio
import math
import os
import re
from collections.abc import Mapping
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit, urlunsplit

import msgspec

from fanfold import units
from fanfold.errors import DataError, Failure, Halt
from fanfold.tasks import http
from fanfold.tasks.base import Context, Options, TaskType
from fanfold.tasks.http.request import HttpOptions, Unreachable
from fanfold.tasks.limits import excerpt
from fanfold.values import to_json, to_text

BYTES_PER_TOKEN = 4  # about right for English
DEFAULT_URL = "http://localhost:11434/v1"
DEFAULT_MODEL = "llama3.2"
DEFAULT_TIMEOUT_SECONDS = 600.0  # a local server loads the model first, and answers one request at a time
KEY_VARIABLE = "FANFOLD_SECRET_LLM_API_KEY"
PROVIDER_KEYS = {
    "api.openai.com": "OPENAI_API_KEY",
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "api.mistral.ai": "MISTRAL_API_KEY",
    "api.groq.com": "GROQ_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
}
_SAMPLING = ("temperature", "top_p", "max_tokens", "seed", "stop", "frequency_penalty", "presence_penalty")
_FENCED = re.compile(r"\s*```(?:json)?(.*)```\s*", re.DOTALL)


class Unavailable(Halt):
    """The server is not there, lacks the model or refuses the account, so every item would fail alike."""


class Price(Options):
    """Per million tokens."""

    input: float
    output: float


class LlmOptions(Options):
    prompt: Any = None  # what is not text is sent as JSON
    system: str | None = None
    messages: list[dict[str, Any]] = []  # noqa: RUF012
    model: str | None = None
    url: str | None = None
    api_key: str | None = None
    schema: dict[str, Any] | None = None
    json: bool = False
    price: Price | None = None
    budget: Any = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    extra: dict[str, Any] = {}  # noqa: RUF012


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


async def perform(options: LlmOptions, context: Context) -> dict[str, Any]:
    try:
        budget = None if options.budget is None else units.budget(options.budget)
        validator = None if options.schema is None else _validator(to_json(options.schema))
        request = _request(options, context)
    except ValueError as error:
        raise DataError(str(error), kind="request") from None
    context.afford(budget, priced=options.price is not None)
    reply = await _send(request, context)
    try:
        completion = msgspec.convert(reply["json"], _Completion)
        usage = _spend(_usage(completion, request), options.price, context)
        choice = completion.choices[0]
    except (msgspec.ValidationError, IndexError):
        raise Failure(f"the server's reply is no chat completion: {excerpt(reply['text'])}", kind="reply") from None
    return _read(choice, usage, validator, options.json, context)


def check(options: Mapping[str, Any], folder: Path) -> None:
    if options.get("budget") is not None:
        units.budget(options["budget"])
    if options.get("schema") is not None:
        _validator(to_json(options["schema"]))


@lru_cache(maxsize=32)
def _validator(written: bytes) -> Any:
    import jsonschema
    from referencing import Registry

    schema = msgspec.json.decode(written)
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"`schema` is no JSON Schema: at {error.json_path}, {excerpt(error.message)}") from None
    return kind(schema, registry=Registry())  # with an empty registry, a `$ref` is never fetched


def _request(options: LlmOptions, context: Context) -> HttpOptions:
    if not ((text := to_text(options.prompt)) or options.messages):
        raise ValueError("there is nothing to ask: give a `prompt` that is not empty, or `messages`.")
    url = urlsplit(options.url or os.environ.get("FANFOLD_LLM_URL") or DEFAULT_URL)
    path = (url.path.rstrip("/") or "/v1").removesuffix("/chat/completions") + "/chat/completions"
    system = [{"role": "system", "content": options.system}] if options.system else []
    prompt = [{"role": "user", "content": text}] if text else []
    body: dict[str, Any] = {name: value for name in _SAMPLING if (value := getattr(options, name)) is not None}
    body["model"] = options.model or os.environ.get("FANFOLD_LLM_MODEL") or DEFAULT_MODEL
    body["messages"] = [*system, *options.messages, *prompt]
    if url.hostname == "api.openai.com" and "max_tokens" in body:  # its reasoning models refuse the older name
        body["max_completion_tokens"] = body.pop("max_tokens")
    if options.schema is not None:
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": options.schema}}
    elif options.json:
        body["response_format"] = {"type": "json_object"}
    address = urlunsplit(url._replace(path=path))
    if key := api_key(options.api_key, address):
        context.hide(key)
    return HttpOptions(
        url=address, headers={"Authorization": f"Bearer {key}"} if key else {}, json=body | options.extra
    )


def api_key(given: str | None, url: str) -> str:
    """A provider's own variable is often set for other tools, so it goes to that provider and nowhere else."""
    parts = urlsplit(url)
    own = PROVIDER_KEYS.get(parts.hostname or "") if parts.scheme == "https" else None
    return (given or os.environ.get(KEY_VARIABLE) or (own and os.environ.get(own)) or "").strip()


async def _send(request: HttpOptions, context: Context) -> dict[str, Any]:
    reached: set[str] = await context.shared(__name__, lambda: nullcontext(set()))
    try:
        async with asyncio.timeout(None if context.timeout else DEFAULT_TIMEOUT_SECONDS):
            reply = await http.perform(request, context, patient=True)
    except TimeoutError:
        message = f"no reply in {DEFAULT_TIMEOUT_SECONDS:g}s. Give the step a longer `timeout`."
        raise Failure(message, kind="timeout") from None
    except Failure as failure:
        if failure.status == 429 and "insufficient_quota" in failure.output["text"]:  # no wait would help
            raise Unavailable(f"{failure} Add credit to the account.") from None
        if advice := _advice(failure, request):
            _give_up(failure, f"{str(failure).rstrip('.')}. {advice}", request.url in reached)
        if failure.status or failure.kind == "network":
            reached.add(request.url)
        raise
    reached.add(request.url)
    return reply


def _advice(failure: Failure, request: HttpOptions) -> str | None:
    """What to do about a failure that has nothing to do with the item."""
    model = request.json["model"]
    if isinstance(failure, Unreachable):
        return f"Start an LLM server (`ollama serve`, then `ollama pull {model}`), or set FANFOLD_LLM_URL to one."
    if failure.status == 404:
        return f"Check the URL, and that the server has the model {model!r} (for Ollama: `ollama pull {model}`)."
    if failure.status == 401:
        return f"Put a valid key in the variable {KEY_VARIABLE}, or give `api_key`."
    return None


def _give_up(failure: Failure, message: str, reached: bool) -> NoReturn:
    if not reached:
        raise Unavailable(message) from None
    raise Failure(message, kind=failure.kind, status=failure.status, retryable=failure.status != 401) from None


def _usage(completion: _Completion, request: HttpOptions) -> _Usage:
    """Estimated if the server reports none, or a budget would never be reached."""
    if completion.usage and (completion.usage.prompt_tokens or completion.usage.completion_tokens):
        return completion.usage
    received = "".join(choice.message.content or "" for choice in completion.choices)
    return _Usage(
        *(math.ceil(len(text) / BYTES_PER_TOKEN) for text in (to_json(request.json["messages"]), received.encode()))
    )


def _spend(usage: _Usage, price: Price | None, context: Context) -> dict[str, Any]:
    sent, received = usage.prompt_tokens or 0, usage.completion_tokens or 0
    cost = (sent * price.input + received * price.output) / 1e6 if price else None
    context.spend(input_tokens=sent, output_tokens=received, cost=cost or 0)
    return {"input_tokens": sent, "output_tokens": received, "tokens": sent + received, "cost": cost}


def _read(choice: _Choice, usage: dict[str, Any], validator: Any, as_json: bool, context: Context) -> dict[str, Any]:
    text = choice.message.content or ""
    output: dict[str, Any] = {"text": text, "json": None, "usage": usage}
    needs_json = as_json or validator is not None
    if choice.message.refusal or choice.finish_reason == "content_filter":
        reason = excerpt(choice.message.refusal or "the server's content filter stopped it")
        raise Failure(f"the model did not answer: {reason}", kind="refusal", retryable=False, output=output)
    if choice.finish_reason == "length":
        message = f"the reply was cut off after {usage['output_tokens']} tokens. Raise `max_tokens`, or ask for less."
        if needs_json or not text:
            raise Failure(message, kind="cut", output=output)
        context.log(message, "warning")
    try:
        output["json"] = msgspec.json.decode(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except (ValueError, RecursionError):
        if needs_json:
            raise Failure(f"the reply is not JSON: {excerpt(text)}", kind="json", output=output) from None
    if validator and (miss := _miss(validator, output["json"])):
        message = f"the reply misses the schema at {miss.json_path}: {excerpt(miss.message)}"
        raise Failure(message, kind="schema", output=output)
    return output


def _miss(validator: Any, value: Any) -> Any:
    from referencing.exceptions import Unresolvable

    try:
        return next(validator.iter_errors(value), None)
    except Unresolvable as error:
        raise DataError(f"the schema's `$ref` to {error.ref} leads nowhere. Put that part under `$defs`.") from None


TASK = TaskType(
    options=LlmOptions,
    perform=perform,
    short="prompt",
    destinations={"system": "text", "model": "text", "url": "url", "api_key": "header"},
    check=check,
)
