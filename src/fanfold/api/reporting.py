"""What a run that was started from Python shows: its progress, and at the end whatever is worth knowing."""

import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import Any

from fanfold.api.owner import Owner
from fanfold.api.progress import BAR_AFTER_SECONDS, Progress
from fanfold.api.status import Status
from fanfold.api.summary import details, elapsed, harmless
from fanfold.api.view import RunView
from fanfold.errors import Halt
from fanfold.tasks.current import CURRENT

Check = Callable[[Owner], None]  # once it has ended

WARNINGS_SHOWN = 5
LOGS_PER_TICK = 2000
NOTEBOOK_SECONDS = 0.25


class Reporter:
    """A `Watcher`. A run that is short and goes well shows nothing."""

    def __init__(self, *, draws_bars: bool = True) -> None:
        self._progress = Progress(draws_bars=draws_bars)
        self._began = self._shown = time.monotonic()
        self._cell = _Cell() if hasattr(_shell(), "kernel") and CURRENT.get() is None else None
        self._last_log = self._warnings = 0

    def started(self, run: RunView) -> None:
        self._last_log = run.last_log()

    def tick(self, run: RunView) -> None:
        if (now := time.monotonic()) - self._began < BAR_AFTER_SECONDS:
            return
        with suppress(OSError):  # a closed pipe is no reason to stop the run
            self._print_warnings(run)
            if not self._cell:
                self._progress.show(run.status())
            elif now - self._shown > NOTEBOOK_SECONDS:
                self._shown = now
                self._cell.show(self._progress.measure(run.status()))

    def interrupted(self, times: int) -> None:
        self.say("Ending them now." if times > 1 else "Stopping once the calls in flight finish. Again ends them.")

    def close(self, run: RunView, status: Status, *, raises: bool) -> None:
        self._progress.hide()
        if self._cell:
            self._cell.show(self._progress.measure(status))
        if raises:
            return
        self._print_warnings(run)
        lines, seconds = details(status), time.monotonic() - self._began
        reused = any(fanout["skipped"] for fanout in status["fanouts"])
        if status["state"] != "success" or reused or len(lines) > len(status["fanouts"]) or self._progress.has_shown:
            title = f"Run {run.id} ({status['workflow']}): {status['state']} after {elapsed(seconds)}"
            self.say("\n".join([title, *lines, *_next_steps(status)]))

    def hide(self) -> None:
        self._progress.hide()

    def say(self, text: str) -> None:
        self._progress.hide()
        with suppress(OSError):
            print(harmless(text), file=sys.stderr, flush=True)

    def _print_warnings(self, run: RunView) -> None:
        for line in islice(run.logs(after=self._last_log), LOGS_PER_TICK if self._warnings < WARNINGS_SHOWN else 0):
            self._last_log = line.id
            if line.level in ("warning", "retry") and self._warnings < WARNINGS_SHOWN:
                self._warnings += 1
                self.say(f"{line.address}: {line.text}".removeprefix(": "))


class _Cell:
    """A notebook's output, which needs no widget. It is made at once, while the cell that it belongs to runs."""

    def __init__(self) -> None:
        self._display = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, bars: list[tuple[int, int, str]]) -> None:
        from markupsafe import escape

        html = (
            f'<div><progress value="{done}" max="{total}"></progress> {escape(text)}</div>'
            for done, total, text in bars
        )
        self._display.update({"text/html": "".join(html), "text/plain": "\n".join(text for *_, text in bars)}, raw=True)


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None


def run_in_foreground(owner: Owner, run: RunView, reporter: Reporter | None, check: Check | None = None) -> None:
    try:
        owner.run_to_end(reporter)
    finally:
        if reporter:
            reporter.hide()
    conclude(owner, run, reporter, check)
    if owner.signals and reporter:
        signal.raise_signal(owner.signals[0])


def conclude(owner: Owner, run: RunView, reporter: Reporter | None, check: Check | None) -> None:
    """Raises if the run could not go on, other than for its budget."""
    if check:
        check(owner)
    halt = (status := owner.ended.result())["halt"]
    why = halt["message"] if halt and not (halt["budget"] or halt.get("as_asked") or owner.signals) else None
    if status["bad_input"] and any(fanout["reading"] for fanout in status["fanouts"]):
        why = status["error"]  # or a loop over its rows would end as if the input had
    if reporter:
        reporter.close(run, status, raises=bool(why))
    if why:
        command = "retry" if not halt or any(fanout["failed"] for fanout in status["fanouts"]) else "resume"
        how = f"fanfold.{command}({run.id!r}, function=...)"
        if any(fanout["needs_input"] for fanout in status["fanouts"]):
            how = "the same call with resume=True"
        error = Halt(f"{why}\nWhat has ended is kept. To go on: {how}")
        error.run = run
        raise error


def _next_steps(status: Status) -> list[str]:
    if status["halt"] and status["halt"]["budget"]:
        return ["Next: fanfold.resume(run, budget=...)"]
    if status["state"] == "interrupted":
        return ["Next: the same call with resume=True"]
    for cause in (cause for fanout in status["fanouts"] for cause in fanout["causes"]):
        return [f"Next: run.debug({cause['index']}) to see why, fanfold.retry(run) to run again what has failed"]
    return []
