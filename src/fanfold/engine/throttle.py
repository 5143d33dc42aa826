"""Back-off when a server asks to slow down: all requests to it pause, and then go on at a pace that fits."""

import asyncio
import time
from collections import deque

from fanfold.engine.limits import RateLimiter

# How long to go on without a single success, before giving up.
PATIENCE_SECONDS = 300
PAUSES_TO_GIVE_UP = 3  # so that a wait which the server has stated is honoured, however long
PATIENCE_UNTOLD_SECONDS = 70  # if the server names no time: enough to outlast a quota by the minute
REFUSALS_PER_ATTEMPT = 20  # so that one item which is always refused cannot hold up the rest
LONGEST_PAUSE = 30  # when the server names none
ENOUGH_TO_MEASURE = 20


class Throttle:
    def __init__(self) -> None:
        self._successes: deque[float] = deque(maxlen=5000)
        self._paused_until = 0.0
        self._pauses = 0  # since the last success
        self._refused_since = 0.0
        self._pace: RateLimiter | None = None
        self._ceiling = 0.0  # the pace at which it was last refused
        self._searching = True  # that pace is only a first guess

    async def wait(self) -> None:
        while True:
            if (left := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(max(left, 0.001))
                continue
            if self._pace is None:
                return
            self._pace.per_second = self._rate()
            await self._pace.wait()
            if self._paused_until <= time.monotonic():
                return

    @property
    def holds_back(self) -> bool:
        return self._pace is not None or (self._paused_until > 0 and self._paused_until > time.monotonic())

    @property
    def paused_seconds(self) -> float:
        return self._paused_until - time.monotonic() if self._paused_until else 0

    def succeeded(self) -> None:
        self._successes.append(time.monotonic())
        self._pauses = 0

    def refused(self, retry_after: float | None, sent: float) -> float | None:
        """Pause, unless the request was on its way before this pause. Gives how long, or None if patience is over."""
        now = time.monotonic()
        if not self._pauses:
            self._refused_since = now
        delay = min(0.5 * 2**self._pauses, LONGEST_PAUSE) if retry_after is None else max(retry_after, 0.05)
        patience = PATIENCE_UNTOLD_SECONDS if retry_after is None else PATIENCE_SECONDS
        if self._pauses >= PAUSES_TO_GIVE_UP and now - self._refused_since > patience:
            return None
        if sent < self._paused_until:
            if retry_after and now < self._paused_until:
                self._paused_until = max(self._paused_until, now + retry_after)
            return 0
        self._slow_down(now, delay)
        self._paused_until = now + delay
        self._pauses += 1
        return delay

    def _slow_down(self, now: float, delay: float) -> None:
        recent = [moment for moment in self._successes if moment > self._paused_until]
        if len(recent) < ENOUGH_TO_MEASURE:
            return
        if self._pace is None:  # all that got through so far, spread over the pause too: surely not too fast
            self._ceiling = len(recent) / (now + delay - recent[0])
        else:
            lately = [moment for moment in recent if moment > now - (2 if self._searching else 3)] or recent
            self._ceiling, self._searching = min(self._rate(), len(lately) / (now - lately[0] + 1e-3)), False
        self._pace = self._pace or RateLimiter(
            self._ceiling, now, catch_up_seconds=0.03
        )  # it stays 4% under the ceiling

    def _rate(self) -> float:
        """Just under the ceiling for a long while, since each refusal costs a pause; then past it, ever faster."""
        seconds = min(time.monotonic() - self._paused_until, 3600)
        if self._searching:
            return float(self._ceiling * 1.2 ** min(seconds, 100))
        return self._ceiling * (0.96 + seconds / 2000 + (seconds / 90) ** 4)
