"""A prompt per item with nothing recorded or checked: a fixed number of workers share one AsyncOpenAI."""

import asyncio
import json
import sys

from openai import AsyncOpenAI


async def main(source, url, at_once, schema):
    with open(source) as lines:
        rows = [{"item": json.loads(line)} for line in lines]
    waiting = iter(rows)
    response_format = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": True}}

    async def work(client):
        for row in waiting:
            messages = [{"role": "user", "content": row["item"]["name"]}]
            reply = await client.chat.completions.create(
                model="gpt-4o-mini", messages=messages, response_format=response_format
            )
            row["result"] = {"json": json.loads(reply.choices[0].message.content)}

    async with AsyncOpenAI(base_url=url, api_key="none") as client:
        await asyncio.gather(*(work(client) for _ in range(at_once)))
    with open("out.jsonl", "w") as out:
        out.writelines(json.dumps(row) + "\n" for row in rows)


asyncio.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4])))
