"""On a worker: carries out calls, on one event loop that all of Dask's threads share."""

import asyncio
import pickle
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import uvloop

from fanfold.errors import Failure, Halt
from fanfold.tasks.resources import Resources
from fanfold.workers.messages import Call, Reply, changed, versions
from fanfold.workers.mirror import Mirror

IDLE_SECONDS = 20  # after which a session's processes and files go
CHECK_SECONDS = 0.1

_starting = threading.Lock()
_sessions: dict[str, "_Session"] = {}
_own_versions = cache(versions)


def execute(sent: bytes) -> bytes:
    """The Dask task. Dask cannot stop a running thread, so this looks out for being no longer wanted."""
    from distributed import get_worker

    worker: Any = get_worker()
    key = worker.get_current_task()
    with _starting:
        loop = _loop()
    running = asyncio.run_coroutine_threadsafe(_carry_out(pickle.loads(sent), worker.local_directory), loop)
    while not wait([running], CHECK_SECONDS).done:
        # Cancelled by the coordinator, by its death, or by the scheduler's.
        if getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled" or worker.status.name.startswith(
            "clos"
        ):
            running.cancel()
            raise RuntimeError("the call is no longer wanted")
    return pickle.dumps(running.result())


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fanfold", daemon=True).start()
    return loop


class _Session:
    def __init__(self, id: str, parent: str) -> None:
        self.resources = Resources()
        self.folder = Path(tempfile.mkdtemp(dir=parent, prefix="fanfold-")).resolve()
        self.calls = 0
        self.last_used = time.monotonic()
        self._closer = asyncio.create_task(self._close_when_idle(id))

    def code(self, modules: dict[str, bytes]) -> Path:
        folder = self.folder / sha256(pickle.dumps(modules)).hexdigest()[:16]
        if not folder.exists():
            folder.mkdir()
            for name, source in modules.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(source)
        return folder

    async def _close_when_idle(self, id: str) -> None:
        while self.calls or time.monotonic() - self.last_used < IDLE_SECONDS:
            await asyncio.sleep(1)
        del _sessions[id]
        await self.resources.aclose()
        shutil.rmtree(self.folder, ignore_errors=True)


class _Context:
    """A `tasks.Context` whose requests are passed on with the reply."""

    cluster = None
    isolated = False
    workers = 1 << 16  # functions get processes, which can be stopped. Dask's threads bound how many.

    def __init__(self, call: Call, session: _Session, scratch: Path, folder: Path, reply: Reply) -> None:
        self.idempotency_key, self.attempt, self.timeout = call.idempotency_key, call.attempt, call.timeout
        self.folder, self.run_folder = folder, session.folder
        self.shared = session.resources.get
        self.limit = asyncio.timeout(call.timeout)
        self._scratch = scratch
        self.log, self.hide, self.spend = (partial(self._ask, reply, name) for name in ("log", "hide", "spend"))

    def new_folder(self) -> Path:
        self._scratch.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def clock(self, *, running: bool) -> None:
        if self.timeout is not None:
            self.limit.reschedule(asyncio.get_running_loop().time() + self.timeout if running else None)

    @staticmethod
    def _ask(reply: Reply, name: str, *args: Any, **kwargs: Any) -> None:
        reply.asked.append((name, args, kwargs))


async def _carry_out(call: Call, parent: str) -> Reply:
    if call.versions != _own_versions():
        return Reply(halt=f"a worker has {_own_versions()}, and this is {call.versions}. Install the same on both.")
    session = _sessions.get(call.session) or _sessions.setdefault(call.session, _Session(call.session, parent))
    session.calls += 1
    scratch, reply = session.folder / call.idempotency_key, Reply()
    scratch = scratch.with_suffix(f".{time.monotonic_ns()}")
    try:
        mirror = Mirror(scratch / "mirror", call)
        folder = mirror.path(call.folder) if call.modules is None else session.code(call.modules)
        context = _Context(call, session, scratch, folder, reply)
        await _attempt(reply, partial(_perform, call, changed(call.options, mirror.inward), context))
        mirror.fill(reply)
    except Failure as failure:
        reply = Reply(failure=failure.fields())
    except OSError as error:
        reply = Reply(failure=Failure(f"on the worker: {error}", kind="worker").fields())
    finally:
        session.calls, session.last_used = session.calls - 1, time.monotonic()
        with suppress(OSError):
            shutil.rmtree(scratch)
    return reply


async def _perform(call: Call, options: Any, context: _Context) -> Any:
    async with context.limit:
        return await call.perform(options, context)


async def _attempt(reply: Reply, perform: Callable[[], Any]) -> None:
    try:
        reply.output = await perform()
    except Failure as failure:
        reply.failure = failure.fields()
    except Halt as halt:
        reply.halt = str(halt)
    except TimeoutError:
        reply.failure = {"kind": "timeout"}
    except Exception as error:
        reply.failure = Failure(f"{type(error).__name__}: {error}", kind=type(error).__name__).fields()
