"""What is on disk when an effect starts, and what a slow disk holds up."""

import asyncio
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from support import write

import fanfold

WORK = """
    import asyncio

    looks = []

    async def step(name, item, drawn):
        looks[-1](name, item, drawn)
        await asyncio.sleep(0)
        return name
"""
FLOW = """
    steps:
      - each: {range: 6}
        concurrency: 3
        steps:
          - {id: drawn, set: "{{ uuid() }}"}
          - {id: first, python: "work.py:step", args: [first, "{{ item }}", "{{ steps.drawn }}"]}
          - {id: second, python: "work.py:step", args: [second, "{{ item }}", "{{ steps.drawn }}"]}
"""


class Disk:
    """Holds each file of the home as it was when it was last synced, which is all that a power cut leaves."""

    def __init__(self, monkeypatch, seconds):
        self.files, self.threads = {}, set()
        real = os.fdatasync

        def sync(descriptor):
            log = Path(os.readlink(f"/proc/self/fd/{descriptor}"))
            synced = {path: path.read_bytes() for path in (log, Path(str(log).removesuffix("-wal")))}
            self.threads.add(threading.current_thread().name)
            time.sleep(seconds)
            real(descriptor)
            self.files |= synced

        monkeypatch.setattr(os, "fdatasync", sync)

    def after_power_cut(self, home, copy):
        shutil.copytree(home, copy, ignore=shutil.ignore_patterns("journal.db*"))
        for path, content in self.files.items():
            (copy / path.relative_to(home)).write_bytes(content)
        return copy


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it finds the synced file through /proc")
@pytest.mark.parametrize("seconds", [0, 0.01], ids=["quick disk", "slow disk"])
def test_a_power_cut_during_any_effect_loses_nothing_that_led_to_it(home, tmp_path, monkeypatch, seconds):
    from fanfold.tasks.python.loading import load

    write("work.py", WORK)
    looks = load("work.py:step", Path.cwd()).__globals__["looks"]
    disk, cuts = Disk(monkeypatch, seconds), {}
    looks.append(lambda *effect: cuts.setdefault(effect, disk.after_power_cut(home, tmp_path / f"cut{len(cuts)}")))
    assert fanfold.run(write("flow.yaml", FLOW)).state == "success"
    monkeypatch.setattr(os, "fdatasync", os.fsync)

    assert len(cuts) == 12
    for (name, item, drawn), copy in cuts.items():
        again = []
        looks.append(lambda *effect, again=again: again.append(effect))
        assert fanfold.resume(home=copy).state == "success"
        own = [effect for effect in again if effect[1] == item]
        assert own == [(step, item, drawn) for step in ("first", "second")[name == "second" :]]


def test_a_slow_sync_leaves_the_event_loop_free(home, monkeypatch):
    syncing, turns, real = threading.Event(), [], os.fdatasync

    def slow(descriptor):
        syncing.set()
        time.sleep(0.02)
        syncing.clear()
        real(descriptor)

    async def work(item):
        for _ in range(30 if item == 0 else 0):
            await asyncio.sleep(0.005)
            turns.append(syncing.is_set())

    monkeypatch.setattr(os, "fdatasync", slow)
    assert fanfold.each(range(12), work, concurrency=2).state == "success"
    assert any(turns)
