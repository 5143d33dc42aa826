import dataclasses

import pytest
from support import Reply, read_csv, write

import fanfold
from fanfold.errors import WorkflowError
from fanfold.journal.migrations import result_type_of_format_1

GET = "{id: get, http: \"{{ env('SERVER') }}/a\"}"


@pytest.mark.parametrize(
    "result",
    [
        {"status": "a", "headers": "b", "text": "c", "json": "d", "score": "e"},
        {"status": "a", "headers": "b", "text": "c", "json": "d"},
        {"stdout": "a\n", "stderr": "", "exit_code": "0", "files": ""},
    ],
)
def test_a_functions_map_keeps_all_its_fields(home, result):
    fanfold.each(["x"], lambda item: result, save="out.csv")
    assert read_csv("out.csv") == [{"item": "x", **result, "state": "success", "error": ""}]


@pytest.mark.parametrize(
    ("body", "columns"),
    [
        (f"steps: [{GET}]", "status path"),
        (f"steps: [{{if: item, then: [{GET}]}}]", "status path"),
        (f"steps: [{GET}, {{log: x}}], result: '{{{{ steps.get }}}}'", "status path"),
        (f"steps: [{GET}], result: {{status: 1, headers: 2, text: 3, json: 4}}", "status headers text json"),
        (f"steps: [{{if: item, then: [{GET}], else: [{{set: 1}}]}}]", "status headers text json"),
        (f"steps: [{GET[:-1]}, download: true}}]", "status text file"),
        (f"steps: [{GET[:-1]}, paginate: {{link: true, items: '[1]'}}}}]", "status path items pages"),
        ("steps: [{run: echo a}]", "stdout"),
    ],
)
def test_a_table_follows_the_step_whose_output_the_result_is(flow, server, body, columns):
    run = flow(f"steps: [{{each: [x], {body}, save: saved.csv}}]")
    run.save("later.csv")
    assert list(read_csv("saved.csv")[0]) == list(read_csv("later.csv")[0]) == f"item {columns} state error".split()


def test_what_is_printed_follows_the_type_too(cli, server, tmp_path):
    server.reply("/png", Reply(200, b"\x89PNG"))
    server.reply("/note", {"text": "a", "score": 1})
    with open(tmp_path / "out", "wb") as out:
        cli.run("each", write("in.txt", "png\n"), "--http", server.url + "/{{ item }}", stdout=out)
    assert (tmp_path / "out").read_bytes() == b"\x89PNG"
    printed = cli.run(
        "each", write("in.txt", "note\n"), "--http", server.url + "/{{ item }}", "--result", "result.json"
    )
    assert printed.json == {"text": "a", "score": 1}


def test_a_run_of_format_1_has_a_type_only_if_its_result_has_just_a_tasks_fields():
    reply = {"status": 200, "headers": {}, "text": "", "json": None}
    assert [result_type_of_format_1(each) for each in (reply, reply | {"score": 1}, None)] == [
        "reply",
        "value",
        "value",
    ]


@dataclasses.dataclass(frozen=True)
class Point:
    value: object


@pytest.mark.parametrize("key", [(1, 2), frozenset("a"), Point(1)], ids=lambda key: type(key).__name__)
def test_a_key_that_is_no_single_value_fails_its_item(home, key):
    bad, good = fanfold.each([0, 1], lambda item: {"a": (key,)} if item else [Point({key: 1})]).results()
    assert (bad.state, good.state) == ("failed", "success")
    assert f"a {type(key).__name__} as a key" in bad.error


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rate: '{{ item.r }}'", "cannot read 'item.r'"),
        ("rate: '{{ vars.r }}/s'", "cannot read 'index'"),
        ("rate: '{{ steps.own }}'", "cannot read 'steps.own'"),
        ("rate: {limit: 5, per: '{{ steps.before }}'}", "is not a rate"),
        ("timeout: ['{{ item }}']", "is not a duration"),
    ],
)
def test_a_setting_that_could_never_hold_is_refused_at_load(flow, setting, message):
    steps = f"[{{id: own, set: 5}}, {{run: 'true', {setting}}}]"
    with pytest.raises(WorkflowError, match=message):
        flow(f"{{vars: {{r: '{{{{ index }}}}'}}, steps: [{{id: before, set: 5}}, {{each: [a], steps: {steps}}}]}}")


def test_a_rate_that_differs_between_calls_is_not_ignored(flow):
    write("one.yaml", "{inputs: {r: {type: int}}, steps: [{run: 'true', rate: '{{ inputs.r }}'}]}")
    first, same, other = flow("steps: [{each: [900, 900, 1], concurrency: 1, call: one.yaml}]").results()
    assert (first.state, same.state, other.state) == ("success", "success", "failed")
    assert "one 'rate' holds for all items" in other.error
