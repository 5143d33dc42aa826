"""A running call asks the coordinator for something."""

import asyncio
import importlib
import os
import sys

import pytest
from support import write

import fanfold
from fanfold.engine.limits import Gate

HANDLERS = """
import asyncio, os
import fanfold
from fanfold.tasks import python

cancelled = []

async def where(context, text):
    context.log(text)
    return [os.getpid(), context.idempotency_key]

async def refuse(context):
    raise KeyError("no such thing")

async def hang(context):
    try:
        await asyncio.Event().wait()
    finally:
        cancelled.append(context.attempt)

async def fan_out(context, depth):
    calls = (python.perform(python.PythonOptions(function=count_leaves, args=[depth]), context) for _ in range(2))
    return sum(await asyncio.gather(*calls))

def count_leaves(depth):
    return fanfold.current().ask(fan_out, depth - 1) if depth else 1
"""


@pytest.fixture
def handlers(home, monkeypatch):
    monkeypatch.syspath_prepend(os.path.dirname(os.path.abspath(write("asked_handlers.py", HANDLERS))))
    yield importlib.import_module("asked_handlers")
    del sys.modules["asked_handlers"]


def results(run):
    return [row.result if row.state == "success" else row.error for row in run.results()]


def test_a_handler_runs_on_the_coordinator_with_the_context_of_the_call(anywhere, handlers):
    def work(text):
        call = fanfold.current()
        try:
            return call.ask(handlers.refuse)
        except KeyError:
            pid, key = call.ask(handlers.where, text)
        return [pid, key == call.idempotency_key]

    run = fanfold.each(["a", "b"], work, **anywhere)
    assert results(run) == [[os.getpid(), True]] * 2
    assert [line.text for line in run.logs(1)] == ["b"]


def test_an_async_function_has_several_requests_at_once(anywhere, handlers):
    async def work(_):
        call = fanfold.current()
        waiting = asyncio.create_task(call.ask_async(handlers.hang))
        answers = await asyncio.gather(*(call.ask_async(handlers.where, "") for _ in range(3)))
        return [len(answers), waiting.done()]

    assert results(fanfold.each([1], work, **anywhere)) == [[3, False]]
    assert handlers.cancelled == [1], "a handler does not outlive its call"


def test_a_blocking_request_on_the_loop_is_refused(handlers):
    async def work(_):
        fanfold.current().ask(handlers.where, "")

    assert "would block the run's event loop" in results(fanfold.each([1], work))[0]


def test_a_time_out_ends_a_call_that_waits_and_its_handler(anywhere, handlers):
    run = fanfold.each([1], lambda _: fanfold.current().ask(handlers.hang), timeout=1, **anywhere)
    assert (results(run), handlers.cancelled) == (["timed out after 1s"], [1])


def test_nested_calls_run_though_every_worker_waits_for_them(anywhere, handlers):
    assert results(fanfold.each([2, 1], handlers.count_leaves, **anywhere)) == [4, 2]


def test_effects_that_a_call_waits_for_pass_a_gate_that_such_calls_have_filled():
    async def scenario():
        gate = Gate(1)
        assert (gate.try_enter(0), gate.try_enter(0), gate.try_enter(1)) == (True, False, True)
        cancelled, waiting = (asyncio.create_task(gate.enter(0)) for _ in range(2))
        await asyncio.sleep(0)
        gate.leave(0)
        cancelled.cancel()  # just as it got the slot, which it must pass on
        await asyncio.wait_for(waiting, 10)
        assert not gate.try_enter(0)

    asyncio.run(scenario())
