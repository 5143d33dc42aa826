"""A flow and all that it may call, made into a plan, or into one report of all that stands in the way."""

import base64
import os
import re
from pathlib import Path
from typing import Any

from fanfold.errors import DataError, WorkflowError, suggest
from fanfold.formats.definition import Definition
from fanfold.formats.files import shown
from fanfold.formats.findings import Findings, Refused
from fanfold.formats.kestra import revisions
from fanfold.formats.kestra.flow import Flow
from fanfold.formats.kestra.loading import ProjectState
from fanfold.formats.kestra.tasks.files import in_thread
from fanfold.formats.kestra.triggers import lower_triggers
from fanfold.formats.outline import outline
from fanfold.plan import Plan, Step, Workflow
from fanfold.tasks import Context
from fanfold.values import Scope, unlocated


class Project(ProjectState):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self._files: dict[Path, Flow] = {}
        self._callable: dict[str, list[Flow]] = {}  # by name
        self._broken: dict[str, str] = {}  # why a flow that only a template could name cannot be called
        self._names: set[str] = set()
        self._waiting: list[Flow] = []  # to be lowered
        self._named: list[Flow] = []  # those that the flow being lowered calls by a written id

    def plan(self) -> Plan:
        entry = self._flow_at(self.definition.path)
        entry.lower()
        triggers, first = self.attempt(lower_triggers, entry.spec) or ((), [])
        self._lower_subflows(entry)
        self.findings.refuse_if_blocked()
        subflows = [flow for flows in self._callable.values() for flow in flows if flow.key not in self._broken]
        self.definition.check_trusted({id for flow in (entry, *subflows) for id in flow.ids}, "task")
        description = unlocated(entry.spec.get("description"))
        return Plan(
            entry=entry.as_entry([self._keep_revisions(entry, subflows), *first]),
            admit=entry.inputs.admit,
            workflows=self._workflows(subflows),
            secrets=self.secrets,
            secret_inputs=entry.inputs.secrets,
            find_secret=_find_secret,
            labels=entry.labels,
            notices=tuple(self.findings.notices),
            needs_trust=tuple(self.findings.needs_trust),
            triggers=() if entry.disabled else triggers,
            aliases=(entry.name,),
            about={"namespace": entry.namespace, "description": description, "inputs": entry.inputs.about},
        )

    def include(self, namespace: str | None, id: str | None, revision: int | None, folder: Path) -> None:
        """Make the flows of that name callable. A part that is None is a template, and so could be anything."""
        found = self.definition.look_up(f"flows around {folder}", lambda: self._search(folder))
        self._names.update(f"{space}/{name}" for _, space, name in found)
        flows = []
        for path, space, name in found:
            if namespace in (None, space) and id in (None, name):
                try:
                    flows.append(self._flow_at(Path(path)))
                except WorkflowError:
                    if id:
                        raise
        for name in {flow.name for flow in flows}:
            same = [flow for flow in flows if flow.name == name]
            unnumbered = [flow for flow in same if "revision" not in flow.spec]
            if namespace and id and len({flow.text for flow in unnumbered}) > 1:
                paths = " and ".join(shown(flow.path) for flow in unnumbered)
                raise WorkflowError(f"{paths} all define {name}. Remove one, or give each a `revision`.")
            chosen = max(same, key=lambda flow: (flow.revision == revision, flow.revision))
            if revision and chosen.revision != revision and (text := self.revisions.text(name, revision)):
                chosen = Flow(self, chosen.path, text, revision)
            self._waiting.append(chosen := self._register(chosen))
            if id is not None:
                self._named.append(chosen)

    def choose(self, namespace: str, id: str, revision: int | None) -> Flow:
        """Among those that are callable. Raises ValueError."""
        if not (flows := self._callable.get(name := f"{namespace}/{id}")):
            hint = suggest(name, self._names, "flows")
            raise ValueError(f"there is no flow {name} beside this one or under --flows. {hint}")
        today = [flow for flow in flows if self._files.get(flow.path) is flow]
        wanted = [flow for flow in flows if flow.revision == revision] if revision else today
        if not wanted:
            raise ValueError(f"revision {revision} of {name} is not kept here. The latest is {flows[0].revision}.")
        flow = max(wanted, key=lambda flow: flow.revision)
        if flow.key in self._broken:
            raise ValueError(f"the flow {name} cannot run: {self._broken[flow.key]}")
        return flow

    def _workflows(self, subflows: list[Flow]) -> dict[str, Workflow]:
        """Each revision under its key, and the latest under the flow's name too."""
        workflows = {}
        for flow in sorted(subflows, key=lambda flow: (self._files.get(flow.path) is flow, flow.revision)):
            workflows[flow.key] = workflows[flow.name] = flow.as_subflow()
        return workflows

    def _register(self, flow: Flow) -> Flow:
        known = self._callable.setdefault(flow.name, [])
        if not (same := [other for other in known if other.key == flow.key]):
            known.append(flow)
        return same[0] if same else flow

    def _lower_subflows(self, entry: Flow) -> None:
        """An obstacle stops its flow, and those that call that by a written id. A template may never choose it."""
        report = self.findings
        found, named = {entry: Findings()}, {entry: self._named}
        for flow in self._waiting:  # which grows meanwhile
            if flow not in found:
                self.findings = found[flow] = Findings()
                self._named = named[flow] = []
                flow.lower()
        self.findings = report
        for flow in found:
            needed = [flow]
            for each in needed:  # which grows too
                needed += [callee for callee in dict.fromkeys(named[each]) if callee not in needed]
                if flow is entry:
                    report.add(Refused(found[each]))
                elif found[each].obstacles:
                    self._broken.setdefault(flow.key, str(next(iter(found[each].obstacles))))

    def _flow_at(self, path: Path) -> Flow:
        if path not in self._files:
            self._files[path] = Flow(self, path, self.definition.read(path))
        return self._files[path]

    def _search(self, folder: Path) -> list[list[str]]:
        """The path, namespace and id of each flow there. A file that is never called need not be valid."""
        found = []
        for path, text in self.definition.neighbours(folder, ".yaml", ".yml", ".json"):
            names = [(document := outline(text)).get("namespace"), document.get("id")]
            if all(isinstance(name, str) for name in names):
                found.append([str(path), *map(str, names)])
        return found

    def _keep_revisions(self, entry: Flow, subflows: list[Flow]) -> Step:
        new = [
            (flow.name, flow.revision, flow.text, not flow.holds_credentials)
            for flow in (entry, *subflows)
            if not self.revisions.is_kept(flow.name, flow.revision)
        ]

        async def keep(given: dict[str, Any], scope: Scope, context: Context) -> None:
            if new:
                await in_thread(context, revisions.keep, context.run_folder.parent.parent, new)

        return entry.spec.step("flow:revisions", entry.spec.effect(keep, {}), ["id"])


def _find_secret(name: str) -> str | None:
    variable = "SECRET_" + re.sub(r"\W", "_", name.upper())
    if (encoded := os.environ.get(variable)) is None:
        return None
    try:
        return base64.b64decode("".join(encoded.split()), validate=True).decode()
    except ValueError:
        raise DataError(f"the variable {variable} does not hold text in base64.", kind="secret") from None
