"""DBOS: a child workflow with one step per item."""

from dbos import DBOS
from dbos_window import run_children
from peer_work import work

step = DBOS.step()(work)


@DBOS.workflow()
def child(item):
    return step(item)


run_children(child)
