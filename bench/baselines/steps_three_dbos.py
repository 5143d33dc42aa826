"""The steps of `steps_three.py` as a DBOS child workflow for each item, on its default SQLite database."""

from dbos import DBOS
from dbos_window import run_children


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


run_children(label)
