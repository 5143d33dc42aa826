"""The top level of a pipeline's file."""

import json
import re
from typing import Any

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats import document
from fanfold.formats.credentials import Credentials
from fanfold.formats.definition import Definition
from fanfold.formats.digibee import message
from fanfold.formats.digibee.roots import Roots
from fanfold.formats.digibee.route import route
from fanfold.formats.digibee.tracks import Tracks
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.inputs import TYPES, Input, Inputs
from fanfold.plan import Plan, Sequence, Step, Value, Workflow
from fanfold.sources import syntax_hints
from fanfold.values import Scope, to_text

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_POLICIES = ("reference", "current")
_KEYS = (
    *("flowSpec", "name", "id", "description", "version", "versionMajor", "versionMinor", "triggerSpec"),
    *("inSpec", "outSpec", "projectName", "archived", "metadata", "meta"),
)


def load(definition: Definition) -> Plan:
    path = definition.path
    text = definition.read(path)
    fields = Fields(_parse(text, shown(path)), Position(shown(path), 1), "a pipeline").only(_KEYS)
    fields.need("flowSpec")
    if (policy := definition.options.get("digibee_policy", "reference")) not in _POLICIES:
        raise UsageError(f"--digibee-policy: {policy!r} is not known. {suggest(policy, _POLICIES, 'policies')}")
    name = str(to_text(fields.get("name")) or path.stem)
    roots = Roots({"name": name, "id": str(to_text(fields.get("id")) or name), **_version(fields)})
    tracks = Tracks(fields.map("flowSpec"), roots, policy, definition.trust_data)
    steps = tracks.entry().steps
    roots.check_aliases()
    definition.check_trusted(tracks.ids, "step")

    declared = {"message": Input(type="json", convert=TYPES["json"], default=dict, required=False)}
    declared |= {name: Input(type="string", convert=TYPES["string"], required=False) for name in roots.globals}
    inputs = Inputs(name, declared)
    start = Step(id="<start>", at=fields.at, action=Value(roots.check_globals), publish=_start)
    trigger = to_text(fields.map("triggerSpec").get("type"))
    if trigger not in ("", "rest", "http"):
        where = fields.position("triggerSpec")
        tracks.notices.append(f"{where}: the {trigger} trigger has no effect. A server runs the pipeline on a POST.")
    return Plan(
        entry=Workflow(
            id=name,
            folder=path.parent,
            bind=inputs.bind,
            body=Step(id="", at=fields.at, action=Sequence((start, *steps))),
            outputs=message.current,
            failure_outputs=message.error_message,
        ),
        admit=inputs.admit,
        secrets=Credentials().find("pipeline", _with_pairs(fields.source)),
        notices=tuple(dict.fromkeys(tracks.notices)),
        triggers=(route(name, wraps=trigger in ("rest", "http"), statuses=tracks.statuses),),
        about={
            "description": to_text(fields.get("description")),
            "inputs": {
                name: {"type": each.type, "required": False, "default": None, "description": None}
                for name, each in declared.items()
            },
        },
    )


def _start(outer: Scope, scope: Scope, state: str, output: Any) -> None:
    outer[message.HERE] = message.start_with(outer["inputs"]["message"])


def _version(fields: Fields) -> dict[str, int]:
    written = [fields.get(key) for key in ("version", "versionMajor", "versionMinor")]
    major, minor, *_ = [*map(int, re.findall(r"\d{1,9}", to_text(written))), 0, 0]
    return {"versionMajor": major or 1, "versionMinor": minor}


def _with_pairs(value: Any) -> Any:
    """Each text with the pairs that it holds. A param is no JSON until it is rendered, but may have a credential."""
    if isinstance(value, dict):
        return {key: _with_pairs(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_with_pairs, value))
    pairs = re.findall(r'"([^"\\]+)"\s*:\s*"([^"\\]+)"', value) if isinstance(value, str) else ()
    return [value, *({name: text} for name, text in pairs)] if pairs else value


def _parse(text: str, file: str) -> Any:
    """The YAML reader knows the line of every value. It gets JSON without the spellings that YAML lacks."""
    try:
        json.loads(text)
    except ValueError as error:
        advice = syntax_hints.in_json(text, getattr(error, "pos", 0)) or "Repair it."
        raise WorkflowError(f"bad JSON: {error}. {advice}", Position(file, getattr(error, "lineno", 0))) from None

    def respelled(found: re.Match[str]) -> str:
        plain = json.loads(found[0])
        return '"' + re.sub(r'[^ -~]|["\\]', lambda character: f"\\U{ord(character[0]):08x}", plain) + '"'

    return document.parse(_STRING.sub(respelled, text).replace("\t", " "), file, scalar=json.loads)
