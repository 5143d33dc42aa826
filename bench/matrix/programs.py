"""The cells that use Fanfold from Python: programs.py SOURCE OUTPUT PROGRAM [OPTIONS]."""

import asyncio
import json
import sys

from functions import label, label_async, show

import fanfold

SOURCE, OUTPUT, PROGRAM, *ARGUMENTS = sys.argv[1:]


def each(options="{}", function=label_async, source=SOURCE):
    reading = {"read": {"rows": True}} if "*" in SOURCE else {}
    if OUTPUT == "sqlite":
        table = fanfold.Table("labels", on="sqlite:out.sqlite", upsert="id")
        fanfold.each(source, function, save=table, **json.loads(options))
    else:
        fanfold.each(source, function, **reading, **json.loads(options)).save("out.jsonl")


def step():
    recorded = fanfold.step(label)
    each(function=lambda item: recorded(item))


def step_async():
    recorded = fanfold.step(label_async)

    async def call(item):
        return await recorded(item)

    each(function=call)


def nested():
    each(function=lambda item: "".join(fanfold.each([item["name"], "-", item["id"]], text).values()))


def text(part):
    return str(part)


def llm():
    async def ask(item):
        return json.loads(await fanfold.llm_async(label(item)))["echo"]

    each('{"concurrency": 500}', ask)


def start():
    show(row.result for row in fanfold.start(SOURCE, label_async))


def start_async():
    async def results():
        return [row.result async for row in fanfold.start(SOURCE, label_async)]

    show(asyncio.run(results()))


def values():
    show(fanfold.each(SOURCE, label_async).values())


def to_pandas():
    show(fanfold.each(SOURCE, label_async).to_pandas()["result"])


def to_polars():
    show(fanfold.each(SOURCE, label_async).to_polars()["result"])


def to_arrow():
    show(fanfold.each(SOURCE, label_async).to_arrow()["result"].to_pylist())


def from_pandas():
    import pandas

    each(source=pandas.read_json(SOURCE, lines=True))


globals()[PROGRAM](*ARGUMENTS)
