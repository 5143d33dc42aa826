import json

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
