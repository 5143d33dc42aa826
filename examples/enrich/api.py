"""A billing API to try the example on: python api.py [PORT [REQUESTS_PER_SECOND]].

Its tokens last ten seconds, every tenth account has a second page, and it counts requests by the second.
"""

import secrets
import sys
import time
from base64 import b64encode
from collections import Counter

from aiohttp import web

CLIENT = "Basic " + b64encode(b"demo:demo-secret").decode()
PAGE = 3


def application(limit):
    tokens, by_second, totals = {}, Counter(), Counter()

    async def token(request):
        if request.headers.get("Authorization") != CLIENT:
            return web.json_response({"error": "invalid_client"}, status=401)
        tokens[f"Bearer {(made := secrets.token_hex(16))}"] = time.time() + 10
        return web.json_response({"access_token": made, "token_type": "bearer"})

    async def invoices(request):
        if tokens.get(request.headers.get("Authorization"), 0) < time.time():
            totals["expired"] += 1
            return web.json_response({"error": "invalid_token"}, status=401)
        by_second[second := int(time.time())] += 1
        if by_second[second] > limit:
            totals["refused"] += 1
            return web.json_response({"error": "slow down"}, status=429, headers={"Retry-After": "1"})
        totals["served"] += 1
        account, start = int(request.match_info["account"]), int(request.query.get("from", 0))
        amounts = [10 * number for number in range(1, 6 if account % 10 == 0 else 3)]
        more = {"Link": f'<?from={start + PAGE}>; rel="next"'} if start + PAGE < len(amounts) else {}
        return web.json_response([{"amount": amount} for amount in amounts[start : start + PAGE]], headers=more)

    async def report(request):
        return web.json_response(totals)

    app = web.Application()
    app.add_routes(
        [web.post("/token", token), web.get("/accounts/{account}/invoices", invoices), web.get("/totals", report)]
    )
    return app


if __name__ == "__main__":
    port, limit = (int(text) for text in [*sys.argv[1:], *["8765", "1000"][len(sys.argv) - 1 :]])
    web.run_app(application(limit), host="127.0.0.1", port=port, access_log=None)
