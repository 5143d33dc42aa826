import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from digibee.pipelines import (
    SUCCEED,
    block,
    check,
    choice,
    do_while,
    for_each,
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
from support import crash

import fanfold

POSITIVE = check("{{ GREATERTHAN(message.n, 0) }}", errorMessage="not positive", errorCode="422")


def tally(total, success):
    return {"total": total, "success": success, "failed": total - success}


@pytest.mark.parametrize(
    ("params", "message", "seen"),
    [
        ({}, [1, 1, None], ["1", "1", ""]),
        ({"jsonPath": "$.[?(@.state == 'LATE')]"}, [{"state": "LATE"}, {"state": "DUE"}], ['{"state":"LATE"}']),
        ({"jsonPath": "$.data"}, {"data": ["a", "b"]}, ["a", "b"]),
        ({"jsonPath": "$.data.lines"}, {"data": {"lines": [[1, 2]]}}, ["[1,2]"]),
        ({"jsonPath": "$.a", "expression": "$.b"}, {"a": [1], "b": [2]}, ["2"]),
        ({"jsonPath": "$.a", "expression": ""}, {"a": [1], "b": [2]}, ["1"]),
        ({"expression": '{{ SPLIT(message.csv, ",") }}'}, {"csv": "x,y"}, ["x", "y"]),
        ({"expression": "$.{{ message.pick }}"}, {"pick": "b", "b": [2]}, ["2"]),
    ],
)
def test_the_expression_selects_the_elements(params, message, seen):
    done = run(pipeline(for_each(**params), one=[log("{{ message.$ }}"), SUCCEED]), message)
    assert (done.state, done.outputs, logged(done)) == ("success", tally(len(seen), len(seen)), seen)


@pytest.mark.parametrize("message", [{"v": {"a": [1]}}, {"v": "[1]"}, {"v": None}, {"v": []}, {}, 7])
def test_no_array_means_no_work(message):
    done = run(pipeline(for_each(jsonPath="$.v", failOnError=True), one=[throw()]), message)
    assert (done.state, done.outputs) == ("success", tally(0, 0))


def test_only_success_true_counts_and_any_other_ending_is_no_error():
    endings = [{"success": 1}, {"success": "true"}, True, [], {"success": False}, {"success": True, "more": 1}]
    for fail_on_error in (True, False):
        path = pipeline(
            for_each(failOnError=fail_on_error, onException="oops"),
            one=[log("{{ metadata.previous }}")],
            oops=[log("handled")],
        )
        done = run(path, endings)
        assert (done.state, done.outputs, logged(done)) == ("warning", tally(6, 1), [""] * 6)
        assert [row.result for row in done.results()] == endings


def test_an_iteration_that_raised_has_failed_whatever_the_handler_gives():
    path = pipeline(for_each(onException="oops"), one=[throw()], oops=[SUCCEED])
    assert run(path, [{}]).outputs == tally(1, 0)


def test_the_feed_reaches_one_iteration_and_never_replaces_anything():
    path = pipeline(
        for_each(onException="oops"),
        one=[log("{{ message.$ }} {{ metadata.previous }}"), check("{{ NOT(message.bad) }}")],
        oops=[generate('"fed"')],
    )
    bad = {"bad": True}
    assert logged(run(path, [bad, {}, {}, bad, "text", bad, {"previous": 0}])) == [
        '{"bad":true} ',
        '{"previous":"fed"} fed',
        "{} ",
        '{"bad":true} ',
        "text fed",
        '{"bad":true} ',
        '{"previous":0} fed',
    ]


def test_a_feed_that_is_left_over_does_not_reach_another_loop():
    path = pipeline(for_each("outer"), outer=[for_each()], one=[log("{{ metadata.previous }}"), POSITIVE])
    assert logged(run(path, [[{"n": 0}], [{"n": 0}]])) == ["", ""]


def test_the_identifier_labels_logs_and_joins_the_error_but_never_replaces_its_fields():
    elements = [{"n": 0, "code": "A"}, {"n": 0, "code": "A"}]
    done = run(pipeline(for_each(itemIdentifier="code", failOnError=True), one=[log("hello"), POSITIVE]), elements)
    assert logged(done) == ["[code=A] hello"]
    assert "[code=A] not positive" in done.error
    assert untimed(done.outputs) == {"error": "not positive", "code": 422}


def test_parallel_is_a_sliding_window_of_ten(server):
    first, others = server.hold("/0"), server.hold(r"/[1-9]\d*")
    path = pipeline(for_each(parallel=True), one=[rest(server.url + "/{{ message.$ }}"), SUCCEED])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, path, list(range(25)))
        others.wait(9)
        others.release()
        server.wait_for_requests(25)  # although the first has not ended
        first.release()
    assert (running.result().outputs, server.peak) == (tally(25, 25), 10)


def test_the_width_may_be_overridden(server):
    gate = server.hold()
    path = pipeline(for_each(parallel=True), one=[rest(server.url + "/{{ message.$ }}"), SUCCEED])
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, path, list(range(20)), concurrency=12)
        try:
            gate.wait(12)
        finally:
            gate.release()
    assert (running.result().outputs, server.peak) == (tally(20, 20), 12)


def test_without_parallel_one_runs_at_a_time(server):
    run(pipeline(for_each(), one=[rest(server.url + "/{{ message.$ }}")]), [3, 1, 2])
    assert (server.paths, server.peak) == (["/3", "/1", "/2"], 1)


@pytest.mark.parametrize(
    "around",
    [
        block("loop"),
        choice({"jsonPath": "$", "target": "loop"}),
        do_while("loop", iteration=1),
        block("risky", onException="loop"),
        for_each("risky", failOnError=True, onException="loop"),
    ],
)
def test_a_loop_works_in_every_position(around):
    loop = [generate(["a", "b"]), for_each()]
    done = run(pipeline(around, loop=loop, risky=[throw()], one=[log("{{ message.$ }}"), SUCCEED]), [1])
    assert (logged(done), done.outputs) == (["a", "b"], tally(2, 2))


def test_elements_that_look_like_templates_arrive_unchanged():
    elements = ["{{ 6*7 }}", "${1+1}", "{% x"]
    path = pipeline(
        for_each(), one=[generate('{"v": "{{ message.$ }}"}'), block("show")], show=[log("{{ message.v }}")]
    )
    assert logged(run(path, elements)) == elements


@pytest.mark.parametrize(("scoped", "seen"), [(False, ["", "1"]), (True, ["", ""])])
def test_iterations_share_a_session_unless_it_is_scoped(scoped, seen):
    steps = [session("GET", "was", scoped=scoped), log("{{ message.was }}"), generate({"was": 1})]
    path = pipeline(for_each(), one=[*steps, session("PUT", "was", scoped=scoped)])
    assert logged(run(path, [{}, {}])) == seen


def test_a_scoped_session_forgets_what_is_deleted():
    steps = [session("PUT", "a", "b", scoped=True), session("DELETE", "a", scoped=True), generate({})]
    done = run(pipeline(for_each(), one=[*steps, session("GET", "a", "b", scoped=True)]), [{"a": 1, "b": 2}])
    assert [row.result for row in done.results()] == [{"b": 2}]


def test_an_error_in_the_handler_goes_to_that_of_an_enclosing_block():
    path = pipeline(
        block("loop", onException="outer"),
        loop=[for_each(onException="oops"), log("not reached")],
        one=[log("{{ message.$ }}"), throw("first")],
        oops=[throw("second")],
        outer=[generate("{{ message.error }}")],
    )
    done = run(path, [1, 2])
    assert (logged(done), done.outputs) == (["1"], "second")


def test_a_track_that_ends_on_an_inner_loop_has_failed_even_if_its_count_is_one():
    assert run(pipeline(for_each("outer"), outer=[for_each()], one=[SUCCEED]), [[1]]).outputs == tally(1, 0)


@pytest.mark.parametrize("inner_fails_on_error", [True, False])
def test_an_error_in_an_inner_handler_goes_to_the_outer_handler(inner_fails_on_error):
    path = pipeline(
        for_each("outer", itemIdentifier="box", onException="outer_oops"),
        outer=[for_each(jsonPath="$.parts", failOnError=inner_fails_on_error, onException="oops"), SUCCEED],
        one=[log("part {{ message.n }}"), POSITIVE, SUCCEED],
        oops=[throw("gave up on {{ message.error }}")],
        outer_oops=[log("{{ message.box }}: {{ message.error }}")],
    )
    done = run(path, [{"box": "a", "parts": [{"n": 0}, {"n": 1}]}, {"box": "b", "parts": [{"n": 2}]}])
    assert logged(done) == ["part 0", "[box=a] a: gave up on not positive", "part 2"]
    assert done.outputs == tally(2, 1)


def test_an_error_that_stops_two_loops_has_both_identifiers():
    path = pipeline(
        for_each("outer", itemIdentifier="box", failOnError=True),
        outer=[for_each(jsonPath="$.parts", itemIdentifier="n", failOnError=True)],
        one=[POSITIVE],
    )
    done = run(path, [{"box": "a", "parts": [{"n": 0}]}])
    assert untimed(done.outputs) == {"error": "not positive", "code": 422, "n": 0, "box": "a"}


def test_a_loop_that_stops_inside_a_handler_stops_the_loop_around_it():
    path = pipeline(
        for_each(onException="oops"),
        one=[throw("first")],
        oops=[generate([{"n": -1}]), for_each("inner", failOnError=True)],
        inner=[POSITIVE],
    )
    done = run(path, [1, 2])
    assert (done.counts.cancelled, untimed(done.outputs)) == (1, {"error": "not positive", "code": 422})


def test_a_failed_handler_of_a_block_is_an_ordinary_error_of_the_iteration():
    path = pipeline(
        for_each(onException="oops"),
        one=[block("risky", onException="worse")],
        risky=[throw("first")],
        worse=[throw("second")],
        oops=[log("{{ message.error }}")],
    )
    done = run(path, [1, 2])
    assert (logged(done), done.outputs) == (["second", "second"], tally(2, 0))


@pytest.mark.parametrize("fail_on_error", [True, False])
def test_the_handler_sees_the_scoped_session_and_the_element_of_the_failed_iteration(fail_on_error):
    path = pipeline(
        for_each(failOnError=fail_on_error, onException="oops", doubleBracesAlias="loop"),
        one=[session("PUT", "n", scoped=True), POSITIVE],
        oops=[session("GET", "n", scoped=True), log("{{ message.n }} {{ iterators.loop.current }}")],
    )
    assert logged(run(path, [{"n": 4}, {"n": -3}])) == ['-3 {"n":-3}']


@pytest.mark.parametrize("policy", ["reference", "current"])
def test_a_fault_of_the_loop_itself_follows_fail_on_error(policy):
    strict, lenient = (
        run(pipeline(for_each(expression="{{ TOJSON(message.$) }}", failOnError=flag), one=[]), "[1,", policy)
        for flag in (True, False)
    )
    assert (strict.state, lenient.state, lenient.outputs["success"]) == ("failed", "warning", False)
    assert "is not JSON" in strict.outputs["error"]


def test_scoped_sessions_stay_apart_in_parallel_and_across_a_crash(cli, server):
    gate = server.hold("/wait/.*")
    path = pipeline(
        session("PUT", "batch"),
        for_each(jsonPath="$.rows", parallel=True),
        one=[
            session("PUT", "n", scoped=True),
            rest(server.url + "/wait/{{ message.n }}"),
            generate({"success": True}),
            session("GET", "n", scoped=True),
            session("GET", "batch"),
        ],
    )
    message = {"batch": "B7", "rows": [{"n": n} for n in range(12)]}
    crash(cli.start("run", path, "-i", f"message={json.dumps(message)}"), gate, 10)
    results = [row.result for row in fanfold.resume().results()]
    assert results == [{"success": True, "n": n, "batch": "B7"} for n in range(12)]


@pytest.mark.parametrize("fail_on_error", [True, False])
def test_a_retry_runs_only_what_did_not_succeed_and_then_the_steps_after(server, fail_on_error):
    server.reply("/1", lambda request: 500 if request.nth == 1 else 200)
    path = pipeline(
        for_each(failOnError=fail_on_error),
        generate('{"ok": {{ message.success }}}'),
        one=[post(server.url + "/{{ message.$ }}", stopOnServerError=True), SUCCEED],
    )
    assert run(path, [0, 1, 2]).counts.failed == 1
    again = fanfold.retry()
    assert (again.state, again.outputs, server.hits) == ("success", {"ok": 3}, {"/0": 1, "/1": 2, "/2": 1})


def test_the_example_runs(cli):
    example = Path(__file__).parents[2] / "examples/digibee"
    status = cli.json("run", example / "overdue.json", "-i", f"message=@{example / 'loans.json'}")
    assert (status["state"], status["outputs"]) == ("warning", tally(3, 2))
    assert "[loan=L-103] send a letter" in cli.run("logs").stdout
