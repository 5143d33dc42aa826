"""`--dry-run` and `--sample`: looking before a job runs, without reading all of its input."""

import itertools
import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import write, write_ids

import fanfold
from fanfold.cli import cli as commands
from fanfold.errors import FanfoldError


@pytest.fixture
def dry(home):
    def run(command, *arguments, code=0):
        result = CliRunner().invoke(commands, [command, "--dry-run", *arguments], standalone_mode=False)
        if result.exception:
            raise result.exception
        assert (result.return_value, home.exists()) == (code, False)
        return result

    return run


def test_the_printed_commands_are_a_script_that_does_the_job(dry):
    names = ["a b", "it's", "$(touch hit)"]
    write("names.txt", "\n".join([*names, "skipped"]))
    script = dry(
        "each", "names.txt", "--skip", "item == 'skipped'", "-o", "out.csv", "--", "touch", "{{ item }}"
    ).stdout
    assert os.listdir() == ["names.txt"]
    subprocess.run(["sh", "-c", script], check=True)
    assert sorted(os.listdir()) == sorted([*names, "names.txt"])


def test_requests_are_printed_and_not_sent_and_one_that_cannot_be_made_is_named(dry, server):
    write("a.csv", "id,token\n1,from-a-cell\nx/y,b\n")
    request = ("--http", server.url + "/users/{{ item.id }}", "-H", "Authorization: Bearer {{ item.token }}")
    result = dry("each", "a.csv", *request, "-X", "PUT", "--body", "id={{ item.id }}", code=1)
    assert result.stdout.splitlines()[:2] == [f"PUT {server.url}/users/1", "#   Authorization: ***"]
    assert "#   body: id=1" in result.stdout
    assert "each[1].http would fail" in result.stderr
    assert server.requests == []


def test_no_secret_is_printed(dry, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "it's-hush1")
    monkeypatch.setenv("MY_API_KEY", "hush2-hush2")
    write(
        "flow.yaml",
        """
        inputs: {password: {type: secret}, api_token: {default: hush5-hush5}}
        steps:
          - {id: key, set: "{{ secret('key') }}"}
          - run: "login {{ steps.key }} {{ secret('key') | b64encode }} {{ inputs.password }} {{ inputs.api_token }}"
          - http: {url: "http://bob:hush4@127.0.0.1/?k={{ env('MY_API_KEY') }}", auth: {bearer: hush6-hush6}}
        """,
    )
    printed = dry("run", "flow.yaml", "-i", "password=hush3-hush3").stdout
    assert ("hush" in printed, "aXQn" in printed, printed.count("***")) == (False, False, 5), printed


def test_a_workflow_is_walked_as_far_as_its_values_are_known(dry):
    write("child.yaml", "inputs: {n: {}}\nsteps: [{llm: {prompt: 'Count to {{ inputs.n }}', system: Be brief}}]")
    write(
        "flow.yaml",
        """
        steps:
          - id: all
            each: {range: 1000000000}
            batch: 2
            steps:
              - {id: first, set: "{{ item[0] }}"}
              - {id: add, sql: "insert into t values ({{ steps.first }})"}
              - {id: tell, run: "echo {{ steps.add.count }}"}
              - {if: steps.first > 0, then: [{call: child.yaml, inputs: {n: "{{ item[1] }}"}}]}
          - {id: after, http: "http://127.0.0.1/{{ steps.all.total }}"}
        """,
    )
    assert [tuple(each.values()) for each in json.loads(dry("run", "flow.yaml", "--sample", "2", "--json").stdout)] == [
        ("all[0].add", "effect", "insert into t values ($1)\n#   $1: 0"),
        ("all[0].tell", "unknown", "not known before 'add' has run"),
        ("all[1].add", "effect", "insert into t values ($1)\n#   $1: 2"),
        ("all[1].tell", "unknown", "not known before 'add' has run"),
        ("all[1].call.llm", "effect", "Count to 3\n#   system: Be brief"),
        ("after", "unknown", "not known before 'all' has run"),
    ]


def test_a_source_is_read_unless_that_would_change_it(dry, server):
    with closing(sqlite3.connect("a.sqlite")) as db:
        db.executescript("create table t (id); insert into t values (7)")
    job = ("--on", "sqlite:a.sqlite", "--", "echo", "{{ item.id }}")
    with pytest.raises(FanfoldError, match="may change the database"):
        dry("each", "--sql", "delete from t returning id", *job)
    assert dry("each", "--sql", "select id from t", *job).stdout == "echo 7\n"
    server.reply("/", [1, 2])
    write(
        "flow.yaml",
        "steps: [{each: {http: \"{{ env('SERVER') }}\", paginate: link}, steps: [{run: [rm, '{{ item }}']}]}]",
    )
    assert dry("run", "flow.yaml").stdout.splitlines()[1::2] == ["rm 1", "rm 2"]


def test_another_systems_file_is_refused(dry):
    write("a.dig", "+a:\n  sh>: touch hit\n")
    with pytest.raises(FanfoldError, match="native workflows only"):
        dry("run", "a.dig")


@pytest.mark.parametrize("flag", ["--dry-run", "--sample=1"])
def test_the_first_line_of_a_pipe_is_enough(cli, flag):
    running = cli.start("each", "-", flag, "--sample=1", "--", "echo", "{{ item }}", stdin=subprocess.PIPE)
    running.send(b"first\n")
    result = running.wait()
    assert result.stdout == ("echo first\n" if flag == "--dry-run" else "first\n")
    assert ("total of each is not known" in result.stderr) == (flag != "--dry-run")


@pytest.mark.parametrize(("batch", "whole"), [(None, 200_000), (50, 4000)])
def test_a_sample_reads_only_the_start_of_a_file_and_says_that_its_total_is_an_estimate(home, batch, whole):
    Path("a.jsonl").write_text("".join(f"{10**9 + n}\n" for n in range(200_000)) + "{never read\n")
    run = fanfold.each("a.jsonl", repr, sample=3, batch=batch)
    (sample,) = run.status()["sample"]
    assert (run.counts.success, sample["of"], sample["of_is"]) == (3, pytest.approx(whole, rel=0.1), "estimate")


def test_a_sample_knows_the_total_of_a_short_source_and_ends_on_an_endless_one(home):
    def whole(source, **options):
        (sample,) = fanfold.each(source, repr, sample=2, **options).status()["sample"]
        return sample["of"], sample["of_is"]

    assert whole(write_ids("a.csv", 2500)) == whole(fanfold.Query("from range(2500)")) == (2500, "exact")
    assert whole(range(10**9)) == (10**9, "exact")
    assert whole(itertools.count(), stream=True)[1] == "minimum"


def test_the_whole_job_runs_after_its_sample(flow):
    write_ids("a.csv", 2500)
    text = "steps: [{each: a.csv, steps: [{set: 1}]}]"
    assert flow(text, sample=2).counts.success == 2
    assert flow(text, resume=True).counts.success == 2500
