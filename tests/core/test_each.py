"""The keys of `each`, and what a fan-out promises about its items."""

import json
import os
import threading
from pathlib import Path

import pytest
from support import counts, lines, read_csv, wait_until, write, write_ids

import fanfold


def states(run):
    return [row.state for row in run.results()]


def test_results_keep_order_and_types_and_equal_items_stay_apart(flow):
    values = [1, 1, True, 1.0, "1", None, [], {}]
    run = flow(f"steps: [{{each: {json.dumps(values)}, steps: [{{set: '{{{{ item }}}}'}}]}}]")
    assert repr([(row.index, row.item, row.result) for row in run.results()]) == repr(
        [(index, value, value) for index, value in enumerate(values)]
    )


def test_one_at_a_time_every_item_runs_in_order_though_one_fails(cli):
    script = "echo {{ item }} >> order; [ {{ item }} != b ]"
    status = cli.json("each", "-", "-j", 1, "--", "sh", "-c", script, stdin="a\nb\nc\nd\n", code=1)
    assert counts(status) == {"success": 3, "failed": 1}
    assert lines("order") == ["a", "b", "c", "d"]


def test_the_output_has_counts_results_and_every_row(flow):
    run = flow("""
        steps:
          - {id: all, each: [1, 0, 5, 2], skip: item == 5, tolerate: 1, steps: [{set: "{{ 2 // item }}"}]}
        outputs: {all: "{{ steps.all }}"}
    """)
    output = run.outputs["all"]
    assert [output[key] for key in ("total", "success", "failed", "skipped", "results")] == [4, 2, 1, 1, [2, 1]]
    assert [row["state"] for row in output["items"]] == ["success", "failed", "skipped", "success"]
    assert list(output["items"][0]) == ["index", "item", "state", "result", "error"]


def test_as_renames_the_item_and_parent_is_the_enclosing_loop(flow):
    run = flow("""
        steps:
          - each: [[a, b], [c]]
            as: group
            steps:
              - id: inner
                each: "{{ group }}"
                steps: [{set: "{{ parent.index }}{{ index }}{{ item }}{{ group | length }}"}]
            result: "{{ steps.inner.results }}"
    """)
    assert [row.result for row in run.results()] == [["00a2", "01b2"], ["10c1"]]
    assert len(run.status()["fanouts"]) == 1


def test_succeeds_when_fails_an_item_and_on_item_error_runs_for_it(flow):
    run = flow("""
        steps:
          - each: [1, 2, 3]
            steps: [{set: "{{ item * 2 }}"}]
            succeeds_when: result != 4
            on_item_error: [{log: "{{ item }}: {{ error.message }}"}]
    """)
    assert states(run) == ["success", "failed", "success"]
    assert [line.text[:2] for line in run.logs() if line.level == "info"] == ["2:"]


@pytest.mark.parametrize(
    ("policy", "state", "expected"),
    [
        ("tolerate: 4", "warning", {"success": 6, "failed": 4}),
        ("tolerate: 3", "failed", {"success": 6, "failed": 4}),
        ("tolerate: 40%", "warning", {"success": 6, "failed": 4}),
        ("tolerate: 39%", "failed", {"success": 6, "failed": 4}),
        ("stop_after: 2", "failed", {"success": 2, "failed": 2, "pending": 6}),
        ("stop_after: 30%", "failed", {"success": 4, "failed": 3, "pending": 3}),
        ("stop_after: 2, tolerate: 5", "failed", {"success": 2, "failed": 2, "pending": 6}),
    ],
)
def test_stop_after_and_tolerate_take_counts_and_percentages(flow, policy, state, expected):
    run = flow(f"steps: [{{each: {{range: 10}}, concurrency: 1, {policy}, steps: [{{assert: item % 3 != 0}}]}}]")
    assert (run.state, counts(run.status())) == (state, expected)
    assert states(run).count("pending") == expected.get("pending", 0)


def test_causes_group_by_kind_and_status_with_the_commonest_first(flow, server):
    server.reply("/0", 403)
    server.reply("/[1-3]", 404)
    run = flow("""steps: [{each: {range: 5}, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]""")
    first, second = run.status()["fanouts"][0]["causes"]
    assert (first["cause"], first["count"], second["cause"], second["count"]) == (1, 3, 2, 1)
    assert "404" in first["message"]


def test_the_window_is_8_by_default_and_slides_past_a_slow_item(cli, server):
    everything, slow = server.hold(), server.hold("/0")
    running = cli.start("each", write_ids("users.csv", 30), "--http", server.url + "/{{ item.id }}")
    everything.wait(8)
    everything.release()
    server.wait_for_requests(30)
    slow.release()
    running.wait()
    assert server.peak == 8


def test_rate_spaces_the_starts(flow):
    run = flow("""
        steps:
          - {id: start, set: "{{ now() }}"}
          - {each: {range: 10}, rate: 3000/m, steps: [{set: "{{ now() }}"}]}
        outputs: {start: "{{ steps.start }}"}
    """)
    assert all((row.result - run.outputs["start"]).total_seconds() >= (row.index - 1) / 50 for row in run.results())


def test_nesting_neither_multiplies_past_the_run_wide_cap_nor_deadlocks(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - each: {range: 300}
            concurrency: 200
            steps: [{each: [a, b], steps: [{http: "{{ env('SERVER') }}/{{ parent.item }}{{ item }}"}]}]
    """,
    )
    gate = server.hold()
    running = cli.start("run", "flow.yaml")
    gate.wait(256)
    assert fanfold.get().counts.success == 0
    gate.release()
    running.wait()
    assert (server.peak, len(server.hits)) == (256, 600)


TWO = "{id: two, each: [1, 2], steps: [{set: '{{ item * 10 }}'}]}"


@pytest.mark.parametrize(
    "steps",
    [
        TWO,
        f"{{if: true, then: [{TWO}]}}",
        f"{{parallel: [{TWO}, {{log: beside}}]}}",
        f"{{repeat: 1, steps: [{TWO}]}}",
        "{call: child}",
        f"{{assert: false, on_error: [{TWO}]}}",
        f"{{log: a, finally: [{TWO}]}}",
    ],
    ids=["top", "branch", "parallel", "repeat", "call", "on_error", "finally"],
)
def test_a_fan_out_works_in_every_position(flow, steps):
    write("child.yaml", f"id: child\nsteps: [{TWO}]")
    assert [row.result for row in flow(f"steps: [{steps}]").results("two")] == [10, 20]


def test_the_next_step_starts_once_after_children_that_end_together(flow):
    for _ in range(20):
        run = flow("""
            steps:
              - {id: all, each: {range: 200}, concurrency: 200, steps: [{sleep: 5ms}], result: "{{ item }}"}
              - log: "{{ steps.all.results | join(',') }}"
        """)
        assert [line.text for line in run.logs()] == [",".join(map(str, range(200)))]


def test_items_do_not_see_each_others_steps(flow):
    run = flow("""
        steps:
          - each: [40, 10, 30, 20]
            steps: [{id: v, set: "{{ item }}"}, {sleep: "{{ item }}ms"}, {set: "{{ steps.v }}"}]
    """)
    assert [row.result for row in run.results()] == [40, 10, 30, 20]


def test_results_never_shift_an_index_during_or_after_the_run(cli, server):
    write(
        "flow.yaml",
        """
        steps:
          - each: {range: 6}
            steps: [{id: a, http: "{{ env('SERVER') }}/{{ item }}"}, {set: "{{ steps.a.json.path }}"}]
    """,
    )
    server.reply("/2", 404)
    gate = server.hold("/1")
    running = cli.start("run", "flow.yaml")
    gate.wait()
    wait_until(lambda: fanfold.get().counts.pending == 1)
    during = cli.results()
    gate.release()
    running.wait(1)

    assert [row["result"] for row in during] == ["/0", None, None, "/3", "/4", "/5"]
    assert [row["state"] for row in during[:3]] == ["success", "pending", "failed"]
    assert [(row["index"], row["result"]) for row in cli.results()[:3]] == [(0, "/0"), (1, "/1"), (2, None)]


def test_chained_fan_outs_of_5000_items_end_in_order(flow):
    run = flow("""
        steps:
          - {id: add, each: {range: 5000}, steps: [{set: "{{ item }}"}, {set: "{{ item + 1 }}"}]}
          - {id: double, each: "{{ steps.add.results }}", steps: [{set: "{{ item * 2 }}"}]}
    """)
    assert [row.result for row in run.results("double")] == [(number + 1) * 2 for number in range(5000)]


def test_failed_items_stay_in_the_saved_file_with_their_reason_in_the_logs(flow, cli):
    run = flow("""
        steps:
          - each: [0, 3, 0]
            steps: [{run: "echo reason{{ index }}; exit {{ item }}"}]
            save: out.csv
    """)
    rows = read_csv("out.csv")
    assert run.state == "failed"
    assert [row["state"] for row in rows] == ["success", "failed", "success"]
    assert "3" in rows[1]["error"]
    printed = cli.run("logs", "--item", 1).stdout
    assert "reason1" in printed
    assert "reason0" not in printed


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_saved_table_has_the_sources_columns_the_results_fields_state_and_error(flow, suffix):
    write_ids("users.csv", 2)
    flow(f"steps: [{{each: users.csv, steps: [{{set: {{plan: 'p{{{{ index }}}}'}}}}], save: out.{suffix}}}]")
    rows = [row.item for row in fanfold.each(f"out.{suffix}", len).results()]
    assert list(rows[0]) == ["id", "name", "plan", "state", "error"]
    assert [(row["id"], row["plan"]) for row in rows] == [("0", "p0"), ("1", "p1")]


@pytest.mark.parametrize("target", ["users.csv", "link.csv"])
def test_results_never_replace_the_source(cli, target):
    before = lines(write_ids("users.csv", 2))
    os.symlink("users.csv", "link.csv")
    assert "never replace" in cli.run("each", "users.csv", "-o", target, "--", "touch", "ran", code=2).stderr
    assert lines("users.csv") == before
    assert not Path("ran").exists()


def test_concurrency_lets_that_many_plain_functions_run_at_once(home):
    barrier = threading.Barrier(50, timeout=30)
    assert fanfold.each(range(100), lambda item: barrier.wait(), concurrency=50).counts.success == 100


def test_the_results_of_small_inner_fanouts_are_read_without_a_query_for_each(flow):
    inner = "{id: inner, each: '{{ item }}', steps: [{set: '{{ item * 2 }}'}]}"
    lists = [[1, 2, 3], [], list(range(101))]
    outer = f"id: outer, each: '{{{{ {lists} }}}}', steps: [{inner}], result: '{{{{ result.results }}}}'"
    run = flow(f"steps: [{{{outer}}}]")
    assert [row.result for row in run.results(step="outer[0].inner")] == [2, 4, 6]
    with run.reader() as reader:
        (rows,) = reader.rows(reader.outermost_fanouts()[0])
        assert [list(row.result) for row in rows] == [[2 * number for number in each] for each in lists]
        assert [type(row.result) is list for row in rows] == [True, False, False]
