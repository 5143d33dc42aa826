"""Prefect with its default temporary server: one task, mapped over the items."""

from peer_work import AT_ONCE, run, work
from prefect import flow, task
from prefect.task_runners import ThreadPoolTaskRunner


@flow(task_runner=ThreadPoolTaskRunner(max_workers=AT_ONCE))
def parent(items):
    return task(work).map(items).result()


run(parent)
