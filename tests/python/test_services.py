"""Client libraries' errors, and `fanfold.llm`, against a server on loopback."""

import asyncio
import datetime as dt
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import anthropic
import httpx
import openai
import pydantic
import pytest
import requests
from llm.batch_standin import batches  # noqa: F401
from llm.standin import completion, nowhere, prompt_of, refusal  # noqa: F401

import fanfold
from fanfold.tasks.python.exceptions import failure_of

pytestmark = pytest.mark.usefixtures("home")


def with_openai(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        client.chat.completions.create(model="tiny", messages=[])


def with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        client.messages.create(model="tiny", max_tokens=1, messages=[])


def with_aiohttp(url):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url)

    asyncio.run(get())


CLIENTS = [
    with_openai,
    with_anthropic,
    with_aiohttp,
    lambda url: httpx.get(url).raise_for_status(),
    lambda url: requests.get(url).raise_for_status(),
]


@pytest.mark.parametrize("call", CLIENTS)
def test_a_librarys_exception_says_what_the_http_task_would(call, server, nowhere):  # noqa: F811
    server.reply(".*", refusal("slow down", 429, {"Retry-After": "7"}))
    failures = []
    for url in (server.url, nowhere):
        with pytest.raises(Exception, match=r"429|onnect") as raised:
            call(url)
        failures.append(failure_of(raised.value))
    assert [(each.status, each.trouble, each.retry_after) for each in failures] == [
        (429, "throttled", 7),
        (None, "unavailable", None),
    ]


@pytest.mark.parametrize("wrap", [lambda function: function, fanfold.step], ids=["function", "step"])
def test_the_openai_client_is_backed_off_and_no_item_fails(model, wrap):
    turns, limited = itertools.count(), refusal("slow down", 429, {"retry-after-ms": "20"})
    model.reply(".*", lambda request: limited if 3 <= next(turns) < 12 else completion(prompt_of(request)))
    client = openai.AsyncOpenAI(base_url=f"{model.url}/v1", api_key="none", max_retries=0)

    async def ask(word):
        reply = await client.chat.completions.create(model="tiny", messages=[{"role": "user", "content": word}])
        return reply.choices[0].message.content

    for words in (list("abcdefghijkl"), ["again"]):
        assert fanfold.each(words, wrap(ask)).values() == words
    assert len(model.requests) == 13 + 9


@pytest.mark.parametrize("wrap", [lambda function: function, fanfold.step], ids=["function", "step"])
def test_a_refused_key_stops_the_run_and_a_missing_page_is_not_tried_again(server, wrap):
    server.reply("/denied", 401)
    server.reply("/missing", 404)
    with httpx.Client(base_url=server.url) as client:
        get = wrap(lambda path: client.get(path).raise_for_status().text)
        assert (fanfold.each(["/missing"], get, retry=3).state, len(server.requests)) == ("failed", 1)
        with pytest.raises(fanfold.Halt, match="20 items in a row"):
            fanfold.each(["/denied"] * 100, get)
    assert fanfold.get().counts.pending > 60


def test_a_replayed_http_error_still_has_its_status(server):
    server.reply("/missing", 404)
    get, statuses = fanfold.step(lambda: requests.get(f"{server.url}/missing").raise_for_status()), []

    def work(item):
        try:
            get()
        except requests.HTTPError as error:
            statuses.append(error.response.status_code)
        assert len(statuses) == 2

    assert fanfold.retry(fanfold.each([1], work)).state == "success"
    assert (statuses, len(server.requests)) == ([404, 404], 1)


@dataclass
class Summary:
    title: str
    day: dt.date


class Checked(pydantic.BaseModel):
    title: str
    day: dt.date

    @pydantic.field_validator("title")
    @classmethod
    def _is_given(cls, title):
        assert title
        return title


@pytest.mark.parametrize(("kind", "options"), [(Summary, {}), (Checked, {}), (Summary, {"workers": 1})])
def test_llm_is_a_recorded_step_that_gives_text_or_an_instance(model, kind, options):
    answer = json.dumps({"title": "T", "day": "2024-01-02"})
    model.reply(".*/completions", lambda request: completion(answer if "response_format" in request.json else "text"))

    def work(item):
        text, summary = fanfold.llm("first", model="tiny"), fanfold.llm("second", model="tiny", schema=kind)
        assert Path("mended").exists()
        return [text, type(summary).__name__, summary.day]

    run = fanfold.each([1], work, **options)
    Path("mended").touch()
    assert fanfold.retry(run, **options).values() == [["text", kind.__name__, dt.date(2024, 1, 2)]]
    asked = [request.json for request in model.requests if request.path.endswith("completions")]
    assert (len(asked), run.status()["usage"]["tokens"]) == (2, 200)
    assert asked[1]["response_format"]["json_schema"]["schema"]["required"] == ["title", "day"]


def test_an_answer_that_the_class_rejects_is_asked_for_again(model):
    titles = ["T", ""]
    model.reply(".*/completions", lambda request: completion(json.dumps({"title": titles.pop(), "day": "2024-01-02"})))
    run = fanfold.each([1], lambda item: fanfold.llm("q", model="tiny", schema=Checked).title)
    assert (run.state, fanfold.retry(run).values()) == ("failed", ["T"])


def test_llm_async_within_a_budget_that_stops_the_run_without_raising(model):
    async def ask(word):
        return await fanfold.llm_async(word, model="tiny", max_tokens=30)

    run = fanfold.each(list("abcdefgh"), ask, budget="300 tokens", concurrency=2)
    assert (run.state, run.counts.failed, 0 < run.counts.success < 8) == ("interrupted", 0, True)
    assert fanfold.resume(run, budget="2000 tokens").values() == list("ABCDEFGH")
    assert run.status()["usage"]["tokens"] == 800


def test_a_sample_does_not_forecast_a_cost_that_it_does_not_know(model, capsys):
    [sample] = fanfold.each(list("abcd"), lambda word: fanfold.llm(word, model="tiny"), sample=2).status()["sample"]
    assert (sample["projected_tokens"], sample["projected_cost"]) == (400, None)
    assert "cost unknown" in capsys.readouterr().err
    assert "projected_cost" not in fanfold.each(list("abcd"), str, sample=2).status()["sample"][0]


def test_outside_a_run_llm_is_a_plain_call(model):
    assert (fanfold.llm("a", model="tiny"), asyncio.run(fanfold.llm_async("b", model="tiny"))) == ("A", "B")
    assert fanfold.runs() == []
    with pytest.raises(fanfold.UsageError, match="Did you mean 'system'"):
        fanfold.llm("a", sytem="tiny")
    with pytest.raises(fanfold.Failure, match=r"Path\(name\)"):
        fanfold.llm("a", attach="a.png")


@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_all_items_share_one_batch_of_the_provider_also_from_within_steps_and_fan_outs(model, batches, options):  # noqa: F811
    @fanfold.step
    def ask(word):
        return fanfold.llm(word, model="tiny", mode="batch")

    def work(words):
        return fanfold.each(words, ask).values()

    run = fanfold.each([[f"a{n}", f"b{n}"] for n in range(5)], work, concurrency=2, **options)
    assert run.values() == [[f"A{n}", f"B{n}"] for n in range(5)]
    assert (list(map(len, batches.prompts)), run.status()["unused_calls"]) == ([10], 0)


def test_a_resume_with_another_default_model_is_refused(model, monkeypatch):
    monkeypatch.setenv("FANFOLD_LLM_MODEL", "tiny")
    run = fanfold.each(list("abc"), lambda word: fanfold.llm(word, max_tokens=30), budget="120 tokens", concurrency=1)
    monkeypatch.setenv("FANFOLD_LLM_MODEL", "other")
    with pytest.raises(fanfold.UsageError, match="FANFOLD_LLM_MODEL"):
        fanfold.resume(run, budget="900 tokens")


def test_an_empty_cell_is_no_prompt(model):
    with pytest.raises(fanfold.Failure, match="the prompt is NaN"):
        fanfold.llm(float("nan"), model="tiny")


def test_a_client_that_a_step_cannot_take_to_a_worker_is_named():
    with httpx.Client() as client:
        fetch = fanfold.step(lambda path: client.get(path).text)
        with pytest.raises(fanfold.UsageError, match="it uses `client`, a Client"):
            fanfold.each(["/"], lambda path: fetch(path), workers=1)
