"""The rarer faults of a native workflow are refused at load too, with their line and what to do."""

import re

import pytest
from support import write

import fanfold

EACH = "each: [1], steps: [{log: a}]"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{call: '{{ inputs.name }}'}", "must be written out"),
        ("{call: {workflow: child, input: {}}}", "Did you mean 'inputs'?"),
        (f"{{{EACH}, inputs: {{a: 1}}}}", "'inputs' goes with 'call'"),
        (f"{{{EACH}, split_failed: true}}", "'split_failed' needs 'batch'"),
        (f"{{{EACH}, as: steps}}", "'steps' cannot name the item"),
        (f"{{{EACH}, batch: {{rows: 1, bytes: 1KB}}}}", "not by rows and bytes"),
        (f"{{{EACH}, reuse: always}}", "true, false or key"),
        (f"{{{EACH}, save: {{path: out.csv}}}}", "unknown key 'path' in 'save'"),
        ("{each: [1], batch: 2, steps: [{log: '{{ item.id }}'}]}", "Try item[0].id"),
        ("{each: {range: [1, 5, 0]}, steps: [{log: a}]}", "a step other than 0"),
        ("{each: {range: 2}, batch: {separator: ';'}, steps: [{log: a}]}", "this source is no file"),
        ("{log: '{{ name }}'}", "Did you mean 'inputs.name'?"),
        ("{log: '{{ item }}'}", "only in the body of an 'each'"),
        ("{log: a, on_error: continue}", "allow_failure: true"),
        ("{log: a, needs: [b]}", "orders the steps of a 'parallel'"),
        ("{log: a, id: 'a b'}", "may hold only letters"),
        ("{log: a, lock: {limit: 2}}", "'lock' needs 'name'"),
        ("{log: a, retry: {times: 1, backoff: linear}}", "'linear' is not known"),
        ("{parallel: [{log: a, needs: b}, {id: b, log: b}]}", "no step 'b' stands above it"),
        ("{repeat: {steps: [{log: a}]}}", "it would never end"),
        ("{run: {command: a, retry: 1}}", "Put it beside 'run'"),
        ("{http: '{{ inputs.name }}', paginate: {items: page.json}}", "needs one of 'link: true'"),
    ],
)
def test_a_faulty_step_is_refused(home, step, message):
    write("flow.yaml", f"inputs: {{name: string}}\nsteps:\n  - {step}")
    with pytest.raises(fanfold.WorkflowError, match=rf"flow\.yaml:3: .*{re.escape(message)}"):
        fanfold.check("flow.yaml")


def test_a_default_cannot_be_computed(home):
    write("flow.yaml", "inputs: {day: {default: '{{ now() }}'}}\nsteps: [{log: a}]")
    with pytest.raises(fanfold.WorkflowError, match="a default is a plain value"):
        fanfold.check("flow.yaml")


def test_two_workflows_with_one_id_are_both_named(home):
    for name in "ab":
        write(f"{name}.yaml", "id: child\nsteps: [{log: a}]")
    with pytest.raises(fanfold.WorkflowError, match=r"a\.yaml and b\.yaml have the same id"):
        fanfold.check(write("flow.yaml", "steps: [{call: child}]"))


def test_a_copy_in_a_hidden_folder_is_no_second_workflow(flow):
    for folder in ("lib", "lib/.backup", "lib/node_modules"):
        write(f"{folder}/child.yaml", f"id: child\nsteps: [{{log: a}}]\noutputs: {{found: {folder}}}")
    assert flow("steps: [{call: child}]\noutputs: {child: '{{ steps.call.found }}'}", flows="lib").outputs == {
        "child": "lib"
    }
