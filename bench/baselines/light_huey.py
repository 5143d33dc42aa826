"""Huey on SQLite in its best case: both steps in one task, enqueued, run and stored in one process."""

import json
import sys

from huey import SqliteHuey

huey = SqliteHuey(filename="huey.db")


@huey.task()
def label(item):
    double = item["id"] * 2
    return f"{item['name']}-{double}"


with open(sys.argv[1]) as lines:
    items = [json.loads(line) for line in lines]
results = [label(item) for item in items]
while task := huey.dequeue():
    huey.execute(task)
with open("out.jsonl", "w") as out:
    for item, result in zip(items, results, strict=True):
        # Without `preserve`, each read would be one more write.
        out.write(json.dumps({"item": item, "result": result.get(preserve=True)}) + "\n")
