"""One running program: its two pipes, its end, and the end of its process group."""

import asyncio
import os
import signal
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 2.0  # between TERM and KILL
LOOK_SECONDS = 0.1
_CHUNK = 1 << 16
_LARGEST_PIPE = 1 << 20

Sink = Callable[[bytes], None]


class Child:
    """`ended` gives the exit code, or minus a signal's number, once the group is killed and the pipes are read.

    Nearly every program ends by closing its pipes, which prompts a look at it. Its launcher looks at it now and
    then too, as a background process may hold the pipes open. So it takes no thread or signal handler to reap one.
    """

    __slots__ = (
        "_code", "_failure", "_gone", "_loop", "_patient", "before_reading", "ended", "pid", "pipes", "running",
        "unwanted",
    )  # fmt: skip

    def __init__(self, pipes: dict[int, Sink], gone: Callable[["Child"], None]) -> None:
        self.pid = 0  # until it has started
        self.unwanted = False  # it was signalled, perhaps before it had started
        self._failure: Exception | None = None
        self.running = True
        self.pipes = pipes
        self.before_reading: Callable[[], None] | None = None  # called when a pipe has something to read
        self._gone = gone
        self._code: int | None = None
        self._patient = False  # whether the rest of the group may still be cleaning up
        self._loop = loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = loop.create_future()
        for pipe in pipes:
            os.set_blocking(pipe, False)
            loop.add_reader(pipe, self._on_readable, pipe)

    def started(self, pid: int) -> None:
        """From any thread. This and `_signal` each write before they read, so one of them sees the other."""
        self.pid = pid
        if self.unwanted:
            self._signal(signal.SIGKILL)

    def never_starts(self, failure: Exception) -> None:
        """From any thread."""
        self._failure, self._code = failure, 127

    async def wait(self) -> int:
        """The exit code, or why it could not start. If cancelled, it ends the group first."""
        try:
            code = await self.ended
        except asyncio.CancelledError:
            if self.running:
                self.ended = self._loop.create_future()
                await self.stop()
            raise
        if self._failure:
            raise self._failure
        return code

    async def stop(self) -> None:
        """Ask the group to end, and kill it after a short grace, or at once if this is cancelled as well."""
        if not self.running:
            return
        self._patient = True
        self._signal(signal.SIGTERM)
        try:
            await asyncio.wait([self.ended], timeout=GRACE_SECONDS)
        finally:
            self.kill()
            await asyncio.wait([self.ended])

    def kill(self) -> None:
        if self.running:
            self._patient = False
            self._signal(signal.SIGKILL)

    def drain(self) -> None:
        """Read what has been written so far."""
        for pipe in list(self.pipes):
            for _ in range(_LARGEST_PIPE // _CHUNK):  # bounded, as a process that left the group may write on
                if not self._read(pipe):
                    break

    def _read(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self.pipes[pipe](data)
        else:
            self._close(pipe)
        return bool(data)

    def _close(self, pipe: int) -> None:
        del self.pipes[pipe]
        self._loop.remove_reader(pipe)
        os.close(pipe)

    def _on_readable(self, pipe: int) -> None:
        if self.before_reading:
            self.before_reading()
        if pipe in self.pipes:
            self._read(pipe)
        if not self.pipes:
            self.look(0.001)  # the pipes close an instant before the exit

    def look(self, again_in: float = LOOK_SECONDS) -> None:
        """See if it has ended."""
        if not self.running:
            return
        if self._code is None:
            self._reap()
        if self._code is None or (self._patient and self.pipes):
            if again_in < LOOK_SECONDS:
                self._loop.call_later(again_in, self.look, again_in * 2)
            return
        self._signal(signal.SIGKILL)
        if self.before_reading:
            self.before_reading()
        self.drain()
        for pipe in list(self.pipes):
            self._close(pipe)
        self.running = False
        self._gone(self)
        if not self.ended.done():
            self.ended.set_result(self._code)

    def _reap(self) -> None:
        if not self.pid:
            return
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
        except ChildProcessError:  # the host program ignores SIGCHLD or reaps for itself, so the status is lost
            self._code = 255
            return
        if pid and not os.WIFSTOPPED(status):
            self._code = os.waitstatus_to_exitcode(status)
        elif pid and os.WSTOPSIG(status) == signal.SIGTSTP:  # the owner's Ctrl-Z, which `fg` undoes only for the owner
            self._signal(signal.SIGCONT)
        elif pid and os.WSTOPSIG(status) in (signal.SIGTTIN, signal.SIGTTOU):  # it would wait for ever to prompt
            self._signal(signal.SIGKILL)
            os.waitpid(self.pid, 0)
            self._code = -os.WSTOPSIG(status)

    def _signal(self, number: int) -> None:
        self.unwanted = True
        if self.pid:  # or it would be the owner's own group
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
                os.killpg(self.pid, number)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    if -code in (signal.SIGTTIN, signal.SIGTTOU):
        return "was ended because it tried to use the terminal"
    return f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
