"""Light items with nothing recorded: one asyncio task per item."""

import asyncio
import json
import sys


async def label(item):
    double = item["id"] * 2
    return f"{item['name']}-{double}"


async def main(source):
    with open(source) as lines:
        items = [json.loads(line) for line in lines]
    results = await asyncio.gather(*map(label, items))
    with open("out.jsonl", "w") as out:
        for item, result in zip(items, results, strict=True):
            out.write(json.dumps({"item": item, "result": result}) + "\n")


asyncio.run(main(sys.argv[1]))
