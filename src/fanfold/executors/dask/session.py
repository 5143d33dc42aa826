"""On a worker: the calls of one owner of a run, with the processes, code and scratch files that they share."""

import asyncio
import os
import re
import shutil
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from fanfold.errors import Failure, Halt, timed_out
from fanfold.executors.dask import freight, quay
from fanfold.executors.dask.messages import Call, Code, Reply, changed, leaves
from fanfold.executors.dask.mirror import Mirror
from fanfold.tasks.resources import Resources
from fanfold.values import File

IDLE_SECONDS = 60  # after which the processes and files of an owner that never took its leave are removed

SESSIONS: dict[str, "Session"] = {}
STOPPING: set[str] = set()  # the sessions that may start no more calls


class Session:
    def __init__(self, id: str, parent: str) -> None:
        SESSIONS[id] = self
        self.resources = Resources()
        # The path goes into commands that are quoted already.
        plain = re.fullmatch(r"[\w./-]+", os.path.realpath(parent))
        self.folder = Path(tempfile.mkdtemp(dir=parent if plain else None, prefix="fanfold-")).resolve()
        self.replies: dict[str, Reply] = {}  # of the running calls, by Dask's key
        self._calls: set[asyncio.Task[Any]] = set()
        self._functions: dict[str, str | bytes] = {}
        self._last_used = time.monotonic()
        self._dismissed = asyncio.Event()
        self._life = asyncio.create_task(self._live(id))

    async def carry_out(self, key: str, call: Call, signal: quay.Signal) -> Reply:
        """`signal` asks the coordinator to come for a transfer."""
        if call.session in STOPPING:
            return Reply(withdrawn=True)
        if call.code_id and call.code_id not in self._functions and not call.code:
            return Reply(needs_code=True)
        task, reply = asyncio.current_task(), Reply()
        assert task
        self._calls.add(task)
        self.replies[key] = reply
        scratch = f"{self.folder}/{reply.id.hex()}"
        try:
            await self._in_mirror(call, scratch, reply, signal)
        except Halt as halt:
            reply = Reply(id=reply.id, asked=reply.asked, halt=str(halt))
        except (Failure, OSError) as error:
            failure = error if isinstance(error, Failure) else Failure(f"on the worker: {error}", kind="worker")
            reply = Reply(id=reply.id, asked=reply.asked, failure=failure.fields())
        finally:
            self._calls.discard(task)
            self.replies.pop(key, None)
            self._last_used = time.monotonic()
            if os.path.exists(scratch):
                shutil.rmtree(scratch, ignore_errors=True)
        return reply

    async def _in_mirror(self, call: Call, scratch: str, reply: Reply, signal: quay.Signal) -> None:
        mirror = Mirror(f"{scratch}/mirror", call)
        if mirrored := bool(call.files or call.folders):
            if call.crate is None:
                await quay.transfer(freight.Dock(mirror.root, []), signal)
            elif call.crate:
                await asyncio.to_thread(freight.unload, call.crate, mirror.root)
            await asyncio.to_thread(mirror.settle)
            if call.session in STOPPING:
                reply.withdrawn = True
                return
        options = changed(call.options, mirror.inward)
        if call.code_id:
            folder = self.folder / call.code_id
            if call.code and call.code_id not in self._functions:
                self._functions[call.code_id] = _install(call.code, folder)
            options.function = self._functions[call.code_id]
        else:
            folder = mirror.path(call.folder)
        await _Context(call, self, folder, scratch, mirror, reply).attempt_to(partial(call.perform, options))
        named = [leaf for leaf in leaves([reply.output, reply.failure]) if isinstance(leaf, File)]
        if mirrored or named:
            if loads := await asyncio.to_thread(mirror.collect, reply, named):
                reply.crate = await asyncio.to_thread(freight.carry_on, loads)
                if reply.crate is None:
                    await quay.transfer(freight.Dock(mirror.root, loads), signal, outward=True)
            mirror.readdress(reply)

    async def close(self) -> None:
        self._dismissed.set()
        await asyncio.shield(self._life)

    async def _live(self, id: str) -> None:
        dismissed = asyncio.create_task(self._dismissed.wait())
        while not dismissed.done() and (self._calls or time.monotonic() - self._last_used < IDLE_SECONDS):
            await asyncio.wait([dismissed], timeout=1)
        dismissed.cancel()
        del SESSIONS[id]
        for call in self._calls:
            if not call.cancelling():  # a second time would cut its process's grace short
                call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)
        await self.resources.aclose()
        shutil.rmtree(self.folder, ignore_errors=True)


def _install(code: Code, folder: Path) -> str | bytes:
    folder.mkdir(exist_ok=True)
    for name, source in code.modules.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(source)
    return code.function


class _Context:
    """A `tasks.Context` that notes in the reply what only the coordinator can do."""

    cluster = None
    isolated = False
    workers = 1 << 16  # functions get processes, which can be stopped. Dask's threads bound how many.

    def __init__(self, call: Call, session: Session, folder: Path, scratch: str, mirror: Mirror, reply: Reply) -> None:
        self.idempotency_key, self.attempt, self.timeout = call.idempotency_key, call.attempt, call.timeout
        self.folder, self.run_folder = folder, session.folder
        self.shared = session.resources.get
        self.log, self.hide, self.spend = (partial(self._ask, name) for name in ("log", "hide", "spend"))
        self._limit = asyncio.timeout(call.timeout)
        self._scratch, self._mirror, self._reply = scratch, mirror, reply

    async def attempt_to(self, perform: Any) -> None:
        try:
            async with self._limit:
                self._reply.output = await perform(self)
        except Failure as failure:
            self._reply.failure = failure.fields()
        except Halt as halt:
            self._reply.halt = str(halt)
        except Exception as error:
            if self._limit.expired():
                self._reply.failure = timed_out(self.timeout or 0).fields()
            else:
                self.log(traceback.format_exc().rstrip(), "debug")
                self._reply.failure = Failure(f"{type(error).__name__}: {error}", kind=type(error).__name__).fields()

    def new_folder(self) -> Path:
        os.makedirs(self._scratch, exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def clock(self, *, running: bool) -> None:
        if self.timeout is not None:
            self._limit.reschedule(asyncio.get_running_loop().time() + self.timeout if running else None)

    def files(self) -> list[File]:
        return []

    def afford(self, budget: object, *, priced: bool = True) -> NoReturn:
        raise Halt("a task on a worker cannot check the run's budget. Give its TaskType `stays=True`.")

    def _ask(self, name: str, *args: Any, **kwargs: Any) -> None:
        self._reply.asked.append((name, tuple(map(self._mirror.outward, args)), kwargs))
