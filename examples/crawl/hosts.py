"""A site to try the example on, spread over three hosts: python hosts.py [PORT [PAGES]].

Its pages link in cycles. /visits lists the requests: host, page, time, and how many that host had at once.
"""

import asyncio
import socket
import sys
import time
from collections import Counter

from aiohttp import web


async def serve(first_port=8765, pages=5000):
    sockets = [socket.create_server(("127.0.0.1", port)) for port in (first_port, 0, 0)]
    hosts = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    visits, busy = [], Counter()

    async def page(request):
        number, host = int(request.match_info["number"]), request.host
        busy[host] += 1
        visits.append([host, number, time.monotonic(), busy[host]])
        try:
            await asyncio.sleep(0.002)
        finally:
            busy[host] -= 1
        linked = (other % pages for other in (2 * number + 1, 2 * number + 2, number // 2, number))
        links = "".join(f'<a href="http://{hosts[other % 3]}/pages/{other}">{other}</a>' for other in linked)
        return web.Response(text=f"<title>Page {number}</title>{links}", content_type="text/html")

    async def list_visits(request):
        return web.json_response(visits[int(request.query.get("from", 0)) :])

    application = web.Application()
    application.add_routes([web.get("/pages/{number}", page), web.get("/visits", list_visits)])
    await (runner := web.AppRunner(application, access_log=None)).setup()
    for each in sockets:
        await web.SockSite(runner, each).start()
    print(f"http://{hosts[0]}", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve(*map(int, sys.argv[1:])))
