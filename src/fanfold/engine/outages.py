"""A circuit breaker for one origin: while it is down, requests to it wait, and one probes now and then."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

FAILURES_IN_A_ROW = 5
FIRST_PROBE_SECONDS = 1.0
LONGEST_PROBE_SECONDS = 30.0
PATIENCE_SECONDS = 300.0
PROBERS = 32  # that wait each on their own. The others wait together, so that they cost next to no memory


class Breaker:
    def __init__(self, probing: Callable[[bool], None], *, has_answered: bool) -> None:
        """`probing` is called before each probe, and told whether patience is over."""
        self.has_answered = has_answered  # one that never has may be a typing mistake, and its items just fail
        self.down_since: float | None = None
        self._probing = probing
        self._went_down = 0.0  # on the monotonic clock
        self.failures = 0
        self._delay = FIRST_PROBE_SECONDS
        self._probe_is_due = False
        self._timer: asyncio.TimerHandle | None = None
        self._probers: deque[asyncio.Future[None]] = deque()
        self._others: asyncio.Future[None] | None = None

    def admit(self) -> asyncio.Future[None] | None:
        """None if a request may go, and else what to wait for."""
        if self.down_since is None:
            return None
        if self._probe_is_due:
            self._probe_is_due = False
            self._schedule()
            return None
        self._schedule()
        if len(self._probers) < PROBERS:
            self._probers.append(asyncio.get_running_loop().create_future())
            return self._probers[-1]
        self._others = self._others or asyncio.get_running_loop().create_future()
        return self._others

    def answered(self, sent: float) -> None:
        """A late reply to a request from before the outage does not show that it is over."""
        if self.down_since is not None and sent < self._went_down:
            return
        self.has_answered, self.failures = True, 0
        if self.down_since is not None:
            self.down_since, self._delay, self._probe_is_due = None, FIRST_PROBE_SECONDS, False
            self.close()
            while self._wake_next():
                pass

    def failed(self) -> None:
        self.failures += 1
        if self.has_answered and self.failures >= FAILURES_IN_A_ROW and self.down_since is None:
            self.down_since, self._went_down = time.time(), time.monotonic()
            self._schedule()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _schedule(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(self._delay, self._probe)

    def _probe(self) -> None:
        self._timer, self._delay = None, min(2 * self._delay, LONGEST_PROBE_SECONDS)
        self._probe_is_due = True
        if self._wake_next():
            self._schedule()
            self._probing(time.time() - (self.down_since or 0) >= PATIENCE_SECONDS)

    def _wake_next(self) -> bool:
        if self._probers:
            self._probers.popleft().set_result(None)
        elif self._others:
            self._others.set_result(None)
            self._others = None
        else:
            return False
        return True
