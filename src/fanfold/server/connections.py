"""Connections that ask for nothing are closed, so that they cannot keep other clients out."""

import asyncio
import time

from uvicorn.protocols.http.h11_impl import H11Protocol

LIMIT = 1000  # a request gets 503 while this many are busy
FIRST_REQUEST_SECONDS = 10
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection


class Connection(H11Protocol):
    """uvicorn has no time-out before the first request, nor once a byte of a later one has come."""

    _idle_since = 0.0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) + 1 >= LIMIT:
            idle = (each for each in self.connections if isinstance(each, Connection) and each._is_idle())
            if longest := min(idle, key=lambda each: each._idle_since, default=None):
                longest._close_if_idle()
        super().connection_made(transport)
        self._await_request(FIRST_REQUEST_SECONDS)

    def on_response_complete(self) -> None:
        self._await_request(KEEP_ALIVE_SECONDS)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _await_request(self, seconds: float) -> None:
        self._stop_timer()
        self._idle_since = time.monotonic()
        self._timer = self.loop.call_later(seconds, self._close_if_idle)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self) -> None:
        if self._is_idle():
            self.connections.discard(self)  # at once: a burst of connections is accepted before any is lost
            self.transport.close()
