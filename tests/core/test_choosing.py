"""Trying a job on a sample, and choosing what runs again."""

from pathlib import Path

import pytest
from support import counts, crash, read_csv, write, write_ids

import fanfold

FLOW = """
    steps:
      - id: rows
        each: {range: 6}
        concurrency: 1
        steps:
          - {id: one, http: "{{ env('SERVER') }}/one/{{ item }}"}
          - {id: two, http: "{{ env('SERVER') }}/v1/{{ item }}"}
        result: "{{ steps.two.json.path }}"
        save: out.csv
"""


def asked_by(server, action):
    before = len(server.paths)
    action()
    return server.paths[before:]


@pytest.fixture
def two_causes(flow, server):
    server.reply("/v1/[01]", lambda request: 404 if request.nth == 1 else {"path": "mended"})
    server.reply("/v1/4", lambda request: 403 if request.nth == 1 else {"path": "mended"})
    return flow(FLOW)


def test_a_sample_runs_the_first_items_projects_the_whole_and_leaves_the_saved_file(cli, server):
    write("out.csv", "precious")
    job = ("each", write_ids("users.csv", 100), "--http", server.url + "/{{ item.id }}", "-o", "out.csv")
    result = cli.run(*job, "--sample", 3, "--rate", "10/s")
    assert [row["item"]["id"] for row in result.rows] == ["0", "1", "2"]
    assert "All 100 items of each would take about 10s" in result.stderr
    assert Path("out.csv").read_text() == "precious"
    assert counts(cli.json(*job)) == {"success": 100}


def test_a_sample_never_reaches_the_effects_after_its_fan_out(flow, server):
    run = flow(FLOW + """      - {id: publish, http: "{{ env('SERVER') }}/publish"}""", sample=2)
    assert (run.state, run.counts.total) == ("success", 2)
    assert "/publish" not in server.paths


def test_a_cause_runs_only_its_own_items(two_causes, server):
    assert asked_by(server, lambda: fanfold.retry(cause=2)) == ["/v1/4"]
    status = two_causes.status()
    assert counts(status) == {"success": 4, "failed": 2}
    assert [(cause["cause"], cause["count"], cause["status"]) for cause in status["fanouts"][0]["causes"]] == [
        (1, 2, 404)
    ]
    assert asked_by(server, fanfold.retry) == ["/v1/0", "/v1/1"]
    assert [row["state"] for row in read_csv("out.csv")] == ["success"] * 6


def test_a_cause_leaves_the_items_that_a_stop_left_pending(flow, server):
    server.reply("/v1/1", lambda request: 404 if request.nth == 1 else {"path": "mended"})
    run = flow(FLOW + "        stop_after: 1")
    assert asked_by(server, lambda: fanfold.retry(cause=1)) == ["/v1/1"]
    assert (run.state, counts(run.status())) == ("interrupted", {"success": 2, "pending": 4})
    assert counts(fanfold.retry().status()) == {"success": 6}


def test_where_runs_any_items_from_their_start_on_todays_workflow(flow, server):
    run = flow(FLOW)
    write("flow.yaml", FLOW.replace("/v1/", "/v2/"))
    asked = asked_by(server, lambda: fanfold.retry(where="item % 3 == 0 and result.startswith('/v1')"))
    assert asked == ["/one/0", "/v2/0", "/one/3", "/v2/3"]
    assert [row["version"] for row in run.details()] == [2, 1, 1, 2, 1, 1]
    assert read_csv("out.csv")[3]["result"] == "/v2/3"


def test_where_on_the_error_passes_over_items_without_one(two_causes, server):
    assert asked_by(server, lambda: fanfold.retry(where="'403' in error")) == ["/one/4", "/v1/4"]


@pytest.mark.parametrize(
    ("how", "edit", "message"),
    [
        ({"cause": 7}, "rows", "no cause 7. It has causes 1, 2"),
        ({"where": "item > 99"}, "rows", "no item"),
        ({"where": "itme > 1"}, "rows", "unknown name 'itme'"),
        ({"where": "item.id > 1"}, "rows", "Nothing was run"),
        ({}, "lines", "no longer has the fan-out 'rows'"),
    ],
)
def test_a_refused_retry_changes_nothing(two_causes, server, how, edit, message):
    before = two_causes.status(), list(two_causes.details()), server.paths
    write("flow.yaml", FLOW.replace("id: rows", f"id: {edit}"))
    with pytest.raises(fanfold.UsageError, match=message):
        fanfold.retry(**how)
    assert (two_causes.status(), list(two_causes.details()), server.paths) == before


def test_an_update_gives_only_unfinished_items_the_new_workflow(cli, server):
    server.reply("/v1/0", 404)
    gate = server.hold("/v1/3")
    running = cli.start("run", write("flow.yaml", FLOW))
    gate.wait()
    crash(running, gate)
    write("flow.yaml", FLOW.replace("/v1/", "/v2/"))
    assert asked_by(server, lambda: cli.run("resume", "--update", code=1)) == [
        "/v2/3",
        "/one/4",
        "/v2/4",
        "/one/5",
        "/v2/5",
    ]
    assert [row["version"] for row in cli.run("results", "--details").rows] == [1, 1, 1, 2, 2, 2]


def test_a_retry_by_cause_survives_a_crash(cli, server):
    server.reply("/v1/[01]", lambda request: 404 if request.nth == 1 else {"path": "mended"})
    server.reply("/v1/4", 403)
    cli.run("run", write("flow.yaml", FLOW), code=1)
    gate = server.hold("/v1/1")
    crash(cli.start("retry", "--cause", 1), gate)
    assert asked_by(server, lambda: cli.run("resume", code=1)) == ["/v1/1"]
    assert counts(cli.json("status")) == {"success": 5, "failed": 1}


def test_where_works_after_a_success_has_dropped_the_written_credential(flow, server):
    flow("""steps: [{each: [a], steps: [{http: "{{ env('SERVER') }}", auth: {bearer: written-token}}]}]""")
    assert fanfold.retry(where="true").state == "success"
    assert [request.headers["Authorization"] for request in server.requests] == ["Bearer written-token"] * 2
