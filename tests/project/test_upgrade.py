"""Homes that the released code writes, taken from the repository's history, go on under today's."""

import io
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from robust.jobs import JOBS, answer
from support import counts, crash, lines, write

import fanfold
from fanfold.journal.triggers import ServedHome, TriggerRecords

RELEASE = "3fe12f1"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The environment in which a command is the released one."""
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("it needs a clone with the history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return {"PYTHONPATH": str(folder / "src")}


def format_of(run):
    with closing(sqlite3.connect(run.folder.database)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


def outcome(run):
    status = run.status()
    rows = [[(row.state, row.error) for row in run.results(each["step"])] for each in status["fanouts"]]
    return status["state"], rows, sorted(path.name for path in Path().glob("out.*"))


@pytest.mark.parametrize("name", [name for name in JOBS if name not in ("files", "reuse")])
def test_an_interrupted_run_resumes_and_a_retry_repeats_nothing_that_succeeded(cli, server, release, name):
    answer(server)
    job = JOBS[name]
    gate = server.hold("/b/.*", after=2)
    crash(cli.start(*job.write(Path(), server.url), env=release), gate)
    run = fanfold.get()
    assert format_of(run) == 1
    assert (run.state, format_of(run)) == ("interrupted", 2)

    resumed, sent = outcome(fanfold.resume()), Counter(server.paths)
    fanfold.retry()
    assert [path for path in Counter(server.paths) - sent if "bad" not in path and path[1] in "abc"] in ([], ["/alert"])

    server.requests.clear()
    server.hits.clear()
    assert outcome(fanfold.get(cli.json(*job.write(Path(), server.url), code=None)["run"])) == resumed
    needed = Counter(server.paths)
    assert sent.keys() == needed.keys()
    assert (sent - needed).total() <= job.window


FLOW = """
    vars: {api_token: TOKEN}
    steps:
      - each: [a, b]
        concurrency: 1
        steps:
          - {id: token, set: "{{ vars.api_token }}"}
          - {http: "{{ env('SERVER') }}/charge/{{ item }}", auth: {bearer: "{{ vars.api_token }}"}}
          - each: [x]
            steps:
              - http: "{{ env('SERVER') }}/ship/{{ parent.item }}"
                headers: {Key: "{{ idempotency_key }}", Token: "{{ steps.token }}"}
"""


def test_the_keys_that_were_in_flight_stay_the_same(cli, server, release):
    gate = server.hold("/ship/b")
    crash(cli.start("run", write("flow.yaml", FLOW.replace("TOKEN", "first-token-0001")), env=release), gate)
    assert fanfold.resume().state == "success"
    assert server.paths[-2:] == ["/ship/b"] * 2
    assert server.requests[-2].headers["Key"] == server.requests[-1].headers["Key"]


def test_a_failed_run_is_retried_with_a_new_credential_and_a_new_line(cli, server, release):
    server.reply("/ship/b", lambda request: 401 if request.nth == 1 else 200)
    cli.run("run", write("flow.yaml", FLOW.replace("TOKEN", "first-token-0001")), env=release, code=1)
    failed = server.requests[-1]
    added = """          - {http: "{{ env('SERVER') }}/new"}\n          - {id: token"""
    write("flow.yaml", FLOW.replace("TOKEN", "second-token-0002").replace("          - {id: token", added))
    assert fanfold.retry().state == "success"
    assert server.paths[4:] == ["/new", "/ship/b"]
    assert [server.requests[-1].headers[name] for name in ("Key", "Token")] == [
        failed.headers["Key"],
        "second-token-0002",
    ]


def test_a_finished_run_opens_whole_with_its_files(cli, server, release):
    write(
        "flow.yaml", """steps: [{each: [a], steps: [{http: "{{ env('SERVER') }}/a", download: true}], save: o.csv}]"""
    )
    before = cli.json("run", "flow.yaml", env=release)
    rows = cli.run("results", env=release).rows
    assert {key: value for key, value in cli.json("status").items() if key in before and key != "fanouts"} == {
        key: value for key, value in before.items() if key != "fanouts"
    }
    assert cli.results() == rows
    assert Path(next(fanfold.get().results()).result["file"]).read_text() == '{"path": "/a"}'


@pytest.mark.parametrize("source", ["{{odd}}.txt", "-"])
def test_a_job_without_a_file_is_found_and_resumed_by_the_same_command(cli, server, release, source):
    write("{{odd}}.txt", "a\nb\nc\n")
    job = ("each", source, "-j", 1, "--http", server.url + "/{{ item }}", "-o", "{{out}}.csv")
    gate = server.hold("/b")
    crash(cli.start(*job, stdin="a\nb\nc\n", env=release), gate)
    assert "was interrupted" in cli.run(*job, stdin="a\nb\nc\n", code=2).stderr
    assert counts(cli.json("resume")) == {"success": 3}
    assert (server.paths, len(lines("{{out}}.csv"))) == (["/a", "/b", "/b", "/c"], 4)


@pytest.mark.parametrize(
    "job",
    [
        ("run", "flow.yaml"),
        ("each", "in/*", "--reuse", "--http", "{{ env('SERVER') }}/{{ item.name }}"),
        ("each", "in/*", "--reuse", "--", "sh", "in/1.sh"),
        ("each", "in/1.sh", "--reuse", "--python", "work.py:work"),
        ("each", "in/1.sh", "--reuse", "--http", "{{ env('SERVER') }}/{{ item }}", "-H", "X-Api-Key: written-out"),
    ],
    ids=["workflow", "request", "command", "function", "credential"],
)
def test_reuse_records_still_match(cli, server, release, job):
    write("in/1.sh", "echo")
    write("work.py", "SUFFIX = '!'\ndef work(item):\n    return item + SUFFIX\n")
    write("flow.yaml", """steps: [{each: [a], reuse: true, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]""")
    cli.run(*job, env=release)
    assert counts(cli.json(*job)) == {"skipped": 1}


@pytest.mark.parametrize("edited", [False, True])
def test_a_saved_file_is_rewritten_unless_it_has_been_edited(cli, release, edited):
    cli.run("each", write("a.txt", "ok\n"), "-o", "out.csv", "--", "test", "-e", "{{ item }}", env=release, code=1)
    write("ok", "")
    if edited:
        later = os.path.getmtime(write("out.csv", "mine\n")) + 60
        os.utime("out.csv", (later, later))
    [saved] = cli.json("retry")["saved"]
    assert (saved.endswith("/out.csv"), lines("out.csv") == ["mine"]) == (not edited, edited)


def test_a_trigger_keeps_its_position(home, release):
    script = """if True:
        from fanfold.journal.triggers import ServedHome, TriggerRecords
        home = ServedHome()
        home.make()
        TriggerRecords(home, "nightly").reach("0 0 * * *", 1234.0, {"id": "due"})
    """
    subprocess.run([sys.executable, "-c", script], env=os.environ | release, check=True)
    with TriggerRecords(ServedHome(), "nightly") as records:
        assert (records.reached("0 0 * * *"), records.pending().trigger) == (1234.0, {"id": "due"})


@pytest.mark.parametrize("stage", ["_totals_into_tallies", "_metadata_from_facts"])
def test_a_kill_in_the_migration_spoils_nothing(cli, server, release, stage):
    gate = server.hold("/ship/b")
    crash(cli.start("run", write("flow.yaml", FLOW.replace("TOKEN", "first-token-0001")), env=release), gate)
    script = f"""if True:
        import os, fanfold
        from fanfold.journal import migrations
        stage = migrations.{stage}
        migrations.{stage} = lambda db: (stage(db), os.kill(os.getpid(), 9))
        fanfold.get().status()
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert format_of(fanfold.get()) == 1
    assert fanfold.resume().state == "success"
    assert server.repeated() == {"/ship/b"}


def test_a_run_that_the_release_is_still_running_can_be_watched(cli, server, release):
    gate = server.hold("/ship/b")
    running = cli.start("run", write("flow.yaml", FLOW.replace("TOKEN", "first-token-0001")), env=release)
    gate.wait()
    assert (fanfold.get().state, fanfold.get().counts.total, format_of(fanfold.get())) == ("running", 2, 1)
    gate.release()
    running.wait()
