"""Faults that users have reported of other tools, each on the input that showed it."""

import json
import time

import pytest
from digibee import pipelines
from support import counts, crash, lines, read_csv, wait_until, write, write_ids

import fanfold

TEMPLATE_LIKE = ["{{ 6*7 }}", "${1+1}", "{% x"]


@pytest.mark.parametrize("batch", [None, {"rows": 2}, {"bytes": "1KB"}, {"partitions": 3}])
def test_an_empty_list_starts_no_child_and_the_next_step_reads_no_results(flow, batch):
    run = flow(f"""
        steps:
          - {{id: all, each: [], batch: {json.dumps(batch)}, steps: [{{log: child}}]}}
          - log: "next {{{{ steps.all.results }}}}"
    """)
    assert (run.state, run.counts.total, [line.text for line in run.logs()]) == ("success", 0, ["next []"])


def test_the_reader_starts_once_after_200_effects_that_end_at_the_same_moment(flow):
    write(
        "together.py",
        """
        import asyncio

        barriers = {}

        async def meet(item):
            await barriers.setdefault(asyncio.get_running_loop(), asyncio.Barrier(200)).wait()
            return item

        def read(outputs):
            with open("read", "a") as file:
                print(outputs, file=file)
    """,
    )
    for _ in range(20):
        flow("""
            steps:
              - {id: all, each: {range: 200}, concurrency: 200, steps: [{python: "together.py:meet"}]}
              - {python: "together.py:read", args: ["{{ steps.all.results }}"]}
        """)
    assert lines("read") == [str(list(range(200)))] * 20


def test_a_resume_keeps_the_window_and_does_not_catch_up_on_the_rate(cli, server):
    gate = server.hold(after=10)
    job = ("each", write_ids("users.csv", 30), "-j", 2, "--rate", "5/s", "--http", server.url + "/{{ item.id }}")
    crash(cli.start(*job), gate, 2)
    wait_until(lambda: not server.active)

    resumed = time.monotonic()
    assert counts(fanfold.resume().status()) == {"success": 30}
    assert server.peak == 2
    waited = [request.time - resumed for request in server.requests[12:]]
    assert len(waited) == 20
    assert all(seconds >= (place - 1) / 5 for place, seconds in enumerate(waited))


def test_an_entry_condition_that_turns_false_after_the_first_item_lets_all_run(flow):
    flow("""steps: [{when: "not exists('ran')", each: [a, b, c], concurrency: 1, steps: [run: "echo x >> ran"]}]""")
    assert lines("ran") == ["x"] * 3


def test_a_failed_command_keeps_its_row_and_the_error_gives_its_status(flow):
    run = flow("steps: [{each: [0, 3, 0], steps: [{run: 'echo no stock; exit {{ item }}'}], save: out.csv}]")
    assert [row["error"].partition(":")[0] for row in read_csv("out.csv")] == ["", "exited with status 3", ""]
    assert "Item 1: exited with status 3" in run.error


def test_kdeps_items_do_not_see_what_the_others_set(flow):
    resource = {
        "id": "r",
        "items": [0.04, 0.01, 0.03, 0.02],
        "before": ["set('v', item, 'item')"],
        "exec": {"command": "sleep {{item}}"},
        "apiResponse": {"response": "{{v}}"},
    }
    assert [entry["data"] for entry in flow(f"resources: [{json.dumps(resource)}]").outputs["data"]] == resource[
        "items"
    ]


def test_kdeps_never_renders_data(flow):
    texts = [*TEMPLATE_LIKE, "len(input.texts)", "input.texts"]  # the last two would be code in the file itself
    inner = {"id": "inner", "items": "{{[item.stdout]}}", "config": {"data": "<{{item}}>"}}
    resources = [
        {"id": "first", "items": "{{input.texts}}", "config": {"command": "printf %s {{item}}"}},
        {"id": "second", "items": "{{first}}", "resources": [inner]},
    ]
    entries = flow(f"resources: {json.dumps(resources)}", {"texts": texts}).outputs["data"]
    assert [entry["inner"][0]["data"] for entry in entries] == [f"<{text}>" for text in texts]


def test_digibee_never_renders_data(home):
    path = pipelines.pipeline(
        pipelines.for_each(),
        one=[pipelines.generate('{"text": {{ message.text }}}'), pipelines.block("inner")],
        inner=[pipelines.log("{{ message.text }}"), pipelines.SUCCEED],
    )
    assert pipelines.logged(pipelines.run(path, [{"text": text} for text in TEMPLATE_LIKE])) == TEMPLATE_LIKE


def test_a_workflow_started_per_entity_never_renders_data(flow):
    write("child.yaml", "id: child\ninputs: {entity: json}\nsteps: [{log: '{{ inputs.entity.value }}'}]")
    text = """
        inputs: {texts: json}
        steps:
          - {id: copy, set: "{{ inputs.texts }}"}
          - start_workflow_per_entity: {entities: "{{ steps.copy }}", workflow: child}
    """
    assert [line.text for line in flow(text, {"texts": TEMPLATE_LIKE}).logs()] == TEMPLATE_LIKE
