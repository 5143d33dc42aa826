"""On a worker: calls that wait for the coordinator to bring or fetch their large files. It cannot be called itself."""

import asyncio
import os
import pickle
from collections.abc import Callable

from fanfold.errors import Halt
from fanfold.executors.dask.freight import Dock

SILENCE_SECONDS = 600

Signal = Callable[[str, bool], None]  # tells the coordinator of a ticket, and whether it is to fetch

_visits: dict[str, asyncio.Queue[tuple[bytes, asyncio.Future[bytes | None]]]] = {}


async def transfer(dock: Dock, signal: Signal, *, outward: bool = False) -> None:
    ticket = os.urandom(8).hex()
    visits = _visits[ticket] = asyncio.Queue()
    try:
        signal(ticket, outward)
        while await _receive(dock, *await asyncio.wait_for(visits.get(), SILENCE_SECONDS)):
            pass
    except TimeoutError:
        raise Halt(f"the files of a call have not moved for {SILENCE_SECONDS}s") from None
    finally:
        del _visits[ticket]
        while not visits.empty():
            visits.get_nowait()[1].cancel()


async def _receive(dock: Dock, sent: bytes, answer: asyncio.Future[bytes | None]) -> bool:
    """Whether there is more."""
    packed = None
    try:
        theirs = pickle.loads(sent)
        packed = pickle.dumps(ours := await asyncio.to_thread(dock.swap, theirs))
        return bool(theirs or ours)
    finally:
        if not answer.done():
            answer.set_result(packed)


async def visit(ticket: str, sent: bytes) -> bytes | None:
    """A crate for a crate. None if the call is over: its reply says why."""
    if ticket not in _visits:
        return None
    answer: asyncio.Future[bytes | None] = asyncio.get_running_loop().create_future()
    _visits[ticket].put_nowait((sent, answer))
    return await answer
