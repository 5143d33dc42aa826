"""An outline with a state on each step, for the run itself or for one item.

Few steps leave a record of their own, so the rest follow from their place: what lies before a recorded step has
passed, and what lies after the last has not been reached. A step of which nothing can be known has no state.
"""

import re
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from fanfold.api.insight.outlines import Node, arm_label
from fanfold.journal import FanOut, State
from fanfold.journal.insight import InsightReader, Trace

PASSES_SHOWN = 5
_ADDED = re.compile(r"[:^<]|\.\w+$")  # in the id of a step that a format has added to the author's
_MARKS = tuple("#?<>!")
_PASSED = ("success", "warning", "skipped", "")


@dataclass
class Box:
    name: str
    kind: str
    at: str
    state: str = ""
    lanes: list[tuple[str, list["Box"]]] = field(default_factory=list)
    handlers: list[tuple[str, list["Box"]]] = field(default_factory=list)
    calls: str = ""
    failures: int = 0  # of the items of the enclosing fan-out
    attempts: int = 1
    fanout: FanOut | None = None
    path: str = ""
    trace: Trace | None = None
    error: str | None = None


class Diagram:
    def __init__(self, reader: InsightReader, traces: dict[str, Trace], state: str, blamed: str | None) -> None:
        """`state` is that of the run or the item, and `blamed` the step that failed it."""
        self._reader, self._state, self._blamed = reader, state, blamed
        self.outline = reader.fact("outline") or {"at": "", "steps": None, "workflows": {}}
        self._starts = {each["at"] for each in (self.outline, *self.outline["workflows"].values())}
        round = reader.fact("round", 1) if state == "running" else 0  # an earlier failure is about to be tried again
        self._traces = {at: each for at, each in traces.items() if each.state != State.FAILED or each.round >= round}

    def draw(self, nodes: list[Node] | None, prefix: str = "") -> list[Box]:
        """Without an outline, the steps are those that have records."""
        return self._lane(self._recorded(prefix) if nodes is None else nodes, prefix, self._state)

    def body_of(self, addresses: list[str]) -> list[Node] | None:
        """What the items of a fan-out run, given its path within each enclosing item."""
        nodes = self.outline["steps"]
        for path in addresses:
            others = [step for each in self.outline["workflows"].values() for step in each["steps"]]
            found = _fanout_at(path, nodes or []) or _fanout_at(path, others)
            nodes = found and [*found["lanes"][0][1], *_handlers_of_item(found)]
        return nodes  # type: ignore[no-any-return]

    def _lane(self, nodes: list[Node], prefix: str, outer: str) -> list[Box]:
        last = max((at for at, node in enumerate(nodes) if self._reached(node, prefix)), default=-1)
        boxes, going = [], True
        for at, node in enumerate(nodes):
            if node.get("handler") and not self._reached(node, prefix):
                continue
            passed = at < last and not nodes[at + 1].get("handler")
            box = self._box(node, prefix, "success" if passed else outer if going or node.get("handler") else "pending")
            going = outer in _PASSED or at < last or (going and box.state in _PASSED)
            boxes += self._tidy(box, node, alone=len(nodes) == 1)
        return boxes

    def _box(self, node: Node, prefix: str, outer: str) -> Box:
        """`outer` is how the walk stood when it left this step, or stands now within it."""
        path, kind = prefix + node["id"], node["kind"]
        if self._value(f"{path}?") is False:
            return self._sketch(node, "skipped")
        if not self._reached(node, prefix) and (outer != "running" or node.get("conditional")):
            certain = outer in ("success", "warning") and not node.get("conditional")
            unreached = "" if outer in _PASSED else "pending"
            if outer == "running":
                return self._sketch(node, "running", within="pending")
            return self._sketch(node, ("skipped" if kind == "task" else "success") if certain else unreached, within="")
        box = _plain(node)
        box.path, box.trace, box.attempts = path, self._traces.get(path), (self._value(f"{path}#") or [1])[0]
        record = self._value(path)
        box.state = self._fill(box, node, prefix, outer, record)
        if (box.trace and box.trace.state == State.FAILED) or (f"{path}!" in self._traces and kind != "repeat"):
            box.state, box.error = "failed", (record or self._value(f"{path}!") or [None])[0]
        elif node["id"] == self._blamed and outer == "failed" and not box.lanes:
            box.state = "failed"
        if box.state == "failed" and node.get("tolerant") and outer != "failed":
            box.state = "warning"
        for label, nodes in node["handlers"]:
            if label == "on item error" or not any(self._reached(each, prefix) for each in nodes):
                box.handlers.append((label, self._sketches(nodes, "")))
            else:
                box.handlers.append((label, self._lane(nodes, prefix, "running" if outer == "running" else "")))
        return box

    def _fill(self, box: Box, node: Node, prefix: str, outer: str, record: Any) -> str:
        """Gives the state that follows from what is inside."""
        path, unfinished = box.path, "pending" if outer == "failed" else outer
        match node["kind"]:
            case "each":
                return self._fill_fanout(box, node, outer, record)
            case "group":
                box.lanes = [("", self._lane(node["lanes"][0][1], prefix, outer))]
            case "parallel":
                done: set[str] = set()
                for (_, nodes), needs in zip(node["lanes"], node.get("needs") or [], strict=False):
                    lane = self._lane(nodes, prefix, "pending" if outer == "running" and set(needs) - done else outer)
                    done.update(each["id"] for each in nodes if all(each.state in _PASSED for each in lane))
                    box.lanes.append((f"after {', '.join(needs)}" if needs else "", lane))
            case "if":
                for label, nodes in node["lanes"]:
                    taken = label == arm_label(record) or any(self._reached(each, prefix) for each in nodes)
                    other = "skipped" if box.trace else ""
                    box.lanes.append((label, self._lane(nodes, prefix, outer) if taken else self._sketches(nodes, other)))
            case "repeat":
                numbers = (re.match(rf"{re.escape(path)}\[(\d+)\]\.", each) for each in self._traces)
                last = max((int(found[1]) for found in numbers if found), default=0)
                for number in range(max(0, last + 1 - PASSES_SHOWN), last + 1):
                    lane = self._lane(node["lanes"][0][1], f"{path}[{number}].", outer if number == last else "success")
                    box.lanes.append((f"pass {number + 1:,}", lane))
            case "call" | "expand":
                called = self._called(node, f"{path}.")
                box.calls, within = called["id"] if called else "", "success" if f"{path}.>" in self._traces else outer
                nodes = called["steps"] if called else self._recorded(f"{path}.")
                box.lanes = [("", self._lane(nodes, f"{path}.", within))]
            case "sleep" if isinstance(record, float) and record > time.time():
                return unfinished
            case _:
                return "success" if box.trace else unfinished
        states = {each.state for _, lane in box.lanes for each in lane}
        worst = next((state for state in ("running", "failed", "interrupted", "cancelled") if state in states), None)
        return worst or (unfinished if "pending" in states else "warning" if "warning" in states else "success")

    def _fill_fanout(self, box: Box, node: Node, outer: str, record: Any) -> str:
        box.fanout = fanout = self._reader.find(record.get("fanout", 0)) if isinstance(record, dict) else None
        if fanout is None:
            box.lanes = [("", self._sketches(node["lanes"][0][1], "pending"))]
            return outer
        if fanout.pending or fanout.cancelled:  # the walk may have gone on without it
            state = self._state if self._state not in _PASSED else "warning"
        else:
            state = ("failed" if outer == "failed" else "warning") if fanout.failed else "success"
        failures: Counter[str] = Counter()
        for cause in fanout.causes:
            failures[cause.step] += cause.count
        within = "running" if state == "running" else "success" if fanout.success and not fanout.pending else ""
        box.lanes = [("", self._sketches(node["lanes"][0][1], within, failures))]
        return state

    def _sketches(self, nodes: list[Node], state: str, failures: Counter[str] | None = None, depth: int = 0) -> list[Box]:
        """Steps without records of their own: not reached, or standing for those of all items."""
        sketches = ((node, self._sketch(node, state, failures, depth)) for node in nodes)
        return [each for node, box in sketches for each in self._tidy(box, node, alone=len(nodes) == 1)]

    def _sketch(
        self, node: Node, state: str, failures: Counter[str] | None = None, depth: int = 0, within: str | None = None
    ) -> Box:
        box, shared = _plain(node), failures is not None
        box.state = "" if shared and node.get("conditional") else state
        sure = node["kind"] in ("group", "parallel", "call") or state in ("pending", "skipped")
        inner = box.state if sure and state != "running" else (box.state if sure and shared else within or "")
        lanes = node["lanes"]
        if node["kind"] == "call" and depth < 3 and (called := self._called(node, None)):
            box.calls, lanes, depth = called["id"], [("", called["steps"])], depth + 1
        box.lanes = [(label, self._sketches(nodes, inner, failures, depth)) for label, nodes in lanes]
        box.handlers = [(label, self._sketches(nodes, "", None, depth)) for label, nodes in node["handlers"]]
        own = failures[node["id"]] if failures else 0
        box.failures = max(own, sum(each.failures for _, lane in box.lanes for each in lane))
        box.state = "failed" if box.failures else box.state
        return box

    def _tidy(self, box: Box, node: Node, *, alone: bool) -> list[Box]:
        """Leaves out the steps and groups that are a format's scaffolding, unless they have failed."""
        added = bool(_ADDED.search(node["id"])) or not node["id"]
        inner = [each for _, lane in box.lanes for each in lane]
        box.handlers = [(label, lane) for label, lane in box.handlers if lane]
        if node["kind"] == "group" and not (box.handlers or box.error):
            if added or any(each.name == box.name for each in inner):
                return inner
        elif added and box.state != "failed":
            if node["kind"] == "if":
                return inner
            if (node["kind"] == "set" and not alone) or (node["kind"] == "task" and node["at"] in self._starts):
                return []
        return [box]

    def _called(self, node: Node, prefix: str | None) -> Node | None:
        """A workflow that is chosen at run time is known by the steps that it has recorded."""
        workflows: dict[str, Node] = self.outline["workflows"]
        if node["kind"] != "call" or "calls" in node:
            return workflows.get(node.get("calls", ""))
        if prefix is None:
            return next(iter(workflows.values())) if len({each["id"] for each in workflows.values()}) == 1 else None
        fits = {key: sum(self._has_trace(step, prefix) for step in each["steps"]) for key, each in workflows.items()}
        return workflows[max(fits, key=fits.__getitem__)] if any(fits.values()) else self._called(node, None)

    def _recorded(self, prefix: str) -> list[Node]:
        paths = (path for path in self._traces if path.startswith(prefix) and not path.endswith(_MARKS))
        kinds = {path: "each" if _opens_fanout(self._value(path)) else "step" for path in paths}
        return [
            {"id": path.removeprefix(prefix), "kind": kind, "at": "", "lanes": [["", []]], "handlers": []}
            for path, kind in kinds.items()
        ]

    def _reached(self, node: Node, prefix: str) -> bool:
        return self._has_trace(node, prefix) or (self._state == "failed" and self._holds_blame(node))

    def _has_trace(self, node: Node, prefix: str) -> bool:
        if node["id"] and any(prefix + node["id"] + mark in self._traces for mark in ("", *_MARKS)):
            return True
        shares_prefix = node["kind"] in ("group", "parallel", "if")
        return shares_prefix and any(self._has_trace(each, prefix) for _, lane in node["lanes"] for each in lane)

    def _holds_blame(self, node: Node) -> bool:
        inner = () if node["kind"] == "each" else (each for _, lane in node["lanes"] for each in lane)
        if node["kind"] == "call" and node.get("calls") in self.outline["workflows"] and not self._traces:
            return any(step["id"] == self._blamed for step in self.outline["workflows"][node["calls"]]["steps"])
        return bool(self._blamed) and (node["id"] == self._blamed or any(map(self._holds_blame, inner)))

    def _value(self, path: str) -> Any:
        trace = self._traces.get(path)
        return self._reader.codec.unpack(trace.value) if trace and trace.value else None


def _plain(node: Node) -> Box:
    return Box(node["id"].partition("^")[0] or node["id"], node.get("task") or node["kind"], node["at"])


def _opens_fanout(record: Any) -> bool:
    return isinstance(record, dict) and list(record) == ["fanout"] and isinstance(record["fanout"], int)


def _handlers_of_item(each: Node) -> list[Node]:
    return [node | {"handler": True} for label, lane in each["handlers"] if label == "on item error" for node in lane]


def _fanout_at(path: str, nodes: list[Node]) -> Node | None:
    for node in nodes:
        if node["kind"] == "each" and f".{path}".endswith(f".{node['id']}"):
            return node
        if found := _fanout_at(path, [each for _, lane in (*node["lanes"], *node["handlers"]) for each in lane]):
            return found
    return None
