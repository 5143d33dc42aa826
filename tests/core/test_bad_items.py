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


CHARGE_AND_BOOK = """
    steps:
      - each: {range: 8}
        batch: 4
        split_failed: true
        MORE
        steps:
          - {id: charge, run: "test -e mended || ! echo {{ item | join }} | grep BAD; echo {{ item | join }} >> paid"}
          - {id: book, run: "test -e mended || ! echo {{ item | join }} | grep '[26]'"}
"""


def charge_and_book(more="", bad="none"):
    return CHARGE_AND_BOOK.replace("MORE", more).replace("BAD;", f"'{bad}' || exit 1;")


def test_a_batch_for_which_an_effect_has_succeeded_is_not_split_and_a_retry_keeps_that_effect(flow):
    run = flow(charge_and_book(bad="[57]"))
    assert sorted(lines("paid")) == ["0123", "4", "6"]
    assert [row.item for row in run.results() if row.state == "success"] == [4]
    assert next(iter(run.results())).error.startswith("not split, since 'charge' has succeeded")
    write("mended", "")
    assert fanfold.retry(run).counts.success == 8
    assert sorted(lines("paid")) == ["0123", "4", "5", "6", "7"]


def test_split_repeats_runs_it_again_for_the_halves_and_counts_that(flow):
    run = flow(charge_and_book())
    write("flow.yaml", charge_and_book("split_repeats: true"))
    run = fanfold.retry(run)
    assert [row.item for row in run.results() if row.state == "failed"] == [2, 6]
    assert [line for line in lines("paid") if line < "4"] == ["0123", "01", "23", "2", "3"]
    assert run.status()["repeated"] == 4


def test_a_functions_recorded_call_keeps_its_batch_whole(home):
    charged = []
    charge = fanfold.step(lambda row: charged.append(row))

    def load(rows):
        for row in rows:
            assert row != 2
            charge(row)

    assert fanfold.each(range(4), load, batch=4, split_failed=True).counts.failed == 4
    assert charged == [0, 1]


def test_an_effect_that_succeeds_when_rejects_and_a_handler_do_not_keep_a_batch_whole(flow):
    run = flow("""
        steps:
          - each: {range: 4}
            batch: 4
            split_failed: true
            steps:
              - {id: text, set: "{{ item | join }}"}
              - {id: load, run: "echo {{ steps.text }}", finally: [{run: "true"}]}
            succeeds_when: "'2' not in steps.load.stdout"
    """)
    assert [row.item for row in run.results() if row.state == "failed"] == [2]


def test_where_runs_the_chosen_rows_of_a_split_batch_again_and_no_others(flow):
    run = flow(charge_and_book(bad="[57]"))
    write("mended", "")
    fanfold.retry(run, where="index == 4")
    assert fanfold.retry(run).counts.success == 8
    fanfold.retry(run, where="index == 6")
    assert sorted(lines("paid")) == ["0123", "4", "4", "5", "6", "6", "7"]


def test_where_takes_all_or_none_of_the_rows_for_which_an_effect_has_succeeded(flow):
    run = flow(charge_and_book())
    write("mended", "")
    with pytest.raises(fanfold.UsageError, match="'charge' has succeeded for rows 0 to 3 together"):
        fanfold.retry(run, where="index == 2")
    assert fanfold.retry(run, where="index >= 4").counts.failed == 4
    assert fanfold.retry(run).counts.success == 8
    assert sorted(lines("paid")) == ["0123", "4567", "4567"]


@pytest.mark.parametrize("command", ["resume", "retry"])
def test_a_crash_between_halves_repeats_only_the_half_in_flight(cli, server, command):
    server.reply(".*5.*", 400)
    gate = server.hold("/45")
    job = ("each", write("rows.txt", "\n".join("01234567")), "--batch", 8, "--split-failed")
    crash(cli.start(*job, "--http", server.url + "/{{ item | join }}"), gate)
    assert counts(cli.json(command, code=1)) == {"success": 7, "failed": 1}
    assert server.repeated() == ({"/45"} if command == "resume" else {"/4567", "/45"})  # a retry discards failures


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
