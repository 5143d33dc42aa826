"""Starts a run's programs, each in a process group of its own, under the run's watchdog.

The loop only queues a start. Threads carry it out, and the loop hears of the child again through its pipes.
"""

import asyncio
import errno
import os
import resource
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.limits import allow_many_files
from fanfold.tasks.process.child import LOOK_SECONDS, Child, Sink
from fanfold.tasks.process.spawn import new_spawner
from fanfold.tasks.process.watchdog import MARKER, Watchdog
from fanfold.tasks.threads import Threads

STARTERS = 3  # threads. While some wait for programs to load, another prepares the next
MOST_QUEUED = 8  # these count as started, so they are few
SPARE_DESCRIPTORS = 32
_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_ROOM_SECONDS = 0.02  # between looks for room, when the system has none


class Command(NamedTuple):
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]  # added to the owner's
    open_stdin: Callable[[], int] | None = None  # gives a descriptor, which the launcher closes


class _Start(NamedTuple):
    child: Child
    slot: int
    program: str
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    streams: list[int]  # the child's ends


class Launcher:
    def __init__(self, run_folder: Path) -> None:
        allow_many_files()
        _keep_descriptors_to_ourselves()
        self._watchdog = Watchdog(run_folder)
        self._spawner = new_spawner()
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._programs: dict[tuple[str, str | None, str], str] = {}
        self._slots: dict[Child, int] = {}
        self._free_slots: list[int] = []
        self._line = asyncio.Lock()  # of those that wait
        self._last_descriptor = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS
        self._starters = Threads(most=STARTERS)

    @staticmethod
    async def of(context: Context) -> "Launcher":
        return await context.shared(Launcher, lambda: Launcher(context.run_folder))

    async def __aenter__(self) -> Self:
        self._look_at_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(child.stop() for child in self._slots))
        self._next_look.cancel()
        self._starters.close()
        self._watchdog.dismiss()
        os.close(self._nothing)

    async def start(self, command: Command, context: Context | None, stdout: Sink, stderr: Sink) -> Child:
        """Waiting for a turn, or for room in the system, does not count towards the context's time-out."""
        if not self._line.locked() and (child := self._try(command, stdout, stderr)):
            return child
        clock = context.clock if context else lambda running: None
        clock(running=False)
        async with self._line:
            while True:
                clock(running=True)
                if child := self._try(command, stdout, stderr):
                    return child
                clock(running=False)
                await asyncio.sleep(0.001 if self._starters.waiting else _ROOM_SECONDS)

    def _try(self, command: Command, stdout: Sink, stderr: Sink) -> Child | None:
        if self._starters.waiting >= MOST_QUEUED:
            return None
        try:
            return self._queue(command, stdout, stderr)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) in _EXHAUSTED and self._slots:
                return None
            raise _failure(command.argv[0], error) from None

    def _queue(self, command: Command, stdout: Sink, stderr: Sink) -> Child:
        argv, cwd, env = command.argv, command.cwd, {**command.env, "PWD": command.cwd}
        program = self._locate(argv[0], env.get("PATH"), cwd)
        slot = self._free_slots[-1] if self._free_slots else len(self._slots)
        env[MARKER] = self._watchdog.expect(slot)
        opened: list[int] = []
        try:
            opened += os.pipe()
            opened += os.pipe()
            if opened[-1] > self._last_descriptor and self._slots:  # the lowest that is free is always given
                raise OSError(errno.EMFILE, "the rest are for the journal")
            stdin = command.open_stdin() if command.open_stdin else self._nothing
        except BaseException:
            for end in opened:
                os.close(end)
            raise
        child = Child({opened[0]: stdout, opened[2]: stderr}, self._forget)
        self._slots[child] = slot
        del self._free_slots[-1:]
        self._starters.post(self._serve, _Start(child, slot, program, argv, cwd, env, [stdin, *opened[1::2]]))
        return child

    def _serve(self, start: _Start) -> None:
        try:
            self._spawn(start)
        except Exception as error:
            start.child.never_starts(_failure(start.argv[0], error))
        for end in start.streams:  # last, since it is what tells the loop of a child that has ended already
            if end != self._nothing:
                os.close(end)

    def _spawn(self, start: _Start) -> None:
        alone = 0  # refusals in a row with no child whose end would make room. One may have ended just then
        while not start.child.unwanted:
            try:
                pid = self._spawner.spawn(start.program, start.argv, start.cwd, start.env, start.streams)
            except OSError as error:
                if error.errno == errno.ENOEXEC:  # a script without a #! line, which a shell would run too
                    return self._spawn(start._replace(program="/bin/sh", argv=["sh", start.program, *start.argv[1:]]))
                if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                    raise ValueError(_what_is_wrong(start.program, start.cwd)) from None
                alone = 0 if any(child.pid for child in list(self._slots)) else alone + 1
                if error.errno not in _EXHAUSTED or alone > 5:
                    raise
                time.sleep(_ROOM_SECONDS)
            else:
                with suppress(OSError):  # it is still known by its marker
                    self._watchdog.watch(start.slot, pid)
                return start.child.started(pid)
        return start.child.never_starts(_cannot_start(start.argv[0], "it was stopped"))

    def _look_at_all(self) -> None:
        self._next_look = asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look_at_all)
        for child in list(self._slots):
            child.look()

    def _forget(self, child: Child) -> None:
        slot = self._slots.pop(child)
        self._free_slots.append(slot)
        self._watchdog.watch(slot, 0)

    def _locate(self, name: str, path: str | None, cwd: str) -> str:
        if "/" in name:
            return name
        if (found := self._programs.get((name, path, cwd))) is None:
            folders = os.get_exec_path(None if path is None else {"PATH": path})
            found = shutil.which(name, path=os.pathsep.join(os.path.join(cwd, folder) for folder in folders))
            if found is None:
                raise _cannot_start(name, "no such program on the PATH")
            if len(self._programs) > 1000:  # each item may have a folder of its own
                self._programs.clear()
            self._programs[name, path, cwd] = found
        return found


def _what_is_wrong(program: str, cwd: str) -> str:
    """The system gives the same few errors for all of these."""
    if not os.path.isdir(cwd):
        return f"there is no folder {cwd}"
    if not os.access(cwd, os.X_OK):
        return f"the folder {cwd} may not be entered"
    if not os.path.exists(path := os.path.join(cwd, program)):
        return "no such file"
    if not (os.path.isfile(path) and os.access(path, os.X_OK)):
        return "it is not executable"
    return "its #! line names no program that can be run, or has a Windows line end"


def _failure(name: str, error: Exception) -> Failure:
    if isinstance(error, OSError):
        reason = error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
        return _cannot_start(name, reason, retryable=error.errno in _EXHAUSTED)
    return _cannot_start(name, str(error))


def _cannot_start(name: str, reason: str | None, retryable: bool = False) -> Failure:
    return Failure(f"cannot start {name!r}: {reason}", kind="start", retryable=retryable)


def _keep_descriptors_to_ourselves() -> None:
    """Python's own descriptors are never inherited, but those that the owner was started with would be."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
