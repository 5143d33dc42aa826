"""Fan-outs within a function, and a pipeline that is killed at each of its steps."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import lines, wait_until, write

import fanfold

pytestmark = pytest.mark.usefixtures("home")

PIPELINE = """
    import json, os, signal, sys, time
    from dataclasses import dataclass
    import fanfold

    folder, options, coordinator = os.getcwd(), json.loads(sys.argv[1]), os.getpid()
    kills = sys.argv[2:]

    @dataclass
    class Doc:
        name: str

    def note(call):
        first = not os.path.exists(f"{folder}/{call}")
        with open(f"{folder}/{call}", "a") as file:
            print("called", file=file)
        if first and call in kills:
            os.kill(coordinator, signal.SIGKILL)
            time.sleep(60)

    @fanfold.step
    def fetch(name: str) -> str:
        note(f"fetch-{name}")
        return f"{name}1 {name}2"

    @fanfold.step
    def shorten(chunk: str) -> str:
        note(f"shorten-{chunk}")
        return chunk.upper()

    @fanfold.step
    def combine(parts: list[str]) -> str:
        note(f"combine-{parts[0]}")
        return "+".join(parts)

    def condense(chunk: str) -> str:
        short = shorten(chunk)
        note(f"condense-{chunk}")
        return short

    def summarise(doc: Doc) -> str:
        parts = fanfold.each(fetch(doc.name).split(), condense, concurrency=1).values()
        return combine(parts)

    run = fanfold.each([Doc("a"), Doc("b")], summarise, concurrency=1, resume=True, **options)
    print(json.dumps([run.values(), len(fanfold.runs()), run.status()["unused_calls"]]))
"""


def test_after_kill_9_at_each_step_only_that_step_runs_again(anywhere):
    kills = ["fetch-b", "shorten-a2", "condense-b1", "combine-A1"] if not anywhere else ["shorten-a2", "combine-B1"]
    command = [sys.executable, write("pipeline.py", PIPELINE), json.dumps(anywhere), *kills]
    for _ in kills:
        assert subprocess.run(command).returncode == -signal.SIGKILL
    assert json.loads(subprocess.check_output(command)) == [["A1+A2", "B1+B2"], 1, 0]
    calls = {path.name: len(lines(path)) for path in Path().glob("*-*")}
    assert len(calls) == 12
    assert calls == {call: 1 + (call in kills) for call in calls}


def leaves(depth):
    return sum(fanfold.each([depth - 1] * 2, leaves).values()) if depth else 1


def test_nesting_goes_on_though_every_worker_waits_for_it(anywhere):
    def work(depth):
        return sum(fanfold.each([depth - 1] * 2, work).values()) if depth else 1

    assert fanfold.each([2, 1, 1], work, **anywhere).values() == [4, 2, 2]


def test_nesting_goes_on_though_waiting_functions_fill_every_slot(monkeypatch):
    monkeypatch.setattr("fanfold.engine.execution.EFFECTS_AT_ONCE", 1)
    inner = fanfold.step(lambda depth: leaves(depth))
    assert fanfold.each([2] * 8, fanfold.step(lambda depth: inner(depth))).values() == [4] * 8


def test_nesting_without_end_is_refused():
    def endless(n):
        return fanfold.each([n + 1], endless).values()

    assert "nested over 32 deep" in fanfold.each([0], endless).error


def test_a_retry_runs_only_the_inner_items_that_failed_and_their_cause_is_shown():
    calls, broken = [], {2}

    def divide(n):
        calls.append(n)
        return 1 / (n not in broken)

    run = fanfold.each([[1, 2, 3]], lambda numbers: fanfold.each(numbers, divide).values())
    [cause] = run.status()["fanouts"][0]["causes"]
    assert (cause["step"], cause["inner"][0]["kind"]) == ("divide", "ZeroDivisionError")
    broken.clear()
    assert fanfold.retry(run).values() == [[1, 1, 1]]
    assert Counter(calls) == {1: 1, 2: 2, 3: 1}


def test_an_inner_function_is_known_by_the_variables_that_it_uses():
    factors = [2]

    def work(item):
        factor = factors[0]
        scaled = fanfold.each([1, 2], lambda n: n * factor).values()
        return scaled if factor == 10 else 1 / 0

    run = fanfold.each([1], work)
    factors[0] = 10
    assert fanfold.retry(run).values() == [[10, 20]]


def test_an_inner_fan_out_has_the_options_and_the_results_of_any_other():
    write("numbers.csv", "n\n1\n0\n")

    def work(item):
        inner = fanfold.each("numbers.csv", lambda row: 1 // int(row["n"]), tolerate=1)
        batched = fanfold.each(range(5), lambda rows: [n * 2 for n in rows], batch=2, key=lambda rows: rows[0])
        return [inner.state, inner.counts.failed, list(inner.to_pandas()["state"]), batched.values()]

    assert fanfold.each([1], work).values() == [["warning", 1, ["success", "failed"], [0, 2, 4, 6, 8]]]


def test_an_async_function_awaits_start_and_cannot_block():
    async def double(n):
        return n * 2

    async def work(item):
        if item == "blocks":
            fanfold.each([1], double)
        first, second = await asyncio.gather(fanfold.start([1], double), fanfold.start([2], double))
        return [*first.values(), *[row.result async for row in second]]

    good, bad = fanfold.each(["awaits", "blocks"], work).results()
    assert good.result == [2, 4]
    assert "await fanfold.start" in bad.error
    assert len(fanfold.runs()) == 1


def test_the_options_of_a_whole_run_need_a_name():
    def work(name):
        return fanfold.each([1], str, budget="5 tokens", name=name).values()

    refused, separate = fanfold.each([None, "inner"], work).results()
    assert ("name=" in refused.error, separate.result, len(fanfold.runs())) == (True, ["1"], 2)


def test_an_interruption_lets_the_steps_in_flight_finish_and_starts_no_other():
    calls, release = [], threading.Event()

    @fanfold.step
    def slow(n):
        calls.append(n)
        release.wait()

    def work(item):
        fanfold.each(range(3), lambda n: (slow(n), slow(n + 10)), concurrency=1).values()

    run = fanfold.start([1], work)
    wait_until(lambda: calls)
    run._live.interrupt()
    release.set()
    assert (run.wait().state, calls) == ("interrupted", [0])
    assert (fanfold.resume(run).state, calls) == ("success", [0, 10, 1, 11, 2, 12])


def test_items_that_a_step_has_found_are_added_by_its_replay_too():
    broken = [True]

    @fanfold.step
    def links(page):
        if page == "home":
            fanfold.current().add("about")

    def work(page):
        links(page)
        assert not broken
        return page

    run = fanfold.each(["home"], work)
    broken.clear()
    assert fanfold.retry(run).values() == ["home", "about"]


@pytest.mark.parametrize("later", ["cba", "xabc", "bc", "bb"])
@pytest.mark.parametrize("how", ["retry", "attempt"])
def test_inner_items_keep_their_results_and_keys_when_their_list_changes(later, how):
    lists, calls = iter(["abc", later]), []

    def refund(invoice):
        is_first = not any(invoice == earlier for earlier, _ in calls)
        calls.append((invoice, fanfold.current().idempotency_key))
        if invoice == "b" and is_first:
            raise ValueError("not yet")
        return invoice.upper()

    def work(_):
        return fanfold.each(list(next(lists)), refund).values()

    run = fanfold.each([1], work, retry=1) if how == "attempt" else fanfold.retry(fanfold.each([1], work))
    assert run.values() == [list(later.upper())]
    new = {"xabc": ["x"], "bb": ["b"]}.get(later, [])
    assert sorted(invoice for invoice, _ in calls) == sorted(["a", "b", "b", "c", *new])
    assert len(set(calls)) == 3 + len(new)


def test_a_list_that_changes_back_gets_its_own_results():
    lists, calls, seen = iter(["ab", "bc", "ab"]), [], []

    def work(_):
        seen.append(fanfold.each(list(next(lists)), refund).values())
        assert len(seen) == 3

    def refund(invoice):
        calls.append(invoice)
        return invoice

    assert fanfold.retry(fanfold.retry(fanfold.each([1], work))).state == "success"
    assert seen == [["a", "b"], ["b", "c"], ["a", "b"]]
    assert sorted(calls) == ["a", "b", "c"]


def test_two_fan_outs_of_one_function_stay_apart_though_they_share_items():
    calls, tries = [], iter([0, 1])

    def refund(invoice):
        calls.append(invoice)

    def work(_):
        fanfold.each(["a", "b"], refund)
        assert next(tries)
        fanfold.each(["b", "c"], refund)

    assert fanfold.retry(fanfold.each([1], work)).state == "success"
    assert sorted(calls) == ["a", "b", "b", "c"]


def test_a_resume_after_a_kill_matches_the_inner_items_too():
    script = """
        import os, sys, fanfold

        def refund(invoice):
            print(invoice, file=open("calls", "a"))
            if invoice == "c" and sys.argv[1] == "abc":
                os.kill(os.getpid(), 9)
            return invoice

        def work(_):
            return fanfold.each(list(sys.argv[1]), refund, concurrency=1).values()

        print(*fanfold.each([1], work, resume=True).values()[0])
    """
    command = [sys.executable, write("job.py", script)]
    assert subprocess.run([*command, "abc"]).returncode == -signal.SIGKILL
    assert subprocess.check_output([*command, "xcba"], text=True) == "x c b a\n"
    assert lines("calls") == list("abcxc")
