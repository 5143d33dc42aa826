"""A JSON Schema of workflow files, for editors. It is made from the tables that the loader checks against."""

from typing import Any

from fanfold import tasks
from fanfold.formats.inputs import TYPES
from fanfold.formats.native.declarations import INPUT_KEYS
from fanfold.formats.native.project import KEYS
from fanfold.formats.native.steps import ACTIONS, COMMON_KEYS
from fanfold.formats.native.task import option_names

_STEP = {"$ref": "#/$defs/step"}
_STEPS = {"anyOf": [{"type": "array", "items": _STEP}, _STEP]}
_HOLDS_STEPS = ("steps", "then", "else", "on_error", "on_item_error", "finally")


def json_schema() -> dict[str, Any]:
    # Nearly any value may be a template, so the schema settles keys and leaves types to `fanfold check`.
    steps = [_step(name, keys) for name, (_, keys) in ACTIONS.items()]
    for name in tasks.names():
        options = (*option_names(name), *(["paginate"] if name == "http" else []))
        steps.append(_step(name, options, {"anyOf": [{"not": {"type": "object"}}, _map(options)]}))
    kind = {"enum": list(TYPES)}
    inputs = {
        "type": "object",
        "additionalProperties": {"anyOf": [kind, {"type": "null"}, _map(INPUT_KEYS, type=kind)]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Fanfold workflow",
        **_map(KEYS, inputs=inputs),
        "required": ["steps"],
        "$defs": {"step": {"anyOf": steps}},
    }


def _step(action: str, keys: tuple[str, ...], value: Any = None) -> dict[str, Any]:
    if action == "parallel":
        value = {"anyOf": [{"type": "array", "items": _STEP}, _map(("steps", "concurrency"))]}
    return _map((action, *keys, *COMMON_KEYS), **({action: value} if value else {})) | {"required": [action]}


def _map(keys: tuple[str, ...], **special: Any) -> dict[str, Any]:
    properties = {key: _STEPS if key in _HOLDS_STEPS else {} for key in keys} | special
    return {"type": "object", "properties": properties, "additionalProperties": False}
