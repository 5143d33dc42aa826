"""What a step may say about a model and about the question."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from fanfold import units
from fanfold.tasks.base import Options
from fanfold.tasks.llm.usage import Usage

_Amount = Annotated[float, Meta(ge=0)]


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Per million tokens."""

    input: _Amount
    output: _Amount
    cached: _Amount | None = None  # of input that the provider had cached; by default, as other input


class ModelOptions(Options, kw_only=True):
    """Those that `llm` and `embed` share."""

    model: str | None = None
    url: str | None = None
    api_key: str | None = None
    mode: Literal["direct", "batch"] = "direct"
    price: Price | None = None
    budget: Any = None
    rate: str | None = None  # in tokens; the engine sees to a rate of requests
    extra: dict[str, Any] = {}  # noqa: RUF012


class LlmOptions(ModelOptions, kw_only=True):
    prompt: Any = None  # what is not text is sent as JSON
    system: str | None = None
    messages: list[dict[str, Any]] = []  # noqa: RUF012
    attach: Any = None
    schema: dict[str, Any] | None = None
    json: bool = False
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: Annotated[int, Meta(gt=0)] | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None


TUNING = ("api_key", "mode", "price", "budget", "rate")  # options that have no bearing on the answer


def unpaid(output: dict[str, Any]) -> dict[str, Any]:
    """An output from the cache, so that the items' usage adds up to the run's."""
    return output | {"usage": Usage(cost=0).output()}


def check_limits(options: Mapping[str, Any]) -> None:
    if options.get("budget") is not None:
        units.budget(options["budget"])
    if options.get("rate") is not None:
        units.token_rate(options["rate"])
