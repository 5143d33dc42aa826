"""`retry` stays in its run and repeats only what failed or was edited."""

import os
import re
import shlex

import pytest
from support import counts, read_csv, write, write_ids

import fanfold

FLOW = """
    steps:
      - {id: before, http: "{{ env('SERVER') }}/before"}
      - id: all
        each: [a, b, c]
        concurrency: 1
        steps:
          - {id: first, http: "{{ env('SERVER') }}/first/{{ item }}"}
          - {id: second, http: "{{ env('SERVER') }}/second/{{ item }}"}
          - {id: third, http: "{{ env('SERVER') }}/third/{{ item }}"}
        save: out.csv
      - {id: report, http: "{{ env('SERVER') }}/report/{{ steps.all.success }}"}
    outputs: {done: "{{ steps.all.success }}"}
"""
TOLERANT = FLOW.replace("concurrency: 1", "concurrency: 1\n        tolerate: 1")


@pytest.fixture
def fails_once(server):
    server.reply("/second/b", lambda request: 404 if request.nth == 1 else 200)


def asked_during(server, action):
    before = len(server.requests)
    action()
    return server.paths[before:]


def test_retry_keeps_recorded_steps_rewrites_the_file_and_runs_later_steps(flow, cli, server, fails_once):
    run = flow(FLOW)
    assert [row["state"] for row in read_csv("out.csv")] == ["success", "failed", "success"]

    assert asked_during(server, lambda: cli.run("retry")) == ["/second/b", "/third/b", "/report/3"]
    assert [row["state"] for row in read_csv("out.csv")] == ["success"] * 3
    assert (run.state, run.outputs) == ("success", {"done": 3})
    assert run.status()["fanouts"][0]["causes"] == []
    assert len(fanfold.runs()) == 1


def test_an_edited_step_runs_again_for_the_failed_item_alone(flow, server, fails_once):
    flow(FLOW)
    write("flow.yaml", FLOW.replace("/first/", "/edited/"))
    assert asked_during(server, fanfold.retry) == ["/edited/b", "/second/b", "/third/b", "/report/3"]


def test_comments_and_limits_are_no_edit(flow, server, fails_once):
    flow(FLOW)
    write("flow.yaml", "\n    # a note\n" + FLOW.replace("{id: first,", "{id: first, retry: 2, timeout: 1m,"))
    assert asked_during(server, fanfold.retry) == ["/second/b", "/third/b", "/report/3"]


def test_the_order_of_a_steps_keys_is_no_edit(flow, server, fails_once):
    flow(FLOW.replace("""/first/{{ item }}"}""", """/first/{{ item }}", method: GET}"""))
    write("flow.yaml", FLOW.replace("{id: first,", "{id: first, method: GET,"))
    assert asked_during(server, fanfold.retry) == ["/second/b", "/third/b", "/report/3"]


def test_a_later_effect_on_partial_results_is_stale_until_downstream(flow, cli, server, fails_once):
    assert flow(TOLERANT).state == "warning"

    result = cli.run("retry", "--json")
    assert counts(result.json) == {"success": 3}
    assert result.json["outputs"] == {"done": 3}
    assert result.json["stale"] == ["report"]
    assert "--downstream" in result.stderr
    assert "/report/3" not in server.paths

    assert asked_during(server, lambda: cli.run("retry", "--downstream")) == ["/report/3"]
    assert fanfold.get().status()["stale"] == []


def test_nothing_is_stale_if_the_retry_changed_nothing(flow, server):
    server.reply("/second/b", 404)
    flow(TOLERANT)
    assert fanfold.retry().status()["stale"] == []


def test_a_retry_that_fails_otherwise_shows_the_new_cause_once(flow, server):
    server.reply("/second/b", lambda request: 404 if request.nth == 1 else 403)
    flow(FLOW)
    status = fanfold.retry().status()
    assert counts(status) == {"success": 2, "failed": 1}
    [cause] = status["fanouts"][0]["causes"]
    assert "403" in cause["message"]
    assert "403" in read_csv("out.csv")[1]["error"]


def test_retry_and_resume_of_a_success_do_nothing(flow, server):
    flow(FLOW)
    assert asked_during(server, fanfold.retry) == asked_during(server, fanfold.resume) == []


def test_resume_of_a_failed_run_points_to_retry(flow, cli, server, fails_once):
    flow(FLOW)
    assert "fanfold retry" in cli.run("resume", code=1).stderr
    assert not server.repeated()


def test_retry_runs_the_items_that_a_stop_left_pending(flow, server, fails_once):
    run = flow(FLOW.replace("concurrency: 1", "concurrency: 1\n        stop_after: 1"))
    assert counts(run.status()) == {"success": 1, "failed": 1, "pending": 1}
    assert counts(fanfold.retry().status()) == {"success": 3}
    assert server.repeated() == {"/second/b"}


def test_retry_reaches_into_a_nested_fan_out(flow, server):
    server.reply("/1/1", lambda request: 404 if request.nth == 1 else 200)
    flow("""
        steps:
          - each: [0, 1]
            steps:
              - each: [0, 1]
                steps: [{http: "{{ env('SERVER') }}/{{ parent.item }}/{{ item }}"}]
    """)
    assert asked_during(server, fanfold.retry) == ["/1/1"]
    assert fanfold.get().state == "success"


def test_retry_keeps_the_stored_items_when_the_source_has_changed(flow):
    text = "steps: [{each: rows.txt, steps: [{assert: CHECK}]}]"
    write("rows.txt", "a\nb\n")
    flow(text.replace("CHECK", "item == 'a'"))
    write("rows.txt", "x\n")
    write("flow.yaml", text.replace("CHECK", "true"))
    assert [(row.item, row.state) for row in fanfold.retry().results()] == [("a", "success"), ("b", "success")]


def test_retry_uses_todays_code(cli):
    write("work.py", "def invert(item):\n    return 1 / int(item)\n")
    cli.run("each", "-", "--python", "work.py:invert", stdin="1\n0\n", code=1)
    write("work.py", "def invert(item):\n    return 'mended'\n")
    cli.run("retry")
    assert [row.result for row in fanfold.get().results()] == [1.0, "mended"]


def test_a_broken_edit_is_refused_and_leaves_the_run_as_it_was(flow, cli, fails_once):
    run = flow(FLOW)
    write("flow.yaml", FLOW.replace("concurrency", "concurency"))
    assert "flow.yaml:5" in cli.run("retry", code=2).stderr
    assert run.state == "failed"
    write("flow.yaml", FLOW)
    assert fanfold.retry().state == "success"


def test_an_item_that_missed_succeeds_when_is_tried_anew(flow, server):
    server.reply(".*", lambda request: {"ready": request.nth > 1})
    run = flow("""
        steps:
          - each: [a]
            steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]
            succeeds_when: result.json.ready
    """)
    assert run.state == "failed"
    assert fanfold.retry().state == "success"


def test_a_second_fan_out_over_the_results_gets_the_mended_item_with_downstream(flow, server, fails_once):
    flow("""
        steps:
          - id: one
            each: [a, b, c]
            tolerate: 1
            steps: [{http: "{{ env('SERVER') }}/second/{{ item }}"}]
            result: "{{ item }}"
          - id: two
            each: "{{ steps.one.results }}"
            steps: [{http: "{{ env('SERVER') }}/later/{{ item }}"}]
    """)
    assert fanfold.retry().status()["stale"] == ["two"]
    run = fanfold.retry(downstream=True)
    assert [row.item for row in run.results("two")] == ["a", "b", "c"]
    assert [each["step"] for each in run.status()["fanouts"]] == ["one", "two"]


def test_a_save_that_failed_is_made_by_retry_without_repeating_items(flow, server):
    run = flow("""
        steps:
          - each: [a]
            steps: [{http: "{{ env('SERVER') }}/"}, {run: mkdir out.csv}]
            save: out.csv
    """)
    assert run.state == "failed"
    assert "out.csv" in run.error
    os.rmdir("out.csv")
    assert fanfold.retry().state == "success"
    assert len(read_csv("out.csv")) == len(server.requests) == 1


def test_a_kill_during_a_retry_is_resumed_as_that_retry(flow, cli, server, fails_once):
    flow(FLOW)
    gate = server.hold("/third/b")
    running = cli.start("retry")
    gate.wait()
    running.kill()
    gate.release()
    assert asked_during(server, fanfold.resume) == ["/third/b", "/report/3"]


def test_a_retry_of_a_called_workflow_keeps_its_steps_when_lines_have_moved(flow, server, fails_once):
    write(
        "child.yaml",
        """
        id: child
        steps: [{http: "{{ env('SERVER') }}/first/{{ item }}"}, {http: "{{ env('SERVER') }}/second/{{ item }}"}]
    """,
    )
    flow("steps: [{each: [a, b], call: child}]")
    write("flow.yaml", "# a note\nsteps: [{each: [a, b], call: child}]")
    assert asked_during(server, fanfold.retry) == ["/second/b"]


def test_a_retry_passes_an_edited_variable_to_the_failed_item(flow, server):
    text = """
        vars: {path: WORD}
        steps:
          - each: [a]
            steps: [{id: path, set: "{{ vars.path }}"}, {http: "{{ env('SERVER') }}/{{ steps.path }}"}]
    """
    server.reply("/wrong", 404)
    flow(text.replace("WORD", "wrong"))
    write("flow.yaml", text.replace("WORD", "right"))
    assert asked_during(server, fanfold.retry) == ["/right"]


def test_a_retry_reads_the_environment_anew_where_a_check_of_it_failed(flow, monkeypatch):
    assert flow("""steps: [{assert: "env('READY', '') == 'yes'"}]""").state == "failed"
    monkeypatch.setenv("READY", "yes")
    assert fanfold.retry().state == "success"


def test_the_summary_names_the_way_past_failures_that_stop_every_retry(cli, server):
    server.reply("/[13]", 404)
    command = ("each", write_ids("ids.csv", 6), "-j", 1, "--stop-after", 2, "--http", server.url + "/{{ item.id }}")
    cli.run(*command, code=1)
    (advice,) = re.findall(r"fanfold (retry .*)#.*past the failures", cli.run("retry", code=1).stderr)
    assert counts(fanfold.get().status()) == {"success": 2, "failed": 2, "pending": 2}
    cli.run(*shlex.split(advice), code=1)
    assert counts(fanfold.get().status()) == {"success": 4, "failed": 2}


def test_a_stale_effect_of_an_inner_fan_out_gets_its_commands_in_the_summary(cli, flow):
    text = """
        steps:
          - each: [a]
            steps:
              - {id: first, run: echo 1}
              - {id: lines, each: [x], steps: [{run: "true"}, {run: "false"}]}
    """
    run = flow(text)
    write("flow.yaml", text.replace("echo 1", "echo 2"))
    assert f"fanfold retry {run.id} --downstream" in cli.run("retry", code=1).stderr
