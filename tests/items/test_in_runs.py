"""Sources and result files as a run meets them: in workflows, from Python and on the command line."""

import json
import sys

import pytest
from jupyter_client.manager import KernelManager
from support import write

import fanfold


def items(run):
    assert run.state == "success", run.error
    return [row.item for row in run.results()]


def test_a_product_in_a_workflow(flow):
    run = flow("""
        vars: {sizes: [1, 2]}
        steps: [{each: {product: {size: "{{ vars.sizes }}", colour: [red, blue]}}, steps: [{set: 1}]}]
    """)
    assert [tuple(item.values()) for item in items(run)] == [(1, "red"), (1, "blue"), (2, "red"), (2, "blue")]
    assert items(flow("steps: [{each: {product: {a: [1], b: []}}, steps: [{set: 1}]}]")) == []


def test_a_product_of_something_else_is_refused(flow):
    assert "'b' is text, not a list" in flow("steps: [{each: {product: {a: [1], b: xy}}, steps: [{set: 1}]}]").error
    with pytest.raises(fanfold.WorkflowError, match="a list for each name"):
        flow("steps: [{each: {product: [1, 2]}, steps: [{set: 1}]}]")


def test_a_kestra_subflow_may_be_written_as_json(home):
    log = {"id": "t", "type": "io.kestra.plugin.core.log.Log", "message": "hello"}
    call = {"id": "t", "type": "io.kestra.plugin.core.flow.Subflow", "namespace": "n", "flowId": "inner"}
    write("b.json", json.dumps({"tasks": [log], "namespace": "n", "id": "inner"}))
    assert fanfold.run(write("a.json", json.dumps({"id": "a", "namespace": "n", "tasks": [call]}))).state == "success"


def test_parquet_and_queries_work_in_a_notebook_without_widgets(home):
    cell = """
import sys
sys.modules["ipywidgets"] = None
import fanfold
fanfold.each(fanfold.Query("select 7 as n"), len, save="a.parquet")
assert [row.item["n"] for row in fanfold.each("a.parquet", len).results()] == [7]
"""
    kernel = KernelManager(transport="ipc")
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel()
    try:
        (client := kernel.blocking_client()).start_channels()
        client.wait_for_ready(60)
        reply = client.execute_interactive(cell, timeout=60)["content"]
        client.stop_channels()
    finally:
        kernel.shutdown_kernel(now=True)
    assert reply["status"] == "ok", reply.get("evalue")
