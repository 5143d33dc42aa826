"""A run's open connections, and one exchange on one of them.

This drives aiohttp's connector, not its session. The session doubles the cost of a request, and repeats a PUT or DELETE
whose connection drops, though it may have arrived.
"""

import asyncio
import resource
import select
from weakref import WeakKeyDictionary

import aiohttp
from aiohttp.connector import Connection

from fanfold.tasks.limits import allow_many_files

_IDLE_SECONDS = 1.5  # servers drop idle connections after 2 s at the soonest, and a POST must not race with that
_MOST_HEADERS = 1000
_LONGEST_HEADER = 1 << 16
_ONLY_READ = ("GET", "HEAD", "OPTIONS")
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError)


class Exchange:
    """How far a request has got."""

    sent = False


class Connections:
    def __init__(self) -> None:
        allow_many_files()
        files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]  # requests wait, rather than take the journal's
        self._pool = aiohttp.TCPConnector(limit=max(8, files - 48) if files > 0 else 0, keepalive_timeout=_IDLE_SECONDS)
        self._pollers: WeakKeyDictionary[asyncio.Protocol, select.poll] = WeakKeyDictionary()  # of each used connection

    async def close(self) -> None:
        await self._pool.close()

    async def send(
        self, request: aiohttp.ClientRequest, timeout: aiohttp.ClientTimeout, exchange: Exchange
    ) -> aiohttp.ClientResponse:
        """The response, once its headers are there. Only what cannot have had an effect is sent a second time."""
        may_repeat = request.method in _ONLY_READ and not request.body
        while True:
            connection = await self._pool.connect(request, [], timeout)
            protocol = connection.protocol
            assert protocol is not None
            if (poller := self._pollers.get(protocol)) is None:
                self._watch(connection, protocol)
            elif protocol.transport is None or poller.poll(
                0
            ):  # the server has closed it, and the busy loop not noticed
                connection.close()
                continue
            exchange.sent, response = True, None
            try:
                protocol.set_response_params(
                    skip_payload=request.method == "HEAD",
                    read_until_eof=True,
                    read_timeout=timeout.sock_read,
                    max_field_size=_LONGEST_HEADER,
                    max_headers=_MOST_HEADERS,
                )
                response = await request.send(connection)
                return await response.start(connection)
            except BaseException as error:
                if response:
                    response.close()
                connection.close()
                # A server may close a kept connection at the very moment that a request leaves.
                if not (may_repeat and poller and isinstance(error, _DROPPED)):
                    raise
                may_repeat = False

    def _watch(self, connection: Connection, protocol: asyncio.Protocol) -> None:
        self._pollers[protocol] = poller = select.poll()
        if connection.transport and (socket := connection.transport.get_extra_info("socket")):
            poller.register(socket, select.POLLIN)
