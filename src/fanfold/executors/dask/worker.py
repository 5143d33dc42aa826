"""On a worker: what Dask calls. The work is done on one event loop that all of its threads share."""

import asyncio
import pickle
import threading
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

import uvloop

from fanfold.executors.dask.execution import EXECUTIONS, Execution
from fanfold.executors.dask.messages import Chunk, Report, mismatch, versions
from fanfold.executors.dask.session import SESSIONS, STOPPING, run_of

T = TypeVar("T")

CHECK_SECONDS = 0.1

_starting = threading.Lock()


def note_of(session: str, *key: str) -> list[str]:
    """Where the scheduler holds the keys of the chunks that must not be run as they were sent."""
    return ["fanfold", run_of(session), *key]


def run_chunk(sent: bytes, expected: str) -> bytes:
    """The Dask task. Gives a pickled Report, or the reason why this worker can run nothing."""
    from distributed import get_worker

    if expected != versions():  # it joined after the check at the start
        return pickle.dumps(mismatch("a worker", versions(), expected))
    try:
        chunk: Chunk = pickle.loads(sent)
    except (ImportError, AttributeError) as error:
        return pickle.dumps(f"a worker cannot load the task: {error}. Install its package there.")
    worker: Any = get_worker()
    key, wake = worker.get_current_task(), threading.Event()

    def signal(*details: Any) -> None:
        worker.log_event(chunk.session, (key, execution.id, worker.address, *details))

    async def may_run() -> bool:
        asking = worker.scheduler.get_metadata(keys=note_of(chunk.session, key), default=False)
        return not await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asking, worker.loop.asyncio_loop))

    execution = Execution(chunk, signal, wake.set)
    running = asyncio.run_coroutine_threadsafe(execution.run(worker.local_directory, may_run), _loop())
    running.add_done_callback(lambda _: wake.set())
    _wait(running, wake, execution, lambda: _is_wanted(worker, key))
    return pickle.dumps(Report(execution.id, 0, []) if running.cancelled() else running.result())


def _wait(running: Any, wake: threading.Event, execution: Execution, is_wanted: Callable[[], bool]) -> None:
    """Dask cannot stop a running thread, so this looks out for being no longer wanted."""
    from distributed import secede

    holds_thread = True
    while not running.done():
        if wake.wait(CHECK_SECONDS):
            wake.clear()
        elif not is_wanted():
            running.cancel()
        if execution.has_nested_calls and holds_thread:
            holds_thread = False
            secede()  # type: ignore[no-untyped-call]


def _is_wanted(worker: Any, key: str) -> bool:
    """It is cancelled by the coordinator, by its death, or by the scheduler's."""
    state = getattr(worker.state.tasks.get(key), "state", "cancelled")
    return state != "cancelled" and not worker.status.name.startswith("clos")


async def exchange(id: str, received: int, answers: bytes, has_nested_calls: bool) -> Report | None:
    """None if the chunk has ended: its result has the rest."""

    async def swap() -> Report | None:
        execution = EXECUTIONS.get(id)
        return execution.exchange(received, pickle.loads(answers), has_nested_calls) if execution else None

    return await _on_our_loop(swap())


async def cancel(session: str, ids: list[int]) -> None:
    async def cancel_all() -> None:
        for execution in EXECUTIONS.values():
            if execution.chunk.session == session:
                execution.cancel(ids)

    await _on_our_loop(cancel_all())


def withdraw(session: str) -> None:
    """Calls that have not started are returned."""
    STOPPING.add(session)


async def dismiss(session: str) -> None:
    """Returns once nothing is left here of that session's run, whichever of its owners sent it."""
    run = run_of(session)

    async def close() -> None:
        await asyncio.gather(*(each.close() for id, each in SESSIONS.items() if run_of(id) == run))
        STOPPING.difference_update([id for id in list(STOPPING) if run_of(id) == run])

    await _on_our_loop(close())


def _on_our_loop(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop()))


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fanfold", daemon=True).start()
    return loop
