"""Runs a command in a container of docker or podman, which is removed however the command ends."""

import os
import re
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from fanfold.errors import DataError, Failure
from fanfold.tasks.base import Context, Options
from fanfold.tasks.process.launcher import Command
from fanfold.tasks.process.undo import undone_by

# The engine's own program obeys these, so they cannot reach the container through its environment.
_READ_BY_ENGINE = re.compile(r"PATH|HOME|TMPDIR|(DOCKER|CONTAINERS?|XDG|LD|DYLD)_\w+")
_IF_NOT_OURS = '[ -z "$(/usr/bin/find "$0" ! -user "$1" -print -quit)" ] || { shift; exec "$@"; }'
_GIVE_BACK = 'chown -hR "$(stat -c %u:%g "$0")" "$0"'  # the folder's owner, by the numbers that the container sees


class Container(Options):
    image: str
    user: str | int | None = None
    entrypoint: list[str] = []  # noqa: RUF012
    pull: Literal["always", "missing", "never"] | None = None
    network: str | None = None
    hosts: list[str] = []  # noqa: RUF012
    volumes: list[str] = []  # noqa: RUF012
    cpus: float | None = None
    memory: str | None = None
    options: list[str] = []  # noqa: RUF012
    scratch: bool = False  # `cwd` is made for this command: any user may write there, and we get the files back


def find_engine() -> str | None:
    return shutil.which("docker") or shutil.which("podman")


def lacks_engine(image: str) -> str:
    return f"needs the image {image}, but neither docker nor podman is installed."


@asynccontextmanager
async def contained(
    command: Command, container: Container, files: Iterable[str], context: Context
) -> AsyncIterator[Command]:
    """The engine's command for `command`. It sees its working folder, and can read `files`, at their usual paths."""
    if not re.fullmatch(r"\w[\w.:/@+-]*", image := container.image, re.ASCII):
        raise DataError(f"{image!r} is not the name of an image.")
    if not (engine := find_engine()):
        raise Failure(f"the command {lacks_engine(image)}", kind="start", retryable=False)
    name, cwd = f"fanfold-{os.urandom(8).hex()}", command.cwd
    outside = [path for path in dict.fromkeys(files) if not path.startswith(cwd + os.sep)]
    by_name = {key: value for key, value in command.env.items() if not _READ_BY_ENGINE.fullmatch(key)}
    argv = [
        *(engine, "run", "--rm", f"--name={name}", "--init", "--entrypoint=", f"--workdir={cwd}", _mount(cwd)),
        *(_mount(path) + ",readonly" for path in outside),
        *(["--interactive"] if command.open_stdin else []),
        # By name where that works, since a value may be secret.
        *(f"--env={key}" if key in by_name else f"--env={key}={value}" for key, value in command.env.items()),
        *_flags(container),
        *(image, *container.entrypoint, *command.argv),
    ]
    async with AsyncExitStack() as afterwards:
        if container.scratch:
            _open_to_all(cwd)
            as_root = [engine, "run", "--rm", "--user=0", "--entrypoint=", _mount(cwd), image]
            give_back = ["/bin/sh", "-c", _IF_NOT_OURS, cwd, str(os.getuid()), *as_root, "sh", "-c", _GIVE_BACK, cwd]
            await afterwards.enter_async_context(undone_by(context, *give_back))
        # A container is a child of the engine, so it does not end with the command that started it.
        await afterwards.enter_async_context(undone_by(context, engine, "rm", "--force", name))
        yield command._replace(argv=argv, env=by_name)


def _flags(container: Container) -> list[str]:
    single = {key: getattr(container, key) for key in ("user", "pull", "network", "cpus", "memory")}
    return [
        *(f"--{key}={value}" for key, value in single.items() if value is not None),
        *(f"--add-host={host}" for host in container.hosts),
        *(f"--volume={volume}" for volume in container.volumes),
        *container.options,
    ]


def _mount(path: str) -> str:
    """The value is a line of CSV. Quoted, a comma in a file's name cannot add a setting."""
    quoted = path.replace('"', '""')
    return f'--mount=type=bind,"source={quoted}","target={quoted}"'


def _open_to_all(folder: str) -> None:
    for inner, _, _ in os.walk(folder):
        os.chmod(inner, 0o777)
