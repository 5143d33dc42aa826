"""`require>` of a workflow that Treasure Data generates. It has no file, so the service's Digdag server runs it."""

import asyncio
import datetime as dt
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.errors import Failure
from fanfold.formats.digdag.context import Lowered, Operator, in_order
from fanfold.formats.digdag.operators import treasure
from fanfold.formats.digdag.operators.nonce import nonce_step
from fanfold.formats.digdag.options import Options
from fanfold.formats.digdag.parsers import rerun_on, truth, unix_time, word
from fanfold.formats.digdag.pieces import to_text
from fanfold.formats.digdag.text import Text
from fanfold.plan import Task
from fanfold.tasks import Context
from fanfold.tasks.sql.treasure.client import Account, Client, pauses
from fanfold.values import Scope

_PREFIX = "cdp_audience_"  # and the id of a parent segment


class _Session(Struct, kw_only=True):
    account: Account
    project: str
    workflow: str
    time: str
    params: dict[str, Any]
    attempt_name: str | None
    rerun_on: str
    ignores_failure: bool
    nonce: str


class _Server(Client):
    def __init__(self, account: Account, context: Context) -> None:
        super().__init__(account, context)
        self._url = re.sub(r"//api\.", "//api-workflow.", self._url, count=1)

    async def id_of(self, kind: str, name: str, under: str = "") -> str:
        found = (await self.call("GET", f"/api/{under}{kind}s", query={"name": name})).get(f"{kind}s")
        if not found:
            raise Failure(f"Treasure Data has no {kind} {name!r}.", kind="require")
        return str(found[0]["id"])

    async def start(self, request: dict[str, Any]) -> tuple[dict[str, Any], bool]:
        """The attempt, and whether it is new. The server starts a session once, so a request may be repeated."""
        reply = await self.persist(lambda: self.send("PUT", "/api/attempts", json=request, ok_status=[409]))
        if not isinstance(attempt := reply["json"], dict) or "id" not in attempt:
            raise Failure("Treasure Data accepted the session, but named no attempt.", kind="require")
        return attempt, reply["status"] != 409

    async def ended(self, attempt: dict[str, Any]) -> dict[str, Any]:
        waits, id = pauses(), str(attempt["id"])
        while not attempt.get("done"):
            await asyncio.sleep(next(waits))
            attempt = await self.call("GET", "/api/attempts", id)
        return attempt


def is_hosted(operator: Operator) -> bool:
    """The author writes the start of the name, so data cannot choose any other project."""
    name = operator.keys.local.get("project_name")
    start = name.parts[0] if isinstance(name, Text) and name.parts else None
    return isinstance(start, str) and start.startswith(_PREFIX) and not operator.context.project.named(start)


def lower_hosted(operator: Operator) -> Lowered:
    treasure.needs_the_service(operator, "that project")
    nonce = nonce_step(operator, operator.digest)
    names_attempt = "retry_attempt_name" in operator.keys.local  # it is never inherited

    def request(scope: Scope) -> _Session:
        options = Options(operator.keys, scope)
        params = options.members("params", dict)
        for value in params.values():
            if "${" in to_text(options.value(value)):  # the server would evaluate it
                options.authors("params", value)
        return _Session(
            # The endpoint is that of the td operators.
            account=treasure.account(Options(operator.keys._replace(key="td>"), scope)),
            project=options.need("project_name", word),
            workflow=options.authors("require>", operator.command),
            time=dt.datetime.fromtimestamp(options.need("session_time", unix_time), dt.UTC).strftime("%FT%TZ"),
            params=options.value(params),
            attempt_name=options.get("retry_attempt_name", word) if names_attempt else None,
            rerun_on=options.get("rerun_on", rerun_on, "none"),
            ignores_failure=options.get("ignore_failure", truth, False),
            nonce=scope["steps"][nonce.id],
        )

    run = Task(request, _run, lambda session: replace(session, nonce=""))
    return Lowered(in_order(nonce, operator.step("^attempt", run)))


async def _run(session: _Session, context: Context) -> None:
    server = _Server(session.account, context)
    project = await server.id_of("project", session.project)
    workflow = await server.id_of("workflow", session.workflow, f"projects/{project}/")
    request = {"workflowId": workflow, "sessionTime": session.time, "params": session.params}
    attempt, is_new = await server.start(request | {"retryAttemptName": session.attempt_name})
    attempt = await server.ended(attempt)
    if not is_new and (session.rerun_on == "all" or (session.rerun_on == "failed" and not attempt["success"])):
        attempt, _ = await server.start(request | {"retryAttemptName": f"{context.idempotency_key}-{session.nonce}"})
        attempt = await server.ended(attempt)
    if not attempt["success"]:
        message = f"{session.workflow} of {session.project} failed on Treasure Data, in the attempt {attempt['id']}."
        if not session.ignores_failure:
            raise Failure(message, kind="require")
        context.log(message, "warning")
