"""What is easy to write must not give a wrong result, lose data or leak without a word."""

import gzip
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import Reply, counts, crash, files_holding, lines, read_csv, write, write_ids

import fanfold
from fanfold.errors import DataError, require


def test_a_cell_that_looks_like_a_secret_is_saved_as_it_is(cli, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_PIN", "1234")
    write("users.csv", "id\n12345\n7\n")
    said = cli.run("each", "users.csv", "-o", "out.csv", "--result", "item.id | length", "--", "true").stderr
    assert [row["id"] for row in read_csv("out.csv")] == ["12345", "7"]
    assert "***" not in said


def test_a_saved_file_in_which_something_is_masked_is_reported(cli, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_PIN", "1234123412341234")
    write("users.csv", "id\n12341234123412345\n")
    said = cli.run("each", "users.csv", "-o", "out.csv", "--result", "item.id", "--", "true").stderr
    assert read_csv("out.csv")[0]["result"] == "***5"
    assert "out.csv has *** where a value held the text of a secret" in said


def test_a_secret_that_a_step_wrote_to_a_source_is_not_stored(flow, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "marked-key-012345")
    run = flow("""
        steps:
          - run: "echo {{ secret('key') }} > keys.txt"
          - {each: keys.txt, steps: [{set: "{{ item | length }}"}]}
    """)
    assert [row.result for row in run.results()] == [17]
    assert not files_holding(home, "marked-key")


def test_steps_see_data_that_looks_like_a_connections_password(flow, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_CONNECTION_SHOP", "postgresql://shop:postgres@127.0.0.1/shop")
    run = flow("""
        steps:
          - {id: made, run: "printf 'post%s' gres"}
        outputs: {letters: "{{ steps.made.stdout | length }}"}
    """)
    assert run.outputs == {"letters": 8}


@pytest.mark.parametrize("query", ["api_key=hunter2hunter2xy", "id={{ item.id }}&token=hunter2hunter2xy&page=1"])
def test_a_key_in_a_url_is_a_secret(cli, home, server, query):
    cli.run("each", write_ids("ids.csv", 1), "--http", f"{server.url}/x?{query}")
    assert "hunter2hunter2" in server.paths[0]
    assert not files_holding(home, "hunter2")


def test_a_secret_that_is_too_short_to_mask_is_reported(flow, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_PIN", "913")
    run = flow("""steps: [{each: [1, 2], steps: [{set: "{{ secret('pin') | length }}"}]}]""")
    assert [line.text for line in run.logs()] == ["the secret 'pin' is too short to be masked."]


def test_output_that_is_not_text_is_printed_byte_for_byte(cli):
    texts = [b"first \xe9\n", b"second\n"]
    for number, text in enumerate(texts):
        Path(f"{number}.txt").write_bytes(text)
    with open("all.gz", "wb") as output:
        command = [sys.executable, "-m", "fanfold", "each", "*.txt", "-q", "--", "gzip", "-c", "{{ item }}"]
        subprocess.run(command, stdout=output, check=True)
    assert gzip.decompress(Path("all.gz").read_bytes()) == b"".join(texts)


def test_only_output_that_is_not_text_comes_as_bytes_too(flow):
    run = flow(r"""steps: [{each: ['\351', '\357\277\275'], steps: [{run: [printf, "{{ item }}"]}]}]""")
    assert [row.result.get("stdout_bytes") for row in run.results()] == [b"\xe9", None]


def test_the_failure_of_a_step_that_nothing_waits_for_is_shown(cli):
    said = cli.run("run", write("flow.yaml", "steps: [{id: late, run: exit 3, wait: false}]")).stderr
    assert "late (warning): nothing waited for it, and it failed: exited with status 3" in said


@pytest.mark.parametrize("changed", [False, True])
def test_a_resume_says_when_the_source_has_changed(cli, server, changed):
    command = ("each", write_ids("ids.csv", 3), "--resume", "--http", server.url + "/{{ item.id }}")
    gate = server.hold()
    crash(cli.start(*command), gate)
    if changed:
        os.utime(write_ids("ids.csv", 5), (time.time() + 1,) * 2)
    assert ("ids.csv has changed" in cli.run(*command).stderr) == changed
    assert counts(fanfold.get().status()) == {"success": 3}


def test_prune_keeps_a_run_whose_stale_steps_could_still_be_run(flow, server):
    server.reply("/b", lambda request: 404 if request.nth == 1 else 200)
    flow("""
        steps:
          - {id: all, each: [a, b], tolerate: 1, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}
          - http: "{{ env('SERVER') }}/total/{{ steps.all.success }}"
    """)
    assert fanfold.retry().status()["stale"]
    assert fanfold.prune() == []
    run = fanfold.retry(downstream=True)
    assert fanfold.prune() == [run.id]


def test_a_full_run_reuses_a_sample_as_the_summary_says(cli, server):
    command = ("each", write_ids("ids.csv", 3), "--reuse", "--http", server.url + "/{{ item.id }}")
    assert "unless both runs have `reuse`" in cli.run(*command, "--sample", 1).stderr
    cli.run(*command)
    assert len(server.paths) == 3


def test_a_missing_extra_is_installed_by_this_pythons_own_pip():
    with pytest.raises(DataError) as raised:
        require("no_such_driver", "s3")
    assert f"{sys.executable} -m pip install 'fanfold[s3]'" in str(raised.value)


def test_a_cell_that_says_false_does_not_skip_its_row(cli):
    write("users.csv", "id,done\n0,false\n1,true\n")
    status = cli.json("each", "users.csv", "--key", "item.id", "--skip", "item.done", "--", "true", code=1)
    assert counts(status) == {"failed": 1, "skipped": 1}
    assert "| bool" in status["fanouts"][0]["causes"][0]["message"]


@pytest.mark.parametrize(
    ("status", "option", "arrives"),
    [(301, "", None), (302, "", None), (302, "true", "GET"), (303, "", "GET"), (308, "", "POST")],
)
def test_a_redirect_that_would_drop_the_body_fails_unless_it_is_asked_for(flow, server, status, option, arrives):
    server.reply("/old", Reply(status, headers={"Location": "/new"}))
    more = option and f", follow_redirects: {option}"
    run = flow(f"steps: [{{http: {{url: '{server.url}/old', body: hello{more}}}}}]")
    assert [request.method for request in server.requests[1:]] == [arrives] * bool(arrives)
    assert run.state == "success" if arrives else "its body would not be sent" in run.error


@pytest.mark.parametrize(
    "command", [["sh", "convert.sh", "{{ item }}"], ["sh ./convert.sh {{ item }} | tee -a seen.log"]]
)
def test_reuse_ends_when_a_script_that_the_command_names_is_edited(cli, command):
    arguments = ("each", write("items.txt", "a\n"), "--reuse", "--", *command)
    write("convert.sh", "echo old")
    assert counts(cli.json(*arguments)) == {"success": 1}
    assert counts(cli.json(*arguments)) == {"skipped": 1}
    write("convert.sh", "echo new")
    assert cli.run(*arguments).stdout == "new\n"


@pytest.mark.parametrize("source", ["rows.csv", "-"])
def test_results_never_replace_the_source_and_no_run_is_left(home, source):
    command = [sys.executable, "-m", "fanfold", "each", source, "-o", "rows.csv", "--", "echo", "{{ item }}"]
    with open(write("rows.csv", "a,b\n1,2\n")) as rows:
        ended = subprocess.run(command, stdin=rows, capture_output=True, text=True, check=False)
    assert (ended.returncode, "never replace" in ended.stderr) == (2, True)
    assert (Path("rows.csv").read_text(), fanfold.runs()) == ("a,b\n1,2\n", [])


def test_a_changed_secret_never_gets_into_data_that_held_its_old_text(cli, monkeypatch):
    steps = "[{id: who, run: 'printf ad%s@x.org min'}, {run: 'test -e ok && echo {{ steps.who.stdout }} > sent'}]"
    monkeypatch.setenv("FANFOLD_SECRET_DB", "admin")
    cli.run("run", write("flow.yaml", f"steps: [{{each: [1], steps: {steps}}}]"), code=1)
    Path("ok").touch()
    monkeypatch.setenv("FANFOLD_SECRET_DB", "N3w-Str0ng-Pass")
    cli.run("retry")
    assert Path("sent").read_text() == "admin@x.org\n"


def test_a_changed_secret_never_gets_into_the_items_of_an_iterable(home, monkeypatch):
    seen = []
    monkeypatch.setenv("FANFOLD_SECRET_DB", "admin")
    fanfold.each(["admin@x.org"], int)
    monkeypatch.setenv("FANFOLD_SECRET_DB", "other")
    fanfold.retry(function=seen.append)
    assert seen == ["admin@x.org"]


@pytest.mark.parametrize("wrong", ["admin", "a-long-and-wrong-password"])
def test_a_retry_takes_a_mended_secret_and_repeats_nothing(flow, server, monkeypatch, wrong):
    server.reply(f"/login/{wrong}", 401)
    monkeypatch.setenv("FANFOLD_SECRET_DB", wrong)
    flow("""
        steps:
          - {id: password, set: "{{ secret('db') }}"}
          - http: "{{ env('SERVER') }}/first"
          - http: "{{ env('SERVER') }}/login/{{ steps.password }}"
    """)
    monkeypatch.setenv("FANFOLD_SECRET_DB", "right")
    assert fanfold.retry().state == "success"
    assert server.paths == ["/first", f"/login/{wrong}", "/login/right"]


@pytest.mark.parametrize(
    ("step", "driver", "extra"),
    [
        ("s3: {bucket: b}", "obstore", "s3"),
        ("each: {sparql: 'select * {?s ?p ?o}', on: facts.ttl}, steps: [log: a]", "pyoxigraph", "rdf"),
        ("sql: {query: select 1, on: 'postgresql://127.0.0.1/shop'}", "psycopg", "postgres"),
    ],
)
def test_a_missing_extra_is_found_before_anything_runs(home, monkeypatch, step, driver, extra):
    monkeypatch.setitem(sys.modules, driver, None)
    monkeypatch.delitem(sys.modules, "fanfold.tasks.sql.postgres", raising=False)
    with pytest.raises(fanfold.WorkflowError, match=rf"flow.yaml:1: .*fanfold\[{extra}\]"):
        fanfold.check(write("flow.yaml", f"steps: [{{{step}}}]"))


@pytest.mark.parametrize(
    ("options", "said"), [({"timeout": 0}, "leave it out"), ({"concurrency": 0}, "^concurrency: ")]
)
def test_a_zero_that_may_mean_no_limit_is_refused(home, options, said):
    with pytest.raises(fanfold.FanfoldError, match=said):
        fanfold.each([1], str, **options)


@pytest.mark.parametrize(
    ("option", "wrong", "right"),
    [("--result", "result.stdot", "result.stdout | trim"), ("--succeeds-when", "result.stdot", "result.stdout")],
)
def test_a_retry_corrects_an_expression_without_repeating_effects(cli, option, wrong, right):
    command = ("--", "sh", "-c", "echo $0 | tee -a log", "{{ item }}")
    cli.run("each", write("in.txt", "a\nb\n"), option, wrong, *command, code=1)
    assert cli.run("retry", option, right).stdout.split() == ["a", "b"]
    assert sorted(lines("log")) == ["a", "b"]


def test_a_result_without_braces_is_an_expression_in_python_too():
    run = fanfold.each([1, 2], lambda n: {"twice": 2 * n}, result="result.twice")
    assert [row.result for row in run.results()] == [2, 4]


def test_an_option_that_is_called_like_a_task_is_an_option(flow):
    run = flow("steps: [{id: a, run: touch made, files: made}]\noutputs: {name: '{{ steps.a.files[0].name }}'}")
    assert run.outputs == {"name": "made"}
