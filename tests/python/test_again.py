"""Calling `each` again, runs that cannot go on, what is shown, and debugging."""

import asyncio
import functools
import os
import pty
import subprocess
import sys
import threading

import pandas
import pytest
from support import wait_until, write

import fanfold
from fanfold.errors import Halt

pytestmark = pytest.mark.usefixtures("home")

stops = []


@pytest.fixture(autouse=True)
def _stop_once():
    stops[:] = ["once"]


def shout(item, suffix=""):
    if item in ("b", {"word": "b"}) and stops:
        raise Halt(stops.pop())
    return f"{item}{suffix}".upper()


def interrupted(source, function=shout, **options):
    with pytest.raises(fanfold.Halt, match="once") as raised:
        fanfold.each(source, function, concurrency=1, **options)
    return raised.value.run


@pytest.mark.parametrize(
    "items",
    [lambda: ["a", "b"], lambda: iter("ab"), lambda: pandas.DataFrame({"word": ["a", "b"]}), lambda: "words.csv"],
)
def test_an_interrupted_job_starts_nothing_until_it_is_told_how(items):
    write("words.csv", "word\na\nb\n")
    first = interrupted(items())
    with pytest.raises(fanfold.UsageError, match=r"resume=True.*fresh=True"):
        fanfold.each(items(), shout)
    assert len(fanfold.runs()) == 1
    again = fanfold.each(items(), shout, resume=True)
    assert (again.id, again.state) == (first.id, "success")
    assert fanfold.each(items(), shout).id != first.id


def test_other_items_another_function_or_fresh_start_anew():
    first = interrupted(["a", "b"], functools.partial(shout, suffix="!"))
    runs = [
        fanfold.each(["a", "b", "c"], functools.partial(shout, suffix="!")),
        fanfold.each(["a", "b"], functools.partial(shout, suffix="?"), resume=True),
        fanfold.each(["a", "b"], str.upper, resume=True),
        fanfold.each(["a", "b"], functools.partial(shout, suffix="!"), fresh=True),
    ]
    assert len({first.id, *(run.id for run in runs)}) == 5


def test_a_name_resumes_only_on_the_same_items():
    first, second = pandas.DataFrame({"word": ["a", "b"]}), pandas.DataFrame({"word": ["x", "y"]})
    run = interrupted(first, name="c")
    with pytest.raises(fanfold.UsageError, match=r"other items.*fresh=True"):
        fanfold.each(second, shout, name="c")
    assert fanfold.each(first, shout, name="c").id == run.id


def test_a_file_that_has_changed_is_not_taken_for_the_same_items():
    interrupted(write("words.csv", "word\na\nb\n"))
    with pytest.raises(fanfold.UsageError, match="other items"):
        fanfold.each(write("words.csv", "word\nx\nyy\n"), shout, resume=True)


def test_retry_takes_the_function_as_it_is_defined_by_now():
    cell = {}
    exec("def work(n): return 1 / n", cell)
    run = fanfold.each([0], cell["work"])
    exec("def work(n): return 'mended'", cell)
    assert fanfold.retry(run).values() == ["mended"]


def test_a_function_that_cannot_reach_a_worker_is_refused_by_name():
    lock = threading.Lock()
    with pytest.raises(fanfold.UsageError, match=r"`lock`.*setup="):
        fanfold.each([1], lambda n: lock.locked(), workers=2)
    run = fanfold.each([1, 2], lambda n: fanfold.current().resource, setup=os.getpid, max_items_per_worker=1)
    assert len({os.getpid(), *run.values()}) == 3


@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_results_that_cannot_be_stored_stop_the_run_early(options):
    with pytest.raises(fanfold.Halt, match="type object cannot be stored") as raised:
        fanfold.each(range(200), lambda n: object(), concurrency=2, **options)
    assert raised.value.run.counts.pending > 190


def test_key_and_per_may_be_functions():
    with pytest.raises(fanfold.SourceError, match="the same key"):
        fanfold.each(["a", "A"], str, key=str.lower)
    inside, broken = set(), ["b2"]

    async def work(name):
        assert name[0] not in inside
        inside.add(name[0])
        await asyncio.sleep(0.01)
        inside.remove(name[0])
        return 1 / (name not in broken)

    run = fanfold.each(["a1", "a2", "b1", "b2"], work, per=lambda name: name[0], per_concurrency=1)
    assert run.counts.success == 3
    broken.clear()
    with pytest.raises(fanfold.UsageError, match=r"per=\.\.\."):
        fanfold.retry(run.id, function=work)
    assert fanfold.retry(run).state == "success"


def test_failures_are_printed_unless_progress_is_off_and_a_quick_success_is_silent(capsys):
    fanfold.each([1], str)
    fanfold.each([0], lambda n: 1 / n, progress=False)
    assert capsys.readouterr() == ("", "")
    fanfold.each([0, 0], lambda n: 1 / n)
    printed = capsys.readouterr()
    assert (printed.out, "2 items, such as" in printed.err, "ZeroDivisionError" in printed.err) == ("", True, True)


def test_a_terminal_gets_a_bar_and_a_breakpoint_its_prompt():
    script = """
        import fanfold, os, time

        def work(n):
            while n and not os.path.exists("seen"):
                time.sleep(0.01)
            if n:
                breakpoint()

        fanfold.each([0, 41], work)
    """
    ours, theirs = pty.openpty()
    shown = bytearray()

    def shows(text):
        wait_until(lambda: text in shown or shown.extend(os.read(ours, 4096)))

    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, write("s.py", script)], stdin=theirs, stdout=theirs, stderr=theirs, env=env):
        shows(b"1/2")
        write("seen", "")
        os.write(ours, b"p n + 1000\ncontinue\n")
        shows(b"1041")
        shows(b"2 succeeded")
    os.close(ours)
    os.close(theirs)


def test_debug_replays_what_is_recorded_records_nothing_and_lets_the_exception_out(capsys):
    calls, keys = [], []

    @fanfold.step
    def pay(n):
        calls.append(n)
        return n

    def check(n):
        keys.append(fanfold.current().idempotency_key)
        print("on", threading.current_thread().name)
        return 1 / pay(n)

    def work(numbers):
        return pay("first"), fanfold.each(numbers, fanfold.step(check), concurrency=1).values()

    run = fanfold.each([[1], [2, 0]], work, concurrency=1, progress=False)
    before = calls.copy(), run.status()
    with pytest.raises(ZeroDivisionError):
        run.debug(1)
    assert (calls, run.status()) == before
    assert (len(keys), keys[-1], capsys.readouterr().out) == (4, keys[-2], "on MainThread\n")
    assert run.debug(0) == ("first", [1.0])


def test_debug_takes_an_async_function_and_an_item_that_never_started():
    @fanfold.step
    async def invert(n):
        return 1 / n

    async def work(n):
        return (await fanfold.start([n], invert)).values()

    run = fanfold.each([0, 4], work, concurrency=1, stop_after=1)
    assert (run.debug(1), run.counts.pending) == ([0.25], 1)
