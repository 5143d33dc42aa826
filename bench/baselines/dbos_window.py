"""DBOS on its default SQLite database, with a child workflow for each item.

The parent keeps the window itself. A queue with a concurrency limit would wait for its poll, once a second.
"""

from collections import deque

from dbos import DBOS
from peer_work import AT_ONCE, run

DBOS(config={"name": "bench", "enable_otlp": False})


def run_children(child):
    @DBOS.workflow()
    def parent(items):
        results, running = [], deque()
        for item in items:
            if len(running) == AT_ONCE:
                results.append(running.popleft().get_result())
            running.append(DBOS.start_workflow(child, item))
        return results + [handle.get_result() for handle in running]

    DBOS.launch()
    run(parent)
    DBOS.destroy()
