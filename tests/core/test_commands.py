"""What each command prints, where, and with which exit status."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import suppress

import pytest
from click.testing import CliRunner
from support import counts, read_csv, wait_until, write, write_ids

import fanfold
from fanfold.cli import cli as group

MIXED = "id: mixed\nsteps: [{id: all, each: [1, 2, 3], steps: [{log: 'saw {{ item }}'}, {assert: item != 2}]}]"


def test_json_is_one_document_of_the_same_shape_from_run_and_status(cli):
    status = cli.json("run", write("flow.yaml", MIXED), code=1)
    assert (status["workflow"], status["state"], status["outputs"]) == ("mixed", "failed", {})
    assert status["fanouts"][0]["step"] == "all"
    assert counts(status) == {"success": 2, "failed": 1}
    assert status["fanouts"][0]["causes"][0].keys() >= {"cause", "count", "message"}
    assert cli.json("status") == cli.json("status", status["run"]) == status


def test_what_a_function_prints_stays_out_of_the_json(cli):
    write(
        "work.py",
        """
        import os

        def work(item):
            print("working")
            os.system("echo from a child")
    """,
    )
    assert cli.json("each", "-", "--python", "work.py:work", stdin="a\n")["state"] == "success"
    assert "working" in cli.run("logs").stdout


def test_what_a_module_prints_as_it_loads_stays_out_of_the_json(cli):
    write("work.py", "print('loading')\nwork = len\n")
    assert cli.json("each", "-", "--python", "work.py:work", stdin="a\n")["state"] == "success"


def test_a_warning_exits_with_0(cli):
    assert cli.json("each", "-", "--tolerate", 1, "--", "false", stdin="a\n")["state"] == "warning"


def test_an_allowed_failure_points_to_the_logs_and_not_to_a_retry(cli):
    shown = cli.run("run", write("flow.yaml", "steps: [{run: exit 3, allow_failure: true}]")).stderr
    assert "fanfold logs" in shown
    assert "fanfold retry" not in shown
    assert "status 3" in cli.run("logs").stdout


def test_the_summary_groups_failures_and_its_next_commands_work(cli):
    result = cli.run("run", write("flow.yaml", MIXED), code=1)
    assert result.stdout == ""
    assert "cause 1" in result.stderr
    assert not re.search("[\r\x1b]", result.stderr)
    commands = [command.split() for command in re.findall(r"^  fanfold ([^#]*)#", result.stderr, re.MULTILINE)]
    assert {command[0]: cli.run(*command, code=None).code for command in commands} == {
        "logs": 0,
        "results": 0,
        "retry": 1,
    }


def test_output_is_printed_in_input_order_as_it_becomes_available(cli, server):
    server.reply(".*", lambda request: request.path)
    gate = server.hold("/2")
    running = cli.start("each", write_ids("users.csv", 5), "--http", server.url + "/{{ item.id }}")
    gate.wait()
    wait_until(lambda: fanfold.get().counts.success == 4 and running.stdout.count("\n") >= 2)
    assert running.stdout == "/0\n/1\n"
    gate.release()
    assert running.wait().stdout == "/0\n/1\n/2\n/3\n/4\n"


def test_with_a_file_to_save_nothing_is_printed_and_replies_become_columns(cli, server):
    server.reply(".*", lambda request: {"plan": "gold"})
    assert cli.run("each", write_ids("a.csv", 1), "-o", "out.csv", "--http", server.url).stdout == ""
    assert "gold" in read_csv("out.csv")[0].values()


def test_each_sends_its_method_headers_and_body(cli, server):
    request = ("--http", server.url + "/{{ index }}", "-X", "put", "-H", "X-Name: {{ item.name }}")
    cli.run("each", write_ids("users.csv", 1), *request, "--body", "{{ item }}")
    [seen] = server.requests
    assert (seen.method, seen.path, seen.headers["X-Name"]) == ("PUT", "/0", "user0")
    assert (seen.json, seen.headers.get_content_type()) == ({"id": "0", "name": "user0"}, "application/json")


def test_each_runs_a_workflow_for_every_item(cli):
    write(
        "sub/one.yaml", "inputs: {id: int, add: int}\nsteps: [{set: 1}]\noutputs: {n: '{{ inputs.id + inputs.add }}'}"
    )
    assert cli.run("each", write_ids("a.csv", 2), "--flow", "sub/one.yaml", "-i", "add=5").rows == [{"n": 5}, {"n": 6}]


def test_each_takes_batches(cli):
    result = cli.run("each", "-", "--batch", 2, "--", "cat", "{{ batch.file }}", stdin="a\nb\nc\n")
    assert result.stdout == "a\nb\nc\n"
    assert fanfold.get().counts.total == 2


def test_results_prints_rows_filters_them_and_saves_them(flow, cli):
    flow(MIXED)
    rows = cli.results()
    assert rows[0] == {"index": 0, "item": 1, "state": "success", "result": None, "error": None}
    assert cli.results("--failed", "--step", "all") == [rows[1]]
    cli.run("results", "--failed", "-o", "failed.csv")
    assert [row["state"] for row in read_csv("failed.csv")] == ["failed"]
    assert "'all'" in cli.run("results", "--step", "al", code=2).stderr


def test_logs_of_an_item_include_its_children(flow, cli):
    flow("steps: [{each: [a, b], steps: [{each: [x], steps: [{run: 'echo {{ parent.item }}{{ item }}'}]}]}]")
    assert [line["text"] for line in cli.json("logs", "--item", 1)] == ["bx"]


def test_runs_lists_the_newest_first_and_prune_spares_what_can_be_retried(flow, cli, home):
    failed, fine = flow(MIXED), flow("steps: [{log: a}]")
    assert [(run["run"], run["state"]) for run in cli.json("runs")] == [(fine.id, "success"), (failed.id, "failed")]
    assert failed.id in cli.run("runs").stdout
    assert cli.json("prune") == {"removed": [fine.id]}
    assert not list(home.rglob(fine.id))
    assert fanfold.get().id == failed.id
    assert cli.json("prune", "--all") == {"removed": [failed.id]}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("status", "no run"),
        ("resume nothing", "nothing"),
        ("stauts", "status"),
        ("run missing.yaml", "missing.yaml"),
        ("each a.csv", "action"),
        ("each a.csv a.csv -- touch ran", "quotes"),
        ("each a.csv --rate fast -- touch ran", "fast"),
        ("each a.csv -o out.doc -- touch ran", "xlsx"),
        ("each a.csv -o a.csv/out.csv -- touch ran", "a.csv"),
        ("each a.csv --resume --fresh -- touch ran", "--fresh"),
        ("each a.csv --python missing.py:work", "missing.py"),
    ],
)
def test_bad_usage_exits_with_2_and_runs_nothing(cli, arguments, said):
    write_ids("a.csv", 1)
    result = cli.run(*arguments.split(), code=2)
    assert said in result.stderr
    assert result.stdout == ""
    assert not os.path.exists("ran")


def test_a_refused_source_does_not_become_the_latest_run(flow, cli):
    earlier = flow(MIXED)
    cli.run("each", "missing.csv", "--", "true", code=2)
    assert fanfold.get().id == earlier.id


def test_a_terminal_gets_a_bar_with_counts_rate_and_eta(cli, server):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 120))
    shown = bytearray()

    def screen():
        with suppress(OSError):
            while select.select([ours], [], [], 0)[0] and (data := os.read(ours, 1 << 16)):
                shown.extend(data)
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown.decode(errors="replace"))

    gate = server.hold("/19")
    job = ("each", write_ids("users.csv", 20), "--rate", "20/s", "--http", server.url + "/{{ item.id }}")
    running = cli.start(*job, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    wait_until(lambda: "19/20" in screen(), "the count")
    gate.release()
    wait_until(lambda: "20 succeeded" in screen(), "the summary")
    running.wait()
    assert re.search(r"\d/s", screen())
    assert re.search("ETA|left", screen())
    assert shown.rfind(b"\x1b[?25h") >= shown.rfind(b"\x1b[?25l")  # the cursor is not left hidden
    os.close(ours)


def test_completion_offers_commands_and_run_ids(flow, cli):
    def complete(words):
        env = {"_FANFOLD_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return [line.partition(",")[2] for line in cli.run(env=env).stdout.splitlines()]

    run = flow(MIXED)
    assert complete("fanfold res") == ["results", "resume"]
    assert complete("fanfold retry ") == [run.id]
    script = cli.run("completion", "bash").stdout + "\ncomplete -p fanfold"
    assert "fanfold" in subprocess.check_output(["bash", "-c", script], text=True)


@pytest.mark.parametrize("command", group.list_commands(None))
def test_every_commands_help_has_an_example_and_explains_every_option(command):
    text = CliRunner().invoke(group, [command, "--help"]).output
    assert f"fanfold {command}" in text.partition("Examples:")[2]
    options = [each for each in group.get_command(None, command).params if each.param_type_name == "option"]
    assert [option.name for option in options if not option.help] == []


def test_the_help_of_each_has_every_option_once_under_a_heading():
    text = CliRunner().invoke(group, ["each", "--help"]).output.partition("\nAction")[2]
    flags = [flag for each in group.get_command(None, "each").params for flag in each.opts if flag.startswith("--")]
    assert sorted(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", text)) == sorted([*flags, "--help"])
    assert re.search(r"(?m)^Failures:\n  --retry", text)
