"""The run's side of `tasks.Context`."""

import asyncio
import tempfile
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from hashlib import blake2b
from pathlib import Path
from typing import TypeVar

from fanfold.engine.cursor import Cursor
from fanfold.errors import DataError, Halt, OverBudget
from fanfold.templates import HOST
from fanfold.units import Budget
from fanfold.values import File, Scope, files_in

T = TypeVar("T")


class Withdrawn(Halt):
    """Its turn came only after the run was interrupted, so it does not start."""


class Attempt:
    def __init__(self, cursor: Cursor, path: str, scope: Scope, attempt: int = 1, timeout: float | None = None) -> None:
        self._run = run = cursor.run
        self._address = cursor.address(path)
        self._item = cursor.outermost_index
        self.idempotency_key = blake2b(f"{run.folder.id}/{self._address}".encode(), digest_size=16).hexdigest()
        self.attempt = attempt
        self.timeout = timeout
        self.folder: Path = scope[HOST].folder
        self.run_folder = run.folder.path
        self.isolated = cursor.isolated
        self.workers, self.cluster = run.settings.workers, run.settings.cluster
        self.limit: asyncio.Timeout | None = None
        self._scope = scope
        self.made: list[Path] = []

    def new_folder(self) -> Path:
        self._run.folder.files.mkdir(exist_ok=True)
        self.made.append(folder := Path(tempfile.mkdtemp(dir=self._run.folder.files, prefix="")))
        return folder

    def log(self, text: str, level: str = "info") -> None:
        if threading.get_ident() == self._run.thread:
            self._run.journal.log(level, self._address, self._item, text)
        elif not self._run.loop.is_closed():
            self._run.loop.call_soon_threadsafe(self.log, text, level)

    def clock(self, *, running: bool) -> None:
        if running and self._run.gate.closed:
            raise Withdrawn("the run is stopping")
        if self.limit and self.timeout is not None:
            self.limit.reschedule(self._run.loop.time() + self.timeout if running else None)

    def files(self) -> list[File]:
        return list(files_in(self._scope))

    def hide(self, credential: str) -> None:
        self._run.journal.vault.hide(credential)

    def afford(self, budget: Budget | None, *, priced: bool = True) -> None:
        if own := self._run.settings.budget:
            budget = Budget(own[0], own[1] or (budget.unit if budget else None))
        if budget:
            usage, unit = self._run.usage, budget.unit or "tokens"
            if unit == "cost" and not priced:
                raise DataError(
                    "a budget in money needs a `price` in the step, such as {input: 0.15, output: 0.6} per million "
                    "tokens. Without one, give the budget in tokens.",
                    kind="request",
                )
            if (spent := usage.get(unit, 0)) >= budget.amount:
                raise OverBudget(f"{spent:,.6g} of a budget of {budget.amount:,.6g} ({unit}) is spent")

    def spend(self, *, input_tokens: int = 0, output_tokens: int = 0, cost: float = 0) -> None:
        usage, tokens = self._run.usage, input_tokens + output_tokens
        for name, amount in {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "tokens": tokens,
            "cost": cost,
        }.items():
            usage[name] = usage.get(name, 0) + amount
        self._run.journal.set_fact("usage", usage)

    def shared(self, key: object, create: Callable[[], AbstractAsyncContextManager[T]]) -> Awaitable[T]:
        return self._run.resources.get(key, create)
