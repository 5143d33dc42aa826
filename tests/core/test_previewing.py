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
from robust.jobs import JOBS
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


def test_a_source_that_may_change_a_server_is_refused(dry, server):
    write("flow.yaml", f"steps: [{{each: {{http: {server.url}, method: POST, paginate: link}}, steps: [{{run: ls}}]}}]")
    with pytest.raises(FanfoldError, match="a POST may change"):
        dry("run", "flow.yaml")
    assert server.requests == []


@pytest.mark.parametrize("format", ["kestra", "digdag", "kdeps", "digibee"])
def test_another_systems_file_is_refused(dry, server, format):
    _, *arguments = JOBS[format].write(Path(), server.url)
    with pytest.raises(FanfoldError, match="native workflows only"):
        dry("run", *arguments)
    assert (server.requests, sorted(os.listdir())) == ([], sorted(JOBS[format].files))


FAILS = "{set: '{{ 1 / 0 }}'}"
ALIKE = {
    "a variable of the clock": "vars: {year: '{{ now().year > 2000 }}'}\nsteps: [{http: 'URL/{{ vars.year }}'}]",
    "a file's content": "steps: [{http: \"URL/{{ read(file('word.txt')) }}\"}]",
    "a step that is skipped": "steps: [{when: 1 > 2, http: URL/no, finally: [{http: URL/nor}]}, {http: URL/yes}]",
    "handlers": f"steps: [{FAILS}, {{http: URL/no}}]\non_error: [{{http: URL/error}}]\nfinally: [{{http: URL/end}}]",
    "an allowed failure": (
        "steps: [{id: a, set: '{{ 1 / 0 }}', allow_failure: true, on_error: [{http: 'URL/{{ error.step }}'}]}, "
        "{http: URL/yes}]"
    ),
    "an item's handler": f"steps: [{{each: [1], steps: [{FAILS}], on_item_error: [{{http: 'URL/{{{{ item }}}}'}}]}}]",
    "a failure that nothing waits for": "steps: [{set: '{{ 1 / 0 }}', wait: false}, {http: URL/yes}]",
    "a log that fails": "steps: [{log: '{{ 1 / 0 }}'}, {http: URL/no}]\nfinally: [{http: URL/end}]",
    "branches": "steps: [{parallel: [{id: a, set: '{{ 1 / 0 }}'}, {http: URL/yes}, {http: URL/no, needs: a}]}]",
    "loops": (
        "steps: [{repeat: {while: 1 > 2}, steps: [{http: URL/no}]}, "
        "{repeat: 2, steps: [{http: 'URL/{{ iteration }}'}]}]"
    ),
    "nested fan-outs": (
        "steps: [{each: {range: 5}, batch: 2, skip: index == 1, steps: "
        "[{each: '{{ item }}', steps: [{http: 'URL/{{ parent.index }}/{{ item }}'}]}]}]"
    ),
    "entities": "steps: [{start_workflow_per_entity: {entities: [{a: 1}, {b: 2}], workflow: child}}]",
}


@pytest.mark.parametrize("case", ALIKE)
def test_the_requests_that_are_printed_are_those_that_a_run_sends(home, server, case):
    write("word.txt", "word")
    child = "inputs: {row: json}\nsteps: [{http: 'URL/{{ inputs.row.a }}-{{ inputs.row.b }}'}]"
    write("child.yaml", child.replace("URL", server.url))
    write("flow.yaml", ALIKE[case].replace("URL", server.url))
    result = CliRunner().invoke(commands, ["run", "flow.yaml", "--dry-run", "--json"], catch_exceptions=False)
    printed = [each["text"] for each in json.loads(result.stdout) if each["kind"] == "effect"]
    assert server.requests == []
    fanfold.run("flow.yaml")
    assert sorted(printed) == sorted(f"GET {server.url}{path}" for path in server.paths) != []


def test_an_item_is_not_hidden_by_a_skip_that_reads_an_effect(dry):
    each = "{each: [a], skip: steps.gone != none, steps: [{run: [rm, '{{ item }}']}]}"
    write("flow.yaml", f"steps: [{{id: gone, kv: gone}}, {each}]")
    printed = dry("run", "flow.yaml").stdout
    assert "whether it is skipped is not known" in printed
    assert "rm a" in printed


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
