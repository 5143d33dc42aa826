"""What tokens cost: by the step's `price`, or by the model's in genai-prices, which works offline."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial

from fanfold.tasks.llm.options import Price
from fanfold.tasks.llm.providers import OLLAMA_PORT, Server
from fanfold.tasks.llm.usage import Usage

Tariff = Callable[[Usage, str | None], float]  # the second is the service tier that the reply names


def find_tariff(price: Price | None, server: Server, model: str) -> Tariff | None:
    return partial(_given, price) if price else _listed(server, model)


def in_batch(tariff: Tariff, usage: Usage, tier: str | None) -> float:
    return tariff(usage, None) / 2


def _given(price: Price, usage: Usage, tier: str | None) -> float:
    fresh = usage.input_tokens - usage.cached_tokens
    cached = usage.cached_tokens * (price.input if price.cached is None else price.cached)
    return (fresh * price.input + cached + usage.output_tokens * price.output) / 1e6


@lru_cache(maxsize=256)
def _listed(server: Server, model: str) -> Tariff | None:
    if server.base.netloc.endswith(f":{OLLAMA_PORT}"):  # its models have the names of hosted ones, and are free
        return None
    import genai_prices

    def cost(provider: str, usage: Usage, tier: str | None) -> float:
        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens, cache_read_tokens=usage.cached_tokens, output_tokens=usage.output_tokens
        )
        context = {"service_tier": tier} if tier else None
        return float(genai_prices.calc_price(counts, model, provider_id=provider, price_context=context).total_price)

    snapshot = genai_prices.data_snapshot.get_snapshot()
    try:
        providers: list[str | None] = [snapshot.find_provider(None, None, server.url()).id]
    except LookupError:  # a gateway, which is taken to charge what the model's maker does
        providers = [None, "openai", "openrouter"]
    for provider in providers:
        with suppress(LookupError):
            return lru_cache(maxsize=1024)(
                partial(cost, snapshot.find_provider_model(model, None, provider, None)[0].id)
            )
    return None
