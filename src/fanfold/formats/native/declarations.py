"""A workflow's `inputs`."""

from functools import partial
from pathlib import Path
from typing import Any

from fanfold.formats.fields import Fields, one_of
from fanfold.formats.inputs import TYPES, Input, Inputs
from fanfold.storage.files import find_file, resolve
from fanfold.templates import Compiler
from fanfold.values import loaded

INPUT_KEYS = ("type", "default", "required", "description")


def declared_inputs(fields: Fields, path: Path) -> Inputs:
    section = fields.map("inputs")
    declared = {str(name): _input(name, section, path.parent) for name in section.source}
    return Inputs(str(fields.get("id", path.stem)), declared)


def _input(name: str, section: Fields, folder: Path) -> Input:
    source = section.get(name, {})
    fields = Fields({"type": source} if isinstance(source, str) else source, section.position(name), f"input {name!r}")
    fields.only(INPUT_KEYS)
    default = fields.get("default")
    likely = {bool: "bool", int: "int", float: "float"}.get(
        type(default), "json" if isinstance(default, dict | list) else "string"
    )
    kind = fields.parsed("type", one_of(*TYPES)) or likely
    value: Any = None
    if default is not None and kind == "file":
        value = partial(find_file, resolve(str(default), folder))
    elif default is not None:
        template = Compiler().template(default, fields.position("default"))
        if not template.constant:
            raise fields.error("default", "a default is a plain value. To compute one, use a 'set' step.")
        value = partial(loaded, fields.parsed("default", lambda _: TYPES[kind](template.render({}))))
    return Input(
        type=kind, convert=TYPES[kind], default=value, required=fields.flag("required", "default" not in fields.source)
    )


def describe_inputs(section: Fields, inputs: Inputs) -> dict[str, Any]:
    written = {name: source if isinstance(source, dict) else {} for name, source in section.source.items()}
    return {
        name: {
            "type": declared.type,
            "required": declared.required,
            "default": None if declared.type == "secret" else written[name].get("default"),
            "description": written[name].get("description"),
        }
        for name, declared in inputs.declared.items()
    }
