"""What a running command shows: progress and logs on standard error, and output on standard output."""

import sys
import time
from itertools import islice
from typing import Any, Self

import click

from fanfold.api import LogLine, Run
from fanfold.cli.progress import Progress
from fanfold.cli.summary import format_log, harmless, print_json, summary
from fanfold.errors import JournalError
from fanfold.values import to_json, to_text

EXIT_STATUS = {"success": 0, "warning": 0, "failed": 1, "cancelled": 1, "interrupted": 130}
FAILURES_SHOWN = 5  # as they happen; the summary groups them all
LOGS_PER_TICK = 5000


class Display:
    """An `api.Watcher`."""

    def __init__(self, *, quiet: bool, as_json: bool) -> None:
        self._quiet, self._as_json = quiet, as_json
        self._progress = Progress()
        self._began = time.monotonic()
        self._run: Run | None = None
        self._action: str | None = None
        self._prints_items = False
        self._last_log = self._next_item = self._failures = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._progress.hide()
        if self._run and isinstance(error, JournalError | BrokenPipeError):
            click.echo(
                f"The run is interrupted and nothing is lost. To continue: fanfold resume {self._run.id}", err=True
            )

    def started(self, run: Run) -> None:
        self._run, self._last_log = run, run.last_log()
        self._action, saves = run.lone_step()
        self._prints_items = bool(self._action) and not saves and not self._as_json

    def tick(self, run: Run) -> None:
        self._print_logs(run, LOGS_PER_TICK)
        self._print_items(run, pages=5)
        if not self._quiet:
            self._progress.show(run.status())

    def interrupted(self, times: int) -> None:
        self._say(
            "Ending them now.\n"
            if times > 1
            else "Stopping once the effects in flight finish. Interrupt again to end them.\n"
        )

    def close(self, run: Run) -> int:
        """Print the rest, and give the exit status."""
        while self._print_logs(run, LOGS_PER_TICK):
            pass
        self._print_items(run, pages=None)
        self._progress.hide()
        status = run.status(outputs=True, live=False)
        if self._as_json:
            print_json(status)
        elif status["outputs"]:
            print_json(status["outputs"])
        sys.stdout.flush()
        if status["bad_input"] and not status["fanouts"]:
            click.echo(f"{click.style('error:', fg='red', bold=True)} {harmless(status['error'])}", err=True)
        elif not self._quiet or status["state"] != "success":
            click.echo(summary(status, time.monotonic() - self._began), err=True)
        return 2 if status["bad_input"] else EXIT_STATUS[status["state"]]

    def _print_logs(self, run: Run, most: int) -> bool:
        lines = [] if self._quiet else list(islice(run.logs(after=self._last_log), most))
        if lines:
            self._last_log = lines[-1].id
            self._say("".join(map(self._echo, lines)))
        return len(lines) == most

    def _echo(self, line: LogLine) -> str:
        if line.level == "debug" or (line.level == "stdout" and self._action == "run"):
            return ""
        if line.level == "failure" and line.item is None:
            return ""  # the summary has it
        if line.level in ("failure", "retry"):
            self._failures += 1
            if self._failures > FAILURES_SHOWN:
                return "More failures follow; 'fanfold logs' has them all.\n" * (self._failures == FAILURES_SHOWN + 1)
        return format_log(line)

    def _print_items(self, run: Run, pages: int | None) -> None:
        for self._next_item, results in islice(run.follow(self._next_item), pages) if self._prints_items else ():  # noqa: B020
            if results:
                if sys.stdout.isatty():
                    self._progress.hide()
                sys.stdout.buffer.write(b"".join(map(self._printed, results)))
                sys.stdout.buffer.flush()

    def _printed(self, result: Any) -> bytes:
        if isinstance(result, dict):
            if self._action == "run" and "stdout" in result:
                return to_text(result["stdout"]).encode()
            if self._action == "http" and "text" in result:
                result = result["text"]
            elif self._action == "call" and not result:
                return b""
            else:
                return to_json(result) + b"\n"
        return b"" if result is None else to_text(result).removesuffix("\n").encode() + b"\n"

    def _say(self, text: str) -> None:
        if text:
            self._progress.hide()
            sys.stderr.write(harmless(text) if sys.stderr.isatty() else text)
            sys.stderr.flush()
