"""An HTTP server too cheap to compete with its client for the CPU. It takes requests without a body.

It prints its port, and ends when its standard input closes, so it cannot outlive its owner.
"""

import asyncio
import sys

import uvloop

DELAY_SECONDS = float(sys.argv[1])
REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.unread = b""
        self.call_later = asyncio.get_running_loop().call_later

    def data_received(self, data):
        *requests, self.unread = (self.unread + data).split(b"\r\n\r\n")
        for request in requests:
            self.call_later(DELAY_SECONDS, self.reply, b'{"path": "%b"}' % request.split(b" ", 2)[1])

    def reply(self, body):
        if not self.transport.is_closing():
            self.transport.write(REPLY % (len(body), body))


async def main():
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


uvloop.run(main())
