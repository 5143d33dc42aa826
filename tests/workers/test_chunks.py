"""Short calls travel together, and each still has a fate of its own."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from support import lines, wait_until, write
from tasks.harness import is_gone

import fanfold
from fanfold.executors.chunks import MOST_CALLS, Timing
from fanfold.executors.dask.link import Link
from fanfold.executors.worker_process import Worker

COUNT = 300


@pytest.fixture
def odd_one(tmp_path, monkeypatch):
    """Makes a function that notes every call. The first item that is sent in the middle of a chunk also does `act`."""
    chosen, calls = tmp_path / "chosen", str(tmp_path / "calls")

    def choose(items):
        if len(items) > 4 and not chosen.exists():
            chosen.mkdir()
            (chosen / str(items[2])).touch()

    send, link = Worker._send, Link.__init__
    monkeypatch.setattr(Worker, "_send", lambda it, chunk: choose([c.entry[1][0] for c in chunk]) or send(it, chunk))
    monkeypatch.setattr(
        Link,
        "__init__",
        lambda it, owner, chunk: choose([c.call.options[0][0] for c in chunk]) or link(it, owner, chunk),
    )

    def make(act):
        def work(n):
            with open(calls, "a") as file:
                file.write(f"{n}\n")
            if os.path.exists(f"{chosen}/{n}"):
                return act() or n
            return n

        return work

    yield make
    assert chosen.exists(), "no chunk was formed"
    assert sorted(map(int, lines(calls))) == list(range(COUNT)), "every call is made exactly once"


def errors(run):
    return [row.error for row in run.results() if row.result != row.item]


def held_up(work, on_workers, then):
    """The run, in which `then` was called once all items but one had succeeded."""
    with ThreadPoolExecutor() as background:
        running = background.submit(fanfold.each, range(COUNT), work, concurrency=50, **on_workers)
        try:
            wait_until(lambda: fanfold.runs() and fanfold.get().counts.success == COUNT - 1)
        finally:
            then()
        return running.result()


def test_a_crash_fails_its_own_call_and_repeats_no_other(on_workers, odd_one):
    run = fanfold.each(range(COUNT), odd_one(lambda: os._exit(7)), concurrency=50, **on_workers)
    assert errors(run) == ["the function's process exited with status 7"]


def test_a_result_that_cannot_be_read_fails_its_own_call(home, odd_one):
    class Unreadable(Decimal):
        def __reduce__(self):
            return int, ("not a number",)

    (error,) = errors(fanfold.each(range(COUNT), odd_one(lambda: Unreadable(1)), concurrency=50, workers=2))
    assert "cannot be read: invalid literal" in error


def test_a_time_out_ends_its_own_call_alone(on_workers, odd_one):
    run = fanfold.each(range(COUNT), odd_one(lambda: time.sleep(600)), concurrency=50, timeout=0.5, **on_workers)
    assert errors(run) == ["timed out after 0.5s"]


def test_a_slow_call_holds_back_no_other(on_workers, odd_one, tmp_path):
    release = tmp_path / "release"

    def wait():
        while not release.exists():
            time.sleep(0.01)

    assert errors(held_up(odd_one(wait), on_workers, then=release.touch)) == []


def test_a_cancellation_ends_the_call_that_runs(on_workers, odd_one, tmp_path, cli):
    note = tmp_path / "pid"

    def hang():
        note.write_text(str(os.getpid()))
        time.sleep(600)

    assert held_up(odd_one(hang), on_workers, then=lambda: cli.run("cancel")).state == "cancelled"
    assert is_gone(note.read_text())


def test_all_that_a_call_prints_goes_to_its_own_item(on_workers):
    def work(n):
        if n % 10 == 0:
            print("through Python", n)
            os.write(1, f"past Python {n}".encode())

    run = fanfold.each(range(COUNT), work, concurrency=50, **on_workers)
    logged = [[line.text for line in run.logs(n)] for n in range(COUNT)]
    assert logged == [[] if n % 10 else [f"through Python {n}", f"past Python {n}"] for n in range(COUNT)]


@pytest.mark.servers
def test_commands_behind_a_slow_one_go_to_another_thread(flow, cluster, tmp_path):
    """The slow one ends only once all the others have run. Its script's paths are not led to the worker's copy."""
    done = tmp_path / "done"
    write("step.sh", f"echo $1 >> {done}\nwhile [ $1 = 40 ] && [ $(wc -l < {done}) -lt 60 ]; do sleep 0.02; done")
    step = "{run: [sh, step.sh, '{{ item }}'], timeout: 20s}"
    run = flow(f"steps: [{{each: {{range: 60}}, concurrency: 20, steps: [{step}]}}]", cluster=cluster)
    assert (run.counts.success, sorted(map(int, lines(done)))) == (60, list(range(60)))


@pytest.mark.parametrize(
    ("options", "other_step", "is_right"),
    [
        ("", "", lambda window: window > 100),
        ("concurrency: 5,", "", lambda window: window == 5),
        ("", "{run: 'true', when: 'index < 0'},", lambda window: window == 8),
    ],
    ids=["it grows for short calls", "it is exact if it is given", "it stays small beside other effects"],
)
def test_the_window(flow, options, other_step, is_right):
    steps = f"[{other_step} {{python: 'builtins:abs', args: ['{{{{ slot }}}}']}}]"
    run = flow(f"steps: [{{each: {{range: 3000}}, {options} steps: {steps}}}]", workers=2)
    assert is_right(max(row.result for row in run.results()) + 1)


def test_the_window_shrinks_when_calls_get_slow(flow):
    write("work.py", "import time\ndef work(n, slot): time.sleep(0.03 * (n >= 3000)); return slot")
    step = "{python: 'work.py:work', args: ['{{ item }}', '{{ slot }}']}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fanfold.executors.chunks.MOST_CALLS", 8)  # so that few slow items are in flight by then
        run = flow(f"steps: [{{each: {{range: 3060}}, steps: [{step}]}}]", workers=2)
    slots = [row.result for row in run.results()]
    assert max(slots[-8:]) < 8 < max(slots)


def test_a_worker_that_cannot_start_fails_calls_instead_of_starting_for_ever(home, monkeypatch):
    monkeypatch.setattr("fanfold.executors.worker_process._COMMAND", ("/bin/sh", "-c", "exit 9"))
    assert errors(fanfold.each(range(3), abs, workers=1)) == ["the function's process exited with status 9"] * 3


def test_large_arguments_and_results_pass(home):
    run = fanfold.each([bytes([n]) * 3_000_000 for n in range(6)], lambda data: data, workers=1)
    assert errors(run) == []


@pytest.mark.parametrize(("seconds", "size"), [(0, MOST_CALLS), (0.001, 25), (0.02, 1), (60, 1)])
def test_a_chunk_holds_about_25_ms_of_work(seconds, size):
    timing = Timing()
    assert timing.chunk_size == 1
    timing.observe(seconds * 10, 10)
    assert timing.chunk_size == size
