"""Trouble that is not the item's: a job rides out an outage, or stops with its items pending."""

import asyncio
import socket

import pytest
from support import Server, counts

import fanfold
from fanfold.engine import outages

JOB = """steps: [{each: {range: 100}, concurrency: 4, MORE steps: [{http: "{{ env('SERVER') }}/{{ item }}", STEP}]}]"""


def job(more="", step=""):
    return JOB.replace("MORE", more).replace("STEP", step)


@pytest.fixture(autouse=True)
def _quick_probes(monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PROBE_SECONDS", 0.02)
    monkeypatch.setattr(outages, "LONGEST_PROBE_SECONDS", 0.05)


def down_for(server, requests, after=10):
    server.reply(".*", lambda request: 503 if after < len(server.requests) <= after + requests else 200)


def test_an_outage_costs_only_the_requests_that_met_it(flow, server):
    down_for(server, 12)
    run = flow(job())
    assert 5 <= run.counts.failed <= 15
    assert (run.counts.success + run.counts.failed, server.repeated()) == (100, set())
    notices = [line.text for line in run.logs() if not line.address]
    assert "seems to be down" in notices[0]
    assert "answers again" in notices[-1]


def test_a_late_reply_from_before_an_outage_does_not_end_it(home, monkeypatch):
    monkeypatch.setattr(outages, "FIRST_PROBE_SECONDS", 0.2)
    calls, slow_one_may_end = [], asyncio.Event()

    async def send(item):
        calls.append(item)
        if item == 1:
            await slow_one_may_end.wait()
        elif 2 < len(calls) < 9:
            if len(calls) == 7:  # the fifth failure
                asyncio.get_running_loop().call_later(0.02, slow_one_may_end.set)
            raise fanfold.Failure("down", trouble="unavailable")

    run = fanfold.each(range(20), send, concurrency=2)
    assert run.counts.failed == 6
    logged = [line.text for line in run.logs() if line.item is not None or not line.address]
    assert "answers again" in logged[-1]


def test_with_retry_no_item_fails(flow, server):
    down_for(server, 10)
    assert flow(job(step="retry: {times: 9, delay: 1ms}")).counts.success == 100


def test_requests_that_cannot_arrive_wait_without_failing(home, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 45)
    calls = []

    async def send(item):
        calls.append(item)
        if 3 < len(calls) < 20:
            raise fanfold.Failure("refused", trouble="unreachable")

    assert fanfold.each(range(200), send).counts.success == 200
    assert len(calls) == 216


def test_a_long_outage_interrupts_the_run_also_after_a_resume(flow, server, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0.1)
    down_for(server, 10**6)
    run = flow(job())
    assert (run.state, "has been down" in run.status()["halt"]["message"]) == ("interrupted", True)
    assert fanfold.resume().state == "interrupted"
    assert run.counts.pending > 50
    server.reply(".*", 200)
    assert counts(fanfold.retry().status()) == {"success": 100}


def test_the_items_of_other_origins_go_on_meanwhile(flow, server):
    other = Server()
    server.reply(".*", lambda request: 200 if len(server.requests) == 1 or len(other.requests) == 50 else 503)
    url = f"{{{{ '{server.url}' if item < 50 else '{other.url}' }}}}/{{{{ item }}}}"
    try:
        run = flow(f"""
            steps:
              - each: {{range: 100}}
                concurrency: 1
                steps: [{{http: "{url}", retry: {{times: 50, delay: 1ms, backoff: 1}}}}]
        """)
    finally:
        other.close()
    assert run.counts.success == 100


def test_an_origin_that_has_never_answered_just_fails_its_items(flow, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SERVER", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert flow(job()).counts.failed == 100


def test_twenty_refusals_in_a_row_interrupt_the_run_and_count_anew(cli, flow, server):
    server.reply(".*", 401)
    run = flow(job().replace("concurrency: 4", "concurrency: 1"))
    assert (run.state, counts(run.status())) == ("interrupted", {"failed": 20, "pending": 80})
    summary = cli.run("resume", code=1).stderr
    assert "20 items in a row" in summary
    assert f"fanfold retry {run.id}" in summary
    assert counts(run.status()) == {"failed": 40, "pending": 60}
    assert counts(fanfold.retry().status()) == {"failed": 60, "pending": 40}


@pytest.mark.parametrize("more", ["tolerate: 1,", "stop_after: 100%,"])
def test_tolerate_and_stop_after_switch_that_off(flow, server, more):
    server.reply(".*", 403)
    assert flow(job(more)).counts.failed == 100


def test_a_success_breaks_the_row(flow, server):
    server.reply(r"/\d?[1-9]", 403)
    assert flow(job()).counts.failed == 90
