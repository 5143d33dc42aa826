"""A task that suspends frees its slot, and goes on from its token."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from support import counts, write

import fanfold
from fanfold import tasks


class Ask(tasks.Options):
    question: str


class Service:
    """Answers all who wait, each time that nothing else can run."""

    def __init__(self):
        self.calls, self.batches, self.waiting, self.stops = [], [], [], False

    @asynccontextmanager
    async def serving(self, context):
        async def answer():
            while True:
                await context.idle()
                if self.stops:
                    context._run.halt = fanfold.errors.Halt("the process ends")
                    return
                self.batches.append(len(self.waiting))
                while self.waiting:
                    self.waiting.pop().set_result(None)

        task = asyncio.create_task(answer())
        yield
        task.cancel()

    async def perform(self, options, context):
        await context.shared(self, lambda: self.serving(context))
        self.calls.append((options.question, context.token, context.cancelled))
        if context.token and not context.cancelled:
            return f"{context.token} answered"
        self.waiting.append(wake := asyncio.get_running_loop().create_future())
        return context.suspend(f"ticket {options.question}", wake)


@pytest.fixture
def service(monkeypatch):
    service, find = Service(), tasks.find
    task = tasks.TaskType(options=Ask, perform=service.perform, short="question", stays=True)
    monkeypatch.setattr(tasks, "find", lambda name: task if name == "ask" else find(name))
    return service


ASK = """{id: ask, ask: "{{ item }}"}"""
BODIES = {
    "plain": ASK,
    "parallel": f"{{parallel: [{ASK}, {{sleep: 1ms}}]}}, {{set: '{{{{ steps.ask }}}}'}}",
    "nested": f"{{id: inner, each: ['{{{{ item }}}}'], steps: [{ASK}]}}, {{set: '{{{{ steps.inner.results[0] }}}}'}}",
}


@pytest.mark.parametrize("body", BODIES)
def test_suspended_items_hold_no_slot_and_repeat_no_step(flow, server, service, body):
    before = """{http: "{{ env('SERVER') }}/{{ item }}"}"""
    run = flow(f"steps: [{{each: [a, b, c, d, e], concurrency: 2, steps: [{before}, {BODIES[body]}]}}]")
    assert [row.result for row in run.results()] == [f"ticket {item} answered" for item in "abcde"]
    assert (service.batches, server.repeated()) == ([5], set())


def test_a_step_outside_any_item_waits_where_it_is(flow, service):
    assert flow("steps: [{id: a, ask: q}]\noutputs: {a: '{{ steps.a }}'}").outputs == {"a": "ticket q answered"}


@pytest.fixture
def left_waiting(flow, service):
    service.stops = True
    run = flow(f"steps: [{{each: [a, b], steps: [{ASK}]}}]")
    assert (run.state, counts(run.status())) == ("interrupted", {"pending": 2})
    service.calls.clear()
    return run


def test_a_resume_gives_each_task_its_token(left_waiting, service):
    assert fanfold.resume().state == "success"
    assert service.calls == [("a", "ticket a", False), ("b", "ticket b", False)]


def test_an_edited_step_starts_without_its_token(left_waiting, service):
    service.stops = False
    write("flow.yaml", f"steps: [{{each: [a, b], steps: [{ASK.replace('}}', '}}?')}]}}]")
    assert [row.result for row in fanfold.resume(update=True).results()] == ["ticket a? answered", "ticket b? answered"]


def test_cancelling_reaches_the_suspended_tasks(left_waiting, service):
    left_waiting.cancel()
    assert left_waiting.state == "cancelled"
    assert service.calls == [("a", "ticket a", True), ("b", "ticket b", True)]
