"""One bad row in a batch, and one item that kills the process."""

import signal

import pytest
from support import counts, crash, lines, read_csv, write, write_ids

import fanfold


def test_halving_finds_the_bad_rows_in_few_calls_and_counts_rows(home):
    calls = []

    def load(rows):
        calls.append(len(rows))
        if bad := {37, 200}.intersection(rows):
            raise ValueError(f"bad {bad}")
        return [row * 2 for row in rows]

    run = fanfold.each(range(384), load, batch=128, split_failed=True)
    assert run.counts == (384, 382, 2, 0, 0, 0)
    assert len(calls) == 1 + 2 * (1 + 2 * 7)
    assert [(row.item, row.result) for row in run.results()] == [
        (n, None if n in (37, 200) else n * 2) for n in range(384)
    ]

    calls.clear()
    assert fanfold.retry(run, function=lambda rows: calls.append(rows)).counts.success == 384
    assert sorted(calls) == [[37], [200]]


def test_only_a_row_that_stands_alone_gets_the_handler_and_every_half_has_its_file(flow):
    write_ids("users.csv", 4)
    flow("""
        steps:
          - each: users.csv
            batch: 4
            split_failed: true
            steps: [{run: "! grep user2 {{ batch.file }}"}]
            on_item_error: [{run: "echo {{ item[0].id }} >> handled"}]
            result: loaded
            save: out.csv
    """)
    assert lines("handled") == ["2"]
    assert [row["state"] for row in read_csv("out.csv")] == ["success", "success", "failed", "success"]


def test_a_failure_that_is_not_about_the_rows_is_not_halved(flow, server):
    server.reply(".*", 401)
    run = flow("""steps: [{each: {range: 8}, batch: 8, split_failed: true, steps: [{http: "{{ env('SERVER') }}"}]}]""")
    assert (run.counts.failed, len(server.paths)) == (8, 1)


def test_a_crash_between_halves_repeats_only_the_half_in_flight(cli, server):
    server.reply(".*5.*", 400)
    gate = server.hold("/45")
    job = ("each", write("rows.txt", "\n".join("01234567")), "--batch", 8, "--split-failed")
    crash(cli.start(*job, "--http", server.url + "/{{ item | join }}"), gate)
    assert counts(cli.json("resume", code=1)) == {"success": 7, "failed": 1}
    assert server.repeated() == {"/45"}


@pytest.mark.parametrize(
    ("action", "crashes"),
    [
        (("--python", "work.py:run"), 2),
        (("--", "sh", "-c", "test {{ item }} != 5 || { kill -9 $PPID; sleep 60; }"), 3),
    ],
    ids=["a function is caught in a process of its own", "a command is caught running alone"],
)
def test_an_item_that_kills_the_run_is_found_and_failed(cli, action, crashes):
    write("work.py", "import os\ndef run(item):\n    if item == '5': os.kill(os.getpid(), 9)\n    return item")
    job = ("each", write("rows.txt", "\n".join(map(str, range(12)))), "-j", 1, "--json", *action)
    codes = [cli.run(*job, code=None).code]
    while codes[-1] == -signal.SIGKILL and len(codes) < 6:
        codes.append(cli.run("resume", code=None).code)
    assert codes == [-signal.SIGKILL] * crashes + [1]
    assert [row["index"] for row in cli.results() if row["state"] != "success"] == [5]


def test_crashes_with_progress_between_them_blame_no_item(cli, server):
    job = ("each", write_ids("users.csv", 8), "-j", 1, "--resume", "--http", server.url + "/{{ item.id }}")
    for id in range(1, 6):
        gate = server.hold(f"/{id}")
        crash(cli.start(*job), gate)
    assert counts(cli.json(*job)) == {"success": 8}
