"""Listening on a port until a signal comes."""

import os
import socket
from types import FrameType

import uvicorn

from fanfold.errors import UsageError
from fanfold.server import connections
from fanfold.server.app import Pages, create_app
from fanfold.server.guard import Guard
from fanfold.server.service import Service, log


class Listener(uvicorn.Server):
    """Takes the port at once, so that nothing fires or resumes in a server that could not start."""

    def __init__(self, service: Service, guard: Guard, pages: Pages, host: str, port: int) -> None:
        config = uvicorn.Config(
            create_app(service, guard, pages),
            loop="uvloop",
            http=connections.Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=connections.LIMIT,
            timeout_keep_alive=connections.KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(service.limits.grace_seconds) + 10,
        )
        super().__init__(config)
        self._service = service
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=connections.LIMIT)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "the name is not known"
            raise UsageError(f"cannot listen on {host}:{port}: {reason}. Choose another --port or --host.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def serve_until_stopped(self, remark: str = "") -> None:
        with self.capture_signals(), self._service:  # a second signal must still be heard while the runs drain
            log.info("serving %d workflow(s) at %s%s", len(self._service.registry.workflows), self.url, remark)
            self.run([self._socket])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True
        self._service.stop()
