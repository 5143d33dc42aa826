"""How far each fan-out is: a live bar on a terminal, and a plain line now and then elsewhere."""

import sys
import time
from collections import deque
from typing import TYPE_CHECKING

from fanfold.api.status import FanOutStatus, Status
from fanfold.api.summary import counts, elapsed, usage

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

RATE_WINDOW_SECONDS = 20
LINE_SECONDS = 5  # between plain lines at first; a long run prints fewer
BAR_AFTER_SECONDS = 0.3  # a short run ends before a bar is worth drawing


class Progress:
    def __init__(self, *, draws_bars: bool = True) -> None:
        self.has_shown, self._draws_bars = False, draws_bars
        self._began = self._last_line = time.monotonic()
        self._samples: dict[str, deque[tuple[float, int]]] = {}
        self._live: Live | None = None

    def show(self, status: Status) -> None:
        now = time.monotonic()
        fanouts = [fanout for fanout in status["fanouts"] if fanout["pending"] or not fanout["closed"]][-5:]
        speeds = [self._speed(fanout, now) for fanout in fanouts]
        if status["usage"] and speeds:
            speeds[-1] += f", {usage(status['usage'])}"
        if self._draws_bars and sys.stderr.isatty():
            if now - self._began > BAR_AFTER_SECONDS:
                self.has_shown = True
                self._draw(self._bars(status, fanouts, speeds, now))
        elif now - self._last_line > min(max(LINE_SECONDS, (now - self._began) / 10), 60):
            self._last_line, self.has_shown = now, True
            for fanout, speed in zip(fanouts, speeds, strict=True):
                print(
                    f"{fanout['step']}: {_share(fanout)}, {counts(fanout)}, {speed}",
                    file=sys.stderr,
                )

    def measure(self, status: Status) -> list[tuple[int, int, str]]:
        """For another kind of bar: how many items of each fan-out have ended, of how many, and all that in words."""
        spent = f", {usage(status['usage'])}" if status["usage"] else ""
        bars = []
        for fanout in status["fanouts"][-5:]:
            now = self._speed(fanout, time.monotonic()) if status["state"] == "running" else status["state"]
            bars.append((_done(fanout), fanout["total"], f"{_share(fanout)}, {counts(fanout)}, {now}{spent}"))
        return bars

    def hide(self) -> None:
        if self._live:
            self._live.stop()

    def _speed(self, fanout: FanOutStatus, now: float) -> str:
        samples = self._samples.setdefault(fanout["step"], deque([(now, _done(fanout))]))
        if _done(fanout) < samples[-1][1]:  # a retry has made items pending again
            samples.clear()
        if not samples or _done(fanout) > samples[-1][1]:
            samples.append((now, _done(fanout)))
        while len(samples) > 10 and now - samples[0][0] > RATE_WINDOW_SECONDS:
            samples.popleft()
        then, before = samples[0]
        if _done(fanout) == before:
            return "ETA unknown"
        rate = (_done(fanout) - before) / (now - then)
        shown = f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s" if rate >= 1 else f"{rate * 60:.1f}/min"
        return f"{shown}, ETA {elapsed(fanout['pending'] / rate) if fanout['closed'] else 'unknown'}"

    def _bars(self, status: Status, fanouts: list[FanOutStatus], speeds: list[str], now: float) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if not fanouts:
            return Text(f"{status['workflow']}: working, {elapsed(now - self._began)}", "dim")
        table = Table.grid(padding=(0, 1))
        for fanout, speed in zip(fanouts, speeds, strict=True):
            tally = Text(_share(fanout))
            tally.append(f" {fanout['failed']:,} failed" if fanout["failed"] else "", "red")
            tally.append(f" {fanout['skipped']:,} skipped" if fanout["skipped"] else "", "dim")
            bar = ProgressBar(
                fanout["total"] if fanout["closed"] else None, _done(fanout), width=24, complete_style="green"
            )
            table.add_row(Text(fanout["step"], "bold"), bar, tally, Text(speed, "dim"))
        for column in table.columns:
            column.no_wrap = True
        return table

    def _draw(self, bars: "RenderableType") -> None:
        from rich.console import Console
        from rich.live import Live

        if self._live is None:
            # The file is fixed and nothing is redirected: what functions print is routed to their items' logs.
            console = Console(file=sys.stderr)
            self._live = Live(
                console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
            )
        self._live.start()
        self._live.update(bars, refresh=True)


def _share(fanout: FanOutStatus) -> str:
    return f"{_done(fanout):,}/{fanout['total']:,}{'' if fanout['closed'] else ' so far'}"


def _done(fanout: FanOutStatus) -> int:
    return int(fanout["total"] - fanout["pending"])
