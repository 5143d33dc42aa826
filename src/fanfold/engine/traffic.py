"""One attempt's dealings with its service: whether its request may go now, and whether it goes again for free."""

import asyncio
import time
from functools import lru_cache
from typing import Any

from fanfold.engine.outages import Breaker
from fanfold.engine.replay import ReplayState
from fanfold.engine.services import after
from fanfold.engine.throttle import REFUSALS_PER_ATTEMPT, Throttle
from fanfold.errors import Failure, Halt
from fanfold.plan import Step, Task


class Held(Exception):
    """The request has to wait: for a future, and without its slot, or else by `Traffic.wait`."""

    def __init__(self, until: asyncio.Future[None] | None = None) -> None:
        self.until = until


@lru_cache(maxsize=1024)
def _own_service(step: str) -> str:
    return f"the service of {step!r}"


class Traffic:
    __slots__ = (
        "_breaker",
        "_origin",
        "_refusals",
        "_replay",
        "_sent",
        "_step",
        "_task",
        "_throttle",
        "is_paced",
        "quota",
    )
    _origin: str
    _breaker: Breaker | None
    _throttle: Throttle

    def __init__(self, task: Task, step: Step, replay: ReplayState) -> None:
        self._task, self._step, self._replay, self.quota = task, step, replay, replay.quota
        self._refusals, self._sent = 0, 0.0
        self.is_paced = False  # it has just waited for its turn

    def admit(self, request: Any) -> None:
        replay, services = self._replay, self._replay.run.services
        if self._task.origin:
            self._origin = origin = self._task.origin(request) or _own_service(self._step.name)
            self._breaker = breaker = services.breaker(origin)
            self._throttle = services.throttle(origin if replay.per is None else (origin, replay.per))
        else:
            self._breaker, self._throttle = (breaker := None), services.throttle(id(self._step))
        is_paced, self.is_paced = self.is_paced, False
        if self._throttle.holds_back:
            if (seconds := self._throttle.paused_seconds) > 0 and replay.hold_value:
                replay.hold_value(seconds)
                raise Held(after(seconds))
            if seconds > 0 or not is_paced:
                raise Held
        if self.quota and self.quota.paused_seconds() > 0:
            raise Held
        if breaker and breaker.down_since and (until := breaker.admit()):
            raise Held(until)
        self._sent = time.monotonic()

    async def wait(self) -> None:
        was_paused = self._throttle.paused_seconds > 0
        if self.quota:
            was_paused |= self.quota.paused_seconds() > 0
            await self.quota.wait_out_pause()
        await self._throttle.wait()
        self.is_paced = not was_paused  # after a pause it waits for its rate anew, or all would go at once

    def succeeded(self) -> None:
        self._throttle.succeeded()
        if self._breaker:
            self._replay.run.services.answered(self._origin, self._breaker, self._sent)

    def sends_again(self, failure: Failure) -> bool:
        """Only a request that has surely done nothing does. Raises Halt if the service refuses all for too long."""
        sent, self._sent = self._sent, 0
        if not sent or failure.step:  # it is that of a step within this one, which has seen to all this
            return False
        breaker, services = self._breaker, self._replay.run.services
        if breaker and failure.trouble in ("unreachable", "unavailable"):
            services.failed(self._origin, breaker, failure)
            self._refusals += not breaker.down_since
            return failure.trouble == "unreachable" and breaker.has_answered and self._refusals < REFUSALS_PER_ATTEMPT
        if breaker and (failure.status is not None or breaker.down_since):
            services.answered(self._origin, breaker, sent)
        if failure.trouble == "throttled" and self._refusals < REFUSALS_PER_ATTEMPT and self._backs_off(failure, sent):
            self._refusals += 1
            return True
        if not breaker and failure.trouble != "unstorable":
            failure.trouble = None
        return False

    def _backs_off(self, failure: Failure, sent: float) -> bool:
        seconds, replay = self._throttle.refused(failure.retry_after, sent), self._replay
        if seconds is None and self._breaker and replay.per is None:
            raise Halt(f"{self._origin} has refused every request for minutes: {failure}")
        if seconds:
            whose = "all items" if replay.per is None else f"the items of {replay.per!r}"
            replay.log("retry", replay.prefix + self._step.id, f"{whose} pause for {seconds:.3g}s: {failure}")
            if self.quota:
                self.quota.pause(seconds)
        return seconds is not None
