"""A request per item with nothing recorded: a fixed number of workers share one aiohttp session."""

import asyncio
import json
import sys

import aiohttp


async def main(source, server, at_once):
    with open(source) as lines:
        rows = [{"item": json.loads(line)} for line in lines]
    waiting = iter(rows)

    async def work(session):
        for row in waiting:
            async with session.get(f"{server}/items/{row['item']['id']}") as reply:
                row["result"] = {"status": reply.status, "json": await reply.json()}

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=at_once), raise_for_status=True) as session:
        await asyncio.gather(*(work(session) for _ in range(at_once)))
    with open("out.jsonl", "w") as out:
        out.writelines(json.dumps(row) + "\n" for row in rows)


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
