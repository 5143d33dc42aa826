"""Functions in local processes."""

import os
import sys

import psutil
import pytest
from support import counts, crash, wait_until, write, write_ids

import fanfold


def test_so_many_processes_share_the_items_and_a_lambda_travels(home):
    offset = 100
    run = fanfold.each(range(20), lambda n: [n + offset, os.getpid()], workers=2)
    numbers, pids = zip(*(row.result for row in run.results()), strict=True)
    assert numbers == tuple(range(100, 120))
    assert len(set(pids) - {os.getpid()}) == len(set(pids)) == 2


def test_an_async_function_runs_there_with_its_context_and_its_logs(home):
    async def work(item):
        print("hello", item)
        return fanfold.current().attempt

    run = fanfold.each(["a"], work, workers=1)
    assert ([row.result for row in run.results()], [line.text for line in run.logs(0)]) == ([1], ["hello a"])


def test_a_script_without_a_main_guard_is_not_run_again(cli, monkeypatch):
    monkeypatch.setattr("support.COMMAND", (sys.executable,))
    write(
        "job.py",
        """
        import fanfold
        print("start")
        def twice(n): return n * 2
        print(fanfold.each([1, 2], twice, workers=2).state)
        """,
    )
    assert cli.run("job.py").stdout == "start\nsuccess\n"


def test_a_process_that_dies_fails_its_item_alone(home):
    run = fanfold.each(range(4), lambda n: os._exit(7) if n == 1 else n, workers=1)
    assert [row.state for row in run.results()] == ["success", "failed", "success", "success"]


def test_waiting_for_a_turn_is_no_part_of_the_time_out(home):
    write("work.py", "import time\ndef nap(n): time.sleep(0.15)")
    write("flow.yaml", "steps: [{each: {range: 8}, steps: [{python: 'work.py:nap', timeout: 0.8s}]}]")
    assert fanfold.run("flow.yaml", workers=1).counts.success == 8


def test_the_owners_death_ends_the_workers_and_only_calls_in_flight_repeat(cli, server):
    write(
        "work.py",
        """
        import os, urllib.request
        def get(row): urllib.request.urlopen(os.environ["SERVER"] + "/" + row["id"]).read()
        """,
    )
    gate = server.hold("/70")
    running = cli.start("each", write_ids("users.csv", 100), "--workers", 2, "--python", "work.py:get")
    wait_until(lambda: gate.held and fanfold.get().counts.success == 99)
    in_flight = crash(running, gate)
    wait_until(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in cli.processes()))
    assert counts(cli.json("resume", "--workers", 2)) == {"success": 100}
    assert server.repeated() == in_flight


def test_workers_and_a_cluster_exclude_each_other(home):
    with pytest.raises(fanfold.UsageError, match="exclude each other"):
        fanfold.each([1], abs, workers=2, cluster="tcp://127.0.0.1:1")


def test_the_first_signal_starts_no_call_that_only_waits_for_a_worker(cli, server):
    write("work.py", "import urllib.request\ndef get(url): urllib.request.urlopen(url).read()")
    gate = server.hold()
    job = ("each", write("urls.txt", f"{server.url}\n" * 6), "--workers", 1, "--json", "--python", "work.py:get")
    running = cli.start(*job)
    gate.wait()
    running.signal()
    wait_until(lambda: "Stopping" in running.stderr)
    gate.release()
    assert counts(running.wait(130).json) == {"success": 1, "pending": 5}
