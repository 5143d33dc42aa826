import pytest
from llm.standin import completion, only, prompt_of
from support import Reply, counts, files_holding, write

import fanfold
from fanfold.errors import WorkflowError
from fanfold.tasks.http import client
from fanfold.tasks.llm import client as llm_client
from fanfold.tasks.llm.providers import find_server
from fanfold.tasks.llm.schema import compile_schema

SCHEMA = {"type": "object", "properties": {"size": {"enum": ["S", "L"]}}, "required": ["size"]}


def test_the_output_is_text_json_and_usage(model, ask):
    result = only(ask(["[1]"], price={"input": 2, "output": 10})).result
    usage = {"input_tokens": 70, "output_tokens": 30, "tokens": 100, "cost": pytest.approx(0.00044)}
    assert result == {"text": "[1]", "json": [1], "usage": usage}


def test_only_the_options_that_are_given_are_sent(model, ask):
    earlier = [{"role": "assistant", "content": "Yes?"}]
    ask(model="tiny", system="Be brief.", messages=earlier, temperature=0, stop=["."], extra={"top_k": 3})
    assert model.paths == ["/v1/chat/completions"]
    assert model.requests[0].json == {
        "model": "tiny",
        "messages": [{"role": "system", "content": "Be brief."}, *earlier, {"role": "user", "content": "hello"}],
        "temperature": 0,
        "stop": ["."],
        "top_k": 3,
    }
    assert "Authorization" not in model.requests[0].headers


def test_a_map_in_the_prompt_is_sent_as_json(model, ask):
    ask([{"a": 1}])
    assert prompt_of(model.requests[0]) == '{"a":1}'


@pytest.mark.parametrize(
    ("given", "path"),
    [("", "/v1/chat/completions"), ("/x/?v=2", "/x/chat/completions?v=2"), ("/chat/completions", "/chat/completions")],
)
def test_the_url_is_a_base_or_the_whole(model, ask, given, path):
    ask(url=model.url + given)
    assert model.paths == [path]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (completion('{"size": "XL"}'), "misses the schema at $.size"),
        (completion("It is large."), "not JSON: It is large."),
        (completion('{"size": "S"}', "length"), "cut off after 30 tokens"),
    ],
)
def test_a_bad_reply_fails_the_attempt_and_is_paid_for(model, ask, reply, message):
    model.reply(".*", reply)
    assert message in only(ask(schema=SCHEMA)).error
    model.reply(".*", lambda request: reply if request.nth == 2 else completion('```json\n{"size": "L"}\n```'))
    run = ask(schema=SCHEMA, retry=1)
    assert only(run).result["json"] == {"size": "L"}
    assert run.status()["usage"]["tokens"] == 200
    assert model.requests[0].json["response_format"]["json_schema"]["schema"] == SCHEMA


def test_text_that_is_cut_off_is_kept_only_at_the_steps_own_limit(model, ask):
    model.reply(".*", completion("Once upon", "length"))
    run = ask(max_tokens=30)
    assert (only(run).result["text"], only(run).result["truncated"]) == ("Once upon", True)
    assert any("cut off" in line.text for line in run.logs())
    assert "cut off" in only(ask()).error
    assert "cut off" in only(ask(max_tokens=500)).error


def test_a_refusal_is_not_tried_again(model, ask):
    model.reply(".*", completion(None, refusal="I would rather not."))
    assert "I would rather not." in only(ask(retry=3)).error
    assert len(model.requests) == 1


@pytest.mark.parametrize("body", ["<html>", '{"choices": [', {"choices": []}])
def test_a_reply_that_is_no_completion_is_named(model, ask, body):
    model.reply(".*", body)
    assert "no chat completion" in only(ask()).error


def test_a_first_reply_that_breaks_off_is_tried_again(model, ask):
    broken = Reply(200, '{"choices": [', {"Content-Length": "500", "Connection": "close"})
    model.reply(".*", lambda request: broken if request.nth == 1 else completion("ok"))
    assert only(ask(retry=1)).result["text"] == "ok"


def test_a_schema_never_fetches_a_reference(model, ask):
    with pytest.raises(WorkflowError, match="leads nowhere"):
        ask(["{}"], schema={"properties": {"a": {"$ref": f"{model.url}/schema"}}})
    assert not model.requests


def test_a_429_is_waited_out_without_using_a_try(model, ask):
    model.reply(".*", lambda request: Reply(429, "", {"Retry-After": "0"}) if request.nth < 3 else completion("ok"))
    assert only(ask()).result["text"] == "ok"


def test_a_used_up_quota_interrupts_the_run_at_once(model, ask):
    spent = Reply(429, {"error": {"code": "insufficient_quota"}})
    model.reply(".*", lambda request: spent if request.nth > 1 else completion("ok"))
    status = ask("abc").status()
    assert counts(status) == {"success": 1, "pending": 2}
    assert "credit" in status["halt"]["message"]


def test_a_request_may_take_longer_than_one_of_the_http_task(model, ask, monkeypatch):
    monkeypatch.setattr(client, "DEFAULT_TIMEOUT_SECONDS", 1e-6)
    assert ask().state == "success"
    monkeypatch.setattr(llm_client, "DEFAULT_TIMEOUT_SECONDS", 0.05)
    model.hold()
    assert "no reply in 0.05s" in only(ask()).error


@pytest.mark.parametrize(
    "options", [{"budget": "250 tokens"}, {"budget": "$2.5", "price": {"input": 1e4, "output": 1e4}}]
)
def test_a_budget_stops_the_run_and_a_larger_one_lets_it_go_on(model, ask, options):
    run = ask("abcde", **options)
    assert (run.state, counts(run.status())) == ("interrupted", {"success": 3, "pending": 2})
    assert fanfold.resume(run, budget="1000").state == "success"
    assert [prompt_of(request) for request in model.requests] == list("abcde")


def test_a_budget_holds_with_a_server_that_reports_no_usage(model, ask):
    model.reply(".*", {"choices": [{"message": {"content": "x" * 400}}]})
    run = ask("abcde", budget="250 tokens")
    assert (run.state, run.counts.success) == ("interrupted", 3)


def test_a_budget_in_money_needs_a_price(model, ask):
    assert "needs a `price`" in only(ask(budget="$5")).error
    unbudgeted = write("free.yaml", "steps: [{llm: hello}]")
    assert "needs a `price`" in fanfold.run(unbudgeted, budget="$5").error
    assert not model.requests


def test_annotations_and_the_names_of_properties_are_no_misspelt_keywords():
    notes = dict.fromkeys(["title", "description", "default", "example", "x-enum", "nullable", "$comment"], "a")
    more = {"examples": [], "then": {}, "else": {}, "$defs": {}, "minContains": 1, "maxContains": 1, "$anchor": "a"}
    schema = compile_schema({"properties": {"typ": {"type": "string"} | notes | more}, "propertyOrdering": ["typ"]})
    assert schema.miss({"typ": "a"}) is None
    assert schema.miss({"typ": 1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schema": {"type": "word"}}, "no JSON Schema"),
        ({"schema": {"name": "string", "age": "integer"}}, "no JSON Schema"),
        ({"schema": {"$schema": 4}}, "no JSON Schema"),
        ({"schema": {"type": "object", "requierd": ["a"]}}, "Did you mean 'required'"),
        ({"schema": {"properties": {"a": {"max_length": 3}}}}, "Did you mean 'maxLength'"),
        ({"attach": "photo.png"}, r"file\('a.png'\)"),
        ({"rate": "many tokens/m"}, "not a rate of tokens"),
        ({"price": {"input": -1, "output": 1}}, ">= 0"),
        ({"budget": "plenty"}, "not a budget"),
        ({"price": {"input": 1}}, "output"),
        ({"temprature": 1}, "Did you mean 'temperature'"),
    ],
)
def test_a_bad_option_is_refused_at_load(model, ask, options, message):
    with pytest.raises(WorkflowError, match=message):
        ask(**options)


def test_a_server_that_is_not_there_is_named_once_and_fails_no_item(model, nowhere, cli):
    write("words.txt", "word\n" * 20)
    said = cli.run("each", "words.txt", "--llm", "{{ item }}", env={"FANFOLD_LLM_URL": nowhere}, code=1).stderr
    assert said.count("ollama serve") == 1
    assert counts(cli.json("status")) == {"pending": 20}
    assert counts(cli.json("resume", "--update")) == {"success": 20}


@pytest.mark.parametrize(
    ("status", "advice"), [(404, "ollama pull tiny"), (401, "FANFOLD_SECRET_LLM_API_KEY"), (402, "Add credit")]
)
def test_an_unknown_model_or_key_interrupts_only_a_run_that_has_had_no_answer(model, ask, status, advice):
    model.reply(".*", lambda request: status if prompt_of(request) == "bad" else completion("ok"))
    assert advice in ask(["good", "bad"], model="tiny").error
    halted = ask(["bad", "good"], model="tiny").status()
    assert counts(halted) == {"pending": 2}
    assert advice in halted["halt"]["message"]


def test_the_key_is_sent_and_never_stored(model, ask, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_LLM_API_KEY", "key-5f3a9c-0b7d41")
    model.reply(".*", lambda request: Reply(400, f"bad {request.headers['Authorization']}"))
    assert "bad Bearer ***" in only(ask()).error
    assert model.requests[0].headers["Authorization"] == "Bearer key-5f3a9c-0b7d41"
    assert not files_holding(home, "key-5f3a9c-0b7d41")


def test_a_providers_own_key_goes_to_no_other_server(model, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key-77b1")
    ask()
    assert "Authorization" not in model.requests[0].headers
    # The choice alone is tested for these: nothing is sent.
    assert find_server("https://api.openai.com/v1").key(None) == "key-77b1"
    for url in ("http://api.openai.com/v1", "https://api.openai.com.example/v1", "https://api.openai.com@x.example/"):
        assert find_server(url).key(None) == ""
