"""glibc's `posix_spawn`, which waits until the program is loaded: about half of a small command's time.

`os.posix_spawn` holds the interpreter lock meanwhile, and `subprocess` costs a tenth of such a command on top.
"""

import ctypes
import os
import signal
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

_NEW_GROUP, _DEFAULT_SIGNALS, _SIGNAL_MASK = 2, 4, 8
_Opaque = ctypes.c_int64 * 64  # room for any of the library's own structures
_waiting, _libc = ctypes.CDLL(None), ctypes.PyDLL(None)  # calls through the first give up the interpreter lock


class GlibcSpawner:
    """A `Spawner` that also resets every signal that the owner ignores."""

    def __init__(self) -> None:
        self._environment = dict(os.environ)
        self._variables = lru_cache(maxsize=64)(self._variables_without)
        self._attributes, signals = _Opaque(), _Opaque()
        _libc.posix_spawnattr_init(self._attributes)
        _libc.posix_spawnattr_setflags(self._attributes, _NEW_GROUP | _DEFAULT_SIGNALS | _SIGNAL_MASK)
        _libc.sigemptyset(signals)
        # Until it has its own group, a child gets the terminal's Ctrl-Z too. Stopped then, it would never be loaded.
        _libc.sigaddset(signals, signal.SIGTSTP)
        _libc.posix_spawnattr_setsigmask(self._attributes, signals)
        _libc.sigfillset(signals)
        _libc.posix_spawnattr_setsigdefault(self._attributes, signals)

    def spawn(self, program: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], streams: Sequence[int]) -> int:
        if "=" in "".join(env):
            raise ValueError("the name of a variable holds '='")
        arguments = (ctypes.c_char_p * (len(argv) + 1))(*_encoded(argv))
        inherited = self._variables(tuple(env))
        variables = type(inherited).from_buffer_copy(inherited)
        variables[: len(env)] = _encoded([f"{name}={value}" for name, value in env.items()])
        pid, path, actions = ctypes.c_int(), os.fsencode(program), _actions(cwd, *streams)
        _check(_waiting.posix_spawn(ctypes.byref(pid), path, actions, self._attributes, arguments, variables))
        return pid.value

    def _variables_without(self, names: tuple[str, ...]) -> Any:
        """An array of the other variables, after an empty place for each of these."""
        others = [os.fsencode(f"{name}={value}") for name, value in self._environment.items() if name not in names]
        return (ctypes.c_char_p * (len(names) + len(others) + 1))(*[None] * len(names), *others)


class _Actions(_Opaque):  # type: ignore[misc, valid-type]
    def __del__(self, destroy: Any = _libc.posix_spawn_file_actions_destroy) -> None:
        destroy(self)


@lru_cache(maxsize=1024)  # the same few descriptors are used over and over
def _actions(cwd: str, *streams: int) -> _Actions:
    _libc.posix_spawn_file_actions_init(actions := _Actions())
    for theirs, ours in enumerate(streams):
        _check(_libc.posix_spawn_file_actions_adddup2(actions, ours, theirs))
    _check(_libc.posix_spawn_file_actions_addchdir_np(actions, os.fsencode(cwd)))
    return actions


def _encoded(texts: Sequence[str]) -> list[bytes]:
    if len(encoded := os.fsencode("\0".join(texts)).split(b"\0")) != len(texts):
        raise ValueError("embedded null byte")
    return encoded


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))
