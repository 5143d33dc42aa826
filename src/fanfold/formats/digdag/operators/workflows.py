"""`call>` runs another workflow's tasks as its own. `require>` runs the workflow in a session of its own, once."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from fanfold.errors import DataError, Failure, WorkflowError
from fanfold.formats.digdag import params, session
from fanfold.formats.digdag.context import CompileContext, Lowered, Operator, in_order
from fanfold.formats.digdag.frame import FRAME, Frame, merge
from fanfold.formats.digdag.operators import hosted
from fanfold.formats.digdag.options import Options, fixed
from fanfold.formats.digdag.parsers import rerun_on, truth, unix_time, word
from fanfold.formats.digdag.project import Project
from fanfold.formats.digdag.text import Text, is_fixed, vouched
from fanfold.formats.fields import Fields
from fanfold.formats.findings import Unsupported
from fanfold.formats.implementations import lacking
from fanfold.plan import Branch, Expand, Policy, Repeat, Step, Value
from fanfold.templates import HOST
from fanfold.values import Scope

_Lower = Callable[[Path, Fields], Step]

_SESSION = "^session"
_REQUIRING = "<requiring>"  # in a scope: the sessions that wait for the step
_POLL_SECONDS = 1  # for a session that another task is running


def lower_call(operator: Operator) -> Lowered:
    context, keys = _callee_context(operator), operator.keys

    def lower(path: Path, fields: Fields) -> Step:
        session.clock(fields)
        below = os.path.relpath(path.parent, context.project.files.root)
        workdir = vouched({} if below == "." else {"_workdir": below})
        inside = replace(context.under("^sub"), id="", folder=path.parent, generated_by="")
        return inside.lower(fields, lambda scope: ("^sub", workdir))[0]

    find = operator.files((".dig",), lambda path: _once(operator, context, path, lower))
    choose = operator.step("^path", Value(lambda scope: Options(keys, scope).need("call>", word)))
    call = operator.step("", Expand(lambda scope: in_order(*find(scope["steps"][choose.id]))))
    return Lowered(in_order(choose, call), stores=True)


def _callee_context(operator: Operator) -> CompileContext:
    """Of the workflows that a template could name, any one may never be started."""
    return replace(operator.context, conditional=operator.context.conditional or not is_fixed(operator.command))


def _once(operator: Operator, context: CompileContext, path: Path, lower: _Lower) -> list[Step]:
    """The workflow's one step, in a list that is still empty while a workflow that starts itself is being lowered."""
    project = context.project
    if (key := (path, context.trusted, context.conditional, operator.keys.key)) not in project.lowered:
        project.lowered[key] = steps = []
        try:
            steps.append(lower(path, project.files.workflow(path, operator.keys.at)))
        except WorkflowError as error:
            project.lowered[key] = error
    if isinstance(found := project.lowered[key], WorkflowError):
        raise found
    return found


def lower_require(operator: Operator) -> Lowered:
    keys = operator.keys
    keys.check({"ignore_failure": truth, "rerun_on": rerun_on, "session_time": unix_time})
    if hosted.is_hosted(operator):
        return hosted.lower_hosted(operator)
    project = _project(operator)
    inside = replace(_callee_context(operator), project=project, exported={}, generated_by="")
    find = operator.files((".dig",), lambda path: _once(operator, inside, path, _in_own_session(inside)), project)

    def describe(scope: Scope) -> dict[str, Any]:
        options = Options(keys, scope)
        if "project_name" in keys.local and (name := options.need("project_name", word)):
            own = project.top.name
            if name not in ("default", own):
                raise options.error(
                    "project_name", f"{name!r} is not this project, which is named as its folder: {own}."
                )
        find(workflow := options.need("require>", word))
        seconds = options.need("session_time", unix_time)
        attempt = options.get("retry_attempt_name", word, "") if "retry_attempt_name" in keys.local else ""
        scope[HOST].observed()
        return {
            "workflow": workflow,
            "key": f"digdag:session:{project.top.name}/{workflow.removesuffix('.dig')}@{seconds}/{attempt}",
            "seconds": seconds,
            "uuid": str(uuid.uuid4()),
            "params": {str(name): options.judged(value) for name, value in options.members("params", dict).items()},
        }

    def publish(outer: Scope, scope: Scope, state: str, described: Any) -> None:
        outer[_SESSION] = described

    def claim(scope: Scope) -> str:
        """A session runs once in a run. Whoever asks first runs it, and the others wait for its end."""
        key, address = scope[_SESSION]["key"], scope[FRAME].address
        if key in scope.get(_REQUIRING, ()):
            raise DataError(f"{scope[_SESSION]['workflow']} requires itself, with the same session_time.", keys.at)
        state, owner = scope[HOST].recall(key, ("new", address))
        if owner != address and state == "running":
            return "wait"
        if owner == address or Options(keys, scope).get("rerun_on", rerun_on) in ("all", state):
            scope[HOST].keep(key, ["running", address])
            return "run"
        if state == "failed":
            raise Failure(f"{scope[_SESSION]['workflow']} has already failed in this session.", keys.at, kind="require")
        return "done"

    def ending(state: str) -> Step:
        def keep(scope: Scope) -> None:
            scope[HOST].keep(scope[_SESSION]["key"], [state, scope[FRAME].address])

        return operator.step(f"^{state}", Value(keep))

    asking = operator.step("^claim", Value(claim))
    turn = Repeat(
        body=in_order(asking), until=lambda scope: scope["steps"][asking.id] != "wait", pause_seconds=_POLL_SECONDS
    )
    workflow = Expand(lambda scope: in_order(*find(scope[_SESSION]["workflow"])))
    run = in_order(operator.step("", workflow, Policy(on_error=in_order(ending("failed")))), ending("success"))
    choose = operator.step("^run", Branch(lambda scope: scope["steps"][asking.id], {"run": run}))
    ignoring = Policy(allow_failure=lambda scope: Options(keys, scope).get("ignore_failure", truth))
    required = operator.step("^required", in_order(operator.step("^turn", turn), choose), ignoring)
    return Lowered(in_order(operator.step(_SESSION, Value(describe), publish=publish), required))


def _in_own_session(context: CompileContext) -> _Lower:
    def lower(path: Path, fields: Fields) -> Step:
        zone, schedule = session.clock(fields)
        name = f"+{path.stem}"
        tasks, _ = replace(context.under(f"^sub{name}"), id="", folder=path.parent).lower(fields, name)

        def enter(outer: Scope, address: str) -> Scope:
            described = outer[_SESSION]
            given = {key: vouched(value) if own else value for key, (value, own) in described["params"].items()}
            variables = merge(merge(context.project.params, params.nested(outer["inputs"])), given)
            begun = session.session(path.stem, described["seconds"], described["uuid"], zone, schedule)
            requiring = (*outer.get(_REQUIRING, ()), described["key"])
            return {**outer, FRAME: Frame("", address, begun, variables, variables, {}), _REQUIRING: requiring}

        return Step(id="", at=fields.at, action=in_order(tasks), enter=enter)

    return lower


def _project(operator: Operator) -> Project:
    """A name that holds a template can only mean this project."""
    keys, project = operator.keys, operator.context.project
    if "project_id" in keys.local:
        message = "project_id is known only to a Digdag server. Write project_name, the name of the project's folder."
        raise WorkflowError(message, keys.position("project_id"))
    if (name := keys.local.get("project_name")) is None or not is_fixed(name):
        own = isinstance(operator.command, Text) and is_fixed(operator.command) and fixed(operator.command)
        if name is not None and own and not project.files.exists(project.top / f"{own.removesuffix('.dig')}.dig"):
            raise lacking(f"{own} is in a project that only a run can name.", "require", keys.at)
        return project
    if other := project.named(name := str(fixed(name))):
        return other
    message = f"there is no project {name!r}. Put its folder beside this project's, or under --flows."
    raise Unsupported(message, keys.position("project_name"), kind="a missing project")
