"""The top level of a pipeline's file."""

import json
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats import document
from fanfold.formats.credentials import Credentials
from fanfold.formats.definition import Definition
from fanfold.formats.digibee import message
from fanfold.formats.digibee.context import CompileContext
from fanfold.formats.digibee.roots import Roots
from fanfold.formats.digibee.route import route
from fanfold.formats.digibee.tracks import Tracks
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.findings import Findings, Unsupported
from fanfold.formats.inputs import TYPES, Input, Inputs
from fanfold.formats.registry import is_bare_flow_spec
from fanfold.plan import Plan, Sequence, Step, Value, Workflow
from fanfold.sources import syntax_hints
from fanfold.values import Scope, from_json, to_text, unset_secret

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_POLICIES = ("reference", "current")
_KEYS = (
    *("flowSpec", "name", "id", "description", "version", "versionMajor", "versionMinor", "triggerSpec"),
    *("inSpec", "outSpec", "projectName", "archived", "metadata", "meta"),
)


def load(definition: Definition) -> Plan:
    if (policy := definition.options.get("digibee_policy", "reference")) not in _POLICIES:
        raise UsageError(f"--digibee-policy: {policy!r} is not known. {suggest(policy, _POLICIES, 'policies')}")
    with Findings() as findings:
        pipelines = _Pipelines(definition, policy, findings)
        fields = pipelines.document(definition.path)
        entry = pipelines.lower(definition.path, fields)
    definition.check_trusted(pipelines.ids, "step")

    declared = {"message": Input(type="json", convert=TYPES["json"], default=dict, required=False)}
    declared |= {name: Input(type="string", convert=TYPES["string"], required=False) for name in pipelines.globals}
    inputs = Inputs(entry.id, declared)
    trigger = to_text(fields.map("triggerSpec").get("type"))
    if trigger not in ("", "rest", "http"):
        text = f"the {trigger} trigger has no effect. A server runs the pipeline on a POST."
        findings.notice(fields.position("triggerSpec"), text)
    return Plan(
        entry=replace(entry, bind=inputs.bind),
        admit=inputs.admit,
        workflows=pipelines.called,
        secrets=pipelines.credentials,
        needed_secrets={(name,): f"{at}: {unset_secret(name)}." for name, at in pipelines.secrets.items()},
        notices=tuple(findings.notices),
        triggers=(route(entry.id, wraps=trigger in ("rest", "http"), statuses=pipelines.statuses),),
        about={
            "description": to_text(fields.get("description")),
            "inputs": {
                name: {"type": each.type, "required": False, "default": None, "description": None}
                for name, each in declared.items()
            },
        },
    )


class _Pipelines:
    """The pipeline that is run, and those that it executes."""

    def __init__(self, definition: Definition, policy: str, findings: Findings) -> None:
        self._definition, self._policy, self._findings = definition, policy, findings
        self._begun: set[str] = set()
        self.called: dict[str, Workflow] = {}
        self.globals: dict[str, Position] = {}
        self.secrets: dict[str, Position] = {}
        self.statuses: dict[str, int] = {}
        self.credentials = Credentials()
        self.ids: set[str] = set()

    def document(self, path: Path) -> Fields:
        fields = Fields(_parse(self._definition.read(path), shown(path)), Position(shown(path), 1), "a pipeline")
        if is_bare_flow_spec(fields.source):
            fields = Fields({"flowSpec": fields.source}, fields.at, fields.what)
        with self._findings.collecting():
            fields.only(_KEYS)
        fields.need("flowSpec")
        own = "pipeline" if path == self._definition.path else f"pipeline {path.name}"
        self.credentials.find(own, _with_pairs(fields.source))
        return fields

    def lower(self, path: Path, fields: Fields) -> Workflow:
        name = _name(path, fields)
        roots = Roots(
            {"name": name, "id": str(to_text(fields.get("id")) or name), **_version(fields)}, self.globals, self.secrets
        )
        context = partial(
            CompileContext,
            roots=roots,
            policy=self._policy,
            findings=self._findings,
            include=self._include,
            statuses=self.statuses,
        )
        tracks = Tracks(fields.map("flowSpec"), self._definition, context)
        steps = tracks.entry().steps
        self.ids.update(tracks.ids)
        roots.check_aliases(self._findings)
        start = Step(id="<start>", at=fields.at, action=Value(roots.check_globals), publish=_start)
        return Workflow(
            id=name,
            folder=path.parent,
            bind=dict,
            body=Step(id="", at=fields.at, action=Sequence((start, *steps))),
            outputs=message.current,
            failure_outputs=message.error_message,
        )

    def _include(self, name: str, version: int, at: Position) -> str:
        if (key := f"{name} v{version}") not in self._begun:
            path = Path(self._definition.look_up(key, partial(self._search, name, version, at)))
            self._begun.add(key)
            workflow = self.lower(path, self.document(path))
            self.called[key] = replace(workflow, inherits=(message.EXECUTION,))
        return key

    def _search(self, name: str, version: int, at: Position) -> str:
        found = []
        for path, text in self._definition.neighbours(self._definition.path.parent, ".json"):
            with suppress(ValueError, WorkflowError):  # one that is never executed need not be sound
                fields = Fields(from_json(text), at, "") if "flowSpec" in text else None
                if fields and (_name(path, fields), _version(fields)["versionMajor"]) == (name, version):
                    found.append(path)
        if len(found) > 1:
            raise WorkflowError(f"{' and '.join(map(shown, found))} are both {name!r}, version {version}.", at)
        if not found:
            text = f"there is no pipeline {name!r} of version {version} beside this file or under --flows."
            raise Unsupported(text, at, kind="a missing pipeline")
        return str(found[0])


def _name(path: Path, fields: Fields) -> str:
    return str(to_text(fields.get("name")) or path.stem)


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
