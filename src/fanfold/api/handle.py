"""A run, as a program holds it."""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from fanfold.api.batches import cancel_outstanding
from fanfold.api.following import ROWS_AT_ONCE, Follower
from fanfold.api.frames import Index
from fanfold.api.launch import resume_run
from fanfold.api.ownership import Ownership, request_cancel
from fanfold.api.pauses import Pause, give_answer, waiting
from fanfold.api.results import Outcome, R, Results, T, failure_of
from fanfold.api.view import RunView
from fanfold.engine import Settings
from fanfold.engine.replay import CALL_MARK
from fanfold.errors import BusyError, Failure, SourceError, UsageError
from fanfold.formats.definition import WithSetup
from fanfold.plan.outline import has_finally
from fanfold.values import Row

if TYPE_CHECKING:
    from fanfold.api.live import Live

POLL_SECONDS = 0.02


class Run(RunView, Results[T, R]):
    """Of items of type T, whose results are of type R. Iterating it gives their rows, as soon as they have ended."""

    ordered = True  # else iterating it gives rows in the order in which they end
    source_index: Index | None = None

    @classmethod
    def of(cls, view: RunView) -> Self:
        return view if isinstance(view, cls) else cls(view.catalogue, view.id, view.function)

    def wait(self) -> Self:
        """Until it has ended or is interrupted."""
        while not self._ends_within(None):
            pass
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        while not (yield from self._ends_within_async(None).__await__()):
            pass
        return self.wait()

    def __iter__(self) -> Iterator[Row]:
        follower, is_over = Follower(self, ordered=self.ordered), self._ends_within(0)
        while (rows := follower.take(is_over=is_over)) or not is_over:
            yield from rows
            is_over = self._ends_within(_pause_after(rows))
        self.wait()

    async def __aiter__(self) -> AsyncIterator[Row]:
        follower, is_over = Follower(self, ordered=self.ordered), await self._ends_within_async(0)
        while (rows := await asyncio.to_thread(follower.take, is_over=is_over)) or not is_over:
            for row in rows:
                yield row
            is_over = await self._ends_within_async(_pause_after(rows))
        self.wait()

    def raise_for_failures(self) -> None:
        """Wait for it, and raise `Failure` unless every item has succeeded or was skipped."""
        status = self.wait().status()
        for fanout in status["fanouts"]:
            left = fanout["pending"] + fanout["cancelled"]
            if failure := failure_of(fanout["total"], fanout["failed"], left, fanout["causes"]):
                lines = self.logs(fanout["causes"][0]["index"]) if fanout["causes"] else ()
                for line in deque((line for line in lines if line.text.startswith("Traceback")), 1):
                    failure.add_note(line.text)
                raise failure
        if status["state"] not in ("success", "warning"):
            raise Failure(f"the run's state is {status['state']}. {status['error'] or ''}".rstrip(), kind="run")

    def debug(self, index: int, function: Callable[[T], Any] | None = None) -> R:
        """Call the function on that item, here and now, and let its exception out. It gives the function's result.

        Recorded steps are replayed. The others have their effects, and nothing is recorded.
        """
        from fanfold.api.debugging import debug
        from fanfold.tasks.python.loading import newest

        its_function, setup = WithSetup.split(self.function)
        if not (chosen := function or newest(its_function) or self._named_function()):
            raise UsageError("this process does not have the run's function. Give it: run.debug(INDEX, FUNCTION)")
        return cast(R, debug(self, WithSetup(chosen, setup), index))

    def _ends_within(self, seconds: float | None) -> bool:
        if is_live := self.folder.is_live():
            time.sleep(POLL_SECONDS if seconds is None else seconds)
        return not is_live

    async def _ends_within_async(self, seconds: float | None) -> bool:
        if is_live := self.folder.is_live():
            await asyncio.sleep(POLL_SECONDS if seconds is None else seconds)
        return not is_live

    def _outcome(self, step: str | None) -> Outcome:
        job = self.wait().definition().job
        is_its_own = job and not job.options.get("result") and not (step and CALL_MARK in step)
        function = (WithSetup.split(self.function)[0] or self._named_function()) if is_its_own else None
        with self.reader() as reader:
            return Outcome(fanout := self._fanout(reader, step), reader.result_type(fanout), function)

    def _named_function(self) -> Callable[..., Any] | None:
        from fanfold.tasks.python.loading import load

        definition = self.definition()
        written = definition.job and definition.job.step.get("python")
        with suppress(ValueError):
            if reference := written.get("function") if isinstance(written, dict) else written:
                return load(reference, Path(definition.folder))
        return None

    def _index(self) -> Index | None:
        if self.source_index or not self.definition().job:
            return self.source_index
        with self.reader() as reader:
            return Index.restored(**stored) if (stored := reader.metadata.inputs.get("index")) else None

    def _repr_html_(self) -> str:
        from fanfold.api.notebook import notebook_html

        return notebook_html(self)

    def pauses(self) -> Iterator[Pause]:
        """The steps that wait for an answer."""
        return waiting(self)

    def answer(
        self,
        pause: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        *,
        all: bool = False,
        reject: bool = False,
    ) -> list[Pause]:
        """Let a paused step go on, or fail. `pause` is its id or step. An interrupted run takes it on resume."""
        return give_answer(self, pause, inputs or {}, all=all, reject=reject)

    def cancel(self) -> None:
        """End the run and all its children, and wait for that. A run that has ended stays as it is."""
        while True:
            try:
                is_interrupted = self.status(live=self.folder.is_live())["state"] == "interrupted"
                if is_interrupted and self._has_cleaning_up():
                    resume_run(self, Settings(action="cancel")).run_to_end()
                return self._mark_cancelled()
            except BusyError:
                request_cancel(self.folder)

    def _has_cleaning_up(self) -> bool:
        """Otherwise it is cancelled without its workflow, its function or its secrets."""
        with self.reader() as reader:
            return has_finally(reader.metadata.outline) or any(CALL_MARK not in step for step, _ in reader.tokens())

    def _mark_cancelled(self) -> None:
        with ExitStack() as holding:
            journal = Ownership(self.folder, holding).journal()
            self.live_elsewhere = False
            problems = cancel_outstanding(journal, give_up=True)
            if not journal.metadata.end:
                journal.metadata.end = {"state": "cancelled", "time": time.time()}
                journal.commit()
        self.catalogue.update(self.id, self.status())
        if problems:
            raise Failure(
                "\n".join(["the run has ended, but not all its batches are cancelled.", *problems]), kind="batch"
            )


class StartedRun(Run[T, R]):
    """One that this process runs. It may still be reading its source, and whatever needs its id waits for that."""

    def __init__(self, live: "Live") -> None:
        self._live = live

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._live.owner.result().run, name)

    def __iter__(self) -> Iterator[Row]:
        weakref.finalize(self, self._live.interrupt)  # nobody is left to take its rows, as after `break`
        self._live.will_block()
        return super().__iter__()

    def __aiter__(self) -> AsyncIterator[Row]:
        weakref.finalize(self, self._live.interrupt)
        return super().__aiter__()

    def wait(self) -> Self:
        self._live.wait()
        self._live.ended.result()
        return self

    def cancel(self) -> None:
        self._live.will_block(to_cancel=True)
        super().cancel()
        self._live.ended.exception()

    def _ends_within(self, seconds: float | None) -> bool:
        return self._unless_refused(self._live.wait(seconds))

    async def _ends_within_async(self, seconds: float | None) -> bool:
        return self._unless_refused(await self._live.wait_async(seconds))

    def _unless_refused(self, is_over: bool) -> bool:
        """Raises if it has ended without ever having been a run."""
        if is_over and isinstance(error := self._live.ended.exception(), UsageError | SourceError):
            raise error
        return is_over


def _pause_after(rows: list[Row]) -> float:
    """A follower that has caught up would otherwise take a few rows at a time, and slow the run that it waits for."""
    return POLL_SECONDS if len(rows) < ROWS_AT_ONCE else 0
