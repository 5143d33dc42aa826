"""Says so when a state store is slow to answer. A request that hangs fails only after a minute or more."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

NOTICE_SECONDS = 5.0

logger = logging.getLogger("fanfold")


class Waiting:
    """One thread watches all requests, and only while there are any: a timer for each would cost more than a put."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._since: dict[object, float] = {}
        self._lock = threading.Lock()
        self._is_watched = False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            self._since[request := object()] = time.monotonic()
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, name="fanfold-waiting", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                del self._since[request]

    def _watch(self) -> None:
        was_late = False
        while True:
            time.sleep(NOTICE_SECONDS / 5)
            with self._lock:
                if not self._since:
                    self._is_watched = False
                    return
                is_late = time.monotonic() - min(self._since.values()) > NOTICE_SECONDS
            if is_late and not was_late:
                logger.warning("Waiting for the state store %s, for %g s so far.", self._place, NOTICE_SECONDS)
            was_late = is_late
