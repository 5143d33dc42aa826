"""The files that a command's globs stand for."""

import glob
import os

from fanfold.errors import Failure


def listed(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def matching(pattern: str, cwd: str) -> list[str]:
    """A name that exists means itself, even if it holds a `[` or a `*`: it may have come from data."""
    exists = os.path.lexists(os.path.join(cwd, pattern))
    names = [pattern] if exists else sorted(glob.glob(pattern, root_dir=cwd, recursive=True))
    return [os.path.normpath(os.path.join(cwd, name)) for name in names if name]


def required(patterns: str | list[str], cwd: str, option: str, output: object = None) -> list[str]:
    """The matches of all patterns, each of which must have one."""
    paths = []
    for pattern in listed(patterns):
        if not (found := matching(pattern, cwd)):
            raise Failure(f"`{option}` names {pattern!r}, and there is no such file.", kind="file", output=output)
        paths += found
    return paths
