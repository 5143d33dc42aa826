"""Budgets that hold. A request counts from before it is sent, at the most that it is likely to take."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from fanfold import units
from fanfold.errors import DataError, OverBudget
from fanfold.tasks.base import Context
from fanfold.tasks.llm.prices import Tariff
from fanfold.tasks.llm.usage import Usage

_LONG_ANSWER = 32_768  # tokens: what an answer is taken to need while none has been seen
_FIRST_GUESS = 256


class History:
    """How many tokens a model's replies have had beyond the estimate of their prompts."""

    def __init__(self) -> None:
        self._seen = self._largest = 0
        self._usual = 0.0

    def add(self, excess: int) -> None:
        self._seen += 1
        self._largest = max(self._largest, excess)
        self._usual += (excess - self._usual) / min(self._seen, 16)

    def usual(self, max_tokens: int | None) -> float:
        return self._usual if self._seen else _FIRST_GUESS if max_tokens is None else min(max_tokens, _FIRST_GUESS)

    def most(self, max_tokens: int | None) -> int:
        if max_tokens is not None:
            return max(max_tokens, self._largest)
        return max(_LONG_ANSWER // (1 + self._seen) ** 2, 2 * self._largest)

    def most_unproven(self, max_tokens: int | None) -> int:
        """The same for any server: until it has answered, it may be one that thinks beyond `max_tokens`."""
        return self.most(max_tokens if self._seen or not max_tokens else None)


class Limit(NamedTuple):
    amount: float
    unit: str  # the name of a counter of the run's usage
    tariff: Tariff | None

    def of(self, usage: Usage) -> float:
        return self.tariff(usage, None) if self.unit == "cost" and self.tariff else usage.tokens

    def check(self, prompt_tokens: int, context: Context, batched: float = 0) -> None:
        """Interrupts the run unless what is left pays for the prompt."""
        spent, needed = context.usage.get(self.unit, 0) + batched, self.of(Usage(prompt_tokens))
        if spent >= self.amount or spent + needed > self.amount:
            short = f", and the next prompt needs about {needed:,.6g}" * (spent < self.amount)
            raise OverBudget(f"{spent:,.6g} of a budget of {self.amount:,.6g} ({self.unit}) is spent{short}", self.unit)


def find_limit(own: Any, tariff: Tariff | None, model: str, context: Context) -> Limit | None:
    """The command's budget, or else the step's."""
    written = None if own is None else units.budget(own)
    if not (budget := context.budget or written):
        return None
    unit = budget.unit or (written and written.unit) or "tokens"
    if unit == "cost" and not tariff:
        raise DataError(
            f"a budget in money needs a `price` in the step, since that of {model!r} is not known. Write it like "
            "{input: 0.15, output: 0.6}, per million tokens, or give the budget in tokens.",
            kind="request",
        )
    return Limit(budget.amount, unit, tariff)


class Reservations:
    """What unanswered requests may yet spend. One that does not fit beside them waits, and then goes alone."""

    def __init__(self) -> None:
        self.batched = {"tokens": 0.0, "cost": 0.0}  # by requests in a provider's batches, which nothing waits for
        self._held = {"tokens": 0.0, "cost": 0.0}
        self._in_flight = 0
        self._turn = asyncio.Lock()
        self._released = asyncio.Event()

    def fits(self, limit: Limit, amount: float, context: Context) -> bool:
        taken = context.usage.get(limit.unit, 0) + self._held[limit.unit] + self.batched[limit.unit]
        return taken + amount < limit.amount

    async def reserve(self, limit: Limit, most: Callable[[], Usage], context: Context) -> float:
        """`most` is asked again after each reply, since that makes it a better guess."""
        if self._turn.locked() or not self.fits(limit, amount := limit.of(most()), context):
            context.clock(running=False)
            async with self._turn:
                while not self.fits(limit, amount := limit.of(most()), context) and self._in_flight:
                    self._released.clear()
                    await self._released.wait()
                context.clock(running=True)
                limit.check(most().input_tokens, context, self.batched[limit.unit])
        self._held[limit.unit] += amount
        self._in_flight += 1
        return amount

    def release(self, limit: Limit, amount: float) -> None:
        self._held[limit.unit] -= amount
        self._in_flight -= 1
        self._released.set()


async def reservations(context: Context) -> Reservations:
    return await context.shared(__name__, lambda: nullcontext(Reservations()))
