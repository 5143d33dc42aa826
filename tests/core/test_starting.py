"""Many commands that start at once: signals, time-outs and the system's limits."""

import os
import resource
import signal
import sys
from pathlib import Path

import pytest
from support import counts, lines, wait_until, write, write_ids

import fanfold


def with_descriptors(most):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))}


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_a_command_that_dies_of_the_signal_that_stops_its_run_has_not_failed(cli, name):
    script = f"test -e once || {{ touch once; kill -{name} $PPID $$; }}; echo {{{{ item.id }}}}"
    cli.run("each", write_ids("ids.csv", 2), "-j", 1, "--", script, code=130)
    assert counts(fanfold.get().status()) == {"pending": 2}
    assert counts(cli.json("resume")) == {"success": 2}


def test_a_command_that_stops_as_if_by_the_terminal_goes_on(flow):
    stop = "import os, signal as s; s.pthread_sigmask(s.SIG_SETMASK, []); os.kill(0, s.SIGTSTP); print('on')"
    run = flow(f"""steps: [{{run: ["{sys.executable}", -c, "{stop}"]}}]""")
    assert [line.text for line in run.logs()] == ["on"]


def test_the_wait_for_room_does_not_count_towards_a_time_out(cli):
    command = ("each", write_ids("ids.csv", 12), "-j", 12, "--timeout", "2s", "--", "sleep 0.25; echo {{ item.id }}")
    assert counts(cli.json(*command, **with_descriptors(48))) == {"success": 12}


def test_commands_that_wait_for_room_do_not_start_after_an_interruption(cli):
    script = "echo {{ item.id }} >> started; until test -e go; do sleep 0.02; done"
    running = cli.start("each", write_ids("ids.csv", 200), "-j", 200, "--", script, **with_descriptors(64))
    wait_until(Path("started").exists)
    running.signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in running.stderr)
    Path("go").touch()
    running.wait(130)
    assert fanfold.get().counts.success == len(lines("started")) < 20


def test_commands_with_an_input_wait_for_descriptors_too(cli):
    text = """
        steps:
          - each: {range: 150}
            concurrency: 150
            steps: [{run: {command: [cat], stdin: "n{{ item }}"}}]
            result: "{{ result.stdout }}"
            save: out.csv
    """
    cli.run("run", write("flow.yaml", text), **with_descriptors(64))
    assert [row.result for row in fanfold.get().results()] == [f"n{n}" for n in range(150)]


@pytest.mark.parametrize(
    ("script", "said"),
    [("echo hi $1\n", "hi 0"), ("#!/bin/sh\r\necho\r\n", "Windows line end"), ("#!/no/such\n", "names no program")],
)
def test_a_script_runs_as_in_a_shell_or_its_first_line_is_blamed(cli, script, said):
    Path("tool").write_bytes(script.encode())
    os.chmod("tool", 0o700)
    ended = cli.run("each", write_ids("ids.csv", 1), "--", "./tool", "{{ item.id }}", code=None)
    assert said in ended.stdout + ended.stderr
    assert "write ./tool" in cli.run("each", "ids.csv", "--", "tool", "{{ item.id }}", code=2).stderr
