"""A plan's shape as plain data. A run stores it, so that showing the run never loads its workflow or its code."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fanfold import plan as tree
from fanfold.errors import Failure
from fanfold.plan import Action, Plan, Step

Node = dict[str, Any]

_KINDS = {tree.Value: "set", tree.Sequence: "group", tree.Branch: "if"}
_ARMS = {True: "then", False: "else"}


def outline(plan: Plan) -> dict[str, Any]:
    """The entry's `id`, `at` and `steps`, and the same of the `workflows` that it could call.

    A step has an `id`, a `kind` and a place `at`. Its `lanes` and `handlers` are pairs of a label and steps.
    """
    return {
        **_workflow(plan.entry),
        "workflows": {str(key): _workflow(each) for key, each in plan.workflows.items()},
    }


def nodes_in(outline: dict[str, Any]) -> Iterator[Node]:
    """Every step of every workflow, at any depth."""
    waiting = [node for workflow in (outline, *outline["workflows"].values()) for node in workflow["steps"]]
    for node in waiting:
        yield node
        waiting += (inner for _, nodes in (*node["lanes"], *node["handlers"]) for inner in nodes)


def has_finally(outline: dict[str, Any]) -> bool:
    """Steps that are generated at run time may have one."""
    return any(node["kind"] == "expand" or "finally" in dict(node["handlers"]) for node in nodes_in(outline))


def arm_label(key: Any) -> str:
    return _ARMS[key] if isinstance(key, bool) else str(key)


def _workflow(workflow: tree.Workflow) -> Node:
    return {"id": workflow.id, "at": str(workflow.body.at), "steps": _nodes(workflow.body)}


def _nodes(step: Step) -> list[Node]:
    """A sequence without a name is only its steps."""
    action, policy = step.action, step.policy or tree.Policy()
    handlers = {"on error": policy.on_error, "finally": policy.finally_}
    if isinstance(action, tree.Each):
        handlers = {"on item error": action.failures.on_item_error, **handlers}
    node = _node(step.id, action, str(step.at))
    node["handlers"] = [[label, _inside(handler, node)] for label, handler in handlers.items() if handler]
    if not step.id and isinstance(action, tree.Sequence) and not node["handlers"]:
        return node["lanes"][0][1]  # type: ignore[no-any-return]
    return [
        node | {"title": step.title, "conditional": policy.when is not None, "tolerant": bool(policy.allow_failure)}
    ]


def _node(id: str, action: Action, at: str) -> Node:
    kind = _KINDS.get(type(action)) or type(action).__name__.lower()
    node: Node = {"id": id, "kind": kind, "at": at, "lanes": [], "handlers": []}
    match action:
        case tree.Task(perform=perform):
            package, _, module = getattr(perform, "__module__", "").rpartition(".")
            node["task"] = module if package == "fanfold.tasks" else "task"
        case tree.Sequence(steps):
            node["lanes"] = [["", [each for step in steps for each in _nodes(step)]]]
        case tree.Parallel(steps, needs):
            node["lanes"] = [["", _nodes(step)] for step in steps]
            node["needs"] = [list(needs.get(step.name, ())) for step in steps]
        case tree.Branch(arms=arms):
            node["lanes"] = [[arm_label(key), _inside(arm, node)] for key, arm in arms.items()]
        case tree.Each(body=body) | tree.Repeat(body=body):
            node["lanes"] = [["", _inside(body, node)]]
        case tree.Call(workflow=workflow):
            with suppress(LookupError, Failure):  # which one is then known only at run time
                node["calls"] = str(workflow({}))
    return node


def _inside(action: Action, owner: Node) -> list[Node]:
    """An action that is no sequence runs under its owner's id."""
    node = _node(owner["id"], action, owner["at"])
    return node["lanes"][0][1] if isinstance(action, tree.Sequence) else [node]
