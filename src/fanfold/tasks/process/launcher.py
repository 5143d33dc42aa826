"""Starts a run's programs, each in a process group of its own, under the run's watchdog."""

import asyncio
import errno
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from fanfold.errors import Failure
from fanfold.tasks.base import Context
from fanfold.tasks.limits import allow_many_files
from fanfold.tasks.process.child import Child, Sink
from fanfold.tasks.process.watchdog import MARKER, Watchdog

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_ENTER_FOLDER = ("/bin/sh", "-c", 'cd -P "$0" && exec "$@"')  # posix_spawn cannot change the folder


class Launcher:
    def __init__(self, run_folder: Path) -> None:
        allow_many_files()
        _keep_descriptors_to_ourselves()
        self._watchdog = Watchdog(run_folder)
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._environment: dict[bytes, bytes] = dict(os.environb)
        self._programs: dict[tuple[str, str | None, str], str] = {}
        self._slots: dict[Child, int] = {}
        self._free_slots: list[int] = []
        # A handler is reset by starting a program. Only a signal that is ignored would be inherited.
        self._ignored = [each for each in signal.valid_signals() if signal.getsignal(each) in (signal.SIG_IGN, None)]
        self._ignored += [signal.SIGPIPE]

    @staticmethod
    async def of(context: Context) -> "Launcher":
        return await context.shared(Launcher, lambda: Launcher(context.run_folder))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(child.stop() for child in self._slots))
        self._watchdog.dismiss()
        os.close(self._nothing)

    async def start(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], stdin: int | None, stdout: Sink, stderr: Sink
    ) -> Child:
        """`env` adds to the owner's environment. If the system is out of room, this waits for other children."""
        while True:
            try:
                return self._start(argv, cwd, env, self._nothing if stdin is None else stdin, stdout, stderr)
            except OSError as error:
                if error.errno not in _EXHAUSTED or not self._slots:
                    raise _cannot_start(argv[0], error.strerror, retryable=error.errno in _EXHAUSTED) from None
            except ValueError as error:  # a null byte, or `=` in a variable's name
                raise _cannot_start(argv[0], str(error)) from None
            await asyncio.sleep(0.02)

    def _start(
        self, argv: Sequence[str], cwd: str, env: Mapping[str, str], stdin: int, stdout: Sink, stderr: Sink
    ) -> Child:
        program = self._locate(argv[0], env.get("PATH"), cwd)
        if cwd != os.getcwd():
            if not os.path.isdir(cwd):
                raise _cannot_start(argv[0], f"there is no folder {cwd}")
            dropped_by_sh = [f"{name}={value}" for name, value in env.items() if not name.isidentifier()]
            argv = [*_ENTER_FOLDER, cwd, *(["/usr/bin/env", *dropped_by_sh] if dropped_by_sh else []), *argv]
            program = argv[0]
        slot = self._free_slots.pop() if self._free_slots else len(self._slots)
        reading: list[int] = []
        writing: list[int] = []
        try:
            for _ in range(2):
                read_end, write_end = os.pipe()
                reading.append(read_end)
                writing.append(write_end)
            environment = self._environment.copy()
            for name, value in (*env.items(), (MARKER, self._watchdog.expect(slot))):
                environment[os.fsencode(name)] = os.fsencode(value)
            pid = os.posix_spawn(
                program,
                list(argv),
                environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in enumerate((stdin, *writing))],
                setpgroup=0,
                setsigmask=(),
                setsigdef=self._ignored,
            )
        except BaseException:
            self._free_slots.append(slot)
            for end in reading:
                os.close(end)
            raise
        finally:
            for end in writing:
                os.close(end)
        child = Child(pid, {reading[0]: stdout, reading[1]: stderr}, self._forget)
        self._slots[child] = slot
        self._watchdog.watch(slot, pid)
        return child

    def _forget(self, child: Child) -> None:
        slot = self._slots.pop(child)
        self._free_slots.append(slot)
        self._watchdog.watch(slot, 0)

    def _locate(self, name: str, path: str | None, cwd: str) -> str:
        if "/" in name:
            program = os.path.join(cwd, name)
            if not os.access(program, os.X_OK):
                raise _cannot_start(name, "it is not executable" if os.path.exists(program) else "no such file")
            return program
        if (found := self._programs.get((name, path, cwd))) is None:
            folders = os.get_exec_path(None if path is None else {"PATH": path})
            found = shutil.which(name, path=os.pathsep.join(os.path.join(cwd, folder) for folder in folders))
            if found is None:
                raise _cannot_start(name, "no such program on the PATH")
            if len(self._programs) > 1000:  # each item may have a folder of its own
                self._programs.clear()
            self._programs[name, path, cwd] = found
        return found


def _cannot_start(name: str, reason: str | None, retryable: bool = False) -> Failure:
    return Failure(f"cannot start {name!r}: {reason}", kind="start", retryable=retryable)


def _keep_descriptors_to_ourselves() -> None:
    """Python's own descriptors are never inherited, but those that the owner was started with would be."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.set_inheritable(descriptor, False)
