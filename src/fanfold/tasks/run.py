"""The `run` task: a program with its arguments, or a shell script."""

import asyncio
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from fanfold.errors import DataError, Failure
from fanfold.storage import remote_file
from fanfold.tasks.base import Context, Options, TaskType, portable
from fanfold.tasks.descriptions import other_options
from fanfold.tasks.limits import excerpt, too_large
from fanfold.tasks.lines import Lines
from fanfold.tasks.process.child import Child, describe_exit
from fanfold.tasks.process.container import Container, contained, find_engine, lacks_engine
from fanfold.tasks.process.declared_files import listed, matching, required
from fanfold.tasks.process.launcher import Command, Launcher
from fanfold.values import MAX_VALUE_BYTES, File, to_text

_SHELLS = frozenset(("sh", "ash", "bash", "dash", "ksh", "mksh", "zsh"))
_LONGEST_ARGUMENT = 30_000  # characters, of up to 4 bytes each; Linux allows 128 KiB
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NOTICE_SECONDS = 0.25  # for the owner's main thread to take the same signal
_SCRIPT_FLAG = r"-[a-zA-Z]*c"
# What programs print after their error: stack frames, pointers into the source, hints and sign-offs.
_AFTERTHOUGHT = re.compile(
    r"\s+\S|[\W_]*$|(try|see|run|use) .*(--help|help\b)|for more (info|detail)|(usage|note|hint|detail|line \d+):"
    r"|node\.js v\d|execution halted|calls: |exit status \d|(g?make)(\[\d+\])?: (\*\*\*|leaving)",
    re.IGNORECASE,
)


class RunOptions(Options):
    command: str | list[str]
    env: dict[str, Any] = {}  # noqa: RUF012
    cwd: str | None = None
    stdin: Any = None
    shell: str | list[str] = "/bin/sh"
    files: str | list[str] = []  # noqa: RUF012
    input_files: str | list[str] | None = None
    output_files: str | list[str] = []  # noqa: RUF012
    ok_codes: list[int] | None = None
    allow_failure: bool = False
    container: str | Container | None = None
    stops_at_failure: ClassVar[bool] = False  # other systems' scripts go on


class NativeRunOptions(RunOptions):
    stops_at_failure: ClassVar[bool] = True


class _Capture:
    """Keeps and logs what a command prints, and kills one that prints more than a value can hold."""

    __slots__ = ("_lines", "child", "kept", "size")
    child: Child

    def __init__(self, context: Context) -> None:
        self.kept = (bytearray(), bytearray())
        self._lines = (Lines(context.log, "stdout"), Lines(context.log, "stderr"))
        self.size = 0

    def stdout(self, data: bytes, stream: int = 0) -> None:
        self.size += len(data)
        if self.size > MAX_VALUE_BYTES:
            self.child.kill()
        else:
            self.kept[stream].extend(data)
            self._lines[stream].write(data)

    def stderr(self, data: bytes) -> None:
        self.stdout(data, 1)

    def finish(self) -> None:
        for lines in self._lines:
            lines.finish()

    def texts(self) -> list[str]:
        if self.size > MAX_VALUE_BYTES:
            raise too_large("what the command printed", "Redirect it to a file, and name that in `files`.")
        return [kept.decode(errors="replace") for kept in self.kept]


@portable
async def perform(options: RunOptions, context: Context) -> dict[str, Any]:
    launcher = await Launcher.of(context)
    if remote_file.RemoteFile.ever_made:
        named = remote_file.wanted(options.command)
        await remote_file.fetch([*named.values(), options.stdin, *options.env.values()])
    cwd = os.path.normpath(context.folder / options.cwd) if options.cwd else str(context.folder)
    env = {"FANFOLD_IDEMPOTENCY_KEY": context.idempotency_key, "FANFOLD_ATTEMPT": str(context.attempt)}
    for name, value in options.env.items():
        env[name] = os.fspath(value) if isinstance(value, File) else to_text(value)
    if options.input_files:
        required(options.input_files, cwd, "input_files")
    capture = _Capture(context)
    with ExitStack() as cleanup:
        try:
            argv = _arguments(options, context, cleanup)
        except (OSError, UnicodeError) as error:
            raise Failure(f"cannot prepare the command: {error}", kind="start") from None
        open_stdin = None if options.stdin is None else partial(_open_input, options.stdin, context)
        command = Command(argv, cwd, env, open_stdin)
        if not (container := options.container):
            code = await _wait_for(command, launcher, capture, context)
        else:
            container = Container(image=container) if isinstance(container, str) else container
            async with contained(command, container, _named_files(argv, context), context) as command:
                code = await _wait_for(command, launcher, capture, context)
    if -code in _INTERRUPTS:
        # A child that is just starting gets the owner's Ctrl-C too. If the run stops, this one stays to be run.
        context.clock(running=False)
        await asyncio.sleep(_NOTICE_SECONDS)
        context.clock(running=True)
    stdout, stderr = capture.texts()
    files = _find_files(options, cwd) if options.files or options.output_files else []
    output = {"stdout": stdout, "stderr": stderr, "exit_code": code, "files": files}
    for name, text, kept in (("stdout_bytes", stdout, capture.kept[0]), ("stderr_bytes", stderr, capture.kept[1])):
        if "\ufffd" in text and text.encode() != kept:  # it is not UTF-8, so the text has lost something
            output[name] = bytes(kept)
    succeeded = code in (options.ok_codes or (0,))
    if succeeded and options.output_files:
        required(options.output_files, cwd, "output_files", output)
    if succeeded or options.allow_failure:
        return output
    reason = excerpt(_last_meaningful_line(stderr.rstrip() or stdout.rstrip()))
    message = describe_exit(code) + (f": {reason}" if reason else "")
    if code > 0 and _may_have_stopped_early(options):
        message += " (a script stops at the first command that fails; `set +e` lets it go on)"
    raise Failure(message, kind="exit" if code >= 0 else "signal", status=abs(code), output=output)


def _last_meaningful_line(text: str) -> str:
    lines = text.rsplit("\n", 200)[-200:]
    return next((line for line in reversed(lines) if not _AFTERTHOUGHT.match(line)), lines[-1])


async def _wait_for(command: Command, launcher: Launcher, capture: _Capture, context: Context) -> int:
    child = capture.child = await launcher.start(command, context, capture.stdout, capture.stderr)
    try:
        return await child.wait()
    finally:
        capture.finish()


def _named_files(argv: list[str], context: Context) -> list[str]:
    """The step's file values that the command names, and the file that holds a long script."""
    local = (file.path for file in context.files() if not isinstance(file, remote_file.RemoteFile))
    paths = [*local, *remote_file.wanted(argv), *map(str, context.run_folder.glob("command-*"))]
    return [path for path in paths if any(path in word or shlex.quote(path) in word for word in argv)]


def _may_have_stopped_early(options: RunOptions) -> bool:
    """Whether it is a script of several commands that does not itself say when it ends."""
    script = options.command
    if not (options.stops_at_failure and isinstance(script, str) and _is_shell(listed(options.shell))):
        return False
    return bool(re.search(r"[;\n]\s*\S", script)) and not re.search(r"\bexit\b|\bset +[-+]\w*e", script)


def _arguments(options: RunOptions, context: Context, cleanup: ExitStack) -> list[str]:
    argv = options.command
    if isinstance(argv, str):
        shell = listed(options.shell)
        errexit = ["-e"] if options.stops_at_failure and _is_shell(shell) else []
        if len(shell) > 1 and re.fullmatch(_SCRIPT_FLAG, shell[-1]):
            argv = [*shell[:-1], *errexit, shell[-1], argv]
        elif _is_shell(shell):
            argv = [*shell, *errexit, "-c", argv]
        else:
            argv = [*shell, _as_file(argv, context, cleanup)]
    if not argv:
        raise DataError("the command is empty.")
    for at in range(2, len(argv)):
        if len(argv[at]) > _LONGEST_ARGUMENT and re.fullmatch(_SCRIPT_FLAG, argv[at - 1]) and _is_shell(argv[:at]):
            script = _as_file(argv[at], context, cleanup)
            return [*argv[:at], f". {shlex.quote(script)}", *argv[at + 1 :]]
    return argv


def _as_file(script: str, context: Context, cleanup: ExitStack) -> str:
    descriptor, path = tempfile.mkstemp(dir=context.run_folder, prefix="command-")
    cleanup.callback(Path(path).unlink, missing_ok=True)
    with open(descriptor, "wb") as file:
        file.write(_encoded(script))
    return path


def _open_input(value: Any, context: Context) -> int:
    if isinstance(value, File):
        return os.open(value, os.O_RDONLY)
    with tempfile.TemporaryFile(dir=context.run_folder) as file:  # it has no name, so it cannot outlive a kill
        file.write(value if isinstance(value, bytes) else _encoded(to_text(value)))
        file.seek(0)
        return os.dup(file.fileno())


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _find_files(options: RunOptions, cwd: str) -> list[File]:
    patterns = [*listed(options.output_files), *listed(options.files)]
    paths = dict.fromkeys(path for pattern in patterns for path in matching(pattern, cwd))
    return [File.at(path) for path in paths if os.path.isfile(path)]


def _is_shell(interpreter: list[str]) -> bool:
    return not _SHELLS.isdisjoint(map(os.path.basename, interpreter))


def check(options: Mapping[str, Any], folder: Path) -> None:
    # Data is quoted for a POSIX shell. Another language could read the same characters as code.
    if "shell" in options and "command" not in options and not _is_shell(listed(options["shell"])):
        raise ValueError("a script that holds a template needs a POSIX shell. Pass the data in `env` or `stdin`.")
    if (container := options.get("container")) and not find_engine():
        raise ValueError(f"the command {lacks_engine(getattr(container, 'image', container))}")


def describe(options: RunOptions) -> str:
    command = options.command
    return (command if isinstance(command, str) else shlex.join(command)) + other_options(options, ["command"])


TASK = TaskType(
    describe=describe,
    options=NativeRunOptions,
    perform=perform,
    short="command",
    destinations={"command": "command", "cwd": "text", "files": "text", "input_files": "text", "output_files": "text"},
    check=check,
)
