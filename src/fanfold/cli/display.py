"""What a running command shows: progress and logs on standard error, and output on standard output."""

import os
import sys
import time
from contextlib import suppress
from itertools import islice
from typing import Self

import click

from fanfold.api import MASKED, LogLine, Run, RunView, Status, printed, prune, result_lines
from fanfold.api.progress import Progress
from fanfold.api.summary import harmless
from fanfold.cli.events import ProgressEvents, emit
from fanfold.cli.summary import format_log, print_json, summary
from fanfold.errors import BusyError, FanfoldError, JournalError
from fanfold.values import OutputType

EXIT_STATUS = {"success": 0, "warning": 0, "failed": 1, "cancelled": 1, "interrupted": 130}
FAILURES_SHOWN = 5  # as they happen; the summary groups them all
LOGS_PER_TICK = 5000


def exit_status_of(error: FanfoldError) -> int:
    return 3 if isinstance(error, BusyError) else 1 if isinstance(error, JournalError) else 2


class Display:
    """An `api.Watcher`."""

    def __init__(self, *, quiet: bool, as_json: bool, live: bool, log_format: str) -> None:
        self._quiet, self._as_json, self._live, self._events = quiet, as_json, live, log_format == "json"
        self._progress = ProgressEvents() if self._events else Progress()
        self._began, self._began_at = time.monotonic(), time.time()
        self._run: RunView | None = None
        self._action: str | None = None
        self._result_type: OutputType | None = None
        self._prints_items = self._has_masked = False
        self._last_log = self._next_item = self._failures = 0

    def __enter__(self) -> Self:
        # Standard output is for results alone. Whatever else writes there, even C code, reaches standard error.
        self._out = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._progress.hide()
        if self._run and isinstance(error, JournalError | BrokenPipeError):
            self._note(f"The run is interrupted and nothing is lost. To continue: fanfold resume {self._run.id}")
            with suppress(FanfoldError, OSError):
                if self._as_json:
                    print_json(self._run.status(), self._out)
        sys.stdout.flush()
        os.dup2(self._out.fileno(), 1)
        with suppress(BrokenPipeError):
            self._out.close()

    def started(self, run: RunView) -> None:
        self._run, self._last_log = run, run.last_log()
        run.on_masked = self._note_mask
        if job := run.definition().job:
            self._action, self._prints_items = job.action, not (job.options.get("save") or self._as_json)
        if self._events:
            emit("started", run=run.id, workflow=run.status()["workflow"])

    def tick(self, run: RunView) -> None:
        self._print_logs(run, LOGS_PER_TICK)
        self._print_items(run, pages=5)
        if not self._quiet:
            self._progress.show(run.status())

    def warn(self, text: str) -> None:
        self._note(f"warning: {text}")

    def interrupted(self, times: int) -> None:
        first = "Stopping once the effects in flight finish. Interrupt again to end them."
        self._note("Ending them now." if times > 1 else first)

    def close(self, run: Run) -> int:
        """Print the rest, and give the exit status."""
        run.on_masked = self._note_mask
        while self._print_logs(run, LOGS_PER_TICK):
            pass
        self._print_items(run, pages=None)
        self._progress.hide()
        status = run.status(outputs=True, live=False)
        if self._as_json:
            print_json(status, self._out)
        elif status["sample"]:
            self._print_sample(run, status)
        elif status["outputs"]:
            print_json(status["outputs"], self._out)
        self._out.flush()
        if self._has_masked or status["masked"]:
            self._note(MASKED)
        if self._events:
            emit("ended", **{name: value for name, value in status.items() if name != "outputs"})  # type: ignore[arg-type]
        elif status["refused"]:
            click.echo(f"{click.style('error:', fg='red', bold=True)} {harmless(status['error'] or '')}", err=True)
        elif not self._quiet or status["state"] != "success":
            if status["ended"] and status["ended"] < self._began_at:
                click.echo("Nothing was run, since this run has ended. --fresh starts its job anew.", err=True)
            click.echo(summary(status, time.monotonic() - self._began), err=True)
        if status["refused"]:
            prune([run])  # or it would pass for the latest run
        if status["halt"] and not status["halt"]["budget"]:
            return 2 if status["halt"].get("bad_input") else 1
        return 2 if status["bad_input"] else EXIT_STATUS[status["state"]]

    def _note_mask(self, _: str) -> None:
        self._has_masked = True

    def _print_sample(self, run: RunView, status: Status) -> None:
        for sample in () if self._prints_items else status["sample"]:
            self._out.writelines(map(result_lines, run.pages(sample["step"])))

    def _print_logs(self, run: RunView, most: int) -> bool:
        lines = list(islice(run.logs(after=self._last_log), most)) if self._live or not self._quiet else []
        if lines:
            self._last_log = lines[-1].id
        if self._live:
            self._write("".join(f"{line.text}\n" for line in lines if line.level == "stdout").encode())
        hidden = ("debug", "stdout") if self._live or self._action == "run" else ("debug",)
        shown = [] if self._quiet else [line for line in lines if line.level not in hidden]
        if self._events:
            for line in shown:
                emit("log", line.time, run=run.id, level=line.level, step=line.address, item=line.item, text=line.text)
        else:
            self._say("".join(map(self._echo, shown)))
        return len(lines) == most

    def _echo(self, line: LogLine) -> str:
        if line.level == "failure" and line.item is None:
            return ""  # the summary has it
        if line.level in ("failure", "retry"):
            self._failures += 1
            if self._failures > FAILURES_SHOWN:
                return "More failures follow; 'fanfold logs' has them all.\n" * (self._failures == FAILURES_SHOWN + 1)
        return format_log(line)

    def _print_items(self, run: RunView, pages: int | None) -> None:
        if self._live and self._action == "run":  # its output has been printed as it came
            return
        for self._next_item, results in islice(run.follow(self._next_item), pages) if self._prints_items else ():  # noqa: B020
            if results:
                result_type = self._result_type = self._result_type or run.result_type()
                shown = (result for result in results if result != {} or self._action != "call")  # it has no outputs
                self._write(b"".join(printed(result, result_type) for result in shown))

    def _write(self, output: bytes) -> None:
        if output:
            if self._out.isatty():
                self._progress.hide()
            self._out.write(output)
            self._out.flush()

    def _note(self, text: str) -> None:
        emit("notice", text=text) if self._events else self._say(f"{text}\n")

    def _say(self, text: str) -> None:
        if text:
            self._progress.hide()
            sys.stderr.write(harmless(text) if sys.stderr.isatty() else text)
            sys.stderr.flush()
