"""The steps of `steps_three.py` as a DBOS child workflow for each item, on its default SQLite database."""

from collections import deque

from dbos import DBOS
from peer_work import AT_ONCE, run

DBOS(config={"name": "bench", "enable_otlp": False})


@DBOS.step()
def double(number):
    return number * 2


@DBOS.step()
def prefix(name):
    return f"{name}-"


@DBOS.step()
def join(text, number):
    return f"{text}{number}"


@DBOS.workflow()
def label(item):
    return join(prefix(item["name"]), double(item["id"]))


@DBOS.workflow()
def parent(items):
    results, running = [], deque()
    for item in items:
        if len(running) == AT_ONCE:
            results.append(running.popleft().get_result())
        running.append(DBOS.start_workflow(label, item))
    return results + [handle.get_result() for handle in running]


DBOS.launch()
run(parent)
DBOS.destroy()
