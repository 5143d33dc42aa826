"""A machine that lets the run down: damaged files, few descriptors, floods of output, rival processes."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest
from support import counts, crash, wait_until, write, write_ids

import fanfold

FLOW = """
    steps:
      - id: rows
        each: {range: 300}
        reuse: true
        steps: [{set: "{{ item }} {{ 'x' * 100 }}"}]
"""
DAMAGE = {
    "garbage": lambda data: b"not a database" * 500,
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "overwritten pages": lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
}


def damage(path, how):
    for beside in path.parent.glob(f"{path.name}-*"):
        beside.unlink()
    path.write_bytes(DAMAGE[how](path.read_bytes()))


@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_journal_is_named_and_can_be_pruned(flow, home, how):
    run = flow(FLOW)
    damage(home / "runs" / run.id / "journal.db", how)
    for attempt in (
        lambda: fanfold.get().status(),
        lambda: list(fanfold.get().results()),
        fanfold.resume,
        fanfold.retry,
    ):
        with pytest.raises(fanfold.JournalError, match=r"journal\.db is damaged"):
            attempt()
    assert [each["run"] for each in fanfold.runs()] == [run.id]
    assert fanfold.run("flow.yaml", fresh=True).state == "success"
    assert fanfold.prune([run.id]) == [run.id]


@pytest.mark.parametrize("how", DAMAGE)
def test_runs_and_prune_work_with_a_damaged_catalogue(flow, home, how):
    run = flow(FLOW)
    damage(home / "catalogue.db", how)
    assert [each["run"] for each in fanfold.runs()] == [run.id]
    assert fanfold.prune() == [run.id]


def test_prune_keeps_an_interrupted_run_that_the_catalogue_has_lost(cli, server, home):
    gate = server.hold(after=3)
    crash(cli.start("each", write_ids("rows.csv", 9), "--http", server.url + "/{{ item.id }}"), gate)
    (folder,) = [path for path in (home / "runs").iterdir() if path.is_dir()]
    for path in home.glob("catalogue.db*"):
        path.unlink()
    subprocess.run(["touch", "-t", "202001010000", folder], check=True)
    fanfold.prune()
    assert (folder / "journal.db").exists()


@pytest.mark.parametrize("how", ["garbage", "cut", "overwritten pages"])
def test_damaged_reuse_records_are_named_with_advice_that_helps(flow, cli, home, how):
    first = flow(FLOW)
    damage(home / "reuse.db", how)
    said = cli.run("run", "flow.yaml", code=None).stderr
    assert first.id in fanfold.prune(all=True)
    assert "reuse.db is damaged" in said
    assert "fanfold prune" not in said, "prune keeps reuse.db, so it cannot help"


def test_of_several_resumes_at_once_one_runs(cli, server):
    command = ("each", write_ids("rows.csv", 20), "-j", 2, "--http", server.url + "/{{ item.id }}")
    in_flight = crash(cli.start(*command), server.hold(after=4), 2)
    gate = server.hold()
    rivals = [cli.start("resume"), cli.start("resume"), cli.start("each", "--resume", *command[1:])]
    wait_until(lambda: sum(rival.popen.poll() is not None for rival in rivals) == 2, "two to give way")
    gate.release()
    assert sorted(rival.wait(None).code for rival in rivals) == [0, 3, 3]
    assert (len(server.hits), server.repeated()) == (20, in_flight)


@pytest.mark.parametrize("action", ["command", "http"])
def test_a_low_limit_on_open_files_fails_no_item(cli, server, action):
    words = ("--", "sleep", "0.1") if action == "command" else ("--http", server.url + "/{{ item.id }}")
    status = cli.json(
        "each",
        write_ids("rows.csv", 150),
        "-j",
        100,
        "-o",
        "out.csv",
        *words,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert counts(status) == {"success": 150}


@pytest.mark.parametrize("flood", ["head -c 1000000000 /dev/zero", "yes | head -c 1000000000 >&2"])
def test_a_gigabyte_of_output_fails_the_item_and_fills_neither_memory_nor_disk(cli, home, flood):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (700 << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    status = cli.json("each", write_ids("rows.csv", 1), "-q", "--", "sh", "-c", flood, code=1, preexec_fn=capped)
    assert "64 MiB" in status["fanouts"][0]["causes"][0]["message"]
    assert sum(path.stat().st_size for path in home.rglob("*")) < 200 << 20
    wait_until(lambda: not cli.processes(), "the flood to end")


@pytest.mark.parametrize("name", ["flow.yaml", "données d'été/mon flux é.yaml"])
def test_accents_and_spaces_work_in_the_c_locale(cli, name):
    folder = Path(name).parent
    write(folder / "où ça.csv", "prénom\nZoë 日本\n")
    write(
        name,
        """
        steps:
          - {id: rows, each: où ça.csv, steps: [{run: "echo {{ item['prénom'] }}"}],
             result: "{{ result.stdout }}", save: à voir.csv}
    """,
    )
    env = {"LANG": "C", "LC_ALL": "C", "FANFOLD_HOME": str(Path("là #1 ?%20/maison").absolute())}
    assert "Zoë 日本" in cli.run("run", name, env=env).stderr
    assert cli.run("results", env=env).rows[0]["result"] == "Zoë 日本\n"
    assert "Zoë 日本" in (folder / "à voir.csv").read_text(encoding="utf-8")


def test_a_kill_while_the_catalogue_is_being_made_leaves_a_home_that_works(flow, home):
    """SQLite turns on its write-ahead log through a rollback journal, and only a writer can roll that back."""
    home.mkdir()
    dying = """if True:
        import os, sqlite3, sys
        db = sqlite3.connect(sys.argv[1], isolation_level=None)
        db.executescript("PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT zeroblob(200000)")
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", dying, home / "catalogue.db"], check=True)
    assert (home / "catalogue.db-journal").exists()
    assert fanfold.runs() == []
    assert flow(FLOW).state == "success"


@pytest.mark.parametrize("command", ["runs", "status", "results", "logs"])
def test_reading_commands_write_nothing_and_so_work_on_a_full_disk(flow, cli, command):
    flow(FLOW)
    # No file may grow. This is also what a read-only home amounts to, which would not bind root.
    cli.run(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )


def test_prune_frees_a_full_disk(flow, cli, home):
    run = flow(FLOW)
    cli.run(
        "prune",
        code=None,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
    )
    assert not (home / "runs" / run.id).exists()


def test_a_workflow_with_old_mac_line_ends_is_recognised(home):
    text = "id: a\rnamespace: b\rtasks:\r- {id: c, type: io.kestra.plugin.core.log.Log, message: x}\r"
    assert fanfold.run(write("flow.yaml", text)).state == "success"
