import pytest
from support import write

from fanfold.values import to_json


@pytest.mark.parametrize(
    ("output", "given", "results"),
    [
        ("{{ inputs.name }}", "{}", ["a", "b"]),
        ("{{ inputs.name }}", "{name: given}", ["given", "given"]),
        ("{{ inputs.name }} {{ item }}", "{}", ["default a", "default b"]),
    ],
)
def test_a_lone_input_with_a_default_takes_the_item_unless_the_workflow_reads_that(flow, output, given, results):
    write("one.yaml", f"{{inputs: {{name: {{default: default}}}}, steps: [{{log: x}}], outputs: {{said: '{output}'}}}}")
    run = flow(f"steps: [{{each: [a, b], call: one.yaml, inputs: {given}}}]")
    assert [row.result["said"] for row in run.results()] == results


@pytest.mark.parametrize(
    "action", [("--", "gzip", "{}"), ("--", "mv a {.}.jpg"), ("--http", "http://127.0.0.1:1/{id}")]
)
def test_another_tools_placeholder_is_refused(cli, action):
    assert "Write {{ item }}" in cli.run("each", write("in.txt", "a\n"), *action, code=2).stderr


def test_braces_that_mark_no_item_pass(cli):
    write("in.txt", "a\n")
    assert cli.run("each", "in.txt", "--", "A=1; echo ${A} | awk '{print}'").stdout == "1\n"
    assert cli.run("each", "in.txt", "--", "echo", "{{ '{}' }}").stdout == "{}\n"


def test_any_stored_key_can_be_written_as_json():
    assert to_json([{None: 1, True: {(1, 2): 3}}]) == b'[{"null":1,"true":{"[1,2]":3}}]'
