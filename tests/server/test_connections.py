"""Clients that hold a connection and ask for nothing."""

import socket
from contextlib import ExitStack

import pytest
from support import PATIENCE_SECONDS

from fanfold.server import connections

WAIT = """
    triggers: [{webhook: /wait, wait: true}]
    steps: [{http: "{{ env('SERVER') }}"}]
"""


def connect(api):
    return socket.create_connection((api.base_url.host, api.base_url.port), PATIENCE_SECONDS)


@pytest.mark.parametrize("sent", [b"", b"GET /hea", b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"])
def test_a_connection_without_a_whole_request_times_out(serve, monkeypatch, sent):
    monkeypatch.setattr(connections, "FIRST_REQUEST_SECONDS", 0.1)
    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0.1)
    with connect(serve()) as idle:
        idle.sendall(sent)
        assert idle.makefile("rb").read().count(b"200 OK") == sent.count(b"Host")


def test_idle_connections_make_room_and_a_waiting_request_keeps_its_own(serve, server):
    api, gate = serve(WAIT), server.hold()
    with ExitStack() as stack:
        waiting = stack.enter_context(connect(api))
        waiting.sendall(b"POST /wait HTTP/1.1\r\nHost: localhost\r\n\r\n")
        gate.wait()
        idle = [stack.enter_context(connect(api)) for _ in range(connections.LIMIT + 1)]
        assert api.get("/health").status_code == 200
        gate.release()
        assert b"200 OK" in waiting.recv(100)
        assert idle[0].recv(1) == b""
