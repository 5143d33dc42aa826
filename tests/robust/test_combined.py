"""Places where two features meet, each of which has once given a wrong result."""

import asyncio
import os
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
from llm.batch_standin import batches  # noqa: F401
from llm.standin import model  # noqa: F401
from support import crash, write

import fanfold
from fanfold.engine.fanout import keyed
from fanfold.journal import deadlines

pytestmark = pytest.mark.usefixtures("home")


def send(number):
    if number == 1 and not os.path.exists("mended"):
        raise ValueError("refused")
    with open("sent", "a") as sent:
        print(number, file=sent)
    return number


def never_looks(_):
    fanfold.each([0, 1, 2], send)


def never_waits(_):
    fanfold.start([0, 1, 2], send)


async def awaits_only(_):
    await fanfold.start([0, 1, 2], send)


async def never_awaits(_):
    fanfold.start([0, 1, 2], send)


@pytest.mark.parametrize(
    ("function", "workers"),
    [(never_looks, None), (never_waits, None), (awaits_only, None), (never_awaits, None), (never_waits, 1)],
)
def test_a_nested_failure_that_nothing_looks_at_fails_the_item(function, workers):
    run = fanfold.each([0], function, workers=workers)
    assert run.state == "failed"
    assert "1 of 3 items failed" in run.error
    write("mended", "")
    assert fanfold.retry(run).state == "success"
    with open("sent") as sent:
        assert sorted(sent.read().split()) == ["0", "1", "2"]


def test_a_nested_fan_out_that_is_cancelled_fails_nothing():
    async def impatient(_):
        fanfold.start([60], asyncio.sleep).cancel()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(fanfold.start([61], asyncio.sleep), 0.05)

    assert fanfold.each([0], impatient).state == "success"


def partly(tolerate):
    return [row.result for row in fanfold.each([0, 1, 2], send, tolerate=tolerate).results()]


@pytest.mark.parametrize("tolerate", [0, 1])
@pytest.mark.parametrize("keeps", ["reuse", "cache"])
def test_a_result_that_lacks_nested_items_is_a_warning_and_is_not_kept(keeps, tolerate):
    run = fanfold.each([tolerate], partly, **{keeps: True})
    assert (run.state, run.values()) == ("warning", [[0, None, 2]])
    write("mended", "")
    run = fanfold.each([tolerate], partly, **{keeps: True})
    assert (run.state, run.values()) == ("success", [[0, 1, 2]])


def test_that_warning_is_replayed_with_its_step():
    step = fanfold.step(partly)
    run = fanfold.each([0], lambda tolerate: [step(tolerate), send(1)])
    write("mended", "")
    assert (fanfold.retry(run).state, run.values()) == ("warning", [[[0, None, 2], 1]])


@pytest.mark.parametrize("then", ["resume", "retry"])
@pytest.mark.parametrize("kept", ["{http: URL, cache: true}", "{each: [1], reuse: true, steps: [{http: URL}]}"])
def test_items_that_were_chosen_get_new_results_also_after_a_kill(kept, then, cli, server):
    step = kept.replace("URL", f"'{server.url}/kept'")
    write("flow.yaml", f"steps: [{{each: [0], steps: [{{http: '{server.url}/first'}}, {step}]}}]")
    fanfold.run("flow.yaml")
    fanfold.run("flow.yaml")
    assert server.hits["/kept"] == 1
    gate = server.hold("/first")
    crash(cli.start("retry", "--where", "index == 0"), gate)
    assert getattr(fanfold, then)(fanfold.get()).state == "success"
    assert server.hits["/kept"] == 2


def test_a_stream_without_a_key_passes_over_what_an_item_has_added_also_when_it_is_read_again():
    visits, added, breaks = Counter(), threading.Event(), [True]

    def seeds():
        yield 1
        assert added.wait(30)
        yield from (2, 4)
        if breaks:
            raise OSError("the source broke")
        yield from (3, 5)

    def visit(number):
        visits[number] += 1
        if number == 1:
            fanfold.current().add(2)
            fanfold.current().add(3)
        elif number == 3:
            added.set()

    with pytest.raises(fanfold.FanfoldError, match="the source broke"):
        fanfold.each(seeds(), visit, stream=True)
    breaks.clear()
    run = fanfold.each(seeds(), visit, stream=True, resume=True)
    assert [row.item for row in run.results()] == [1, 2, 3, 4, 5]
    assert set(visits.values()) == {1}


@pytest.mark.parametrize("values", [[*range(30)] * 2, sorted([*range(30)] * 2)])
def test_a_rate_for_each_value_holds_when_there_are_more_values_than_memory_keeps(values, monkeypatch):
    monkeypatch.setattr(deadlines, "IN_MEMORY", 4)
    monkeypatch.setattr(keyed, "BLOCKED_VALUES", 10)
    monkeypatch.setattr(keyed, "PASSED_PER_TURN", 2)

    async def now(_):
        return time.monotonic()

    began = time.monotonic()
    run = fanfold.each(values, now, per="item", per_rate="4/s")
    seconds = {value: at - began for value, at in zip(values, run.values(), strict=True)}
    assert min(seconds.values()) >= 0.24


@pytest.mark.parametrize(
    "items",
    [
        "each: [{id: 1, url: \"?key={{ secret('KEY') }}\"}]",
        "each: rows.jsonl, more: [{id: 1, url: \"?key={{ secret('KEY') }}\"}]",
    ],
)
def test_a_secret_in_an_item_does_not_reach_a_table(items, flow, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "a-secret-of-sixteen-characters")
    write("rows.jsonl", '{"id": 0, "url": ""}')
    text = "steps: [{%s, steps: [{set: {n: 1}}], save: {table: %s, on: 'sqlite:out.db', upsert: id}}]"
    run = flow(text % (items, "first"))
    write("flow.yaml", text % (items, "second"))
    fanfold.retry(run, where="item.id == 0" if "more" in items else "true")
    with closing(sqlite3.connect("out.db")) as db:
        for table in ("first", "second"):
            assert db.execute(f"SELECT url FROM {table} WHERE id = 1").fetchall() == [("?key=***",)]


def test_an_edited_step_with_a_cache_is_made_once_for_all_items(flow, server):
    text = "steps: [{each: {range: 5}, steps: [{http: '%s', cache: true}, {set: '{{ 1 / %d }}'}]}]"
    run = flow(text % (f"{server.url}/old", 0))
    write("flow.yaml", text % (f"{server.url}/new", 1))
    assert fanfold.retry(run, downstream=True).state == "success"
    assert server.paths == ["/old", "/new"]


def ask_twice(word):
    return fanfold.llm(fanfold.llm(word, model="tiny", mode="batch") + "!", model="tiny", mode="batch")


def ask_or_give_up(word):
    try:
        return ask_twice(word)
    except BaseException:
        return None


@pytest.mark.parametrize("function", [ask_twice, ask_or_give_up])
@pytest.mark.parametrize("as_step", [False, True])
def test_equal_cached_calls_that_are_suspended_are_made_once(function, as_step, model, batches):  # noqa: F811
    step = fanfold.step(cache=True)(function)
    run = fanfold.each(
        list("aabaa"), (lambda word: step(word)) if as_step else function, cache=not as_step, concurrency=2
    )
    assert run.values() == ["A!", "A!", "B!", "A!", "A!"]
    assert sorted(prompt for batch in batches.prompts for prompt in batch) == ["A!", "B!", "a", "b"]
