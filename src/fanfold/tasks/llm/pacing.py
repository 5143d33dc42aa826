"""Keeps requests under a provider's limits: the step's rate of tokens, and what the headers of replies say."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from fanfold import units
from fanfold.tasks.base import Context

SHARE = 0.98  # of a limit that is used: the server counts on its own clock, and in its own order
LONGEST_WAIT = 60.0  # for a quota to be renewed; after that a request goes out, and the server says how it stands
_CATCH_UP_SECONDS = 0.05  # timers are late, and that is not held against the next request
_CHECK_SECONDS = 0.25  # how soon a waiting request notices that the run is stopping


class TokenRate:
    """Spaces requests by their expected tokens, and makes up for the difference once that is known."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second * SHARE
        self._free_at = 0.0

    def delay(self, now: float) -> float:
        return self._free_at - now

    def take(self, tokens: float, now: float) -> None:
        self._free_at = max(self._free_at, now - _CATCH_UP_SECONDS) + tokens / self._per_second


class Quota:
    """What the server last said is left of its tokens or requests, less what has been sent since that request."""

    def __init__(self, *names: str) -> None:
        # Mistral and Cerebras put the period in the name.
        spellings = [name + period for name in names for period in ("", "-minute")]
        self._headers = [
            [f"x-ratelimit-{part}-{name}" for part in ("remaining", "limit", "reset")] for name in spellings
        ]
        self.taken = 0.0  # since the run began
        self._allowed = self._limit = float("inf")  # how far `taken` may go
        self._read_at = 0.0  # `taken` with the request whose reply said so
        self._renewed_at = 0.0

    def delay(self, amount: float, now: float) -> float:
        if self.taken + amount <= self._allowed:
            return 0
        if now >= self._renewed_at:
            self._allowed = self.taken + max(self._limit * SHARE, amount)
            self._read_at, self._renewed_at = self.taken + amount, now + LONGEST_WAIT
            return 0
        return self._renewed_at - now

    def read(self, headers: Mapping[str, str], taken: float, now: float) -> None:
        if taken < self._read_at:  # a later request has been answered already
            return
        for remaining_name, limit_name, reset_name in self._headers:
            if remaining_name in headers:
                with suppress(KeyError, ValueError):
                    remaining, limit = int(headers[remaining_name]), int(headers[limit_name])
                    reset = _duration(headers.get(reset_name, LONGEST_WAIT))
                    if 0 <= remaining <= limit > 0:  # Azure may say -1
                        self._allowed, self._read_at = taken + remaining - int(limit * (1 - SHARE)), taken
                        self._limit = limit * LONGEST_WAIT / max(reset, LONGEST_WAIT)
                        self._renewed_at = now + min(reset, LONGEST_WAIT)
                return


_duration = lru_cache(maxsize=1024)(units.duration)


class Pacer:
    """One for each model of a server, as the providers' limits are."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._tokens, self._requests = Quota("tokens"), Quota("requests", "req")
        self._rates: dict[str, TokenRate] = {}
        self._turn = asyncio.Lock()
        self._news = asyncio.Event()

    async def wait(self, rate: str | None, expected: float, most: float, context: Context) -> tuple[float, float]:
        """Gives what `answered` needs. A provider holds `max_tokens` against its quota, so `most` counts there."""
        if rate and rate not in self._rates:
            self._rates[rate] = TokenRate(units.token_rate(rate))
        if self._turn.locked() or self._delay(rate, most) > 0:
            context.clock(running=False)
            async with self._turn:
                context.clock(running=True)
                while (delay := self._delay(rate, most)) > 0:
                    context.clock(running=False)
                    self._news.clear()
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(max(delay, 0.001), _CHECK_SECONDS)):
                            await self._news.wait()
                    context.clock(running=True)
        if rate:
            self._rates[rate].take(expected, self._clock())
        self._tokens.taken += most
        self._requests.taken += 1
        return self._tokens.taken, self._requests.taken

    def answered(self, headers: Mapping[str, str], taken: tuple[float, float]) -> None:
        now = self._clock()
        self._tokens.read(headers, taken[0], now)
        self._requests.read(headers, taken[1], now)
        self._news.set()

    def correct(self, rate: str | None, more_tokens: float) -> None:
        if rate:
            self._rates[rate].take(more_tokens, self._clock())

    def _delay(self, rate: str | None, tokens: float) -> float:
        now = self._clock()
        own = self._rates[rate].delay(now) if rate else 0
        return max(own, self._tokens.delay(tokens, now), self._requests.delay(1, now))
