"""`--log-format json`: on standard error, one JSON object a line, each with its `time` and its `event`."""

import datetime as dt
import sys
import time
from typing import Any

from fanfold.api import Status
from fanfold.values import to_json

PROGRESS_SECONDS = 5


def event_line(event: str, moment: float | None = None, **fields: Any) -> str:
    when = dt.datetime.fromtimestamp(moment or time.time(), dt.UTC).isoformat(timespec="milliseconds")
    return to_json({"time": when, "event": event, **fields}).decode()


def emit(event: str, moment: float | None = None, **fields: Any) -> None:
    sys.stderr.write(event_line(event, moment, **fields) + "\n")
    sys.stderr.flush()


def log_as_events() -> None:
    """For the warnings of `logging` that no handler takes, such as a state store's."""
    import logging

    class AsEvent(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            emit("log", record.created, level=record.levelname.lower(), text=self.format(record))

    logging.lastResort = AsEvent(logging.WARNING)


class ProgressEvents:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def show(self, status: Status) -> None:
        if time.monotonic() - self._last >= PROGRESS_SECONDS:
            self._last = time.monotonic()
            emit("progress", run=status["run"], fanouts=status["fanouts"], usage=status["usage"])

    def hide(self) -> None:
        """There is no bar."""
