"""Where a request goes, with which key, and how the hosted providers differ from one another."""

import os
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import SplitResult, urlsplit, urlunsplit

from fanfold.tasks.http.failures import origin_of

OLLAMA_PORT = 11434
DEFAULT_URL = f"http://localhost:{OLLAMA_PORT}/v1"
URL_VARIABLE = "FANFOLD_LLM_URL"
KEY_VARIABLE = "FANFOLD_SECRET_LLM_API_KEY"


class Provider(NamedTuple):
    key_variable: str | None = None
    path: str = "/v1"  # for a URL that is only a host
    max_tokens: str = "max_tokens"  # what it calls this field
    seed: str = "seed"
    pdf: Literal["file", "image_url", "document_url"] | None = "file"  # the part that carries one
    enforces_schema: bool = False  # if it is sent as strict


OTHER = Provider()
AZURE = Provider("AZURE_OPENAI_API_KEY", "/openai/v1", max_tokens="max_completion_tokens", enforces_schema=True)
# A name stands for its subdomains too.
HOSTED = {
    "api.openai.com": Provider("OPENAI_API_KEY", max_tokens="max_completion_tokens", enforces_schema=True),
    "openai.azure.com": AZURE,
    "cognitiveservices.azure.com": AZURE,
    "services.ai.azure.com": AZURE,
    "api.anthropic.com": Provider("ANTHROPIC_API_KEY", pdf=None),  # it would drop the part, and answer without it
    "generativelanguage.googleapis.com": Provider("GEMINI_API_KEY", "/v1beta/openai", pdf="image_url"),
    "api.mistral.ai": Provider("MISTRAL_API_KEY", seed="random_seed", pdf="document_url"),
    "api.groq.com": Provider("GROQ_API_KEY", "/openai/v1"),
    "openrouter.ai": Provider("OPENROUTER_API_KEY", "/api/v1"),
}


class Server(NamedTuple):
    base: SplitResult
    provider: Provider

    @property
    def is_azure(self) -> bool:
        """A gateway in front of it has a host of its own, but keeps the paths."""
        return self.provider is AZURE or "/openai/deployments/" in self.base.path

    def url(self, path: str = "", query: str = "") -> str:
        query = "&".join(filter(None, (self.base.query, query)))
        return urlunsplit(self.base._replace(path=self.base.path + path, query=query))

    def key(self, given: str | None) -> str:
        """A provider's own variable is often set for other tools, so it goes to that provider and nowhere else."""
        own = self.provider.key_variable if self.base.scheme == "https" else None
        return (given or os.environ.get(KEY_VARIABLE) or (own and os.environ.get(own)) or "").strip()

    def headers(self, key: str) -> dict[str, str]:
        if not key:
            return {}
        bearer = {"Authorization": f"Bearer {key}"}
        is_entra_token = key.count(".") == 2
        return bearer | {"api-key": key} if self.is_azure and not is_entra_token else bearer


def origin(options: Any) -> str:
    """Providers keep their limits by model."""
    return f"{origin_of(options.url or os.environ.get(URL_VARIABLE) or DEFAULT_URL)} {options.model or ''}".strip()


def find_server(url: str | None) -> Server:
    """Raises ValueError."""
    return _server(url or os.environ.get(URL_VARIABLE) or DEFAULT_URL)


@lru_cache(maxsize=64)
def _server(url: str) -> Server:
    parts = urlsplit(url.strip())
    host = f".{parts.hostname}"
    provider = next((provider for name, provider in HOSTED.items() if host.endswith(f".{name}")), OTHER)
    path = (parts.path.rstrip("/") or provider.path).removesuffix("/chat/completions").removesuffix("/embeddings")
    return Server(parts._replace(path=path), provider)
