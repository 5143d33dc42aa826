"""The native workflow that stands for a job without a file: one fan-out of one step."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from fanfold.errors import UsageError
from fanfold.formats import Definition, load
from fanfold.plan import Plan
from fanfold.values import loaded

ITEMS = "{{ inputs.items }}"  # for a source that lives in the run itself

Document = dict[str, Any]


def document(name: str | None, description: str, fanout: Mapping[str, Any], step: Mapping[str, Any]) -> Document:
    given = {key: value for key, value in fanout.items() if value is not None and value is not False}
    return {
        "id": name or "each",
        "description": description,
        "inputs": {"items": {"type": "json", "default": None}},
        "steps": [{"id": "each", **given, "steps": [dict(step)]}],
    }


def action(document: Document) -> str:
    return next(iter(_step(document)))


def saves(document: Document) -> bool:
    return bool(document["steps"][0].get("save"))


def load_calling(definition: Definition, function: Callable[[Any], Any] | None) -> Plan:
    """A run that was started from Python gets its function, which cannot be stored."""
    if definition.document is None or not isinstance(task := _step(definition.document).get("python"), dict):
        return load(definition)
    if function is None and task["function"] is None:
        raise UsageError(
            "this run calls a function of the Python program that started it. From there, call "
            "fanfold.resume(RUN, function=...) or fanfold.retry(RUN, function=...)."
        )
    _step(copy := loaded(definition.document))["python"]["function"] = function or task["function"]
    return load(msgspec.structs.replace(definition, document=copy))


def _step(document: Document) -> dict[str, Any]:
    step: dict[str, Any] = document["steps"][0]["steps"][0]
    return step
