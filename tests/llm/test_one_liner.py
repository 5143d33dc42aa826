import json
import re
from pathlib import Path

import pytest
from llm.standin import completion, prompt_of
from support import write

from fanfold.errors import WorkflowError

SCHEMA = '{"type": "object", "properties": {"size": {"type": "string"}}}'


def test_a_schema_a_system_message_and_attachments(model, cli):
    for name in ("a.png", "it's a logo"):
        Path(name).write_bytes(b"\x89PNG\r\n\x1a\n")
    model.reply(".*", completion('{"size": "L"}'))
    options = ("--schema", write("size.json", SCHEMA), "--system", "Be brief.", "--max-tokens", 40)
    attach = ("--attach", "{{ item }}", "--attach", "it's a logo")
    result = cli.run("each", "*.png", "--llm", "How large?", *options, *attach, "--rate", "1M tokens/m")
    (request,) = model.requests
    assert (result.stdout, "warning" in result.stderr) == ('{"size": "L"}\n', False)
    assert request.json["response_format"]["json_schema"]["schema"] == json.loads(SCHEMA)
    assert (request.json["messages"][0]["content"][:9], request.json["max_tokens"]) == ("Be brief.", 40)
    assert [part["type"] for part in prompt_of(request)] == ["text", "image_url", "image_url"]


@pytest.mark.parametrize("schema", ["missing.json", '{"name": "string"}'])
def test_a_schema_that_is_none_is_refused(model, cli, schema):
    assert (
        "JSON Schema" in cli.run("each", write("a.txt", "a"), "--llm", "{{ item }}", "--schema", schema, code=2).stderr
    )
    assert not model.requests


def test_embedding_runs_enough_items_at_once_to_fill_requests(model, cli):
    rows = cli.run("each", write("a.txt", "text\n" * 400), "--embed", "{{ item }}").rows
    assert [row["vector"] for row in rows] == [[4, 0.5]] * 400
    assert model.hits["/v1/embeddings"] < 30


def test_a_forecast_without_a_price_says_so(model, cli):
    said = cli.run("each", write("a.txt", "a\n" * 10), "--llm", "{{ item }}", "--sample", 2).stderr
    assert "use 1,000 tokens, cost unknown" in said
    assert cli.json("status")["sample"][0]["projected_cost"] is None


@pytest.mark.parametrize("place", ["step", "fan-out"])
def test_a_rate_of_tokens_goes_on_the_step_or_its_fan_out(model, flow, place):
    model.reply(".*", completion("ok", usage={"total_tokens": 1000}))
    rate = {"rate": "10k tokens/s"}
    step = {"llm": "{{ item }}"} | (rate if place == "step" else {})
    fanout = {"each": ["a", "b", "c"], "concurrency": 1, "steps": [step]} | (rate if place == "fan-out" else {})
    assert flow(f"steps: [{json.dumps(fanout)}]").state == "success"
    assert model.requests[2].time - model.requests[0].time >= 0.1
    with pytest.raises(WorkflowError, match="a rate of tokens"):
        flow(f"steps: [{json.dumps(fanout).replace('llm', 'log')}]")


def test_a_small_cost_is_not_shown_as_zero(model, cli):
    said = cli.run("each", write("a.txt", "a"), "--llm", "{{ item }}", "--model", "gpt-4o-mini").stderr
    assert re.search(r"cost 0\.00002[89]\b", said)
