"""Where servers differ. The stand-in plays each of them on loopback."""

import json
from base64 import b64encode
from decimal import Decimal
from pathlib import Path

import pytest
from llm.standin import completion, only, prompt_of, refusal
from support import Reply

from fanfold.tasks.llm import attachments, providers

OPEN = {"type": "object", "properties": {"size": {"enum": ["S", "L"]}}, "required": ["size"]}
CLOSED = OPEN | {"additionalProperties": False}
LARGE = '{"size": "L"}'
PNG, PDF = b"\x89PNG\r\n\x1a\n picture", b"%PDF-1.4 page"


@pytest.fixture
def play(model, monkeypatch):
    """Has the stand-in taken for a hosted provider."""

    def as_host(host):
        monkeypatch.setitem(providers.HOSTED, "127.0.0.1", providers.HOSTED[host])

    providers._server.cache_clear()
    yield as_host
    providers._server.cache_clear()


def test_the_official_client_accepts_the_stand_ins_replies_and_sends_the_same_requests(model, ask, for_each):
    import openai

    with openai.OpenAI(base_url=f"{model.url}/v1", api_key="k", _strict_response_validation=True) as client:
        chat = client.chat.completions.create(model="tiny", messages=[{"role": "user", "content": "hello"}], seed=1)
        vectors = client.embeddings.create(model="tiny", input=["four"], encoding_format="float")
    assert chat.choices[0].message.content == only(ask(model="tiny", seed=1)).result["text"]
    embedded = for_each(["four"], {"embed": "{{ item }}", "model": "tiny"})
    assert vectors.data[0].embedding == only(embedded).result["vector"]
    theirs, their_embedding, ours, _, our_embedding = model.requests
    assert (ours.path, ours.json) == (theirs.path, theirs.json)
    assert our_embedding.json == their_embedding.json | {"encoding_format": "base64"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (completion("Half an ans", "error"), "'error'"),
        (completion("Half an ans", "abort"), "'abort'"),
        (completion("Half an ans", "model_length"), "'model_length'"),
        (completion(None), "no answer"),
        (completion([{"type": "thinking", "thinking": []}]), "no answer"),
        (completion("<think>Let me see"), "no answer"),
        (completion("Half") | {"choices": [{"message": {"content": "Ha"}, "error": {"message": "lost"}}]}, "lost"),
        (completion("a") | {"choices": [{"message": {"content": 4}}]}, "no chat completion"),
    ],
)
def test_an_answer_that_is_not_finished_fails_the_attempt_and_is_paid_for(model, ask, reply, message):
    model.reply(".*", reply)
    run = ask()
    assert message in only(run).error
    assert run.status()["usage"]["tokens"] == 100


@pytest.mark.parametrize(
    "busy",
    [
        {"error": {"code": 429, "message": "Slow down"}},
        {"choices": [{"error": {"code": "rate_limit_exceeded"}}]},
        529,
        Reply(429, [{"error": {"details": [{"retryDelay": "0.01s"}]}}]),
    ],
)
def test_a_busy_server_is_waited_for_without_using_a_try_or_tokens(model, ask, busy):
    model.reply(".*", lambda request: busy if request.nth == 1 else completion("ok"))
    run = ask()
    assert (only(run).result["text"], run.status()["usage"]["tokens"]) == ("ok", 100)


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": LARGE}],
        f'<think>Maybe {{"size": "S"}}</think>\n\n{LARGE}',
        f"Maybe small.\n</think>\n\n```json\n{LARGE}\n```",
    ],
)
def test_thinking_is_no_part_of_the_answer(model, ask, content):
    model.reply(".*", completion(content))
    assert only(ask(schema=OPEN)).result["json"] == {"size": "L"}


def test_anthropics_client_and_the_task_both_wait_out_the_stand_ins_529(model, ask):
    import anthropic

    busy = Reply(
        529, {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}, {"retry-after-ms": "1"}
    )
    model.reply(".*", lambda request: busy if request.nth == 1 else completion("ok"))
    model.reply("/v1/messages/count_tokens", lambda request: busy if request.nth == 1 else {"input_tokens": 3})
    with anthropic.Anthropic(base_url=model.url, api_key="k", _strict_response_validation=True) as client:
        assert client.messages.count_tokens(model="tiny", messages=[]).input_tokens == 3
    assert only(ask()).result["text"] == "ok"
    assert list(model.hits.values()) == [2, 2]


def test_an_answer_keeps_its_digits_and_its_mention_of_a_tag(model, ask):
    model.reply(".*", lambda request: completion(prompt_of(request)))
    texts = ["12345678901234567.89", "It ends in </think>, you see.", "NaN"]
    results = [row.result for row in ask(texts).results()]
    assert [result["text"] for result in results] == texts
    assert [result["json"] for result in results] == [Decimal(texts[0]), None, None]


def test_tool_calls_and_logprobs_are_kept(model, ask):
    calls = [{"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}]
    reply = completion(None, "tool_calls", tool_calls=calls)
    reply["choices"][0]["logprobs"] = logprobs = {"content": [{"token": "a", "logprob": -0.25}]}
    model.reply(".*", reply)
    result = only(ask(schema=OPEN)).result
    assert (result["tool_calls"], result["logprobs"]) == (calls, logprobs)


def test_a_server_that_ignores_the_format_reads_the_schema_in_the_prompt(model, ask):
    model.reply(".*", lambda request: completion(LARGE if '"enum"' in str(request.json["messages"]) else "Large."))
    assert only(ask(schema=OPEN, system="Be brief.")).result["json"] == {"size": "L"}
    assert [message["role"] for message in model.requests[0].json["messages"]] == ["system", "user"]


def test_a_server_that_wants_strict_gets_it_or_is_asked_in_another_form_from_then_on(model, ask):
    def answer(request):
        strict = request.json.get("response_format", {}).get("json_schema", {}).get("strict")
        if "response_format" in request.json and not strict:
            return refusal("response_format.json_schema.strict: Input should be True")
        return completion(LARGE)

    model.reply(".*", answer)
    assert ask("ab", schema=CLOSED).state == "success"
    assert len(model.requests) == 2
    assert ask("abc", schema=OPEN).state == "success"
    assert len(model.requests) == 2 + 2 + 3


def test_json_mode_mentions_json_unless_the_prompt_does(model, ask):
    model.reply(".*", completion("{}"))
    ask(["List colours.", "List colours as JSON."], json=True)
    assert [len(request.json["messages"]) for request in model.requests] == [2, 1]
    assert "JSON" in model.requests[0].json["messages"][0]["content"]


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (OPEN, CLOSED),
        (OPEN | {"required": []}, None),
        (OPEN | {"properties": {"size": {"type": "string", "minLength": 1}}}, None),
        (
            OPEN | {"properties": {"size": {"type": "array", "items": {"$ref": "#/$defs/a"}}}, "$defs": {"a": OPEN}},
            CLOSED
            | {"properties": {"size": {"type": "array", "items": {"$ref": "#/$defs/a"}}}, "$defs": {"a": CLOSED}},
        ),
    ],
)
def test_openai_gets_a_strict_schema_where_that_asks_for_the_same(model, ask, play, schema, sent):
    play("api.openai.com")
    ask(schema=schema)
    body = model.requests[0].json
    assert body["response_format"]["json_schema"] == {"name": "reply", "schema": sent or schema, "strict": bool(sent)}
    assert len(body["messages"]) == (1 if sent else 2)


def test_a_model_that_refuses_max_tokens_gets_the_newer_name(model, ask):
    unsupported = refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    model.reply(".*", lambda request: unsupported if "max_tokens" in request.json else completion("ok"))
    assert ask("ab", max_tokens=9).state == "success"
    assert [request.json.get("max_completion_tokens") for request in model.requests] == [None, 9, 9]


def test_azure_gets_its_key_header_and_mistral_its_name_for_the_seed(model, ask, play):
    ask(url=f"{model.url}/openai/deployments/mine?api-version=2024-10-21", api_key="key-2231")
    assert model.paths == ["/openai/deployments/mine/chat/completions?api-version=2024-10-21"]
    assert model.requests[0].headers["api-key"] == "key-2231"
    play("api.mistral.ai")
    ask(seed=0)
    assert model.requests[1].json["random_seed"] == 0
    assert "seed" not in model.requests[1].json


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("https://openrouter.ai", "https://openrouter.ai/api/v1/embeddings"),
        ("https://mine.openai.azure.com/", "https://mine.openai.azure.com/openai/v1/embeddings"),
        ("https://notopenrouter.ai", "https://notopenrouter.ai/v1/embeddings"),
    ],
)
def test_a_bare_host_gets_its_providers_path(host, url):
    assert providers.find_server(host).url("/embeddings") == url  # nothing is sent


@pytest.mark.parametrize(
    ("name", "usage", "cost"),
    [
        ("gpt-4o-mini", {}, 70 * 0.15 + 30 * 0.6),
        ("gpt-4o-mini", {"prompt_tokens_details": {"cached_tokens": 60}}, 10 * 0.15 + 60 * 0.075 + 30 * 0.6),
        ("gpt-4o-mini", {"total_tokens": 1100}, 70 * 0.15 + 1030 * 0.6),
        ("gpt-4o-mini", {"completion_tokens_details": {"reasoning_tokens": 20}}, 70 * 0.15 + 30 * 0.6),
        ("tiny", {"cost": 0.002}, 2000),
    ],
)
def test_a_known_model_needs_no_price(model, ask, name, usage, cost):
    model.reply(".*", completion("ok", usage=usage))
    run = ask(model=name)
    assert only(run).result["usage"]["cost"] == run.status()["usage"]["cost"] == pytest.approx(cost / 1e6)


def test_a_steps_own_price_comes_first(model, ask):
    model.reply(".*", completion("ok", usage={"prompt_tokens_details": {"cached_tokens": 60}, "cost": 5}))
    usage = only(ask(model="gpt-4o-mini", price={"input": 10, "output": 20, "cached": 1})).result["usage"]
    assert (usage["cost"], usage["cached_tokens"]) == (pytest.approx((100 + 60 + 600) / 1e6), 60)


@pytest.mark.parametrize(
    ("read", "size", "whole"), [(4096, 200_000, False), (4096, 16_000, True), (4000, 50_000, True)]
)
def test_a_prompt_that_a_gateway_has_cut_fails(model, ask, read, size, whole):
    model.reply(".*", completion("ok", usage={"prompt_tokens": read}))
    row = only(ask(["x" * size]))
    assert row.state == "success" if whole else "context length of 4,096 tokens" in row.error


@pytest.mark.parametrize("fits", [True, False])
def test_ollama_is_asked_whether_a_prompt_of_half_its_context_was_cut(model, ask, fits):
    model.reply(".*", completion("ok", usage={"prompt_tokens": 2050}) | {"system_fingerprint": "fp_ollama"})
    model.reply("/api/ps", {"models": [{"name": "llama3.2:latest", "context_length": 4096}]})
    model.reply("/api/chat", {"done": True} if fits else Reply(400, {"error": "exceeds the context length"}))
    row = only(ask(["x" * 9000]))
    assert row.state == "success" if fits else "context length of 4,096 tokens" in row.error
    assert model.requests[-1].json["truncate"] is False


@pytest.mark.parametrize("prompt", ["{{ item }}", "Describe {{ item }}.", {"photo": "{{ item }}"}, "{{ [item] }}"])
def test_a_file_in_a_prompt_is_refused_naming_attach(model, ask, prompt):
    Path("a.png").write_bytes(PNG)
    assert "`attach`" in only(ask({"glob": "*.png"}, prompt=prompt)).error
    assert not model.requests


def data_url(kind, data):
    return f"data:{kind};base64,{b64encode(data).decode()}"


@pytest.mark.parametrize(
    ("host", "part"),
    [
        ("api.openai.com", {"type": "file", "file": {"filename": "b", "file_data": data_url("application/pdf", PDF)}}),
        ("api.mistral.ai", {"type": "document_url", "document_url": data_url("application/pdf", PDF)}),
        (
            "generativelanguage.googleapis.com",
            {"type": "image_url", "image_url": {"url": data_url("application/pdf", PDF)}},
        ),
    ],
)
def test_attachments_are_sent_by_their_content_as_the_provider_wants_them(model, ask, play, host, part):
    play(host)
    Path("misnamed.jpg").write_bytes(PNG)
    Path("b").write_bytes(PDF)
    model.reply(".*", completion("ok"))
    ask({"glob": "*.jpg"}, prompt="Read {{ item.name }}", attach=["{{ item }}", "{{ file('b') }}"])
    image = {"type": "image_url", "image_url": {"url": data_url("image/png", PNG)}}
    assert prompt_of(model.requests[0]) == [{"type": "text", "text": "Read misnamed.jpg"}, image, part]


@pytest.mark.parametrize(
    ("content", "attach", "message"),
    [
        (b"plain words", "{{ item }}", "no PNG, JPEG, GIF, WebP or PDF"),
        (b"", "{{ item }}", "no PNG"),
        (PNG * 4, ["{{ item }}", "{{ item }}"], "over the limit"),
        (PNG, "{{ item.path }}", "takes files, not text"),
        (PDF, "{{ item }}", "ignores a PDF"),
    ],
)
def test_a_bad_attachment_is_refused_unsent(model, ask, play, monkeypatch, content, attach, message):
    play("api.anthropic.com")
    monkeypatch.setattr(attachments, "MAX_BYTES", 100)
    Path("a.png").write_bytes(content)
    assert message in only(ask({"glob": "*.png"}, prompt="Look.", attach=attach, retry=2)).error
    assert not model.requests


def test_a_map_of_the_workflow_is_sent_as_json_with_its_types(model, ask):
    ask([{"n": 1}], prompt={"row": "{{ item }}"})
    assert json.loads(prompt_of(model.requests[0])) == {"row": {"n": 1}}
