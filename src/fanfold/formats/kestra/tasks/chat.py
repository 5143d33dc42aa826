"""Chat completions, on the `llm` task. Every provider is asked through its OpenAI-compatible API."""

import os
import re
from typing import Any

from fanfold import units
from fanfold.formats import lowering
from fanfold.formats.fields import one_of
from fanfold.formats.findings import Unsupported
from fanfold.formats.kestra import properties, types
from fanfold.formats.kestra.pebble import to_text
from fanfold.formats.kestra.spec import Spec
from fanfold.plan import Action, Expr
from fanfold.tasks import Context, llm
from fanfold.values import Scope

_PROVIDERS = {
    "OpenAI": "https://api.openai.com/v1",
    "Anthropic": "https://api.anthropic.com/v1",
    "DeepSeek": "https://api.deepseek.com/v1",
    "GoogleGemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "HuggingFace": "https://router.huggingface.co/v1",
    "MistralAI": "https://api.mistral.ai/v1",
    "OpenRouter": "https://openrouter.ai/api/v1",
    "LocalAI": None,
    "Ollama": None,
}
_ROLES = {"system": "system", "user": "user", "assistant": "assistant", "ai": "assistant", "developer": "developer"}


def openai(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        url = os.environ.get("OPENAI_BASE_URL") or _PROVIDERS["OpenAI"]  # the task has no property for it
        extra = {"user": user} if (user := given.pop("user")) else {}
        reply = await llm.perform(llm.LlmOptions(url=url, extra=extra, **given), context)
        message, used = {"role": "assistant", "content": reply["text"]}, reply["usage"]
        choice = {"index": 0, "message": message, "finish_reason": "length" if reply.get("truncated") else "stop"}
        usage = {"prompt_tokens": used["input_tokens"], "completion_tokens": used["output_tokens"]}
        usage["total_tokens"] = used["tokens"]
        return {"object": "chat.completion", "model": given["model"], "choices": [choice], "usage": usage}

    spec.takes(
        *("apiKey", "model", "prompt", "messages", "temperature", "topP", "maxTokens", "stop", "user"),
        *("presencePenalty", "frequencyPenalty", "jsonResponseSchema", "clientTimeout", "promptCaching"),
    ).need("apiKey")
    if "messages" not in spec:
        spec.need("prompt")
    messages, prompt = spec.setting("messages", _messages, []), spec.text("prompt")

    def conversation(scope: Scope) -> list[dict[str, str]]:
        last = [{"role": "user", "content": prompt(scope)}] if "prompt" in spec else []
        return [*messages(scope), *last]

    given = {
        "api_key": spec.credential("apiKey"),
        "model": spec.text("model", needed=True),
        "messages": conversation,
        "temperature": spec.setting("temperature", properties.number, 1.0),
        "top_p": spec.setting("topP", properties.number),
        "max_tokens": spec.setting("maxTokens", units.count),
        "stop": spec.setting("stop", properties.texts),
        "presence_penalty": spec.setting("presencePenalty", properties.number),
        "frequency_penalty": spec.setting("frequencyPenalty", properties.number),
        "schema": spec.setting("jsonResponseSchema", properties.mapping),
        "user": spec.text("user"),
    }
    return spec.effect(perform, given)


def completion(spec: Spec) -> Action:
    spec.takes("provider", "messages", "configuration")
    return _ask(spec, spec.setting("messages", _messages, needed=True))


def agent(spec: Spec) -> Action:
    """Without tools, a memory or retrievers, it asks one question."""
    spec.takes("provider", "systemMessage", "prompt", "configuration")
    parts = {"system": spec.text("systemMessage"), "user": spec.text("prompt", needed=True)}
    texts = lowering.together(parts)
    return _ask(spec, lambda scope: [{"role": role, "content": text} for role, text in texts(scope).items() if text])


def _ask(spec: Spec, messages: Expr) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        reply = await llm.perform(llm.LlmOptions(**given), context)
        counts = {"inputTokenCount": "input_tokens", "outputTokenCount": "output_tokens", "totalTokenCount": "tokens"}
        return {
            **({"jsonOutput": reply["json"]} if given["json"] else {"textOutput": reply["text"]}),
            "tokenUsage": {name: reply["usage"][own] for name, own in counts.items()},
            "finishReason": "LENGTH" if reply.get("truncated") else "STOP",
        }

    settings = spec.part("configuration")
    settings.takes("temperature", "topP", "seed", "maxToken", "responseFormat", "logRequests", "logResponses")
    format = settings.part("responseFormat").takes("type", "jsonSchema", "jsonSchemaDescription", "strictJson")
    given = {
        **_provider(spec),
        "messages": messages,
        "temperature": settings.setting("temperature", properties.number),
        "top_p": settings.setting("topP", properties.number),
        "seed": settings.setting("seed", units.whole),
        "max_tokens": settings.setting("maxToken", units.count),
        "json": format.setting("type", lambda value: one_of("TEXT", "JSON")(value) == "JSON", False),
        "schema": format.setting("jsonSchema", properties.mapping),
    }
    return spec.effect(perform, given)


def deepseek(spec: Spec) -> Action:
    async def perform(given: dict[str, Any], scope: Scope, context: Context) -> dict[str, Any]:
        schema = given.pop("schema")
        if schema:  # the service binds a reply to JSON, but to no schema
            rule = f"Reply with JSON alone, which fits this JSON Schema. Leave empty what you do not know.\n{schema}"
            given["messages"] = [{"role": "system", "content": rule}, *given["messages"]]
        reply = await llm.perform(llm.LlmOptions(json=bool(schema), **given), context)
        # Its JSON mode prefers an object. Kestra makes that a list if any part of the schema is one.
        wraps = schema and re.search(r'"type"\s*:\s*"array"', schema) and isinstance(reply["json"], dict)
        return {"response": f"[{reply['text']}]" if wraps else reply["text"]}

    spec.takes("apiKey", "modelName", "baseUrl", "messages", "jsonResponseSchema").need("apiKey")
    given = {
        "url": spec.text("baseUrl", _PROVIDERS["DeepSeek"]),
        "api_key": spec.credential("apiKey"),
        "model": spec.text("modelName", needed=True),
        "messages": spec.setting("messages", _messages, needed=True),
        "schema": spec.text("jsonResponseSchema"),
    }
    return spec.effect(perform, given)


def _provider(spec: Spec) -> dict[str, Expr]:
    provider = spec.part("provider", spec.flow.with_defaults(spec.need("provider")))
    name = types.canonical(written := str(provider.need("type"))).removeprefix("ai.provider.")
    if name not in _PROVIDERS:
        message = f"the provider {written} is not supported. These are: {', '.join(_PROVIDERS)}."
        raise Unsupported(message, provider.position("type"), kind=f"the provider {written}")
    provider.takes("type", "modelName", "apiKey", "baseUrl", "endpoint")
    if name == "Ollama":
        key = "baseUrl" if "baseUrl" in provider else "endpoint"
        url = provider.setting(key, lambda value: to_text(value).rstrip("/") + "/v1", needed=True)
    else:
        url = provider.text("baseUrl", _PROVIDERS[name], needed=not _PROVIDERS[name])
    return {"url": url, "model": provider.text("modelName", needed=True), "api_key": provider.credential("apiKey")}


def _messages(value: Any) -> list[dict[str, str]]:
    messages = []
    for message in map(properties.mapping, properties.array(value)):
        role = one_of(*_ROLES)(to_text(message.get("role") or message.get("type")).lower())
        if message.get("content") is None:
            raise ValueError("each message needs text as its `content`.")
        messages.append({"role": _ROLES[role], "content": to_text(message["content"])})
    return messages
