"""A rate and a back-off that all steps and runs of a home share under one name.

Its state is the time of the last start and the end of the pause, in a small locked file. Each user also holds a lock on
a file that is named after its rate, so the rate of one that is killed stops counting at once.
"""

import asyncio
import fcntl
import os
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from pathlib import Path

from fanfold.engine.limits import RateLimiter
from fanfold.journal.schema import guarded

_STATE = struct.Struct("<dd")
LOOK_SECONDS = 0.1  # how soon another's rate is seen


class Quota(ExitStack):
    def __init__(self, home: Path, name: str) -> None:
        super().__init__()
        self._folder = home / "quotas" / sha256(name.encode()).hexdigest()[:32]
        with guarded(self._folder):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._state = os.open(self._folder / "state", os.O_RDWR | os.O_CREAT, 0o600)
        self.callback(os.close, self._state)
        self._rates: set[float] = set()
        self._interval, self._looked = 0.0, 0.0
        self._turn = asyncio.Lock()  # so that only one of a run's items watches the file

    def join(self, per_second: float) -> "Quota":
        if per_second not in self._rates:
            with guarded(self._folder):
                fcntl.flock(self.enter_context((self._folder / f"rate-{per_second!r}").open("ab")), fcntl.LOCK_SH)
            self._rates.add(per_second)
            self._looked = 0
        return self

    async def wait(self) -> None:
        async with self._turn:
            while True:
                await self.wait_out_pause()
                with self._locked() as (last, paused_until):
                    now = time.time()
                    due = min(last, now) + self._lowest_interval()  # `last` is ahead only if the clock was set back
                    if due <= now and paused_until <= now:
                        self._write(max(due, now - RateLimiter.SLACK_SECONDS), paused_until)
                        return
                    if last > now:
                        self._write(now, paused_until)
                await asyncio.sleep(max(0.001, min(due - now, LOOK_SECONDS)))

    async def wait_out_pause(self) -> None:
        while (left := self.paused_seconds()) > 0:
            await asyncio.sleep(max(left, 0.001))

    def paused_seconds(self) -> float:
        return self._read()[1] - time.time()

    def pause(self, seconds: float) -> None:
        with self._locked() as (last, paused_until):
            self._write(last, max(paused_until, time.time() + seconds))

    def _lowest_interval(self) -> float:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            rates = {float(path.name.removeprefix("rate-")): path for path in self._folder.glob("rate-*")}
            self._interval = 1 / next(rate for rate in sorted(rates) if rate in self._rates or _is_held(rates[rate]))
            self._looked = time.monotonic()
        return self._interval

    @contextmanager
    def _locked(self) -> Iterator[tuple[float, float]]:
        with guarded(self._folder):
            fcntl.flock(self._state, fcntl.LOCK_EX)
            try:
                yield self._read()
            finally:
                fcntl.flock(self._state, fcntl.LOCK_UN)

    def _read(self) -> tuple[float, float]:
        return _STATE.unpack(os.pread(self._state, _STATE.size, 0).ljust(_STATE.size, b"\0"))

    def _write(self, last: float, paused_until: float) -> None:
        os.pwrite(self._state, _STATE.pack(last, paused_until), 0)


def _is_held(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
