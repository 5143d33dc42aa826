"""An outline as boxes to draw, where no records tell one step's state from another's."""

import re
from collections import Counter
from dataclasses import dataclass, field

from fanfold.engine.replay import CALL_MARK
from fanfold.journal import FanOut
from fanfold.journal.insight import Trace
from fanfold.plan.outline import Node

DEEPEST_CALL = 3  # a workflow may call itself
_ADDED = re.compile(r"^$|[:^<]|\.\w+$")  # the id of a step that a format has added to the author's

Lanes = list[tuple[str, list["Box"]]]


@dataclass
class Box:
    name: str
    kind: str
    at: str
    state: str = ""  # none, if nothing can be known
    title: str = ""  # what its author calls it, if not by its id
    lanes: Lanes = field(default_factory=list)
    handlers: Lanes = field(default_factory=list)
    calls: str = ""
    failures: int = 0  # of the items of the enclosing fan-out
    attempts: int = 1
    fanout: FanOut | None = None
    path: str = ""
    trace: Trace | None = None
    error: str | None = None

    @classmethod
    def of(cls, node: Node, state: str = "") -> "Box":
        name = node["id"].partition("^")[0].partition(CALL_MARK)[0] or node["id"]
        return cls(name, node.get("task") or node["kind"], node["at"], state, node.get("title", ""))

    @property
    def inner(self) -> list["Box"]:
        return [box for _, lane in self.lanes for box in lane]


def inner_nodes(node: Node) -> list[Node]:
    return [each for _, lane in node["lanes"] for each in lane]


class Sketcher:
    def __init__(self, outline: Node) -> None:
        self.workflows: dict[str, Node] = outline["workflows"]
        self.steps: list[Node] = outline["steps"]
        self._starts = {each["at"] for each in (outline, *self.workflows.values())}

    def body_of(self, paths: list[str]) -> list[Node] | None:
        """What the items of a fan-out run, given its path and those of the fan-outs around it, from the outermost."""
        nodes, called = self.steps, [step for each in self.workflows.values() for step in each["steps"]]
        for path in paths:
            if not (found := _fanout_at(path, nodes) or _fanout_at(path, called)):
                return None
            handlers = dict(found["handlers"]).get("on item error", [])
            nodes = [*inner_nodes(found), *(node | {"handler": True} for node in handlers)]
        return nodes

    def callee(self, node: Node) -> Node | None:
        if "calls" in node:
            return self.workflows.get(node["calls"])
        lone = node["kind"] == "call" and len({each["id"] for each in self.workflows.values()}) == 1
        return next(iter(self.workflows.values())) if lone else None

    def lane(self, nodes: list[Node], state: str, failures: Counter[str] | None = None, depth: int = 0) -> list[Box]:
        """With `failures`, by step, the boxes stand for the steps of all items."""
        boxes = ((node, self.box(node, state, failures, depth)) for node in nodes)
        return [each for node, box in boxes for each in self.tidy(box, node, alone=len(nodes) == 1)]

    def box(self, node: Node, state: str, failures: Counter[str] | None = None, depth: int = 0) -> Box:
        unreached = state in ("pending", "skipped")
        box, lanes = Box.of(node, "" if node.get("conditional") and not unreached else state), node["lanes"]
        if depth < DEEPEST_CALL and (callee := self.callee(node)):
            box.calls, lanes, depth = callee["id"], [("", callee["steps"])], depth + 1
        within = box.state if unreached or node["kind"] in ("group", "parallel", "call") else ""
        box.lanes = [(label, self.lane(nodes, within, failures, depth)) for label, nodes in lanes]
        box.handlers = [(label, self.lane(nodes, "", None, depth)) for label, nodes in node["handlers"]]
        box.failures = max(failures[node["id"]] if failures else 0, sum(each.failures for each in box.inner))
        box.state = "failed" if box.failures else box.state
        return box

    def tidy(self, box: Box, node: Node, *, alone: bool) -> list[Box]:
        """Leaves out the steps and groups that are a format's scaffolding, unless they have failed."""
        handlers = ((label, [each for each in lane if not _is_glue(each)]) for label, lane in box.handlers)
        box.handlers = [(label, lane) for label, lane in handlers if lane]
        added = _ADDED.search(node["id"])
        if node["kind"] == "group" and not (box.handlers or box.error):
            return box.inner if added or any(each.name == box.name for each in box.inner) else [box]
        if added and box.state != "failed":
            if node["kind"] == "if":
                return box.inner
            if (node["kind"] == "set" and not alone) or (node["kind"] == "task" and node["at"] in self._starts):
                return []
        return [box]


def _is_glue(box: Box) -> bool:
    return box.kind == "set" and bool(_ADDED.search(box.name))


def _fanout_at(path: str, nodes: list[Node]) -> Node | None:
    for node in nodes:
        if node["kind"] == "each" and f".{path}".endswith(f".{node['id']}"):
            return node
        if found := _fanout_at(path, [each for _, lane in (*node["lanes"], *node["handlers"]) for each in lane]):
            return found
    return None
