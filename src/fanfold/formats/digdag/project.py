"""What the workflows of one project share while they are lowered."""

import copy
import os
from pathlib import Path

from fanfold.errors import UsageError, WorkflowError
from fanfold.formats.definition import Definition
from fanfold.formats.digdag import config, params
from fanfold.formats.digdag.files import Files
from fanfold.formats.findings import Findings
from fanfold.plan import Step


class Project:
    def __init__(self, definition: Definition, findings: Findings) -> None:
        self.definition, self.findings = definition, findings
        self.files = Files(definition, findings)
        self.params = params.given(definition, self.files)
        self.connection, self.password = _connection(definition)
        self.find_secret = config.secret_finder(definition.options.get("config"))
        self.top = Path(definition.options.get("project", definition.path.parent))  # where `require>` finds workflows
        self.names: set[str] = set()  # of all tasks met so far
        self.needed_secrets: dict[tuple[str, ...], str] = {}  # as in `Plan`
        self.noticed_secrets: set[tuple[str, ...]] = set()
        # By a workflow's file, whether it is trusted and conditional, and its operator. A list holds its one step.
        self.lowered: dict[tuple[Path, bool, bool, str], list[Step] | WorkflowError] = {}

    def trusts(self, name: str) -> bool:
        self.names.add(name)
        return any(ends_with(name, wanted) for wanted in self.definition.trust_data)

    def named(self, name: str) -> "Project | None":
        """This project or another, by its folder's name. Others are under --flows, or beside this one."""
        if name in ("default", self.top.name):
            return self
        root = Path(self.definition.flows or self.top.parent, name)
        if root.name != name or name == ".." or not self.files.exists(root):
            return None
        other = copy.copy(self)
        other.files = copy.copy(self.files)
        other.top = other.files.root = root
        return other


def ends_with(name: str, wanted: str) -> bool:
    return name.replace("^sub", "").endswith("+" + wanted.replace("^sub", "").removeprefix("+"))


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
