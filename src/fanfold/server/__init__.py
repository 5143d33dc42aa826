"""The HTTP server. It reads requests, calls `api`, and writes replies."""

from fanfold.server.app import create_app
from fanfold.server.guard import Guard
from fanfold.server.listening import Listener

__all__ = ["Guard", "Listener", "create_app"]
