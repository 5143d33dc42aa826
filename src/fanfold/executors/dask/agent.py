"""On a worker: what Dask calls. The work is done on one event loop that all of its threads share."""

import asyncio
import pickle
import threading
from collections.abc import Coroutine
from concurrent.futures import wait
from functools import cache
from typing import Any, TypeVar

import uvloop

from fanfold.errors import DataError
from fanfold.executors.dask import quay
from fanfold.executors.dask.messages import Call, Reply, Request, mismatch, versions
from fanfold.executors.dask.session import SESSIONS, STOPPING, Session

T = TypeVar("T")

CHECK_SECONDS = 0.1

_starting = threading.Lock()


def execute(sent: bytes, expected: str) -> bytes:
    """The Dask task. Dask cannot stop a running thread, so this looks out for being no longer wanted."""
    from distributed import get_worker

    if expected != versions():  # it joined after the check at the start
        return pickle.dumps(Reply(halt=mismatch("a worker", versions(), expected)))
    try:
        call = pickle.loads(sent)
    except (ImportError, AttributeError) as error:
        return pickle.dumps(Reply(halt=f"a worker cannot load the task: {error}. Install its package there."))
    worker: Any = get_worker()
    key = worker.get_current_task()
    running = asyncio.run_coroutine_threadsafe(_carry_out(key, call, worker), _loop())
    while not wait([running], CHECK_SECONDS).done:
        # By the coordinator, by its death, or by the scheduler's.
        cancelled = getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled"
        if cancelled or worker.status.name.startswith("clos"):
            running.cancel()
            break
    if running.cancelled():
        return pickle.dumps(Reply(halt="a worker was stopped in the middle of a call"))
    reply = running.result()
    try:
        return pickle.dumps(reply)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        return pickle.dumps(Reply(failure=DataError(f"the output cannot leave the worker: {error}").fields()))


async def _carry_out(key: str, call: Call, worker: Any) -> Reply:
    def signal(ticket: str, outward: bool) -> None:
        worker.log_event(call.session, (key, worker.address, ticket, outward))

    session = SESSIONS.get(call.session) or Session(call.session, worker.local_directory)
    return await session.carry_out(key, call, signal)


async def visit(ticket: str, sent: bytes) -> bytes | None:
    return await _on_our_loop(quay.visit(ticket, sent))


def withdraw(session: str) -> None:
    """Calls that have not started reply at once, having done nothing."""
    STOPPING.add(session)


def overhear(session: str, heard: dict[bytes, int]) -> list[tuple[str, bytes, list[Request]]]:
    """What the running calls have asked of their contexts, beyond so many requests for each reply's id."""
    replies = list(found.replies.items()) if (found := SESSIONS.get(session)) else []
    return [(key, reply.id, news) for key, reply in replies if (news := reply.asked[heard.get(reply.id, 0) :])]


async def dismiss(run: str) -> None:
    """Returns once nothing is left here of that run, whichever of its owners sent it."""

    async def close() -> None:
        await asyncio.gather(*(session.close() for id, session in SESSIONS.items() if id.startswith(run)))
        STOPPING.difference_update([id for id in list(STOPPING) if id.startswith(run)])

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
