import json

import httpx
import pytest
from support import counts, write

import fanfold

pytestmark = pytest.mark.servers


def test_a_real_server_answers_and_reports_its_tokens(ollama, ask):
    run = ask(["Name a colour."], max_tokens=8, temperature=0)
    (row,) = run.results()
    assert row.result["text"].strip()
    assert 0 < row.result["usage"]["output_tokens"] <= 8
    assert run.status()["usage"]["tokens"] == row.result["usage"]["tokens"]


def test_json_that_a_real_server_cuts_off_fails_and_is_counted(ollama, ask):
    schema = {"type": "object", "properties": {"story": {"type": "string"}}, "required": ["story"]}
    run = ask(["Tell a story."], schema=schema, max_tokens=2)
    assert "cut off" in run.error
    assert run.status()["usage"]["output_tokens"] == 2


def test_a_model_that_a_real_server_lacks_is_named_with_how_to_get_it(ollama, ask):
    status = ask("abc", model="absent", window=3).status()
    assert counts(status) == {"pending": 3}
    assert "ollama pull absent" in status["halt"]["message"]


def test_a_kdeps_chat_is_answered_by_a_real_server(ollama, home):
    config = {"model": ollama, "prompt": "What is {{item}}?", "maxTokens": 6}
    resources = [{"id": "ask", "items": ["rain", "snow"], "config": config}]
    entries = fanfold.run(write("workflow.yaml", f"resources: {json.dumps(resources)}")).outputs["data"]
    assert [bool(entry["success"] and entry["message"]["content"]) for entry in entries] == [True, True]


def test_a_prompt_that_a_real_server_would_cut_fails_naming_the_context_length(ollama, ollama_server, ask):
    narrow = {"model": "narrow", "from": ollama, "parameters": {"num_ctx": 128, "num_thread": 1}, "stream": False}
    httpx.post(ollama_server.replace("/v1", "/api/create"), json=narrow, timeout=None).raise_for_status()
    fits, too_long = ask(["Wonderful weather. " * 15, "one two " * 100], model="narrow", max_tokens=2).results()
    assert fits.state == "success"
    assert "context length of 128 tokens" in too_long.error
    dropped = ask(
        messages=[{"role": "user", "content": "one two " * 100}, {"role": "assistant", "content": "Yes."}],
        model="narrow",
        max_tokens=2,
    )
    assert "context length of 128 tokens" in dropped.error


def test_a_real_model_embeds_texts_and_one_that_is_too_long_fails_alone(ollama, embedding_model, for_each):
    texts = ["A cat sleeps.", "A kitten naps.", "Interest rates rose.", "word " * 600]
    cat, kitten, rates, long = for_each(texts, {"embed": "{{ item }}", "model": embedding_model}, window=4).results()

    def likeness(one, other):
        return sum(a * b for a, b in zip(one.result["vector"], other.result["vector"], strict=True))

    assert (len(cat.result["vector"]), cat.result["vector"].dtype) == (384, "float32")
    assert likeness(cat, kitten) > likeness(cat, rates) + 0.2
    assert cat.result["usage"]["tokens"] > 0
    assert "context length" in long.error
