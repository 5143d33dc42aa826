"""Calls tasks as the engine does: on a uvloop loop in a thread of its own."""

import asyncio
import tempfile
import threading
import time
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec
import psutil
import pytest
import uvloop

from fanfold import tasks
from fanfold.errors import Failure
from fanfold.executors.threads import ThreadExecutor


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Attempt:
    """The Context of one call, and a handle on that call."""

    idempotency_key = "key-1"
    attempt = 1
    isolated = False

    def __init__(self, run, timeout=None):
        self.folder, self.run_folder, self.shared, self.timeout = run.folder, run.run_folder, run.shared, timeout
        self._run, self.executor = run, run.executor
        self.logs = []
        self.hide = run.hidden.add

    def share(self, *record):
        pass

    def needs_file(self, name):
        pass

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.run_folder))

    def log(self, text, level="info"):
        self.logs += [(level, line) for line in text.split("\n")]

    def clock(self, *, running):
        """Nothing is timed here."""

    def first_line(self):
        return until(lambda: self.logs)[0][1]

    async def perform(self, task, options):
        self._task = asyncio.current_task()
        try:
            return await task.perform(msgspec.convert(options, task.options, strict=False), self)
        except asyncio.CancelledError:
            return "cancelled"

    def cancel(self):
        self._run.loop.call_soon_threadsafe(lambda: self._task.cancel())
        return self

    def result(self):
        return self.future.result(30)


class Run:
    def __init__(self, folder):
        self.folder, self.run_folder = folder, folder / "run"
        self.run_folder.mkdir(exist_ok=True)
        self.hidden, self.executor = set(), ThreadExecutor()
        self.loop = uvloop.new_event_loop()
        self._resources, self._cleanup = {}, AsyncExitStack()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    async def shared(self, key, create):
        if key not in self._resources:
            self._resources[key] = asyncio.ensure_future(self._cleanup.enter_async_context(create()))
        return await asyncio.shield(self._resources[key])

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def start(self, name, /, timeout=None, **options):
        attempt = Attempt(self, timeout)
        attempt.future = asyncio.run_coroutine_threadsafe(attempt.perform(tasks.find(name), options), self.loop)
        return attempt

    def __call__(self, name, /, **options):
        return self.start(name, **options).result()

    def failure(self, name, /, **options):
        with pytest.raises(Failure) as raised:
            self(name, **options)
        return raised.value

    def close(self):
        if not self.loop.is_closed():
            self.wait(self._cleanup.aclose())
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            self.loop.close()
