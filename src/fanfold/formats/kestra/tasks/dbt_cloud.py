"""A job of dbt Cloud, on the `http` task."""

import asyncio
import time
from pathlib import Path

from fanfold import units
from fanfold.errors import Failure
from fanfold.formats import lowering
from fanfold.formats.fields import boolean
from fanfold.formats.kestra import properties, storage
from fanfold.formats.kestra.spec import Spec
from fanfold.formats.kestra.tasks.http import json_field
from fanfold.formats.kestra.tasks.services import Given, ask, segment
from fanfold.plan import Action
from fanfold.tasks import Context
from fanfold.values import Scope

_SUCCESS, _ERROR, _CANCELLED = 10, 20, 30
_MOST_MISSED_POLLS = 2  # in a row
_ARTIFACTS = {"runResults": "run_results.json", "manifest": "manifest.json"}
_SENT = {
    "gitSha": ("git_sha", properties.as_text),
    "gitBranch": ("git_branch", properties.as_text),
    "schemaOverride": ("schema_override", properties.as_text),
    "dbtVersionOverride": ("dbt_version_override", properties.as_text),
    "threadsOverride": ("threads_override", properties.as_text),
    "targetNameOverride": ("target_name_override", properties.as_text),
    "generateDocsOverride": ("generate_docs_override", boolean),
    "timeoutSecondsOverride": ("timeout_seconds_override", units.whole),
    "stepsOverride": ("steps_override", properties.texts),
}


def trigger_run(spec: Spec) -> Action:
    spec.takes(
        *("baseUrl", "accountId", "token", "jobId", "cause", "wait", "pollFrequency", "maxDuration"),
        *("parseRunResults", *_SENT),
    ).need("token")
    sent = {name: spec.setting(key, parser) for key, (name, parser) in _SENT.items() if key in spec}
    given = {
        "url": spec.text("baseUrl", "https://cloud.getdbt.com"),
        "account": spec.setting("accountId", segment, needed=True),
        "token": spec.credential("token"),
        "job": spec.setting("jobId", segment, needed=True),
        "sent": lowering.together({"cause": spec.text("cause", "Triggered by Fanfold."), **sent}),
        "wait": spec.setting("wait", boolean, True),
        "pause": spec.setting("pollFrequency", units.duration, 5),
        "longest": spec.setting("maxDuration", units.duration, 3600),
    }
    return spec.effect(_perform, given)


async def _perform(given: Given, scope: Scope, context: Context) -> Given:
    account = f"{given['url'].rstrip('/')}/api/v2/accounts/{given['account']}"
    job, sent = f"{account}/jobs/{given['job']}/run/", {key: to for key, to in given["sent"].items() if to != []}
    # The job's run is on record until it has ended, so that a resume waits for it and starts no second one.
    name = f"dbt:{context.idempotency_key}:{lowering.digest([job, sent])}"
    if not (id := context.remote_jobs.get(name)):
        id = json_field(await ask(job, given["token"], context, json=sent), "data", "id")
        if not given["wait"]:
            return {"runId": id}
        context.remote_jobs.keep(name, id)
        await context.committed()
    ended = await _ended(run := f"{account}/runs/{id}", given, context)
    for step in ended.get("run_steps") or ():
        if step.get("logs"):
            context.log(step["logs"].rstrip("\n"))
    if ended["status"] != _SUCCESS:
        context.remote_jobs.keep(name, None)
        how = "was cancelled" if ended["status"] == _CANCELLED else "failed"
        raise Failure(f"dbt Cloud's run {id} {how}: {ended.get('status_message') or 'see its log.'}", kind="dbt")
    outputs = {"runId": id}
    for key, file in _ARTIFACTS.items():
        reply = await ask(f"{run}/artifacts/{file}", given["token"], context, download=True, ok_status=[404])
        if reply["status"] != 404:  # some commands write none
            outputs[key] = storage.uri_of(scope, Path(reply["file"]))
    context.remote_jobs.keep(name, None)
    return outputs


async def _ended(run: str, given: Given, context: Context) -> Given:
    deadline, missed = time.monotonic() + given["longest"], 0
    while True:
        try:
            reply = await ask(f"{run}/", given["token"], context, query={"include_related": '["run_steps"]'})
            if json_field(reply, "data", "status") in (_SUCCESS, _ERROR, _CANCELLED):
                return dict(json_field(reply, "data"))
            missed = 0
        except Failure as failure:
            if not failure.retryable or (missed := missed + 1) > _MOST_MISSED_POLLS:
                raise
        if time.monotonic() >= deadline:
            raise Failure(f"{run} has not ended within maxDuration. It goes on, and a retry waits for it.", kind="dbt")
        await asyncio.sleep(given["pause"])
