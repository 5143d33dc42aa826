"""The workflow that is run, the ones that it calls, and the session that it starts with."""

import datetime as dt
import os
import uuid
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import Position, UsageError, WorkflowError, suggest
from fanfold.formats.credentials import numbered
from fanfold.formats.definition import Definition
from fanfold.formats.digdag import config, params, session
from fanfold.formats.digdag.files import Files
from fanfold.formats.digdag.frame import FRAME, Frame, merge
from fanfold.formats.digdag.place import Place, in_order
from fanfold.formats.digdag.selection import ends_with, only
from fanfold.formats.digdag.tasks import OPERATORS, TOP_KEYS, lower_task
from fanfold.formats.digdag.text import vouched
from fanfold.formats.fields import Fields
from fanfold.formats.files import shown
from fanfold.formats.lowering import constant
from fanfold.plan import Plan, Schedule, Step, Value, Workflow
from fanfold.templates import HOST
from fanfold.values import Scope, loaded


class Project:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.files = Files(definition)
        self.workflow = definition.path.stem
        self.connection, self._password = _connection(definition)
        self.find_secret = config.secret_finder(definition.options.get("config"))
        self._notices: dict[str, None] = {}
        self._names: set[str] = set()  # of all tasks met so far
        self._called: dict[tuple[Path, bool], list[Step]] = {}

    def plan(self) -> Plan:
        path, options = self.definition.path, self.definition.options
        fields = self._document(path, None)
        zone, schedule = _clock(fields)
        name = f"+{self.workflow}"
        if "task" in options:
            fields, name = only(fields, name, options["task"])
        place = Place(project=self, folder=path.parent).under(name)
        tasks, _ = lower_task(fields, replace(place, id=""), name)
        met = [wanted for wanted in self.definition.trust_data if any(ends_with(name, wanted) for name in self._names)]
        self.definition.check_trusted({*met, *("+" + name.rpartition("+")[2] for name in self._names)}, "task")
        body = Step(id="", at=fields.at, action=in_order(self._session(zone, schedule, fields.at), tasks))
        return Plan(
            entry=Workflow(id=self.workflow, folder=path.parent, bind=dict, body=body, outputs=constant({})),
            admit=loaded,
            secrets=numbered([self._password, *self.files.credentials]),
            find_secret=self.find_secret,
            notices=tuple(self._notices),
            triggers=(schedule,) if schedule else (),
        )

    def notice(self, at: Position, text: str) -> None:
        self._notices[f"{at}: {text}"] = None

    def trusts(self, name: str) -> bool:
        self._names.add(name)
        return any(ends_with(name, wanted) for wanted in self.definition.trust_data)

    def called(self, path: Path, caller: Place, at: Position) -> list[Step]:
        """Its one step, in a list that is still empty while a workflow that calls itself is being lowered."""
        if (key := (path, caller.trusted)) not in self._called:
            fields = self._document(path, at)
            _clock(fields)
            below = os.path.relpath(path.parent, self.files.root)
            workdir = vouched({} if below == "." else {"_workdir": below})
            place = replace(caller.under("^sub"), id="", folder=path.parent, generated=False)
            self._called[key] = []
            try:
                self._called[key].append(lower_task(fields, place, lambda scope: ("^sub", workdir))[0])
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
        if not any(key.startswith("+") for key in fields.source):
            raise WorkflowError("the workflow has no tasks. Add one, such as  +greet: {echo>: hello}", fields.at)
        return fields

    def _session(self, zone: dt.tzinfo, schedule: Schedule | None, at: Position) -> Step:
        choose = session.chooser(self.definition.options.get("session", "last"), zone, schedule)
        given = params.given(self.definition, self.files)

        def decide(scope: Scope) -> list[Any]:
            scope[HOST].observed()
            due = scope["trigger"].get("date") or choose(scope[HOST].started)
            return [int(due.timestamp()), str(uuid.uuid4())]

        def begin(scope: Scope, _: Scope, state: str, decided: list[Any]) -> None:
            variables = merge(given, params.nested(scope["inputs"]))
            seconds, id = decided
            scope[FRAME] = Frame("", "", session.session(seconds, id, zone, schedule), variables, variables, {})

        return Step(id="^session", at=at, action=Value(decide), publish=begin)


def _clock(fields: Fields) -> tuple[dt.tzinfo, Schedule | None]:
    zone = fields.parsed("timezone", session.zone) or dt.UTC
    return zone, session.schedule(fields.map("schedule"), zone) if "schedule" in fields else None


def _connection(definition: Definition) -> tuple[str | None, str | None]:
    """What `--td-on` names, and its password if that was written out."""
    if (on := definition.options.get("td_on")) is None:
        return None, None
    from fanfold.tasks.sql import connection

    try:
        found = connection.find(on)
    except ValueError as error:
        raise UsageError(f"--td-on: {error}") from None
    if found.kind == "duckdb" and found.path not in ("", ":memory:") and not connection.is_name(on):
        on = "duckdb:" + os.path.join(definition.folder, os.path.expanduser(found.path))
    return on, None if connection.is_name(on) else found.password
