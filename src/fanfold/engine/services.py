"""Trouble that is not the item's: rate limits, outages and refused credentials. A task's failure says which it is."""

import asyncio
from collections.abc import Callable
from functools import partial

from fanfold.engine.outages import Breaker
from fanfold.engine.throttle import Throttle
from fanfold.errors import Failure, Halt
from fanfold.journal import FanOut, Journal

REFUSALS_IN_A_ROW = 20
UNSTORABLE_IN_A_ROW = 3
ORIGINS_KEPT = 10_000  # a crawl may meet any number. Beyond so many, those without trouble are forgotten
ORIGINS_STORED = 200


class Services:
    def __init__(self, journal: Journal, is_busy: Callable[[], bool], halt: Callable[[Halt], None]) -> None:
        self._journal, self._is_busy, self._halt = journal, is_busy, halt
        self._throttles: dict[object, Throttle] = {}
        self._breakers: dict[str, Breaker] = {}
        self._answered = journal.metadata.origins_answered  # so that a resume in the outage does not fail every item
        self._answers = self._answers_at_probe = 0
        self._streak: tuple[object, int, int] = (None, 0, 0)  # what the refusals share, their fan-out, its successes
        self._refusals = 0
        self.refused: Halt | None = None  # no further item may start

    def throttle(self, key: object) -> Throttle:
        if key not in self._throttles:
            if len(self._throttles) % ORIGINS_KEPT == ORIGINS_KEPT - 1:
                self._throttles = {key: each for key, each in self._throttles.items() if each.holds_back}
            self._throttles[key] = Throttle()
        return self._throttles[key]

    def breaker(self, origin: str) -> Breaker:
        if origin not in self._breakers:
            if len(self._breakers) % ORIGINS_KEPT == ORIGINS_KEPT - 1:
                self._breakers = {origin: each for origin, each in self._breakers.items() if each.down_since}
            self._breakers[origin] = Breaker(partial(self._probing, origin), has_answered=origin in self._answered)
        return self._breakers[origin]

    def answered(self, origin: str, breaker: Breaker, sent: float) -> None:
        self._answers += 1
        if breaker.has_answered and not breaker.failures:
            return
        if not breaker.has_answered and len(self._answered) < ORIGINS_STORED:
            self._journal.metadata.origins_answered = self._answered = [*self._answered, origin]
        was_down = breaker.down_since
        breaker.answered(sent)
        if was_down and not breaker.down_since:
            self._announce(f"{origin} answers again.")

    def failed(self, origin: str, breaker: Breaker, failure: Failure) -> None:
        was_down = breaker.down_since
        breaker.failed()
        if breaker.down_since and not was_down:
            self._announce(f"{origin} seems to be down, so requests to it wait. The last one: {failure}")

    def item_failed(self, failure: Failure, fanout: FanOut) -> None:
        """Counts the items in a row that a service has refused for a reason that they all share."""
        if failure.trouble not in ("denied", "rejected", "throttled", "unstorable"):
            self._refusals = self._refusals if failure.causes else 0  # an inner fan-out has counted its own
            return
        reason = str(failure) if failure.trouble == "rejected" else failure.trouble
        last_reason, last_fanout, successes = self._streak
        unbroken = reason == last_reason and fanout.success == (successes if fanout.id == last_fanout else 0)
        self._streak, self._refusals = (reason, fanout.id, fanout.success), self._refusals + 1 if unbroken else 1
        if reason == "unstorable" and self._refusals >= UNSTORABLE_IN_A_ROW:
            self.refused = Halt(f"{self._refusals} items in a row did their work, but {failure}\nMend that and retry.")
        elif self._refusals >= REFUSALS_IN_A_ROW:
            self.refused = Halt(
                f"{REFUSALS_IN_A_ROW} items in a row were refused, the last with: {failure}\n"
                "Mend that and retry. If such failures are expected, set `tolerate`."
            )

    def close(self) -> None:
        for breaker in self._breakers.values():
            breaker.close()
        if self._journal.metadata.outages:
            self._journal.metadata.outages = {}

    def _announce(self, text: str) -> None:
        self._journal.log("warning", "", None, text)
        self._journal.metadata.outages = {
            name: each.down_since for name, each in self._breakers.items() if each.down_since
        }

    def _probing(self, origin: str, overdue: bool) -> None:
        answers, self._answers_at_probe = self._answers_at_probe, self._answers
        if overdue and answers == self._answers and not self._is_busy():
            self._halt(
                Halt(f"{origin} has been down for minutes, and nothing else can run. The other items are pending.")
            )


def after(seconds: float) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    loop.call_later(seconds, (future := loop.create_future()).set_result, None)
    return future
