"""The whole job, after a sample of it has had real effects."""

import sqlite3
from contextlib import closing

import pytest
from support import counts, crash, lines, read_csv, write, write_ids

import fanfold
from fanfold.errors import UsageError


@pytest.fixture
def job(cli, server):
    return "each", write_ids("users.csv", 6), "-j", 1, "-o", "out.csv", "--http", server.url + "/{{ item.id }}"


@pytest.mark.parametrize("more", [(), ("--stream",), ("--key", "item.id")], ids=str)
def test_resume_runs_the_rest_and_the_samples_failures(job, more, cli, server):
    server.reply("/1", 400)
    assert "replace --sample by --resume" in cli.run(*job, *more, "--sample", 3, code=1).stderr
    server.reply("/1", 200)
    status = cli.json(*job, *more, "--resume")
    assert (counts(status), status["sample"], status["stale"], len(status["fanouts"])) == ({"success": 6}, [], [], 1)
    assert server.paths == ["/0", "/1", "/2", "/1", "/3", "/4", "/5"]
    assert [row["id"] for row in read_csv("out.csv")] == list("012345")


def test_without_resume_it_starts_anew_and_the_sample_is_settled(job, cli, server):
    assert "A new run repeats them" in cli.run(*job, "--sample", 2).stderr
    cli.run(*job)
    cli.run(*job, "--resume")
    assert len(server.paths) == 2 + 6 + 6


def test_a_completion_that_is_killed_is_the_whole_jobs_interrupted_run(job, cli, server):
    cli.run(*job, "--sample", 2)
    crash(cli.start(*job, "--resume"), server.hold("/4"))
    assert "was interrupted" in cli.run(*job, code=2).stderr
    assert counts(cli.json("resume")) == {"success": 6}
    assert server.repeated() == {"/4"}


def test_a_pipes_sample_does_not_promise_it(cli):
    said = cli.run("each", "-", "--sample", 1, "--", "echo", "{{ item }}", stdin="a\nb\n").stderr
    assert "A new run repeats them" in said and "--resume" not in said


CHARGE = """
    steps:
      - run: echo before >> log
      - id: paid
        each: [0, 1, 2, 3]
        concurrency: 1
        steps: [{run: "echo {{ item }} >> log; echo {{ idempotency_key }}"}]
        result: {id: "{{ item }}"}
        save: {table: paid, on: "sqlite:paid.db", upsert: id}
      - each: "{{ steps.paid.results }}"
        concurrency: 1
        steps: [{run: "echo mail-{{ item.id }} >> log"}]
      - run: echo after-{{ steps.paid.total }} >> log
"""


def test_a_job_with_idempotency_keys_asks_and_then_does_each_effect_once(flow):
    flow(CHARGE, sample=2)
    with pytest.raises(UsageError, match=r"was a sample of this job.*--resume.*--fresh"):
        fanfold.run("flow.yaml")
    status = fanfold.run("flow.yaml", resume=True).status()
    assert (status["state"], status["stale"], status["repeated"]) == ("success", [], 0)
    assert " ".join(lines("log")) == "before 0 1 mail-0 mail-1 2 3 mail-2 mail-3 after-4"
    with closing(sqlite3.connect("paid.db")) as db:
        assert db.execute("SELECT count(*) FROM paid").fetchall() == [(4,)]


def test_a_step_that_was_edited_since_runs_again_for_the_samples_items(flow):
    text = "steps: [{each: {range: 3}, concurrency: 1, steps: [{id: a, run: 'echo old{{ item }} >> log'}]}]"
    flow(text, sample=1)
    assert flow(text.replace("old", "new"), resume=True).status()["repeated"] == 1
    assert lines("log") == ["old0", "new0", "new1", "new2"]


def test_a_function_over_a_file_goes_on_too(home):
    seen, rows = [], write("rows.txt", "a\nb\nc\n")

    def shout(row):
        seen.append(row)
        return row.upper()

    fanfold.each(rows, shout, sample=2)
    assert (fanfold.each(rows, shout, resume=True).values(), sorted(seen)) == (["A", "B", "C"], ["a", "b", "c"])
