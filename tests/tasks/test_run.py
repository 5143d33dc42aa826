import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
from tasks.harness import is_gone, until

from fanfold import tasks
from fanfold.tasks.process.spawn import StandardSpawner, new_spawner
from fanfold.values import File


@pytest.fixture(autouse=True, params=["this system's", "the standard library's"])
def spawner(request, monkeypatch):
    """The second way to start a command is that of macOS and musl."""
    if request.param == "the standard library's":
        monkeypatch.setattr("fanfold.tasks.process.spawn._glibc_version", tuple)
        assert type(new_spawner()) is StandardSpawner
    return type(new_spawner())


def owner(folder, script):
    """A real process with a Run, called `run`."""
    start = f"from tasks.harness import *; import os, signal; run = Run(Path({str(folder)!r}))\n"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-c", start + script]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True, start_new_session=True)


def test_output_is_untrimmed_and_logged_in_whole_lines(run):
    attempt = run.start("run", command="printf 'a'; printf 'b\\n\\nc'; echo oops >&2")
    assert attempt.result() == {"stdout": "ab\n\nc", "stderr": "oops\n", "exit_code": 0, "files": []}
    assert [line for level, line in attempt.logs if level == "stdout"] == ["ab", "", "c"]
    assert ("stderr", "oops") in attempt.logs


def test_a_list_runs_without_a_shell(run):
    assert run("run", command=["echo", "$HOME; *"])["stdout"] == "$HOME; *\n"


def test_a_command_has_its_environment_and_folder(run):
    (run.folder / "sub").mkdir()
    lines = run("run", command=["env"], env={"N": 1, "a.b": True})["stdout"].splitlines()
    assert {"N=1", "a.b=true", "FANFOLD_IDEMPOTENCY_KEY=key-1", "FANFOLD_ATTEMPT=1"} <= set(lines)
    output = run("run", command="echo x > b.txt; touch a.txt c.log", cwd="sub", files=["*.txt", "a.*"])
    assert [file.path for file in output["files"]] == [str(run.folder / "sub" / name) for name in ("a.txt", "b.txt")]


def test_declared_files_must_be_there(run):
    (run.folder / "in [1].txt").write_text("content")
    copy = {"command": "cp in* out.txt", "input_files": "in [1].txt"}
    assert run("run", **copy, output_files="o*.txt")["files"] == [File.at(run.folder / "out.txt")]
    failure = run.failure("run", **copy, output_files=["out.txt", "other.txt"])
    assert (str(failure), failure.output["exit_code"]) == (
        "`output_files` names 'other.txt', and there is no such file.",
        0,
    )
    assert "`input_files` names '*.csv'" in str(run.failure("run", command="touch ran", input_files="*.csv"))
    assert not (run.folder / "ran").exists()
    assert run.failure("run", command="exit 3", output_files="absent").kind == "exit"


def test_standard_input_is_empty_or_text_or_a_file(run):
    (run.folder / "in").write_text("content")
    assert run("run", command=["cat"])["stdout"] == ""
    assert run("run", command=["cat"], stdin="é" * 200_000)["stdout"] == "é" * 200_000
    assert run("run", command=["cat"], stdin=File.at(run.folder / "in"))["stdout"] == "content"


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"command": "echo out; echo a >&2; echo why >&2; exit 3"}, "exit", "exited with status 3: why"),
        ({"command": "echo why; exit 3"}, "exit", "exited with status 3: why"),
        ({"command": "kill -TERM $$"}, "signal", "was killed by SIGTERM"),
        ({"command": "kill -PIPE $$"}, "signal", "was killed by SIGPIPE"),
        ({"command": ["no-such-tool"]}, "start", "cannot start 'no-such-tool': no such program"),
        ({"command": ["./absent"]}, "start", "no such file"),
        ({"command": ["true"], "cwd": "absent"}, "start", "there is no folder"),
        ({"command": ["echo", "a\0b"]}, "start", "null byte"),
        ({"command": []}, "value", "empty"),
        ({"command": ["cat", "/dev/zero"]}, "size", "over the limit of 64 MiB"),
    ],
)
def test_a_failure_says_what_happened(run, options, kind, message):
    failure = run.failure("run", **options)
    assert failure.kind == kind
    assert message in str(failure)


def test_other_exit_codes_can_be_accepted(run):
    assert run("run", command="exit 1", ok_codes=[0, 1])["exit_code"] == 1
    assert run("run", command="exit 9", allow_failure=True)["exit_code"] == 9
    failure = run.failure("run", command="echo a; exit 2", ok_codes=[0, 1])
    assert (failure.status, failure.output["stdout"]) == (2, "a\n")


def test_a_script_may_be_longer_than_an_argument(run):
    script = f"# {'x' * 3_000_000}\necho done $1"
    assert run("run", command=script)["stdout"] == "done\n"
    assert run("run", command=["sh", "-ec", script, "sh", "too"])["stdout"] == "done too\n"


def test_another_interpreter_runs_only_scripts_without_templates(run):
    assert run("run", command="print(6 * 7)", shell=[sys.executable, "-S"])["stdout"] == "42\n"
    with pytest.raises(ValueError, match="POSIX shell"):
        tasks.find("run").check({"shell": ["python3"]}, run.folder)


def test_descriptors_do_not_leak(run):
    with open(os.devnull) as file:
        os.set_inheritable(file.fileno(), True)
        assert run("run", command=["test", "-e", f"/dev/fd/{file.fileno()}"], ok_codes=[1])["exit_code"] == 1
    before = psutil.Process().num_fds()
    for attempt in [run.start("run", command=["true"]) for _ in range(20)]:
        attempt.result()
    assert psutil.Process().num_fds() <= before


def test_a_background_process_neither_holds_the_step_nor_survives(run):
    pid = run("run", command="sleep 600 & echo $!")["stdout"]
    assert until(lambda: is_gone(pid))


def test_cancellation_lets_a_command_clean_up(run):
    attempt = run.start("run", command="trap 'echo bye; exit' TERM; sh -c 'echo $$; exec sleep 600' & wait")
    pid = attempt.first_line()
    assert attempt.cancel().result() == "cancelled"
    assert ("stdout", "bye") in attempt.logs
    assert until(lambda: is_gone(pid))


def test_cancellation_kills_a_command_that_will_not_end(run, monkeypatch):
    monkeypatch.setattr("fanfold.tasks.process.child.GRACE_SECONDS", 0.05)
    attempt = run.start("run", command="trap '' TERM; echo $$; sleep 600")
    pid = attempt.first_line()
    assert attempt.cancel().result() == "cancelled"
    assert is_gone(pid)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_children_end_with_an_owner_that_is_killed(tmp_path, kill):
    script = (
        "a = run.start('run', command='sleep 600 & echo $$ $!; wait'); print(a.first_line(), flush=True); a.result()"
    )
    with owner(tmp_path, script) as process:
        pids = process.stdout.readline().split()
        kill(process.pid, signal.SIGKILL)
    tasks.wait_for_orphans(tmp_path / "run")
    assert [is_gone(pid) for pid in pids] == [True, True]


def test_a_child_ends_though_its_owner_died_before_noting_it(tmp_path):
    script = """
from fanfold.tasks.process.spawn import new_spawner
Spawner = type(new_spawner())
spawn = Spawner.spawn
def spawn_and_die(*args, **kwargs):
    print(spawn(*args, **kwargs), flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
Spawner.spawn = spawn_and_die
run('run', command=['sleep', '600'])
"""
    with owner(tmp_path, script) as process:
        pid = process.stdout.read()
    tasks.wait_for_orphans(tmp_path / "run")
    assert is_gone(pid)


def test_commands_wait_when_descriptors_run_out(tmp_path):
    script = """
import resource
run('run', command=['true'])
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
attempts = [run.start('run', command=['sleep', '0.02']) for _ in range(50)]
print(sum(attempt.result()['exit_code'] == 0 for attempt in attempts))
run.close()
"""
    with owner(tmp_path, script) as process:
        assert process.stdout.read() == "50\n"
    assert list((tmp_path / "run").iterdir()) == []


@pytest.mark.parametrize("has_started", [False, True])
def test_a_command_that_is_cancelled_while_it_starts_does_not_live_on(run, monkeypatch, spawner, has_started):
    pids, asked, go_on, spawn = [], threading.Event(), threading.Event(), spawner.spawn

    def slow_spawn(*arguments):
        if has_started:
            pids.append(spawn(*arguments))
        asked.set()
        go_on.wait()
        if not has_started:
            pids.append(spawn(*arguments))
        return pids[0]

    monkeypatch.setattr(spawner, "spawn", slow_spawn)
    attempt = run.start("run", command="trap '' TERM; sleep 600")
    asked.wait()
    attempt.cancel()
    run.wait(asyncio.sleep(0.01))
    go_on.set()
    assert attempt.result() == "cancelled"
    assert is_gone(pids[0])


def test_commands_wait_when_the_system_has_no_more_processes_to_give(run, monkeypatch, spawner):
    living, spawn = [], spawner.spawn

    def one_at_a_time(*arguments):
        with lock:
            if any(map(psutil.pid_exists, living)):
                raise BlockingIOError(errno.EAGAIN, "no more processes")
            living.append(spawn(*arguments))
            return living[-1]

    lock = threading.Lock()
    monkeypatch.setattr(spawner, "spawn", one_at_a_time)
    attempts = [run.start("run", command=["sleep", "0.02"]) for _ in range(6)]
    assert [attempt.result()["exit_code"] for attempt in attempts] == [0] * 6


def test_a_command_fails_if_there_is_no_room_and_nothing_to_wait_for(run, monkeypatch, spawner):
    def refuse(*_):
        raise BlockingIOError(errno.EAGAIN, "no more processes")

    monkeypatch.setattr(spawner, "spawn", refuse)
    failure = run.failure("run", command=["true"])
    assert (str(failure), failure.retryable) == ("cannot start 'true': no more processes", True)


def test_a_command_enters_its_folder(run):
    (folder := run.folder / "a b").mkdir()
    assert run("run", command=["pwd", "-P"], cwd="a b")["stdout"] == f"{folder.resolve()}\n"
    assert run("run", command=["printenv", "a.b", "PWD"], cwd="a b", env={"a.b": 1})["stdout"] == f"1\n{folder}\n"


@pytest.mark.parametrize("options", [{"env": {"A": "\0"}}, {"env": {"A=B": "c"}}])
def test_text_that_a_program_cannot_be_given_is_never_cut_short(run, options):
    assert run.failure("run", command=["true"], **options).kind == "start"


def test_a_command_does_not_inherit_an_ignored_signal(tmp_path):
    script = """
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
print(run.failure('run', command='kill -USR1 $$; echo alive'))
run.close()
"""
    with owner(tmp_path, script) as process:
        assert process.stdout.read() == "was killed by SIGUSR1\n"


def test_standard_error_that_is_not_utf8_is_kept_exactly(run):
    output = run("run", command=r"echo a; printf '\351' >&2")
    assert (output["stderr_bytes"], "stdout_bytes" in output) == (b"\xe9", False)
