"""An outline with a state on each step, for the run itself or for one item.

Few steps leave a record of their own, so the rest follow from their place: what lies before a recorded step has
passed, and what lies after the last has not been reached.
"""

import re
import time
from collections import Counter
from collections.abc import Container
from typing import Any

from fanfold.engine.replay import CALL_MARK
from fanfold.journal import Part, State
from fanfold.journal.insight import InsightReader
from fanfold.plan.outline import Node, arm_label
from fanfold.web.queries.sketches import Box, Lanes, Sketcher, inner_nodes

PASSES_SHOWN = 3
CALLS_SHOWN = 100
_PASSED = ("success", "warning", "skipped", "")


class Diagram:
    def __init__(
        self, reader: InsightReader, key: int, state: str, blamed: str | None, logged: Container[str] = ()
    ) -> None:
        """`state` is the run's or the item's, `blamed` the step that failed it, and `logged` paths with log lines."""
        self._reader, self._state, self._blamed, self._logged = reader, state, blamed, logged
        self.sketcher = Sketcher(reader.metadata.outline)
        round = reader.metadata.round if state == "running" else 0  # an earlier failure is about to be tried again
        traces = reader.traces(key).items()
        self._traces = {at: each for at, each in traces if each.state != State.FAILED or each.round >= round}
        self._paths = dict.fromkeys(path for path, _ in self._traces)
        for path in [path for path in self._paths if CALL_MARK in path]:  # its callers have been reached too
            self._paths |= dict.fromkeys(path[: dot.start()] for dot in re.finditer(r"\.", path))

    def draw(self, nodes: list[Node] | None, prefix: str = "") -> list[Box]:
        """Where the steps were generated at run time, they are those that have records."""
        return self._lane(self._recorded(prefix) if nodes is None else nodes, prefix, self._state)

    def _lane(self, nodes: list[Node], prefix: str, outer: str) -> list[Box]:
        """`outer` is how the walk stood when it left these steps, or stands now within them."""
        steps = [node for node in nodes if not node.get("handler")]
        last = max((at for at, node in enumerate(steps) if self._reached(node, prefix)), default=-1)
        boxes, going = [], True
        for at, node in enumerate(steps):
            box = self._box(node, prefix, "success" if at < last else outer if going else "pending")
            going = outer in _PASSED or at < last or (going and box.state in _PASSED)
            boxes += self.sketcher.tidy(box, node, alone=len(steps) == 1)
        handlers = [node | {"handler": False} for node in nodes[len(steps) :] if self._reached(node, prefix)]
        return boxes + self._lane(handlers, prefix, "") if handlers else boxes

    def _box(self, node: Node, prefix: str, outer: str) -> Box:
        path = prefix + node["id"]
        if self._value(path, Part.CONDITION) is False:
            return self.sketcher.box(node, "skipped")
        if outer != "running" and not self._reached(node, prefix):
            if outer in ("success", "warning"):  # an effect would have left a record
                return self.sketcher.box(node, "skipped" if node["kind"] == "task" else "success")
            return self.sketcher.box(node, "" if outer in _PASSED else "pending")
        box, record = Box.of(node), self._value(path)
        box.path, box.trace, box.attempts = (
            path,
            self._traces.get((path, Part.OUTPUT)),
            (self._value(path, Part.ATTEMPT) or [1])[0],
        )
        box.state = self._fill(box, node, prefix, outer, record)
        for at in ((path, Part.OUTPUT), (path, Part.TIMEOUT)):
            if at in self._traces and self._traces[at].state == State.FAILED:
                box.state, box.error = "failed", (self._value(*at) or {}).get("message")
        if node["id"] == self._blamed and outer == "failed" and not any(each.state == "failed" for each in box.inner):
            box.state = "failed"
        if box.state == "failed" and node.get("tolerant") and outer != "failed":
            box.state = "warning"
        for label, nodes in node["handlers"]:
            ran = label != "on item error" and any(self._reached(each, prefix) for each in nodes)
            within = "running" if outer == "running" else ""
            box.handlers.append((label, self._lane(nodes, prefix, within) if ran else self.sketcher.lane(nodes, "")))
        return box

    def _fill(self, box: Box, node: Node, prefix: str, outer: str, record: Any) -> str:
        """Gives the state that follows from what is inside."""
        path, unfinished = box.path, "pending" if outer == "failed" else outer
        match node["kind"]:
            case "each":
                return self._fill_fanout(box, inner_nodes(node), outer, self._value(path, Part.FANOUT))
            case "group":
                box.lanes = [("", self._lane(inner_nodes(node), prefix, outer))]
            case "parallel":
                box.lanes = self._side_by_side(node, prefix, outer)
            case "if":
                box.lanes = self._arms(node, prefix, outer, arm_label(record) if box.trace else None)
            case "repeat":
                box.lanes = self._passes(node, path, outer)
            case "call" if not self._has_trace(node, prefix):
                return unfinished  # if it calls itself, following it would never end
            case "call" | "expand":
                callee = self._callee(node, f"{path}.") or {"id": "", "steps": self._recorded(f"{path}.")}
                within = "success" if (f"{path}.", Part.OUTPUTS) in self._traces else outer
                box.calls, box.lanes = callee["id"], [("", self._lane(callee["steps"], f"{path}.", within))]
            case "sleep" if isinstance(record, float) and record > time.time():
                return unfinished
            case _:
                if calls := [each for each in self._recorded(f"{path}.") if CALL_MARK in each["id"]]:
                    box.lanes = [("", [self._box(each, f"{path}.", outer) for each in calls[:CALLS_SHOWN]])]
                    box.calls = f"the first {CALLS_SHOWN} of {len(calls):,} steps" if calls[CALLS_SHOWN:] else ""
                return "success" if box.trace or self._has_logged(node, prefix) else unfinished
        states = {each.state for each in box.inner}
        worst = next((state for state in ("running", "failed", "interrupted", "cancelled") if state in states), None)
        return worst or (unfinished if "pending" in states else "warning" if "warning" in states else "success")

    def _fill_fanout(self, box: Box, body: list[Node], outer: str, id: int | None) -> str:
        box.fanout = fanout = self._reader.find(id) if id else None
        if fanout is None:
            box.lanes = [("", self.sketcher.lane(body, "pending"))]
            return outer
        if fanout.has_work or fanout.cancelled:  # the walk may have gone on without it
            state = self._state if self._state not in _PASSED else "warning"
        else:
            state = ("failed" if outer == "failed" else "warning") if fanout.failed else "success"
        failures: Counter[str] = Counter()
        for cause in fanout.causes:
            failures[cause.step] += cause.count
        within = "running" if state == "running" else "success" if fanout.success and not fanout.pending else ""
        box.lanes = [("", self.sketcher.lane(body, within, failures))]
        return state

    def _side_by_side(self, node: Node, prefix: str, outer: str) -> Lanes:
        lanes, done = [], set[str]()
        for (_, nodes), needs in zip(node["lanes"], node["needs"], strict=True):
            waits = outer == "running" and set(needs) - done
            lane = self._lane(nodes, prefix, "pending" if waits else outer)
            done.update(each["id"] for each in nodes if all(box.state in _PASSED for box in lane))
            lanes.append((f"after {', '.join(needs)}" if needs else "", lane))
        return lanes

    def _arms(self, node: Node, prefix: str, outer: str, chosen: str | None) -> Lanes:
        reached = (label for label, nodes in node["lanes"] if any(self._reached(each, prefix) for each in nodes))
        chosen = chosen or next(reached, None)
        other = "skipped" if chosen else ""
        return [
            (label, self._lane(nodes, prefix, outer) if label == chosen else self.sketcher.lane(nodes, other))
            for label, nodes in node["lanes"]
        ]

    def _passes(self, node: Node, path: str, outer: str) -> Lanes:
        numbers = map(re.compile(rf"{re.escape(path)}\[(\d+)\]\.").match, self._paths)
        last, body = max((int(found[1]) for found in numbers if found), default=0), inner_nodes(node)
        return [
            (f"pass {number + 1:,}", self._lane(body, f"{path}[{number}].", outer if number == last else "success"))
            for number in range(max(0, last + 1 - PASSES_SHOWN), last + 1)
        ]

    def _callee(self, node: Node, prefix: str) -> Node | None:
        """A workflow that is chosen at run time is known by the steps that it has recorded."""

        def fit(workflow: Node) -> int:
            return sum(self._has_trace(step, prefix) for step in workflow["steps"])

        candidates = self.sketcher.workflows.values() if node["kind"] == "call" else ()
        return self.sketcher.callee(node) or max(filter(fit, candidates), key=fit, default=None)

    def _recorded(self, prefix: str) -> list[Node]:
        kinds: dict[str, str] = {}
        for path, part in self._traces:
            if path.startswith(prefix) and part in (Part.OUTPUT, Part.FANOUT):
                id = path.removeprefix(prefix)
                if CALL_MARK in id and "." in id:  # the function that has made it may have no record yet
                    kinds.setdefault(id.partition(".")[0], "step")
                else:
                    kinds[id] = "each" if part == Part.FANOUT else "step"
        return [{"id": id, "kind": kind, "at": "", "lanes": [], "handlers": []} for id, kind in kinds.items()]

    def _reached(self, node: Node, prefix: str) -> bool:
        return self._has_trace(node, prefix) or (self._state == "failed" and self._holds_blame(node))

    def _has_trace(self, node: Node, prefix: str) -> bool:
        if node["kind"] in ("group", "parallel", "if") and any(self._has_trace(n, prefix) for n in inner_nodes(node)):
            return True
        own = node["id"] and prefix + node["id"] in self._paths
        return own or self._has_logged(node, prefix)

    def _has_logged(self, node: Node, prefix: str) -> bool:
        """A step without effects may leave no other trace, and nor may the call that it is in."""
        return node["kind"] in ("log", "call") and f"{prefix}{node['id']}." in self._logged

    def _holds_blame(self, node: Node) -> bool:
        if node["id"] and node["id"] == self._blamed:
            return True
        return node["kind"] != "each" and any(map(self._holds_blame, inner_nodes(node)))

    def _value(self, path: str, part: int = Part.OUTPUT) -> Any:
        trace = self._traces.get((path, part))
        return self._reader.codec.unpack(trace.value) if trace and trace.value else None


def logged_paths(paths: list[str]) -> set[str]:
    """Each path and each call that it lies in, with a dot after it."""
    return {f"{path}."[: dot.end()] for path in paths for dot in re.finditer(r"\.", f"{path}.")}
