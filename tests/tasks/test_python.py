import os
import sys
import threading

import pytest
from tasks.harness import is_gone

from fanfold import tasks

CODE = """
import dataclasses, os, sys, time
from fanfold.errors import Failure
from fanfold.tasks import current

@dataclasses.dataclass
class Point:
    x: int

def add(a, b): return a + b
async def add_later(a, b): return a + b
def count(a, b): yield from range(a, b)
async def count_later(a, b):
    for n in range(a, b): yield n
def chat():
    print("one", 1)
    print("two", end="", file=sys.stderr)
    current().log("three")
    return current().idempotency_key
def fail(): raise ValueError("no good")
def leave(): sys.exit(3)
def stop(): raise StopIteration
def refuse(): raise Failure("later", kind="busy", retry_after=5)
def pid(): return os.getpid()
def point(): return [Point(1), current().new_folder().is_dir()]
def file(): return open(__file__)
def crash(): os._exit(7)
def hang():
    print(os.getpid())
    time.sleep(600)
"""
anywhere = pytest.mark.parametrize("timeout", [None, 60], ids=["thread", "process"])


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "jobs.py").write_text(CODE)


@anywhere
def test_every_kind_of_function_gives_its_result(run, timeout):
    for name, expected in {"add": 4, "add_later": 4, "count": [1, 2], "count_later": [1, 2]}.items():
        assert run("python", function=f"jobs.py:{name}", args=[1], kwargs={"b": 3}, timeout=timeout) == expected
    assert run("python", function="os.path:basename", args=["a/b"], timeout=timeout) == "b"
    assert run("python", source="y = args[0]\nx * y", args=[6], kwargs={"x": 7}, timeout=timeout) == 42


@anywhere
def test_what_a_function_prints_goes_to_its_own_log(run, timeout, capsys):
    stdout = sys.stdout
    for attempt in [run.start("python", function="jobs:chat", timeout=timeout) for _ in range(3)]:
        assert attempt.result() == "key-1"
        assert sorted(attempt.logs) == [("info", "three"), ("stderr", "two"), ("stdout", "one 1")]
    print("ours")
    run.close()
    assert sys.stdout is stdout
    assert capsys.readouterr() == ("ours\n", "")


@anywhere
def test_an_exception_becomes_a_failure(run, timeout):
    attempt = run.start("python", function="jobs.py:fail", timeout=timeout)
    failure = attempt.future.exception()
    assert (failure.kind, str(failure)) == ("ValueError", "ValueError: no good")
    assert ["jobs.py" in line for _, line in attempt.logs if "File " in line] == [True]
    assert str(run.failure("python", function="jobs.py:leave", timeout=timeout)) == "SystemExit: 3"
    assert run.failure("python", function="jobs.py:stop", timeout=timeout).kind == "StopIteration"
    assert run.failure("python", function="jobs.py:refuse", timeout=timeout).retry_after == 5


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("jobs.py:chatt", "Did you mean 'chat'"),
        ("job.py:chat", "Did you mean 'jobs.py'"),
        ("jobs.py", "Write it like"),
        ("jobs.py:os", "not a function"),
        ("no_such_module:f", "cannot import no_such_module"),
    ],
)
def test_a_typo_is_refused_at_load(tmp_path, function, message):
    with pytest.raises(ValueError, match=message):
        tasks.find("python").check({"function": function}, tmp_path)


def test_a_file_is_imported_again_only_once_edited(tmp_path, capsys):
    for version in "112":
        (tmp_path / "json.py").write_text(f"print({version})\ndef f(): pass")
        tasks.find("python").check({"function": "json.py:f"}, tmp_path)
    assert capsys.readouterr() == ("", "1\n2\n")
    assert hasattr(sys.modules["json"], "dumps")


def test_plain_functions_all_run_at_once(run):
    barrier = threading.Barrier(60)
    attempts = [run.start("python", function=barrier.wait, args=[20]) for _ in range(60)]
    assert sorted(attempt.result() for attempt in attempts) == list(range(60))


def test_a_worker_is_reused_until_a_cancellation_kills_it(run):
    pid = run("python", function="jobs.py:pid", timeout=60)
    attempt = run.start("python", function="jobs.py:hang", timeout=60)
    assert int(attempt.first_line()) == pid != os.getpid()
    assert attempt.cancel().result() == "cancelled"
    assert is_gone(pid)
    assert run("python", function="jobs.py:point", timeout=60) == [{"x": 1}, True]


def test_trouble_in_a_worker_fails_only_its_attempt(run):
    assert "TextIOWrapper" in str(run.failure("python", function="jobs.py:file", timeout=60))
    assert "exited with status 7" in str(run.failure("python", function="jobs.py:crash", timeout=60))
    assert run("python", function="jobs.py:add", args=[1, 2], timeout=60) == 3


@pytest.mark.parametrize(("timeout", "keeps_slot"), [(60, True), (None, False)])
def test_a_cancelled_closure_keeps_its_slot_only_under_a_time_out(run, timeout, keeps_slot):
    gate = threading.Event()
    attempt = run.start("python", function=lambda: print("in") or gate.wait(20), timeout=timeout)
    attempt.first_line()
    attempt.cancel()
    run("python", function=int)  # the loop has dealt with the cancellation by now
    assert attempt.future.done() != keeps_slot
    gate.set()
    assert attempt.result() == "cancelled"
