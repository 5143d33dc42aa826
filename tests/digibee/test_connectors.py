"""Object Store, Retry, Pipeline Executor, JOLT and Email, and the REST params of real exports."""

import json

import pytest
from digibee.pipelines import SUCCEED, connector, for_each, generate, log, logged, pipeline, rest, run, session, throw
from real.smtp import smtp  # noqa: F401
from support import Reply

import fanfold
from fanfold.errors import WorkflowError


def store(operation, **params):
    return connector(
        "object-store-connector", **{"objectStore": "stock", "failOnError": True} | params, operation=operation
    )


def outputs(*steps, message=None, state="success", **tracks):
    ran = run(pipeline(*steps, **tracks), message)
    assert ran.state == state, ran.status()["error"]
    return ran.outputs


def test_documents_outlast_their_run_and_are_found_by_id_or_query():
    add = store("INSERT", objectId="{{ message.id }}", document='{"name": {{ message.name }}, price: {{ message.id }}}')
    outputs(for_each(), one=[add, SUCCEED], message=[{"id": n, "name": f"p{n}"} for n in (3, 10, 2)])
    assert outputs(store("FIND", objectId="3")) == {"data": [{"name": "p3", "price": 3, "_oId": "3"}], "rowCount": 1}
    assert [row["price"] for row in outputs(store("FIND_BY_QUERY", query="{}"))["data"]] == [3, 10, 2]
    dear = store("FIND_BY_QUERY", query="{price: {$gt: 2}}", sort='{"price": -1}', limit="1", skip="1")
    assert [row["name"] for row in outputs(dear)["data"]] == ["p3"]
    total = '[{$group: {_id: null, total: {$sum: "$price"}}}]'
    assert outputs(store("AGGREGATE", query=total))["data"] == [{"total": 15}]
    assert outputs(store("DELETE", objectId="10"))["updateCount"] == 1
    assert outputs(store("DELETE_BY_QUERY", query='{"price": 2}'))["updateCount"] == 1
    assert outputs(store("FIND_BY_QUERY", query="{}"))["rowCount"] == 1
    assert outputs(store("FIND_BY_QUERY", query="{}", isolated=True))["rowCount"] == 0


def test_an_id_is_unique_unless_the_collection_says_otherwise():
    add = store("INSERT", objectId="a", document="{}", failOnError=False)
    assert outputs(add, add, state="warning")["success"] is False
    assert outputs(store("INSERT", objectId="a", unique=False, document="[{}, {}]"))["updateCount"] == 2
    assert outputs(store("FIND", objectId="a"))["rowCount"] == 3


def test_parallel_updates_lose_nothing():
    count = store("UPDATE", objectId="hits", upsert=True, document="{$inc: {n: 1}}")
    outputs(for_each(parallel=True), one=[count, SUCCEED], message=list(range(30)))
    assert outputs(store("FIND", objectId="hits"))["data"] == [{"_oId": "hits", "n": 30}]
    assert outputs(store("UPDATE", objectId="none", document="{$set: {n: 1}}"))["updateCount"] == 0


def test_data_is_no_operator_of_a_query():
    outputs(store("INSERT", document='{"name": "$5"}'))
    delete = store("DELETE_BY_QUERY", query='{"name": {{ message.name }}}')
    assert "cannot be the operator" in outputs(delete, message={"name": {"$ne": None}}, state="failed")["error"]
    assert outputs(delete, message={"name": "$5"})["updateCount"] == 1


def test_each_write_happens_once_across_a_kill(cli, server):
    gate = server.hold("/item", after=10)
    count = store("UPDATE", objectId="hits", upsert=True, document="{$inc: {n: 1}}")
    path = pipeline(for_each(parallel=True), one=[count, rest(f"{server.url}/item"), count, SUCCEED])
    running = cli.start("run", path, "-i", f"message={list(range(40))}")
    gate.wait()
    running.kill()
    gate.release()
    cli.run("resume")
    assert outputs(store("FIND", objectId="hits"))["data"][0]["n"] == 80


def retry(**params):
    return connector("retry-connector", onProcess="one", **params)


def test_retry_goes_on_until_the_track_reports_success(server):
    server.reply("/flaky", lambda request: Reply(200 if request.nth == 3 else 500))
    track = [rest(f"{server.url}/flaky", stopOnServerError=True), SUCCEED]
    assert outputs(retry(maxRetry="5", failOnError=True), one=track) == {"success": True}
    assert len(server.paths) == 3


def test_what_retry_gives_when_no_try_succeeds():
    counting = [generate('{"n": {{ TOINT(SUM(DEFAULT(message.n, 0), 1)) }}}')]
    assert outputs(retry(), one=counting, message={}) == {"n": 3}
    assert outputs(retry(failOnError=True), one=counting, state="failed")["error"] == "no success in 3 tries"
    assert outputs(retry(failOnError=True), one=[throw("no")], state="failed")["error"] == "no"
    mended = retry(failOnError=True, onException="mend", maxRetry=1)
    assert outputs(mended, one=[throw()], mend=[SUCCEED]) == {"success": True}


def execute(**params):
    return connector("pipeline-executor-connector", **{"pipelineName": "double", "versionMajor": "2"} | params)


def test_a_pipeline_executes_another_which_has_a_session_of_its_own():
    top = {"name": "double", "version": "2.1"}
    twice = generate('{"n": {{ TOINT(MULTIPLY(message.n, 2)) }}, "unit": "{{ global.unit }}", "a": {{ message.a }}}')
    pipeline(session("GET", "a"), twice, file="v2.json", top=top)
    pipeline(throw(), file="v1.json", top={"name": "double"})
    path = pipeline(session("PUT", "a"), execute(payload='{"n": {{ message.n }}}'))
    assert fanfold.run(path, {"message": {"n": 4, "a": 1}, "global.unit": "kg"}).outputs == {
        "operation": "SYNC",
        "pipelineName": "double",
        "versionMajor": 2,
        "success": True,
        "payload": {"n": 4},
        "pipelineResponse": {"n": 8, "unit": "kg", "a": None},
    }
    assert outputs(execute(versionMajor="1"), state="warning")["success"] is False
    assert outputs(execute(versionMajor="1", failOnError=True), state="failed")["error"] == "thrown"
    with pytest.raises(WorkflowError, match="no pipeline 'double' of version 3"):
        outputs(execute(versionMajor="3"))


def test_an_asynchronous_call_gives_no_response_and_ends_before_the_run():
    pipeline(log("got {{ message.n }}"), file="double.json", top={"version": "2"})
    ran = run(pipeline(execute(operation="ASYNC", payload="{{ message.$ }}")), {"n": 1})
    assert (ran.outputs["success"], "pipelineResponse" in ran.outputs, logged(ran)) == (True, False, ["got 1"])


SHIFT = [{"operation": "shift", "spec": {"rows": {"*": {"id": "ids[]"}}}}, {"operation": "default", "spec": {"ok": 1}}]


def test_jolt_in_both_components_and_as_a_native_filter(flow):
    given, wanted = {"rows": [{"id": 1}, {"id": 2}]}, {"ids": [1, 2], "ok": 1}
    assert outputs(connector("jolt-connector-v2", joltExpr=json.dumps(SHIFT)), message=given) == wanted
    assert outputs({"type": "transformer", "transformSpec": SHIFT}, message=given) == wanted
    text = f"vars: {json.dumps({'spec': SHIFT, 'given': given})}\nsteps: [{{set: 1}}]\n"
    assert flow(text + "outputs: {is: '{{ vars.given | jolt(vars.spec) }}'}").outputs == {"is": wanted}
    with pytest.raises(WorkflowError, match="bad JOLT"):
        outputs(connector("jolt-connector-v2", joltExpr='[{"operation": "shuffle"}]'))


def test_email_escapes_data_and_splits_only_the_authors_commas(smtp):  # noqa: F811
    params = {"smtpHost": "127.0.0.1", "smtpPort": str(smtp.port), "from": "a@example.com", "failOnError": True}
    send = connector(
        "email-connector-v2", **params, to="b@example.com, {{ message.to }}", body="<p>{{ message.x }}</p>"
    )
    assert outputs(send, message={"to": "c@example.com", "x": "<i>"}) == {"success": True}
    assert smtp.envelopes[0].rcpt_tos == ["b@example.com", "c@example.com"]
    assert smtp.messages[0].get_content().strip() == "<p>&lt;i&gt;</p>"
    outputs(send, message={"to": "c@example.com,d@example.com"}, state="failed")


def test_rest_takes_the_params_of_exports(server):
    server.reply("/old", Reply(302, headers={"Location": "/new"}))
    server.reply("/new", Reply(200, '{"a":1}'))
    exported = {"isInsecure": True, "responseFileName": "out.txt", "saveAsLocalFile": False, "callTimeout": ""}
    assert outputs(rest(f"{server.url}/old", **exported, enableFollowRedirect=True))["body"] == {"a": 1}
    assert outputs(rest(f"{server.url}/old", enableFollowRedirect=False))["status"] == 302
    assert outputs(rest(f"{server.url}/new", rawMode=True))["body"] == '{"a":1}'
    assert outputs(rest(f"{server.url}/new", rawMode=True, rawModeAsBase64=True))["body"] == "eyJhIjoxfQ=="


def test_a_global_is_replaced_inside_a_string():
    path = pipeline(
        generate('{"t": {{ CONCAT("{{global.db}}", ".x") }}, "u": "{{ UPPERCASE(\'a{{ global.db }}\') }}"}')
    )
    assert fanfold.run(path, {"global.db": "shop"}).outputs == {"t": "shop.x", "u": "ASHOP"}


def test_fanfold_retry_repeats_only_the_last_try_and_no_write(server):
    server.reply("/flaky", lambda request: Reply(200 if request.nth > 2 else 500))
    count = store("UPDATE", objectId="hits", upsert=True, document="{$inc: {n: 1}}")
    track = [rest(f"{server.url}/flaky", stopOnServerError=True), SUCCEED]
    failed = run(pipeline(count, retry(maxRetry=2, failOnError=True), one=track))
    assert (failed.state, fanfold.retry(failed).state, len(server.paths)) == ("failed", "success", 3)
    assert outputs(store("FIND", objectId="hits"))["data"][0]["n"] == 1
