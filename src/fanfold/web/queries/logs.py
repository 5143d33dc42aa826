"""A page of a run's log, searched from its end."""

import time
from typing import NamedTuple

from fanfold.journal import LogLine
from fanfold.journal.insight import InsightReader
from fanfold.web.queries import scans

PAGE_LINES = 200
_WINDOW = 50_000  # lines looked at between two glances at the clock
_ERRORS = ("error", "failure")
# What each choice shows.
LEVELS = {
    "errors": _ERRORS,
    "warnings and errors": (*_ERRORS, "warn", "warning", "retry"),
    "retries": ("retry",),
    "info": ("info",),
    "debug": ("debug", "trace"),
    "stdout": ("stdout",),
    "stderr": ("stderr",),
}


class LogPage(NamedTuple):
    lines: list[LogLine]  # the newest first
    before: int | None  # for the earlier lines, if there may be any
    is_partial: bool  # the time ran out before the page was full


def search(reader: InsightReader, text: str, level: str, before: int | None) -> LogPage:
    stop = min(before or 1 << 62, reader.last_log() + 1)
    lines: list[LogLine] = []
    deadline = time.monotonic() + scans.SEARCH_SECONDS
    while stop > 1:
        span = range(max(1, stop - _WINDOW), stop)
        lines += reader.matching_logs(span, text, LEVELS.get(level, ()), PAGE_LINES + 1 - len(lines))
        if len(lines) > PAGE_LINES:
            return LogPage(lines[:PAGE_LINES], lines[PAGE_LINES].id + 1, False)
        stop = span.start
        if time.monotonic() > deadline:
            break
    return LogPage(lines, stop if stop > 1 else None, stop > 1)
