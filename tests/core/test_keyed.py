"""Limits for each value of `per`, and rates that several runs share."""

import asyncio
import time
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from support import Reply, counts, crash, wait_until, write

import fanfold
from fanfold.engine.fanout import keyed


def test_no_value_passes_its_concurrency_and_none_delays_another(home, monkeypatch):
    monkeypatch.setattr(keyed, "HELD_PER_VALUE", 4)
    busy, peaks, order = Counter(), Counter(), []

    async def work(item):
        busy[item] += 1
        peaks[item] = max(peaks[item], busy[item])
        order.append(item)
        await asyncio.sleep(0.001)
        busy[item] -= 1

    run = fanfold.each(["a"] * 200 + [*"bbbccc"], work, per="item", per_concurrency=2)
    assert (run.counts.success, peaks) == (206, {"a": 2, "b": 2, "c": 2})
    assert "b" not in order[50:]


def test_starts_keep_the_rate_of_their_value(home):
    starts = defaultdict(list)

    async def work(item):
        starts[item].append(time.monotonic())

    assert fanfold.each([*"aaaaaabbbbbb"], work, per="item", per_rate="20/s").counts.success == 12
    assert all(times[-1] - times[0] >= 0.2 for times in starts.values())
    assert starts["b"][0] < starts["a"][-1]


EVENTS = """
    import asyncio, os

    log = os.open("log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def handle(event):
        if (event["customer"], event["number"]) == ("c7", "40") and not os.path.exists("mended"):
            raise ValueError("bad event")
        while event["customer"] == "c600" and not os.path.exists("go on"):
            await asyncio.sleep(0.01)
        os.write(log, f"{event['customer']} {event['number']}\\n".encode())
"""


def test_each_customers_events_run_in_order_across_a_crash_and_a_retry(cli):
    sizes = {"c0": 20_000} | {f"c{number}": 80 for number in range(1, 1000)} | {"c1000": 80}
    write("events.csv", "customer,number\n" + "".join(f"{name},{n}\n" for name in sizes for n in range(sizes[name])))
    write("events.py", EVENTS)
    job = ("each", "events.csv", "--python", "events.py:handle", "-j", 200, "--per", "item.customer")
    running = cli.start(*job, "--per-concurrency", 1, "-q", "-o", "out.jsonl")
    wait_until(lambda: fanfold.runs() and fanfold.get().counts.success > 30_000)
    running.kill()
    write("go on", "")
    assert counts(cli.json("resume", code=1)) == {"success": 99_960, "failed": 1, "pending": 39}
    write("mended", "")
    assert counts(cli.json("retry")) == {"success": 100_000}

    with open("log") as log:
        handled = [line.split() for line in log]
    numbers = defaultdict(list)
    for name, number in handled:
        numbers[name].append(int(number))
    assert all(after - before in (0, 1) for each in numbers.values() for before, after in pairwise(each))
    assert {name: each[-1] + 1 for name, each in numbers.items()} == sizes
    assert len(handled) <= 100_000 + 200
    assert handled.index(["c100", "79"]) < handled.index(["c0", "2000"])


def test_a_failed_item_holds_back_its_value_after_a_resume_too(cli, server):
    server.reply("/a/0", 404)
    gate = server.hold("/b/1")
    write("rows.csv", "who,n\na,0\nb,0\nb,1\na,1\n")
    job = ("each", "rows.csv", "-j", 1, "--per", "item.who", "--per-concurrency", 1)
    crash(cli.start(*job, "--http", server.url + "/{{ item.who }}/{{ item.n }}"), gate)
    assert counts(cli.json("resume", code=1)) == {"success": 2, "failed": 1, "pending": 1}
    assert "/a/1" not in server.paths


IN_ORDER = """
    steps:
      - each: [a0, a1, a2, a3, b0, b1]
        concurrency: 1
        per: item[0]
        per_concurrency: 1
        steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]
"""


def test_chosen_items_go_on_past_a_failure_that_stays_but_not_past_a_new_one(flow, server):
    server.reply("/a[02]", 402)
    run = flow(IN_ORDER)
    assert any("stay pending: 3" in line.text for line in run.logs())
    assert counts(fanfold.retry().status()) == {"success": 2, "failed": 1, "pending": 3}
    run = fanfold.retry(where='state == "pending"')
    assert (run.state, counts(run.status())) == ("failed", {"success": 3, "failed": 2, "pending": 1})
    assert [path for path in server.paths if "a" in path] == ["/a0", "/a0", "/a1", "/a2"]


def test_a_chosen_retry_leaves_a_killed_run_resumable_while_other_values_are_pending(cli, server):
    server.reply("/a0", 404)
    gate = server.hold("/b1")
    crash(cli.start("run", write("flow.yaml", IN_ORDER)), gate)
    assert fanfold.retry(cause=1).state == "interrupted"
    assert counts(fanfold.resume().status()) == {"success": 2, "failed": 1, "pending": 3}
    assert fanfold.retry(cause=1).state == "failed"


def test_one_values_rate_limit_pauses_no_other(flow, server):
    server.reply("/a", lambda request: Reply(429, headers={"Retry-After": "0.5"}) if request.nth == 1 else 200)
    run = flow("""
        steps:
          - each: [a, a, a, b, b, b]
            concurrency: 1
            per: item
            per_concurrency: 5
            steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]
    """)
    assert (run.counts.success, server.paths) == (6, ["/a", "/b", "/b", "/b", "/a", "/a", "/a"])


def test_an_item_without_a_value_fails_alone(home):
    run = fanfold.each([{"a": 1}, {}, {"a": 2}], len, per="item.a", per_concurrency=1)
    assert [row.state for row in run.results()] == ["success", "failed", "success"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "item"}, "needs a limit"),
        ({"per_rate": "1/s"}, "needs 'per'"),
        ({"per": "item", "per_concurrency": 0}, "at least 1"),
        ({"quota": "api"}, "needs a rate"),
    ],
)
def test_half_a_limit_is_refused(home, options, message):
    with pytest.raises(fanfold.UsageError, match=message):
        fanfold.each([1], str, **options)


def start_under_quota(cli, server, name, rate):
    write(f"{name}.txt", "".join(f"{number}\n" for number in range(10_000)))
    return cli.start(
        "each", f"{name}.txt", "--rate", rate, "--quota", "api", "--http", f"{server.url}/{name}/{{{{ item }}}}"
    )


def test_two_processes_keep_the_lower_rate_together_and_a_killed_one_frees_its_share(cli, server):
    slow = start_under_quota(cli, server, "slow", "20/s")
    wait_until(lambda: server.requests)
    start_under_quota(cli, server, "quick", "500/s")
    wait_until(lambda: any("quick" in path for path in server.paths))
    first = len(server.requests) + 2
    server.wait_for_requests(first + 21)
    assert server.requests[first + 20].time - server.requests[first].time > 0.8
    slow.kill()
    wait_until(
        lambda: len(times := server.requests[-21:]) == 21 and times[-1].time - times[0].time < 0.5, "a quicker rate"
    )


def test_a_quota_shares_the_back_off(flow, server):
    other = type(server)()
    server.reply(".*", lambda request: Reply(429, headers={"Retry-After": "0.6"}) if request.nth == 1 else 200)
    try:
        flow(f"""
            steps:
              - parallel:
                  - {{http: "{server.url}", rate: 3/s, quota: api}}
                  - {{http: "{other.url}", rate: 3/s, quota: api}}
        """)
    finally:
        other.close()
    assert other.requests[0].time - server.requests[0].time >= 0.6
