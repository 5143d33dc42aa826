"""The Python interface."""

import asyncio
import functools
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import lines, read_csv, write, write_ids

import fanfold

pytestmark = pytest.mark.usefixtures("home")


@dataclass
class User:
    id: int
    name: str


def double(item):
    return item * 2


async def double_later(item):
    await asyncio.sleep(0)
    return item * 2


class Doubler:
    async def __call__(self, item):
        return item * 2


def results(run):
    return [row.result for row in run.results()]


@pytest.mark.parametrize(
    "function", [double, double_later, lambda item: item * 2, functools.partial(double_later), Doubler()]
)
def test_each_takes_any_plain_or_async_callable(function):
    run = fanfold.each([1, 2, 3], function)
    assert (run.state, run.counts.success, results(run)) == ("success", 3, [2, 4, 6])


def test_each_reads_a_path_and_saves_a_table():
    run = fanfold.each(Path(write_ids("users.csv", 2)), lambda user: {"loud": user["name"].upper()})
    run.save("out.csv")
    assert read_csv("out.csv")[1] == {"id": "1", "name": "user1", "loud": "USER1", "state": "success", "error": ""}


def test_dataclasses_are_taken_as_records():
    [row] = fanfold.each([User(1, "a")], lambda user: User(user["id"] + 1, "b")).results()
    assert (row.item, row.result) == ({"id": 1, "name": "a"}, {"id": 2, "name": "b"})


def test_a_generator_is_read_to_its_end_before_the_first_item_starts():
    events = []

    def numbers():
        yield from range(3)
        events.append("read")

    fanfold.each(numbers(), events.append, concurrency=1)
    assert events == ["read", 0, 1, 2]


def test_a_generator_that_raises_starts_nothing_and_leaves_no_run():
    def numbers():
        yield 1
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        fanfold.each(numbers(), double)
    assert fanfold.runs() == []


def test_a_database_cursor_is_a_source():
    with closing(sqlite3.connect(":memory:")) as database:
        assert results(fanfold.each(database.execute("select 1, 2"), sum)) == [3]


def test_a_function_that_changes_its_item_does_not_change_the_record():
    [row] = fanfold.each([{"a": 1}], lambda item: item.pop("a")).results()
    assert (row.item, row.result) == ({"a": 1}, 1)


@pytest.mark.parametrize("error", [ValueError("mine"), SystemExit("mine"), StopIteration("mine")])
def test_whatever_a_function_raises_fails_its_item_alone(error):
    def work(item):
        if item == 1:
            raise error

    run = fanfold.each(range(3), work)
    [row] = run.results(failed=True)
    assert (run.state, run.counts.failed, row.index) == ("failed", 1, 1)
    assert "mine" in row.error


def test_retry_gives_extra_tries_and_the_function_sees_its_attempt():
    run = fanfold.each([1], lambda item: 1 / (fanfold.current().attempt - 1), retry=1)
    assert results(run) == [1.0]


def test_a_time_out_fails_an_async_function():
    async def hang(item):
        await asyncio.Event().wait()

    assert "timed out" in fanfold.each([1], hang, timeout=0.05).error


def test_a_failed_run_is_retried_with_a_mended_function():
    run = fanfold.each([1, 0], lambda item: 1 // item)
    assert results(fanfold.retry(run, function=lambda item: "mended")) == [1, "mended"]


def test_both_entry_points_work_inside_a_running_event_loop():
    write("flow.yaml", "inputs: {n: int}\nsteps: [{set: 1}]\noutputs: {n: '{{ inputs.n }}'}")

    async def notebook():
        return results(fanfold.each([1], double_later)), fanfold.run("flow.yaml", inputs={"n": 3}).outputs

    assert asyncio.run(notebook()) == ([2], {"n": 3})


def test_runs_may_go_on_in_several_threads_and_inside_each_other():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: results(fanfold.each([n], double)), range(4))) == [[0], [2], [4], [6]]
    assert results(fanfold.each([[1], [2]], lambda inner: results(fanfold.each(inner, double)))) == [[2], [4]]


def test_a_run_leaves_the_callers_process_as_it_found_it():
    def state():
        return sys.stdout, sys.stderr, signal.getsignal(signal.SIGINT), list(sys.path)

    fanfold.each([1], str)  # the event loop that all runs share stays
    before, threads = state(), set(threading.enumerate())
    fanfold.each([1, 2], print)
    assert state() == before
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


SCRIPT = """
    import os, signal, fanfold

    def work(item):
        with open("calls", "a") as file:
            print(item, file=file)
        if item == 2:
            os.kill(os.getpid(), signal.NAME)
        return "old"

    try:
        fanfold.each(range(50), work, concurrency=1, rate="20/s", name="numbers")
    except KeyboardInterrupt:
        raise SystemExit(42)
"""


def test_a_name_continues_the_interrupted_run_with_the_new_function():
    script = write("script.py", SCRIPT.replace("NAME", "SIGKILL").replace("50", "4"))
    assert subprocess.run([sys.executable, script]).returncode == -signal.SIGKILL

    run = fanfold.each(range(4), double, name="numbers")
    assert results(run) == ["old", "old", 4, 6]
    assert results(fanfold.each(["other"], len, name="numbers")) == [5]


def test_ctrl_c_raises_in_the_caller_and_the_command_line_says_how_to_go_on(cli):
    script = write("script.py", SCRIPT.replace("NAME", "SIGINT"))
    # A shell that starts the tests in the background has them ignore SIGINT, and the script would inherit that.
    ended = subprocess.run([sys.executable, script], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert ended.returncode == 42
    assert fanfold.get().state == "interrupted"
    assert fanfold.get().counts.success == len(lines("calls"))

    assert "function=" in cli.run("resume", code=2).stderr
    assert fanfold.get().counts.failed == 0


@pytest.mark.parametrize(
    ("source", "options"),
    [(3, {}), ([1], {"concurrency": 0}), ([1], {"rate": "fast"}), ([1], {"retry": -1}), ([1], {"save": "a.doc"})],
)
def test_bad_arguments_raise_before_anything_runs(source, options):
    with pytest.raises(fanfold.UsageError):
        fanfold.each(source, double, **options)
    assert fanfold.runs() == []


def test_a_missing_file_raises():
    with pytest.raises(fanfold.FanfoldError, match=r"missing\.csv"):
        fanfold.each("missing.csv", double)
