"""Doing only what is new."""

import os
from pathlib import Path

import pytest
from support import counts, crash, write

import fanfold

FLOW = """
    inputs: {rows: json, suffix: {default: a}, unread: {default: a}}
    vars: {base: "{{ env('SERVER') }}/v1"}
    steps:
      - id: rows
        each: "{{ inputs.rows }}"
        key: item.id
        reuse: true
        steps: [{id: get, http: "{{ vars.base }}/{{ item.id }}/{{ item.n }}/{{ inputs.suffix }}"}]
        result: "{{ steps.get.json.path }}"
    outputs: {results: "{{ steps.rows.results }}"}
"""
ROWS = [{"id": id, "n": 0} for id in "abc"]


def test_only_new_and_changed_items_run_and_the_others_keep_their_results(flow, server):
    flow(FLOW, {"rows": ROWS})
    run = flow(FLOW, {"rows": [{"id": "new", "n": 0}, *ROWS[:2], {"id": "c", "n": 1}]})
    assert counts(run.status()) == {"success": 2, "skipped": 2}
    assert run.outputs["results"] == ["/v1/new/0/a", "/v1/a/0/a", "/v1/b/0/a", "/v1/c/1/a"]
    assert not server.repeated()


@pytest.mark.parametrize(
    ("old", "new", "inputs", "runs"),
    [
        ("{{ item.n }}/", "{{ item.n }}/x/", {}, True),
        ("/v1", "/v2", {}, True),
        ("json.path }}", "json.path }}!", {}, True),
        ("", "", {"suffix": "b"}, True),
        ("", "", {"unread": "b"}, False),
        ("id: get,", "id: get, retry: 3,", {}, False),
        ("reuse: true", "reuse: true\n        concurrency: 2", {}, False),
    ],
)
def test_a_result_is_reused_only_if_nothing_that_it_depends_on_has_changed(flow, server, old, new, inputs, runs):
    flow(FLOW, {"rows": ROWS})
    run = flow(FLOW.replace(old, new), {"rows": ROWS, **inputs})
    assert counts(run.status()) == {"success" if runs else "skipped": 3}


def test_by_key_alone_an_edit_runs_nothing_again(flow, server):
    flow(FLOW, {"rows": ROWS})
    run = flow(FLOW.replace("/v1", "/v2").replace("reuse: true", "reuse: key"), {"rows": [{"id": "a", "n": 9}]})
    assert run.outputs["results"] == ["/v1/a/0/a"]


@pytest.mark.parametrize("body", ["steps: [{python: 'work.py:run'}]", "call: child"])
def test_an_edited_function_is_never_served_stale_results(flow, body):
    write("child.yaml", "steps: [{id: a, python: 'work.py:run'}]\noutputs: {n: '{{ steps.a }}'}")
    text = f"steps:\n- each: [1]\n  reuse: true\n  {body}"
    states = []
    for factor in (2, 2, 3):
        write("work.py", f"def run(item): return item * {factor}")
        states.append(next(flow(text).results()).state)
    assert states == ["success", "skipped", "success"]


def test_failures_are_not_reused_and_records_outlive_pruning(flow, server):
    server.reply("/v1/b/.*", lambda request: 404 if request.nth == 1 else {"path": "b"})
    flow(FLOW, {"rows": ROWS})
    fanfold.prune(all=True)
    assert [row.state for row in flow(FLOW, {"rows": ROWS}).results()] == ["skipped", "success", "skipped"]


def test_an_interrupted_night_counts(cli, server):
    job = ("each", write("ids.txt", "a\nb\nc\nd\n"), "-j", 1, "--reuse", "--http", server.url + "/{{ item }}")
    gate = server.hold("/c")
    running = cli.start(*job)
    gate.wait()
    cli.run("status")  # by now the items before it have their rows
    crash(running, gate)
    assert counts(cli.json(*job, "--fresh")) == {"success": 2, "skipped": 2}
    assert server.repeated() == {"/c"}


def test_equal_items_of_one_run_stay_separate(home):
    seen = []
    assert fanfold.each([1] * 300, seen.append, reuse=True, concurrency=1).counts.success == len(seen) == 300


def test_a_result_whose_file_has_gone_is_made_again(flow, server):
    text = """steps: [{each: [a], reuse: true, steps: [{http: {url: "{{ env('SERVER') }}/a", download: true}}]}]"""
    flow(text)
    assert flow(text).counts.skipped == 1
    fanfold.prune()
    assert next(flow(text).results()).result["file"].exists()


def test_where_runs_a_reused_item_after_all(flow, server):
    flow(FLOW, {"rows": ROWS})
    flow(FLOW, {"rows": ROWS})
    assert counts(fanfold.retry(where="item.id == 'b'").status()) == {"success": 1, "skipped": 2}


def test_two_items_with_one_key_are_refused_before_any_starts(cli, server):
    job = (
        "each",
        write("rows.csv", "id\na\nb\na\n"),
        "--key",
        "item.id",
        "--reuse",
        "--http",
        server.url + "/{{ item.id }}",
    )
    assert "items 0 and 2 have the same key, 'a'" in cli.run(*job, code=2).stderr
    assert (server.paths, fanfold.runs()) == ([], [])


def test_a_glob_leaves_out_files_that_may_still_be_growing(flow):
    write("in/new.txt", "x")
    os.utime(write("in/old.txt", "x"), (0, 0))
    run = flow("steps: [{each: {glob: 'in/*', min_age: 1h}, steps: [{set: '{{ item.name }}'}]}]")
    assert [row.result for row in run.results()] == ["old.txt"]


def test_the_nightly_example_converts_only_what_is_new_and_alerts_once(cli, server):
    example = Path(__file__).parents[2] / "examples/nightly/flow.yaml"
    Path("archive").mkdir()
    write("inbox/a b.json", "{}")
    inputs = ("inbox=inbox", "archive=archive", f"alerts={server.url}/alert", "settle=0s")
    night = ("run", example, "--resume", *(word for given in inputs for word in ("-i", given)))
    assert counts(cli.json(*night)) == {"success": 1}

    for name, text in {"c": "[]", "d": "{", "e": "["}.items():
        write(f"inbox/{name}.json", text)
    gate = server.hold("/alert")
    second = cli.start(*night, "--json")
    gate.wait()
    cli.run(*night, code=3)
    gate.release()
    assert counts(second.wait(1).json) == {"success": 1, "skipped": 1, "failed": 2}
    [alert] = server.requests
    assert alert.json["causes"][0]["count"] == 2
    assert sorted(os.listdir("archive")) == ["a b.json.gz", "c.json.gz"]
