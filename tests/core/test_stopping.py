"""Signals, cancellation, a journal that cannot be written, and a second start of the same job."""

import resource
import signal
import subprocess
from pathlib import Path

import pytest
from support import counts, lines, wait_until, write, write_ids

import fanfold

HANG = "if [ -e again ]; then exit; fi; sleep 600 & echo {{ item }} >> started; wait"


@pytest.fixture
def job(home, server):
    return ("each", write_ids("users.csv", 6), "-j", 2, "--json", "--http", server.url + "/{{ item.id }}")


@pytest.fixture
def interrupted(cli, server, job):
    gate = server.hold("/[2-5]")
    running = cli.start(*job)
    gate.wait(2)
    running.kill()
    gate.release()
    return fanfold.get().id


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_lets_effects_in_flight_finish_and_starts_no_more(cli, server, job, number):
    gate = server.hold()
    running = cli.start(*job)
    gate.wait(2)
    running.signal(number)
    wait_until(lambda: "Stopping" in running.stderr)
    gate.release()

    result = running.wait(130)
    assert result.json["state"] == "interrupted"
    assert counts(result.json) == {"success": 2, "pending": 4}
    assert f"fanfold resume {result.json['run']}" in result.stderr
    assert fanfold.resume().state == "success"
    assert not server.repeated()


def test_the_second_signal_ends_the_effects_and_fails_no_item(cli):
    running = cli.start("each", "-", "-j", 2, "--json", "--", "sh", "-c", HANG, stdin="a\nb\nc\n")
    wait_until(lambda: len(lines("started")) == 2)
    running.signal()
    wait_until(lambda: "Stopping" in running.stderr)
    running.signal()

    assert counts(running.wait(130).json) == {"pending": 3}
    wait_until(lambda: not cli.processes(), "the children to end")
    Path("again").touch()
    assert counts(cli.json("resume")) == {"success": 3}


def test_the_second_signal_does_not_wait_for_a_plain_function(cli):
    write(
        "slow.py",
        """
        import pathlib, time

        def work(item):
            pathlib.Path("started").touch()
            time.sleep(600)
    """,
    )
    running = cli.start("each", "-", "--json", "--python", "slow.py:work", stdin="a\n")
    wait_until(Path("started").exists)
    running.signal()
    wait_until(lambda: "Stopping" in running.stderr)
    running.signal()
    assert counts(running.wait(130).json) == {"pending": 1}


def test_a_signal_does_not_wait_for_a_sleep(cli):
    running = cli.start("run", write("flow.yaml", "steps: [{log: asleep}, {sleep: 1h}]"), "--json")
    wait_until(lambda: "asleep" in running.stderr)
    running.signal()
    assert running.wait(130).json["state"] == "interrupted"


def test_cancel_ends_every_child_and_the_run_can_be_resumed(cli):
    running = cli.start("each", "-", "-j", 2, "--json", "--", "sh", "-c", HANG, stdin="a\nb\nc\n")
    wait_until(lambda: len(lines("started")) == 2)

    status = cli.json("cancel")
    assert status["state"] == running.wait(1).json["state"] == "cancelled"
    assert counts(status) == {"cancelled": 2, "pending": 1}
    wait_until(lambda: not cli.processes(), "the children to end")
    Path("again").touch()
    assert counts(cli.json("resume")) == {"success": 3}


def test_cancel_runs_finally_but_not_on_error(cli, server):
    write(
        "flow.yaml",
        """
        steps: [{http: "{{ env('SERVER') }}/work"}]
        on_error: [{http: "{{ env('SERVER') }}/error"}]
        finally: [{http: "{{ env('SERVER') }}/finally"}]
    """,
    )
    gate = server.hold("/work")
    running = cli.start("run", "flow.yaml")
    gate.wait()
    fanfold.get().cancel()
    running.wait(1)
    assert server.paths == ["/work", "/finally"]


def test_cancel_of_an_interrupted_run_frees_the_job(cli, job, interrupted):
    assert cli.json("cancel")["state"] == "cancelled"
    assert cli.run(*job).json["run"] != interrupted


def test_a_time_out_ends_the_whole_process_group(cli):
    status = cli.json("each", "-", "--timeout", "300ms", "--", "sh", "-c", HANG, stdin="a\n", code=1)
    assert "timed out" in status["fanouts"][0]["causes"][0]["message"]
    assert wait_until(lambda: not cli.processes(), "the children to end")


def test_an_interrupted_job_is_not_started_again_unasked(cli, server, job, interrupted):
    message = cli.run(*job, code=2).stderr
    assert "--resume" in message
    assert "--fresh" in message
    assert len(server.requests) == 4

    assert cli.run(*job, "--resume").json["run"] == interrupted
    assert len(server.requests) == 8
    assert cli.run(*job, "--resume").json["run"] != interrupted


def test_fresh_starts_from_the_first_item(cli, server, job, interrupted):
    assert cli.run(*job, "--fresh").json["run"] != interrupted
    assert server.hits["/0"] == 2


def test_resume_of_a_job_saves_where_it_is_now_told_to(cli, job, interrupted):
    assert cli.run(*job, "--resume", "-o", "late.csv").json["run"] == interrupted
    assert len(lines("late.csv")) == 7


def test_a_live_run_is_left_alone(cli, server, job):
    gate = server.hold()
    running = cli.start(*job)
    gate.wait(2)

    for command in (job, (*job, "--resume"), ("resume",), ("retry",)):
        assert fanfold.get().id in cli.run(*command, code=3).stderr
    assert fanfold.prune(all=True) == []
    assert fanfold.get().state == "running"
    gate.release()
    assert counts(running.wait().json) == {"success": 6}
    assert not server.repeated()


@pytest.fixture
def half_sent(cli, server):
    write("ids.txt", "0\n1\n2\n3\n")
    server.reply("/2", lambda request: running.popen.kill() if request.nth == 1 else 200)
    running = cli.start(
        "each", "ids.txt", "-j", "1", "--http", server.url + "/{{ item }}", "-H", "X-Api-Key: first-key"
    )
    running.wait(-signal.SIGKILL)
    return fanfold.get().id


@pytest.mark.parametrize(
    ("source", "path", "more"),
    [
        ("ids.txt", "/{{item}}", ()),
        ("./ids.txt", "/{{ item }}", ("-X", "get", "-H", "Accept: text/plain")),
        ("ids.txt", "/{{ item | int }}", ("--resume",)),
    ],
)
def test_a_retyped_command_does_not_repeat_an_interrupted_run(cli, server, half_sent, source, path, more):
    assert f"fanfold resume {half_sent}" in cli.run("each", source, "--http", server.url + path, *more, code=2).stderr
    assert server.hits["/0"] == 1
    cli.run("each", source, "--http", server.url + path, *(word for word in more if word != "--resume"), "--fresh")
    assert server.hits["/0"] == 2


def test_other_work_on_the_source_of_an_interrupted_run_starts(cli, server, half_sent):
    assert cli.run("each", "ids.txt", "--", "echo", "{{ item }}").stdout.split() == list("0123")


def test_resume_on_another_source_starts_a_run(cli, server, half_sent):
    write("more.txt", "7\n")
    cli.run("each", "more.txt", "--resume", "--http", server.url + "/{{ item }}")
    assert server.hits["/7"] == 1


def test_other_inputs_make_another_job(cli, server):
    write("flow.yaml", "inputs: {n: int}\nsteps: [{http: \"{{ env('SERVER') }}/{{ inputs.n }}\"}]")
    gate = server.hold("/1")
    cli.start("run", "flow.yaml", "-i", "n=1")
    gate.wait()
    assert fanfold.run("flow.yaml", {"n": 2}).state == "success"


def test_the_same_inputs_make_the_same_job_from_python_and_the_command_line(cli, server):
    write("flow.yaml", "inputs: {n: int}\nsteps: [{http: \"{{ env('SERVER') }}/{{ inputs.n }}\"}]")
    server.reply(".*", lambda request: running.popen.kill() if request.nth == 1 else 200)
    running = cli.start("run", "flow.yaml", "-i", "n=1")
    running.wait(-signal.SIGKILL)
    assert fanfold.get().id == fanfold.run("flow.yaml", {"n": 1}, resume=True).id


def test_an_interrupted_job_is_known_after_its_input_file_has_changed(cli, server):
    write(
        "flow.yaml",
        """
        inputs: {users: file}
        steps: [{each: "{{ inputs.users }}", steps: [{http: "{{ env('SERVER') }}/{{ item.id }}"}]}]
    """,
    )
    gate = server.hold()
    running = cli.start("run", "flow.yaml", "-i", "users=" + write_ids("users.csv", 2))
    gate.wait(2)
    running.kill()
    gate.release()
    write_ids("users.csv", 5)
    assert counts(cli.json("run", "flow.yaml", "-i", "users=users.csv", "--resume")) == {"success": 2}


def test_a_journal_that_cannot_grow_interrupts_the_run_and_fails_no_item(cli, server):
    server.reply(".*", "x" * 20_000)
    job = ("each", write_ids("users.csv", 150), "-j", 4, "--json", "--http", server.url + "/{{ item.id }}")
    result = cli.run(*job, code=None, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))

    assert result.code != 0
    assert "fanfold resume" in result.stderr
    status = cli.json("status")
    assert status["state"] == "interrupted"
    assert counts(status).keys() == {"success", "pending"}
    assert counts(cli.json("resume")) == {"success": 150}
    assert len(server.repeated()) <= 4
    assert result.json["state"] == "interrupted"


def test_a_reader_that_leaves_interrupts_the_run_quietly(cli):
    running = cli.start("each", write_ids("users.csv", 5000), "--", "echo", "{{ item.id }}", stdout=subprocess.PIPE)
    assert running.popen.stdout.readline() == b"0\n"
    running.popen.stdout.close()

    assert "BrokenPipe" not in running.wait(141).stderr
    assert fanfold.get().counts.failed == 0
