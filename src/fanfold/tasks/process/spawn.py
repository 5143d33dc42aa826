"""Starts a program in a new process group, with the environment that the run began with. For any thread."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from typing import Protocol


class Spawner(Protocol):
    def spawn(self, program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], streams: Sequence[int]) -> int:
        """Gives the process id. `streams` become its descriptors 0, 1 and 2."""


class StandardSpawner:
    def __init__(self) -> None:
        self._environment = dict(os.environ)

    def spawn(self, program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], streams: Sequence[int]) -> int:
        stdin, stdout, stderr = streams
        process = subprocess.Popen(
            argv,
            executable=program,
            cwd=cwd,
            env={**self._environment, **env},
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            process_group=0,
        )
        process.returncode = 0  # the launcher reaps it, and `subprocess` must not try to
        return process.pid


def new_spawner() -> Spawner:
    """The faster way only where it is tested: glibc 2.29 or later, which can start a program in another folder."""
    if _glibc_version() < (2, 29):
        return StandardSpawner()
    from fanfold.tasks.process.spawn_glibc import GlibcSpawner

    return GlibcSpawner()


def _glibc_version() -> tuple[int, ...]:
    try:
        return tuple(map(int, (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ").split(".")[:2]))
    except (ValueError, OSError):  # macOS, musl
        return ()
