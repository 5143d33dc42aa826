"""The workflow that is run, the ones that it calls, and the session and params that it starts with."""

import datetime as dt
import os
import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats.definition import Definition, shown
from fanfold.formats.digdag import config, session
from fanfold.formats.digdag.files import Files
from fanfold.formats.digdag.frame import FRAME, Frame, Variables, merge
from fanfold.formats.digdag.place import Place, in_order
from fanfold.formats.digdag.tasks import OPERATORS, TOP_KEYS, fields_of, lower_task
from fanfold.formats.digdag.text import vouched
from fanfold.formats.document import Fields
from fanfold.formats.lowering import constant
from fanfold.plan import Plan, Schedule, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope, loaded


class Project:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.files = Files(definition)
        self.workflow = Path(definition.entry or "").stem
        self.connection, self._secrets = _connection(definition)
        self.find_secret = config.secret_finder(definition.options.get("config"))
        self._notices: dict[str, None] = {}
        self._names: set[str] = set()  # of all tasks met so far
        self._called: dict[tuple[Path, bool], list[Step]] = {}

    def plan(self) -> Plan:
        path, options = Path(self.definition.entry or ""), self.definition.options
        fields = self._document(path, None)
        zone, schedule = _clock(fields)
        if "task" in options:
            fields, name = _only(fields, f"+{self.workflow}", options["task"])
        else:
            name = f"+{self.workflow}"
        place = Place(project=self, folder=path.parent).under(name)
        tasks, _ = lower_task(fields, replace(place, id=""), name)
        for wanted in self.definition.trust_data:
            if not any(_ends_with(name, wanted) for name in self._names):
                known = {"+" + name.rpartition("+")[2] for name in self._names}
                raise UsageError(f"--trust-data: there is no task {wanted!r}. {suggest(wanted, known, 'tasks')}")
        body = Step(id="", at=fields.at, action=in_order(self._session(zone, schedule, fields.at), tasks))
        return Plan(
            entry=Workflow(id=self.workflow, folder=path.parent, bind=dict, body=body, outputs=constant({})),
            admit=loaded,
            secrets=self._secrets,
            find_secret=self.find_secret,
            notices=tuple(self._notices),
            triggers=(schedule,) if schedule else (),
        )

    def notice(self, at: Position, text: str) -> None:
        self._notices[f"{at}: {text}"] = None

    def trusts(self, name: str) -> bool:
        self._names.add(name)
        return any(_ends_with(name, wanted) for wanted in self.definition.trust_data)

    def called(self, path: Path, caller: Place, at: Position) -> list[Step]:
        """Its one step, in a list that is still empty while a workflow that calls itself is being lowered."""
        if (key := (path, caller.trusted)) not in self._called:
            fields = self._document(path, at)
            _clock(fields)
            workdir = (
                {} if path.parent == self.files.root else {"_workdir": os.path.relpath(path.parent, self.files.root)}
            )
            place = replace(caller.under("^sub"), id="", folder=path.parent, generated=False)
            self._called[key] = []
            try:
                self._called[key].append(lower_task(fields, place, lambda scope: ("^sub", vouched(workdir)))[0])
            except WorkflowError:
                del self._called[key]
                raise
        return self._called[key]

    def _document(self, path: Path, at: Position | None) -> Fields:
        fields = Fields(self.files.document(path, at), Position(shown(path), 1), "the workflow")
        for key in fields.source:
            if key not in TOP_KEYS and not key.startswith("+"):
                hint = "Put it under a +task." if key in OPERATORS else suggest(key, TOP_KEYS, "keys")
                raise fields.error(key, f"unknown key {key!r} in the workflow. A task's name starts with +. {hint}")
        return fields

    def _session(self, zone: dt.tzinfo, schedule: Schedule | None, at: Position) -> Step:
        choose = session.chooser(self.definition.options.get("session", "last"), zone, schedule)
        params = self._params()

        def decide(scope: Scope) -> list[Any]:
            scope[HOST].observed()
            due = scope["trigger"].get("date") or choose(scope[HOST].started)
            return [int(due.timestamp()), str(uuid.uuid4())]

        def begin(scope: Scope, _: Scope, state: str, decided: list[Any]) -> None:
            variables = merge(params, _nested(scope["inputs"]))
            scope[FRAME] = Frame(
                "", "", session.session(decided[0], decided[1], zone, schedule), variables, variables, {}
            )

        return Step(id="^session", at=at, action=Value(decide), publish=begin)

    def _params(self) -> Variables:
        options = self.definition.options

        def configured() -> dict[str, str]:
            if "config" in options and not os.path.isfile(options["config"]):
                raise UsageError(f"--config: there is no file {options['config']}.")
            found = config.properties(options.get("config"))
            return {key.removeprefix("params."): found[key] for key in found if key.startswith("params.")}

        if faulty := [text for text in options.get("params", ()) if "=" not in text[1:]]:
            raise UsageError(f"-p takes NAME=VALUE, not {faulty[0]!r}.")
        from_file = self.files.document(Path(options["params_file"])) if "params_file" in options else {}
        given = dict(text.split("=", 1) for text in options.get("params", ()))
        layers = (_nested(self.definition.look_up("params", configured)), _plain(from_file), _nested(given))
        return dict(reduce(merge, layers))


def _nested(flat: Mapping[str, Any]) -> Variables:
    """`a.b` is the key `b` of the map `a`."""
    each = (reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), flat[name]) for name in flat)
    return dict(reduce(merge, map(_plain, each), {}))


def _plain(value: Any) -> Any:
    """Without the marks of having been read from a file."""
    if isinstance(value, dict):
        return {str(key): _plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_plain(member) for member in value]
    return str(value) if isinstance(value, str) else value


def _clock(fields: Fields) -> tuple[dt.tzinfo, Schedule | None]:
    zone = fields.parsed("timezone", session.zone) or dt.UTC
    return zone, session.schedule(fields.map("schedule"), zone) if "schedule" in fields else None


def _ends_with(name: str, wanted: str) -> bool:
    return name.replace("^sub", "").endswith("+" + wanted.replace("^sub", "").removeprefix("+"))


def _only(root: Fields, name: str, wanted: str) -> tuple[Fields, str]:
    """A workflow of just the task that is meant, and the name of that task's parent."""
    found: dict[str, tuple[Fields, str]] = {}

    def search(group: Fields, parent: str) -> None:
        for key in (key for key in group.source if key.startswith("+")):
            task = fields_of(group.source[key], group.position(key), key)
            alone = {own: value for own, value in task.source.items() if own not in ("_after", "_background")}
            found[parent + key] = Fields({"_export": root.get("_export"), key: alone}, root.at, root.what), parent
            search(task, parent + key)

    search(root, name)
    matches = [full for full in found if _ends_with(full, wanted)]
    if len(matches) > 1:
        raise UsageError(f"{wanted} could be {' or '.join(matches)}. Write more of its name.")
    if not matches:
        known = [full.removeprefix(name) for full in found]
        raise UsageError(f"there is no task {wanted}. {suggest(wanted, known, 'tasks')}")
    return found[matches[0]]


def _connection(definition: Definition) -> tuple[str | None, dict[str, str]]:
    """What `--td-on` names, and its password if that was written out."""
    if (on := definition.options.get("td_on")) is None:
        return None, {}
    from fanfold.tasks.sql import connection

    try:
        found = connection.find(on)
    except ValueError as error:
        raise UsageError(f"--td-on: {error}") from None
    if found.kind == "duckdb" and found.path not in ("", ":memory:") and not connection.is_name(on):
        on = "duckdb:" + os.path.join(definition.folder, os.path.expanduser(found.path))
    return on, {"td_on": found.password} if found.password and not connection.is_name(on) else {}
