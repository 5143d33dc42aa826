"""After the loss of the machine, each file of a run or its home comes back, or the run is refused."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from robust.losses import contents
from support import crash, files_holding, lines, write

import fanfold
from fanfold.errors import UsageError

SECRET = "s3cr3t-of-sixteen-or-more"


@pytest.fixture
def lose_at_wait(cli, server, folder, lose_machine):
    """Runs a workflow until it requests /wait."""

    def lose(text):
        gate = server.hold("/wait")
        crash(cli.start("run", write("flow.yaml", text.replace("URL", server.url)), "--state-store", folder), gate)
        lose_machine()

    return lose


def test_downloads_come_back_and_lost_files_and_tables_are_saved_again(lose_at_wait, server, folder):
    lose_at_wait("""
        steps:
          - {id: got, http: URL/file, download: true}
          - {each: [1, 2], steps: [{http: "URL/saved/{{ item }}"}], save: out.jsonl}
          - each: [{id: 1}, {id: 2}]
            steps: [{http: "URL/row/{{ item.id }}"}]
            result: {seen: true}
            save: {table: rows, on: "sqlite:rows.db", upsert: id}
          - http: URL/wait
          - {id: read, run: [cat, "{{ steps.got.file }}"]}
        outputs: {text: "{{ steps.read.stdout }}"}
    """)
    for path in Path().glob("[or]*"):
        path.unlink()
    assert fanfold.resume(state_store=folder).outputs == {"text": '{"path": "/file"}'}
    assert server.repeated() == {"/wait"} and len(lines("out.jsonl")) == 2
    with closing(sqlite3.connect("rows.db")) as db:
        assert db.execute("SELECT id, seen FROM rows ORDER BY id").fetchall() == [(1, 1), (2, 1)]


@pytest.mark.parametrize("on", ["null", "'sqlite::memory:'"])
def test_a_run_that_has_filled_a_database_of_its_own_goes_on_only_where_that_is(on, cli, server, folder, tmp_path):
    text = f"""
        steps:
          - {{sql: "CREATE TABLE seen AS SELECT 7 AS n", on: {on}}}
          - http: {server.url}/wait
          - {{id: read, sql: "SELECT n FROM seen", on: {on}}}
        outputs: {{n: "{{{{ steps.read.rows[0].n }}}}"}}
    """.replace(", on: null", "")
    gate = server.hold("/wait")
    crash(cli.start("run", write("flow.yaml", text), "--state-store", folder), gate)
    with pytest.raises(UsageError, match=r"filled the database .* another machine"):
        fanfold.resume(state_store=folder, home=tmp_path / "second")
    assert fanfold.resume(state_store=folder).outputs == {"n": 7}


def test_one_that_only_reads_with_sql_goes_on_anywhere(lose_at_wait, folder):
    lose_at_wait("steps: [{sql: SELECT 1}, {http: URL/wait}, {sql: SELECT 2}]")
    assert fanfold.resume(state_store=folder).state == "success"


def test_key_values_outlive_their_runs_and_hold_no_secret(flow, folder, lose_machine, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", SECRET)
    for night in range(11):  # enough for the objects to be merged
        run = flow(
            """
            steps:
              - {id: count, kv: {get: count, default: 0}}
              - {id: token, kv: token}
              - {id: gone, kv: gone}
              - kv: {set: count, value: "{{ steps.count + 1 }}"}
              - kv: {set: token, value: "{{ secret('KEY') }}"}
              - kv: {set: gone, value: 1}
              - kv: {delete: gone}
            outputs: {seen: "{{ [steps.count, steps.token == secret('KEY'), steps.gone] }}"}
            """,
            state_store=folder,
        )
        assert run.outputs == {"seen": [night, night > 0, None]}
        lose_machine()
        fanfold.prune(state_store=folder)
    assert fanfold.runs(state_store=folder) == [] and len(os.listdir(f"{folder}/shared/kv")) < 8
    assert not any(SECRET.encode() in data for data in contents(folder))


def test_a_credential_in_the_command_is_not_stored_and_is_taken_from_the_command_again(
    cli, server, folder, lose_machine
):
    command = ["each", write("ids.txt", "1\n2\n"), "--http", server.url + "/{{ item }}", "--state-store", folder]
    command += ["-H", f"Authorization: Bearer {SECRET}"]
    gate = server.hold("/2")
    crash(cli.start(*command), gate)
    lose_machine()
    with pytest.raises(fanfold.FanfoldError, match="secret"):
        fanfold.resume(state_store=folder)
    cli.run(*command, "--resume")
    assert server.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"
    assert not any(SECRET.encode() in data for data in contents(folder))


NIGHTLY = """
    steps:
      - id: notes
        each: {glob: "notes/*.txt"}
        reuse: true
        concurrency: 1
        steps: [{id: send, http: "{{ env('SERVER') }}/{{ read(item) }}"}]
        result: "{{ steps.send.json.path }}"
"""


def test_a_nightly_job_on_an_empty_disk_does_only_what_is_new(flow, server, place, lose_machine):
    for notes, new in [("ab", "ab"), ("abc", "c"), ("abc", ""), ("xbcd", "xd")]:
        for number, text in enumerate(notes):
            os.utime(write(f"notes/{number}.txt", text), (ord(text), ord(text)))
        server.requests.clear()
        run = flow(NIGHTLY, state_store=place, resume=True)
        assert [row.result for row in run.results()] == [f"/{text}" for text in notes]
        assert server.paths == [f"/{text}" for text in new]
        lose_machine()


def test_the_records_of_a_night_that_was_killed_count_too(cli, server, folder, lose_machine):
    for text in "abc":
        write(f"notes/{text}.txt", text)
    gate = server.hold("/c")
    crash(cli.start("run", write("flow.yaml", NIGHTLY), "--state-store", folder), gate)
    lose_machine()
    assert fanfold.run("flow.yaml", state_store=folder, fresh=True).state == "success"
    assert server.repeated() <= {"/b", "/c"}  # the row of the last one to succeed may be a commit behind


def test_each_writes_its_file_again_although_the_run_has_ended(cli, server, folder, lose_machine):
    server.reply("/2", 500)
    write("ids.csv", "id,note\n1,=1+1\n2,b\n")
    job = ("each", "ids.csv", "--http", server.url + "/{{ item.id }}", "-o", "out/rows.csv", "--exact")
    job += ("--state-store", folder, "--resume")
    cli.run(*job, code=1)
    saved = Path("out/rows.csv").read_text()
    Path("out/rows.csv").unlink()
    Path("out").rmdir()
    lose_machine()
    assert "Saved out/rows.csv" in cli.run(*job, code=1).stderr
    assert Path("out/rows.csv").read_text() == saved and "\n1,=1+1," in saved and len(server.requests) == 2
    server.reply("/2", {"path": "/2"})
    assert fanfold.retry(state_store=folder).state == "success"
    assert os.listdir("out") == ["rows.csv"] and Path("out/rows.csv").read_text().count("success") == 2


def test_a_workflow_that_has_ended_says_that_its_file_is_not_here(cli, folder, lose_machine):
    flow = write("flow.yaml", "steps:\n  - each: [1]\n    steps: [{log: one}]\n    save: out.csv\n")
    fanfold.run(flow, state_store=folder)
    Path("out.csv").unlink()
    lose_machine()
    said = cli.run("run", "flow.yaml", "--state-store", folder, "--resume").stderr
    assert "out.csv was saved, but is not on this disk" in said and "Saved" not in said


def kestra_flow(tasks):
    return "id: f\nnamespace: n\ntasks:\n" + tasks.replace("type: ", "type: io.kestra.plugin.")


def test_a_secret_in_an_output_file_is_not_stored_and_comes_back(lose_at_wait, folder, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", SECRET)
    lose_at_wait(
        kestra_flow("""
  - id: make
    type: scripts.shell.Script
    script: k=$(printenv FANFOLD_SECRET_KEY); echo "a $k b $k c" > made
    outputFiles: [made]
  - {id: wait, type: core.http.Request, uri: URL/wait}
  - id: use
    type: scripts.shell.Script
    inputFiles: {made: "{{ outputs.make.outputFiles.made }}"}
    script: k=$(printenv FANFOLD_SECRET_KEY); test "$(cat made)" = "a $k b $k c"
""")
    )
    assert files_holding(Path(folder), " b ") and not files_holding(Path(folder), SECRET)
    monkeypatch.delenv("FANFOLD_SECRET_KEY")
    with pytest.raises(UsageError, match="a file of the run holds a secret, and the secret 'KEY' is not set"):
        fanfold.resume(state_store=folder)
    monkeypatch.setenv("FANFOLD_SECRET_KEY", f"{SECRET}-renewed")
    assert fanfold.resume(state_store=folder).state == "success"


def test_a_working_directory_comes_back_as_its_tasks_left_it(lose_at_wait, folder, monkeypatch, tmp_path):
    monkeypatch.setenv("FANFOLD_SECRET_PIN", "p1n-42")
    monkeypatch.setenv("SEEN", str(seen := tmp_path / "seen"))
    lose_at_wait(
        kestra_flow("""
  - id: dir
    type: core.flow.WorkingDirectory
    inputFiles: {pin: "{{ secret('PIN') }}"}
    tasks:
      - id: first
        type: scripts.shell.Script
        script: mkdir -p d/e; echo 1 | tee gone log d/e/f; echo 'cat link pin d' > tool; chmod +x tool; ln -s log link
      - {id: second, type: scripts.shell.Script, script: "rm -r gone d; echo 2 >> log; echo 3 > d; ln d twin"}
      - {id: wait, type: core.http.Request, uri: URL/wait}
      - {id: last, type: scripts.shell.Script, script: "echo 4 >> log; echo $(ls; ./tool; cat twin) > $SEEN"}
""")
    )
    assert not files_holding(Path(folder), "p1n-42")
    assert fanfold.resume(state_store=folder).state == "success"
    assert lines(seen) == ["d link log pin tool twin 1 2 4 p1n-423 3"]
    assert not [path for path in Path(folder).glob("runs/*/folders/**/*") if path.is_file()]
