"""A run that goes on beside the program that has started it."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context

from fanfold.api.owner import WATCH_SECONDS, Owner
from fanfold.api.reporting import Check, Reporter, conclude
from fanfold.errors import UsageError
from fanfold.executors.caller_loop import CallerLoop

GRACE_SECONDS = 5  # for the calls in flight, once the task that awaits their run is cancelled


class Live:
    def __init__(
        self, launch: Callable[[], Owner], reporter: Reporter | None, caller: CallerLoop | None, check: Check
    ) -> None:
        """Launching reads the source and syncs the disk. So it is left to a thread if the caller has an event loop."""
        self.owner, self.ended = Future[Owner](), Future[None]()
        for future in (self.owner, self.ended):
            future.set_running_or_notify_cancel()
        self._caller, self._check = caller, check
        if caller:
            self._guard = caller.loop.create_task(self._guard_loop(caller))
        else:
            self.owner.set_result(launch())
        threading.Thread(target=copy_context().run, args=[self._watch, launch, reporter], name="fanfold-watch").start()

    def interrupt(self) -> None:
        """The first call lets the calls in flight finish; the second ends them."""
        self.owner.add_done_callback(lambda owner: None if owner.exception() else owner.result().interrupt())

    def will_block(self, *, to_cancel: bool = False) -> None:
        """The calling thread is about to wait for the run."""
        caller = self._caller
        if caller and not self.ended.done() and asyncio._get_running_loop() is caller.loop and caller.decide(use=False):
            if not to_cancel:
                raise UsageError(
                    "the run uses this event loop, which must not be blocked. Use `await run` or `async for`."
                )
            caller.is_blocked = True

    def wait(self, seconds: float | None = None) -> bool:
        """Whether it has ended. Ctrl-C interrupts it, as it does a blocking call."""
        self.will_block()
        try:
            return bool(wait([self.ended], seconds).done)
        except KeyboardInterrupt:
            self.interrupt()
            self.wait()
            raise

    async def wait_async(self, seconds: float | None = None) -> bool:
        try:
            return await self._ends_within(seconds)
        except asyncio.CancelledError:
            self.interrupt()
            try:
                await self._ends_within(GRACE_SECONDS)
            finally:
                self.interrupt()
            await self._ends_within(None)
            raise

    async def _ends_within(self, seconds: float | None) -> bool:
        if seconds is not None and seconds < WATCH_SECONDS:  # a poll must leave no callback behind
            await asyncio.sleep(0 if self.ended.done() else seconds)
        elif not self.ended.done():
            ended = asyncio.wrap_future(self.ended)
            ended.add_done_callback(lambda _: ended.cancelled() or ended.exception())  # `Run` raises it
            await asyncio.wait([ended], timeout=seconds)
        return self.ended.done()

    async def _guard_loop(self, caller: CallerLoop) -> None:
        """It is cancelled when the loop shuts down, and keeps that open for the calls in flight."""
        if caller.decide(use=True):
            await self.wait_async()

    def _watch(self, launch: Callable[[], Owner], reporter: Reporter | None) -> None:
        try:
            if not self.owner.done():
                self.owner.set_result(launch())
            owner, is_exiting = self.owner.result(), False
            if reporter:
                reporter.started(owner.run)
            owner.start(shared=True)
            while not wait([owner.ended], WATCH_SECONDS).done:
                # Python is shutting its thread pools down, which would fail the items.
                if not is_exiting and (is_exiting := not threading.main_thread().is_alive()):
                    owner.interrupt()
                if reporter:
                    reporter.tick(owner.run)
            conclude(owner, owner.run, reporter, self._check)
        except BaseException as error:
            if not self.owner.done():
                self.owner.set_exception(error)
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)
