"""A run's dealings with one model of one server: each request is paced, paid for and sent by the `http` task."""

import asyncio
import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from fanfold.errors import Failure, Halt
from fanfold.tasks import http
from fanfold.tasks.base import Context
from fanfold.tasks.http.failures import status_failure
from fanfold.tasks.http.request import HttpOptions
from fanfold.tasks.limits import excerpt
from fanfold.tasks.llm import usage as tokens
from fanfold.tasks.llm.budget import History, Limit, find_limit, reservations
from fanfold.tasks.llm.options import ModelOptions
from fanfold.tasks.llm.pacing import Pacer
from fanfold.tasks.llm.prices import find_tariff, in_batch
from fanfold.tasks.llm.providers import KEY_VARIABLE, URL_VARIABLE, Server
from fanfold.tasks.llm.usage import Usage

DEFAULT_TIMEOUT_SECONDS = 600.0  # a local server loads the model first, and answers one request at a time
_GEMINI_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')


class Unavailable(Halt):
    """The server is not there, lacks the model or refuses the account, so every item would fail alike."""


class Call(NamedTuple):
    url: str
    body: dict[str, Any]
    input_tokens: int  # estimated
    max_tokens: int | None  # of the answer; 0 if there is none
    read_usage: Callable[[Any], Usage | None] = tokens.reported


class Client:
    def __init__(self, server: Server, model: str) -> None:
        self.server, self.model = server, model
        self.learned: dict[object, Any] = {}  # what the server has turned out to want, or to be
        self._reached = False
        self._pacer = Pacer()
        self.history = History()

    def limit(self, options: ModelOptions, context: Context) -> Limit | None:
        if options.budget is None and context.budget is None:
            return None
        if (tariff := find_tariff(options.price, self.server, self.model)) and options.mode == "batch":
            tariff = partial(in_batch, tariff)
        return find_limit(options.budget, tariff, self.model, context)

    async def call(self, call: Call, options: ModelOptions, context: Context) -> tuple[Any, Usage]:
        """The body of the reply, and its usage, which has been added to the run's."""
        if not (limit := self.limit(options, context)):
            return await self._call(call, options, context)
        held = await reservations(context)
        amount = await held.reserve(
            limit, lambda: Usage(call.input_tokens, self.history.most_unproven(call.max_tokens)), context
        )
        try:
            return await self._call(call, options, context)
        finally:
            held.release(limit, amount)

    async def _call(self, call: Call, options: ModelOptions, context: Context) -> tuple[Any, Usage]:
        expected = call.input_tokens + self.history.usual(call.max_tokens)
        most = max(expected, call.input_tokens + (call.max_tokens or 0))
        taken = await self._pacer.wait(options.rate, expected, most, context)
        try:
            reply = await self.send(HttpOptions(url=call.url, json=call.body), options.api_key, context)
        except Failure as failure:
            if failure.status and isinstance(failure.output, dict):
                self._pacer.answered(failure.output["headers"], taken)
            raise
        self._pacer.answered(reply["headers"], taken)
        body = reply["text"] if reply["json"] is None else reply["json"]
        usage, failure_inside = call.read_usage(body), error_in(body, reply["headers"])
        if failure_inside and not usage:
            raise self._judged(failure_inside)
        usage = self.priced(usage or estimated(call.input_tokens, body), body, options)
        self.spend(usage, call.input_tokens, context)
        self._pacer.correct(options.rate, usage.tokens - expected)
        if failure_inside:
            raise self._judged(failure_inside)
        return body, usage

    def priced(self, usage: Usage, body: Any, options: ModelOptions) -> Usage:
        if usage.cost is not None and not options.price:
            return usage
        named = body if isinstance(body, dict) else {}
        # A deployment's name is its owner's choice, but the reply names the model.
        tariff = find_tariff(options.price, self.server, self.model)
        tariff = tariff or find_tariff(None, self.server, str(named.get("model") or self.model))
        if tariff and options.mode == "batch":
            return usage._replace(cost=in_batch(tariff, usage, None))
        return usage._replace(cost=tariff(usage, str(named.get("service_tier") or "")) if tariff else None)

    def spend(self, usage: Usage, estimated_input: int, context: Context) -> None:
        self.history.add(usage.tokens - estimated_input)
        counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "tokens": usage.tokens}
        if usage.cost is None:
            counts["unpriced_tokens"] = usage.tokens
        context.spend(**counts, cost=usage.cost or 0)

    async def send(self, request: HttpOptions, api_key: str | None, context: Context) -> dict[str, Any]:
        if key := self.server.key(api_key):
            context.hide(key, made=False)
        request.headers = self.server.headers(key)
        try:
            async with asyncio.timeout(None if context.timeout else DEFAULT_TIMEOUT_SECONDS):
                reply = await http.perform(request, context, patient=True)
        except TimeoutError:
            message = f"no reply in {DEFAULT_TIMEOUT_SECONDS:g}s. Give the step a longer `timeout`."
            raise Failure(message, kind="timeout") from None
        except Failure as failure:
            raise self._judged(failure) from None
        self._reached |= reply["status"] < 400
        return reply

    def _judged(self, failure: Failure) -> Failure | Unavailable:
        text = failure.output["text"] if isinstance(failure.output, dict) else ""
        if failure.status == 429 and "insufficient_quota" in text:  # no wait would help
            return Unavailable(f"{failure} Add credit to the account.")
        if failure.status == 429 and failure.retry_after is None and (delay := _GEMINI_DELAY.search(text)):
            failure.retry_after = float(delay[1])
        # Anthropic's "overloaded", and OpenRouter's wait for requests in flight to be billed: nothing was done.
        if failure.status == 529 or (failure.status == 402 and failure.retry_after is not None):
            failure.trouble, failure.retryable = "throttled", True
        elif advice := self._advice(failure):
            failure.args = (f"{str(failure).rstrip('.')}. {advice}",)
            if not self._reached:
                return Unavailable(str(failure))
        if failure.trouble is None and failure.status in range(400, 500):
            failure.trouble = "rejected"
        failure.retryable |= failure.status in (404, 409)  # a server may be loading the model, or holding a lock
        self._reached |= bool(failure.status) or failure.kind == "network"
        return failure

    def _advice(self, failure: Failure) -> str | None:
        """What to do about a failure that has nothing to do with the item."""
        pull = f"`ollama pull {self.model}`"
        if failure.trouble == "unreachable":
            return f"Start an LLM server (`ollama serve`, then {pull}), or set {URL_VARIABLE} to one."
        advice: dict[object, str] = {
            401: f"Put a valid key in the variable {KEY_VARIABLE}, or give `api_key`.",
            402: "Add credit to the account.",
            404: f"Check the URL, and that the server has the model {self.model!r} (for Ollama: {pull}).",
        }
        return advice.get(failure.status)


async def connect(server: Server, model: str, context: Context) -> Client:
    return await context.shared((__name__, server, model), lambda: nullcontext(Client(server, model)))


def error_in(body: Any, headers: dict[str, str]) -> Failure | None:
    """OpenRouter and others send the status 200 before the model has answered, and then an error in the body."""
    match body:
        case {"error": error} if error:
            return _error(error, body, headers)
        case {"choices": [{"error": error}, *_]} if error:
            return _error(error, body, headers)
    return None


def _error(error: Any, body: Any, headers: dict[str, str]) -> Failure:
    fields = error if isinstance(error, dict) else {"message": error}
    code, message = str(fields.get("code") or fields.get("type")), excerpt(fields.get("message") or error)
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else 429 if "rate_limit" in code else None
    if status is None:
        return Failure(f"the server reports an error: {message}", kind="reply")
    output = {"status": status, "headers": headers, "text": message, "json": body}
    message = f"the server reports the error {status}: {message}"
    return status_failure(message, status, headers, output=output)


def estimated(input_tokens: int, body: Any) -> Usage:
    """For a server that reports no usage, or a budget would never be reached."""
    match body:
        case {"choices": [{"message": {"content": content}}, *_]} if content:
            return Usage(input_tokens, tokens.estimate(len(str(content).encode())))
    return Usage(input_tokens)
