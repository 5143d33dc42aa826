"""The tokens of a request: estimated before it is sent, and read from its reply."""

from typing import Any, NamedTuple

import msgspec

BYTES_PER_TOKEN = 4  # about right for English


class Usage(NamedTuple):
    input_tokens: int = 0  # with those that were cached
    output_tokens: int = 0  # with thinking
    cached_tokens: int = 0
    thinking_tokens: int = 0
    cost: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def output(self) -> dict[str, Any]:
        parts = {"cached_tokens": self.cached_tokens, "thinking_tokens": self.thinking_tokens}
        totals = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens, "tokens": self.tokens}
        return {**totals, "cost": self.cost, **{name: count for name, count in parts.items() if count}}


class _Details(msgspec.Struct):
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Reported(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cost: Any = None  # OpenRouter's


def estimate(size: int) -> int:
    """From a number of bytes."""
    return -(-size // BYTES_PER_TOKEN)


def reported(body: Any) -> Usage | None:
    """None if the server reports nothing that can be used."""
    try:
        found = msgspec.convert(body["usage"], _Reported, strict=False)
    except (msgspec.ValidationError, LookupError, TypeError):
        return None
    sent, answer, total = (max(n or 0, 0) for n in (found.prompt_tokens, found.completion_tokens, found.total_tokens))
    if not (sent or answer or total):
        return None
    if not sent:
        sent = max(total - answer, 0)
    unlisted = max(total - sent - answer, 0)  # Gemini's thinking is only in the total, and costs as much as output
    cached = found.prompt_tokens_details.cached_tokens if found.prompt_tokens_details else None
    thinking = found.completion_tokens_details.reasoning_tokens if found.completion_tokens_details else None
    try:
        cost = max(float(found.cost), 0) or None  # 0 with the user's own key, which is billed elsewhere
    except (TypeError, ValueError):
        cost = None
    return Usage(sent, answer + unlisted, min(cached or 0, sent), thinking or unlisted, cost)
