"""What a function needs once for each worker, and what cannot be sent to one."""

import functools
import os
import sqlite3
import threading
import time
from collections import Counter

import pytest
from support import lines, write

import fanfold

JOB = """
import os, fanfold
def load():
    with open(%r, "a") as notes:
        notes.write(f"{os.getpid()}\\n")
    return {"loaded in": os.getpid()}
async def load_later(): return load()
def work(n): return [fanfold.current().resource["loaded in"], os.getpid()]
"""


@pytest.fixture
def loads(home, tmp_path):
    write("job.py", JOB % str(tmp_path / "loads"))
    return lambda: sorted(map(int, lines(tmp_path / "loads")))


def test_setup_is_called_once_in_each_process_that_uses_it(flow, anywhere, loads):
    steps = "[{python: 'job.py:work', setup: 'job.py:load'}, {python: 'job.py:work', setup: 'job.py:load'}]"
    run = flow(f"steps: [{{each: {{range: 40}}, steps: {steps}}}]", **anywhere)
    assert all(loaded_in == pid for loaded_in, pid in (row.result for row in run.results()))
    assert 1 <= len(loads()) == len(set(loads())) <= 2


def test_the_command_line_takes_both_options_and_an_async_setup(cli, loads):
    options = "--setup", "job.py:load_later", "--max-items-per-worker", 3, "--workers", 1
    cli.run("each", "-", "--python", "job.py:work", *options, stdin="a\n" * 7)
    assert sorted(Counter(row.result[1] for row in fanfold.get().results()).values()) == [1, 3, 3]
    assert len(loads()) == 3


def test_a_closure_and_its_setup_share_their_variables_and_processes_are_replaced(anywhere):
    state = {}

    def setup():
        state["lock"] = threading.Lock()
        return state

    def work(_):
        return fanfold.current().resource is state and os.getpid()

    run = fanfold.each(range(6), work, setup=setup, max_items_per_worker=2, concurrency=1, **anywhere)
    served = Counter(row.result for row in run.results())
    assert (list(served.values()), served[False], served[os.getpid()]) == ([2, 2, 2], 0, 0)


def test_a_setup_that_fails_interrupts_the_run_and_fails_no_item(anywhere):
    with pytest.raises(fanfold.Halt, match="setup failed: ZeroDivisionError"):
        fanfold.each(range(3), abs, setup=lambda: 1 / 0, **anywhere)
    run = fanfold.get()
    assert (run.state, run.counts.pending) == ("interrupted", 3)


@pytest.mark.parametrize("workers", [None, 1])
def test_setup_is_no_part_of_a_time_out(home, workers):
    slow = functools.partial(time.sleep, 0.5)
    assert fanfold.each([1], lambda n: n, setup=slow, timeout=0.3, workers=workers).state == "success"


def test_a_run_goes_on_with_its_setup(home):
    def work(n):
        return n / fanfold.current().resource

    run = fanfold.each([6], work, setup=lambda: 0)
    with pytest.raises(fanfold.UsageError, match=r"retry\(RUN, function=\.\.\., setup=\.\.\.\)"):
        fanfold.retry(run.id)
    assert next(fanfold.retry(run, setup=lambda: 2).results()).result == 3


def unsendable():
    lock, database, model = threading.Lock(), sqlite3.connect(":memory:"), functools.cache(lambda: 1)
    database.close()

    def helper():
        return [lock.locked() for _ in range(2)]

    return {
        "`lock`, a lock": lambda n: helper(),
        "`database`, a Connection": functools.partial(lambda n, database: n, database=database),
        "`model`, a cached function": lambda n: model(),
    }


@pytest.mark.parametrize("culprit", unsendable())
def test_a_function_that_cannot_be_sent_is_refused_before_anything_runs(home, culprit):
    with pytest.raises(fanfold.UsageError, match=f"{culprit}.*setup="):
        fanfold.each([1, 2], unsendable()[culprit], workers=1)
    assert fanfold.runs() == []
