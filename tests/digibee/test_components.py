import pytest
from digibee.pipelines import (
    block,
    check,
    choice,
    do_while,
    generate,
    log,
    logged,
    pipeline,
    post,
    rest,
    run,
    session,
    throw,
    untimed,
)
from support import Reply, crash, files_holding

import fanfold

COUNT_UP = generate('{"n": {{ TOINT(SUM(DEFAULT(message.n, 0), 1)) }}}')


def test_log_and_a_met_assert_leave_the_message_alone():
    done = run(pipeline(log("n={{ message.n }}", logLevel="WARN"), check("{{ true }}\n")), {"n": 1})
    assert (done.outputs, [(line.level, line.text) for line in done.logs()]) == ({"n": 1}, [("warning", "n=1")])


def test_an_unmet_assert_raises_or_reports():
    params = {"errorMessage": "no", "internalErrorMessage": "why", "errorCode": 400}
    strict, lenient = (run(pipeline(check("{{ 1 }}", failOnError=flag, **params))) for flag in (True, False))
    assert (strict.state, untimed(strict.outputs), strict.error) == ("failed", {"error": "no", "code": 400}, "no (why)")
    assert lenient.outputs == {"error": "no", "internalErrorMessage": "why", "code": 400, "success": False}


def test_a_lenient_assert_also_reports_a_condition_that_cannot_be_computed():
    done = run(pipeline(check("{{ DIVIDE(1, 0) }}", failOnError=False)))
    assert (done.state, done.outputs["success"], done.outputs["code"]) == ("success", False, 500)


def test_a_generator_reports_its_error_unless_told_to_fail():
    lenient, strict = (run(pipeline(generate("{{ DIVIDE(1, 0) }}", **flag))) for flag in ({}, {"failOnError": True}))
    assert (lenient.state, lenient.outputs["success"], strict.state) == ("success", False, "failed")
    assert "division by zero" in lenient.outputs["error"]


def test_a_custom_error_is_thrown_as_it_is():
    done = run(pipeline(throw(customErrorEnabled=True, customError='{"why": {{ message.$ }}}', failOnError=False)), 3)
    assert (done.state, done.outputs) == ("failed", {"why": 3})


def test_a_session_keeps_top_level_fields_until_they_are_deleted():
    path = pipeline(
        session("PUT", "a", "b", "c", "absent"),
        generate({"a": "new", "d": 4}),
        session("DELETE", "c"),
        session("GET", "a", "b", "c", "absent"),
    )
    assert run(path, {"a": 1, "b": None, "c": 3}).outputs == {"a": 1, "b": None, "d": 4}


@pytest.mark.parametrize(
    ("message", "taken"),
    [
        ({"kind": "x", "n": 9}, "first"),
        ({"n": 9}, "second"),
        ({"a": {"b": "or"}}, "third"),
        ({}, "other"),
        (5, "other"),
    ],
)
def test_a_choice_takes_the_first_match(message, taken):
    when = [
        {"jsonPath": "$.[?(@.kind == 'x')]", "target": "first"},
        {"jsonPath": "$[?(@.n > 5)]", "target": "second"},
        {"simple": "#{a.b} == 'or' or #{n} == 0", "target": "third"},
    ]
    tracks = {name: [generate(f'"{name}"')] for name in ("first", "second", "third", "other")}
    assert run(pipeline(choice(*when, otherwise="other"), **tracks), message).outputs == taken


def test_a_choice_without_a_match_ends_its_track():
    assert run(pipeline(choice({"jsonPath": "$.a", "target": "one"}), one=[throw()]), {"b": 1}).outputs == {"b": 1}


def test_a_block_goes_on_with_its_handlers_output_or_else_raises():
    tracks = {"risky": [throw("no", errorCode=418)], "oops": [generate('{"n": {{ message.code }}}')]}
    assert run(pipeline(block("risky", onException="oops"), COUNT_UP, **tracks)).outputs == {"n": 419}
    assert run(pipeline(block("risky"), COUNT_UP, **tracks)).outputs["error"] == "no"


def test_a_track_that_is_used_twice_runs_twice_also_across_a_crash(cli, server):
    path = pipeline(block("call"), block("call"), call=[rest(server.url + "/same", id="get")])
    crash(cli.start("run", path), server.hold(after=1))
    assert (fanfold.resume().state, server.hits["/same"]) == ("success", 3)


def test_do_while_hands_each_pass_the_last_ones_output():
    assert run(pipeline(do_while(), one=[COUNT_UP])).outputs == {"n": 10}
    path = pipeline(do_while(iteration="{{ SUM(message.times, 1) }}"), one=[COUNT_UP])
    assert run(path, {"times": 2}).outputs == {"n": 3}


def test_do_while_shows_its_index_and_ends_on_loop_break():
    ends = generate('{"loopBreak": {{ EQUALTO(message.loopIndex, 3) }}}')
    done = run(pipeline(do_while(showLoopIndex=True), one=[log("{{ message.loopIndex }}"), ends]))
    assert (logged(done), done.outputs) == (["1", "2", "3"], {"loopBreak": True})


@pytest.mark.parametrize(
    ("interrupt", "handler", "seen", "state", "outputs"),
    [
        (True, None, ["", "1"], "failed", {"error": "two", "code": 500}),
        (True, "gives", ["", "1"], "warning", {"n": 50}),
        (False, None, ["", "1", "two"], "warning", {"n": 1}),
        (False, "gives", ["", "1", "50"], "warning", {"n": 51}),
        (False, "raises", ["", "1"], "failed", {"error": "worse", "code": 500}),
    ],
)
def test_the_error_policy_of_do_while(interrupt, handler, seen, state, outputs):
    path = pipeline(
        do_while(iteration="3", interruptLoopOnError=interrupt, onException=handler or ""),
        one=[
            log("{{ message.n }}{{ message.error }}"),
            COUNT_UP,
            check("{{ NOT(EQUALTO(message.n, 2)) }}", errorMessage="two"),
        ],
        gives=[generate({"n": 50})],
        raises=[check("false", errorMessage="worse")],
    )
    done = run(path)
    assert (logged(done), done.state, untimed(done.outputs)) == (seen, state, outputs)


def test_do_while_has_a_time_limit(server):
    server.hold()
    assert "timed out after 0.05s" in run(pipeline(do_while(timeout=50), one=[rest(server.url)])).outputs["error"]


def test_do_while_goes_on_from_the_pass_that_a_crash_cut_short(cli, server):
    path = pipeline(do_while(iteration=4, showLoopIndex=True), one=[rest(server.url + "/{{ message.loopIndex }}")])
    crash(cli.start("run", path), server.hold("/3"))
    assert (fanfold.resume().outputs["body"], server.paths) == ({"path": "/4"}, ["/1", "/2", "/3", "/3", "/4"])


def test_rest_sends_what_is_written_and_keeps_data_in_its_place(server):
    step = rest(
        server.url + "/x/{{ message.v }}",
        operation="PUT",
        headers='{"X-Tag": "t {{ message.v }}"}',
        queryParams='{"q": {{ message.v }}}',
        body='{"v": "{{ message.v }}"}',
        connectTimeout="30000",
        saveAsLocalFile=False,
        fileName="",
        disableConnectionPooling=True,
    )
    outputs = run(pipeline(step), {"v": 'a&b?"'}).outputs
    (request,) = server.requests
    assert (request.method, request.path) == ("PUT", "/x/a%26b%3F%22?q=a%26b%3F%22")
    assert (request.headers["X-Tag"], request.json) == ('t a&b?"', {"v": 'a&b?"'})
    assert outputs.pop("headers")["content-type"] == "application/json"
    assert outputs == {"status": 200, "statusMessage": "OK", "body": {"path": request.path}}


def test_rest_sends_no_body_with_get_and_refuses_a_line_break_in_a_header(server):
    path = pipeline(rest(server.url, body="{{ message.$ }}", queryParams="[]", headers='{"X-A": {{ message.$ }}}'))
    assert (run(path, "one").state, run(path, "one\r\nX-B: two").state) == ("success", "failed")
    assert [request.body for request in server.requests] == [b""]


@pytest.mark.parametrize(
    ("status", "flag"), [(404, "stopOnClientError"), (429, "stopOnClientError"), (502, "stopOnServerError")]
)
def test_a_bad_status_raises_only_under_its_flag(server, status, flag):
    server.reply(".*", Reply(status, "sorry"))
    other = ({"stopOnClientError", "stopOnServerError"} - {flag}).pop()
    passed, raised = (run(pipeline(rest(server.url, **{each: True}))) for each in (other, flag))
    assert (passed.state, passed.outputs["status"], passed.outputs["body"]) == ("success", status, "sorry")
    assert (raised.state, raised.outputs["code"], raised.outputs["body"]) == ("failed", status, "sorry")
    assert len(server.requests) == 2


def test_rest_tries_a_server_error_again_and_then_gives_the_last_reply(server):
    server.reply(".*", 503)
    done = run(pipeline(rest(server.url, retry=True, maxRetry="2", waitNextRetry=1)))
    assert (done.outputs["status"], len(server.requests)) == (503, 3)


def test_a_silent_server_is_an_error_that_fail_on_error_can_turn_into_an_output(server):
    server.hold()
    assert run(pipeline(rest(server.url, readTimeout=50))).state == "failed"
    outputs = run(pipeline(rest(server.url, readTimeout=50, failOnError=False))).outputs
    assert untimed(outputs) == {"error": "timed out after 0.05s", "code": 500, "success": False}


def test_credentials_reach_the_server_but_no_record(server, home, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_ACCOUNT_CRM_TOKEN", "from-the-account")
    server.reply(".*", lambda request: dict(request.headers))
    headers = '{"Authorization": "Bearer written-out-long-key", "X-Own": {{ account.custom-1.token }}}'
    done = run(pipeline(post(server.url, headers=headers, accountLabels={"custom-1": "crm"})))
    sent = server.requests[0].headers
    assert (done.state, sent["X-Own"], sent["Authorization"]) == (
        "success",
        "from-the-account",
        "Bearer written-out-long-key",
    )
    assert not files_holding(home, "from-the-account") + files_holding(home, "written-out-long-key")


def test_credentials_in_a_generator_or_a_track_out_of_reach_are_not_kept_either(server, home):
    spare = [rest("http://me:spare-password@127.0.0.1")]
    run(pipeline(generate({"password": "generated-one"}), post(server.url), spare=spare))
    assert server.requests[0].json == {"password": "generated-one"}
    assert not files_holding(home, "generated-one") + files_holding(home, "spare-password")
