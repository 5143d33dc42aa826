"""Sources and result files as a run meets them: in workflows, from Python and on the command line."""

import json
import os
import sys
from pathlib import Path

import openpyxl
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
import os
import sys
from pathlib import Path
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


def test_a_product_from_python(home):
    run = fanfold.each(fanfold.Product({"n": range(2), "text": ["{{ a }}"]}), len)
    assert items(run) == [{"n": 0, "text": "{{ a }}"}, {"n": 1, "text": "{{ a }}"}]


def test_arg_gives_every_combination_as_text(cli):
    echo = ("--", "echo", "{{ item.a }}|{{ item.b }}")
    printed = cli.run("each", "--arg", "a=01,2", "--arg", 'b={{x}},"y,z"', *echo).stdout
    assert printed.splitlines() == ["01|{{x}}", "01|y,z", "2|{{x}}", "2|y,z"]
    assert "no values" in cli.run("each", "--arg", "a=", *echo, code=2).stderr
    assert "name twice" in cli.run("each", "--arg", "a=1", "--arg", "a=2", *echo, code=2).stderr


def test_a_tree_is_mirrored_from_a_list_whatever_its_names(cli):
    names = [os.fsdecode(name) for name in (b"caf\xe9", b"two\nlines", b"a b")]
    for name in names:
        write(f"in/{name}", "x")
    Path("list").write_bytes(b"".join(os.fsencode(f"in/{name}\0") for name in names))
    cli.run("each", "list", "-0", "-o", "r.jsonl", "--", "install", "-D", "{{ item }}", "out/{{ item.relative }}")
    assert sorted(os.listdir("out/in")) == sorted(names)
    assert [Path(json.loads(line)["item"]).name for line in Path("r.jsonl").read_text().splitlines()] == names


def test_hidden_rows_and_a_title_on_the_command_line(cli):
    book = openpyxl.Workbook()
    for row in (["Members"], [], ["name", "town"], ["Ada", "Leeds"], ["Bo", "York"]):
        book.active.append(row)
    book.active.row_dimensions[4].hidden = True
    book.save("a.xlsx")
    echo = ("--", "echo", "{{ item.name }}")
    assert "Set --hidden skip to" in cli.run("each", "a.xlsx", *echo, code=2).stderr
    done = cli.run("each", "a.xlsx", "--hidden", "skip", *echo)
    assert done.stdout == "Bo\n"
    assert ("left out 1 hidden row" in done.stderr, "passed over the title 'Members'" in done.stderr) == (True, True)


def test_cells_that_got_a_quote_are_counted_wherever_a_csv_is_saved(cli):
    write("a.txt", "=1+1\n@ann\n-2+f(3)\n")
    said = cli.run("each", "a.txt", "-o", "a.csv", "--", "test", "{{ item }}").stderr
    assert "a.csv: each of 2 cells got a leading '" in said
    assert "b.csv: each of 2 cells" in cli.run("results", "-o", "b.csv").stderr
    assert "leading" not in cli.run("results", "-o", "b.csv", "--exact").stderr
    with pytest.warns(UserWarning, match="each of 2 cells"):
        fanfold.get().save("c.csv")
