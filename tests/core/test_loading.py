"""A workflow with a fault is refused before anything runs, with its file, its line and the nearest valid name."""

from pathlib import Path

import pytest
from support import write

import fanfold

START = "inputs: {users: {default: a}}\nsteps:\n  - {id: first, run: touch ran}\n"


@pytest.mark.parametrize(
    ("rest", "line", "said"),
    [
        ("output: {}", 4, "'outputs'"),
        ("  - htpp: x", 4, "'http'"),
        ("  - log: a\n    retyr: 3", 5, "'retry'"),
        ("  - log: a\n    retry: {times: 1, dealy: 1s}", 5, "'delay'"),
        ("  - http:\n      url: http://127.0.0.1/\n      haeders: {}", 6, "'headers'"),
        ("  - each: [1]\n    concurency: 2\n    steps: [{log: a}]", 5, "'concurrency'"),
        ("  - each: [1]\n    batch: {row: 2}\n    steps: [{log: a}]", 5, "'rows'"),
        ("  - each: {glbo: a}\n    steps: [{log: a}]", 4, "'glob'"),
        ("  - each: [1]\n    steps:\n      - log: '{{ itme }}'", 6, "'item'"),
        ("  - each: [1]\n    steps: [{log: a}]\n    save: out.xslx", 6, "xlsx"),
        ("  - each: [1]\n    concurrency: 0\n    steps: [{log: a}]", 5, "concurrency"),
        ("  - each: [1]", 4, "steps"),
        ("  - log: '{{ uuidd() }}'", 4, "'uuid'"),
        ("  - log: '{{ 1 | uper }}'", 4, "'upper'"),
        ("  - log: '{{ inputs.user }}'", 4, "'users'"),
        ("  - log: '{{ steps.frist }}'", 4, "'first'"),
        ("  - log: '{{ steps.first.stdot }}'\n    timeout: soon", 5, "soon"),
        ("  - log: '{{ steps.later }}'\n  - {id: later, set: 1}", 4, "later"),
        ("  - log: '{{ 1 +'", 4, ""),
        ("  - log: |\n      one\n      {{ nope }}", 6, "nope"),
        ("  - log: {{ inputs.users }}", 4, "quote"),
        ("  - call: chlid", 4, "'child'"),
        ("  - call: child\n    inputs: {nmae: a}", 5, "'name'"),
        ("  - call: child", 4, "'name'"),
        ("  - python: work.py:sqaure", 4, "'square'"),
        ("  - {id: first, log: a}", 4, "'first'"),
        ("  - log: a\n    log: b", 5, "log"),
        ("  - log: a\n    run: b", 5, "one action"),
        ("  - log: a\n   bad: [", 5, ""),
    ],
)
def test_a_fault_is_refused_with_its_place_and_a_hint(flow, rest, line, said):
    write("child.yaml", "id: child\ninputs: {name: string}\nsteps: [{log: a}]")
    write("work.py", "def square(item): ...")
    with pytest.raises(fanfold.WorkflowError) as refusal:
        flow(START + rest + "\n")
    assert str(refusal.value).startswith(f"flow.yaml:{line}: ")
    assert said in str(refusal.value)
    assert not Path("ran").exists()
    assert fanfold.runs() == []


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("```yaml\nsteps: [{log: a}]\n```", 1, "Markdown code fence"),
        ("steps:\n  - log: a\n```", 3, "Markdown code fence"),
        ("id:\u00a0a\nsteps: [{log: a}]", 1, "no-break"),
        ("steps:\n  - log:\u00a0a", 2, "no-break"),
        ("vars:\n\u00a0\u00a0a: 1\nsteps: [{log: a}]", 2, "no-break"),
        ("steps:\n  - log: a\u00a0", 2, "no-break"),
        ("steps:\n  - log: \u201chello\u201d", 2, "curly quotes"),
        ("steps:\n  - log: \u201cnote: hello\u201d", 2, "curly quotes"),
        ("steps:\n  - run: [\u2018ls\u2019]", 2, "curly quotes"),
        ('steps:\n  - log: "C:\\Users"', 2, "single quotes"),
        ("steps:\n  - log: @all", 2, "starts with @"),
        ("steps:\n\t- log: a", 2, "not tabs"),
        ("id: \u00e9\u00e9\u00e9\nsteps:\n  - log: \x1b", 3, "#x001b"),
    ],
)
def test_what_pasting_puts_into_a_workflow_is_named(text, line, said):
    Path("flow.yaml").write_bytes(text.encode())
    with pytest.raises(fanfold.WorkflowError, match=f"^flow.yaml:{line}: .*{said}"):
        fanfold.run("flow.yaml")


def test_curly_quotes_and_odd_spaces_stay_inside_prose_and_straight_quotes(flow):
    texts = ["\u201ca\u201d or \u201cb\u201d", "10\u00a0km", "\u201cc\u201d\u00a0"]
    run = flow(f"steps: [{{log: a}}]\noutputs:\n  a: {texts[0]}\n  b: {texts[1]}\n  c: '{texts[2]}'")
    assert list(run.outputs.values()) == texts


def test_a_workflow_that_is_indented_as_a_whole_keeps_its_format(home):
    lines = ["id: a", "namespace: b", "tasks: [{id: c, type: io.kestra.plugin.core.log.Log, message: d}]"]
    Path("flow.yaml").write_text("".join(f"    {line}\n" for line in lines))
    assert fanfold.run("flow.yaml").state == "success"


def test_a_fault_in_a_workflow_that_may_never_be_called_is_refused_too(flow):
    write("child.yaml", "id: child\nsteps:\n  - lgo: a")
    with pytest.raises(fanfold.WorkflowError, match=r"child.yaml:3: .*'log'"):
        flow("steps: [{call: child, when: false}]")


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_refusal_exits_with_2_and_prints_nothing_on_standard_output(cli, command):
    result = cli.run(command, write("flow.yaml", START + "  - htpp: x"), code=2)
    assert "flow.yaml:4" in result.stderr
    assert result.stdout == ""


def test_check_runs_nothing(cli, home):
    assert cli.json("check", write("flow.yaml", START))["valid"]
    assert not Path("ran").exists()
    assert not home.exists()


@pytest.mark.parametrize("text", ["", "[]", "hello", "steps: 3", "steps: [3]", "steps: [{}]", "\0", "a: *b"])
def test_what_is_no_workflow_is_refused_by_its_file_name(flow, text):
    with pytest.raises(fanfold.WorkflowError, match=r"flow\.yaml"):
        flow(text)


def test_aliases_cannot_expand_past_the_size_limit(flow):
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))
    with pytest.raises(fanfold.WorkflowError, match="4 MiB"):
        flow(f"vars:\n  a0: &a0 x\n{levels}steps: [{{log: a}}]")


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({}, "required"),
        ({"cuont": 1}, "'count'"),
        ({"count": "x"}, "whole"),
        ({"count": 1, "rows": "no.csv"}, "no.csv"),
    ],
)
def test_bad_inputs_are_refused_before_a_run_exists(flow, inputs, said):
    with pytest.raises(fanfold.UsageError, match=said):
        flow("inputs: {count: int, rows: {type: file, required: false}}\nsteps: [{log: a}]", inputs)
    assert fanfold.runs() == []


def test_inputs_from_the_command_line_get_their_types(cli):
    write(
        "sub/flow.yaml",
        """
        inputs: {s: string, i: int, f: float, b: bool, j: json, at: json, file: file}
        steps: [{id: text, set: "{{ read(inputs.file) }}"}]
        outputs: {all: "{{ [inputs.s, inputs.i, inputs.f, inputs.b, inputs.j, inputs.at, steps.text] }}"}
    """,
    )
    write("a.json", "[1]")
    given = ["s=007", "i=7", "f=1.5", "b=false", 'j={"a": "b=c"}', "at=@a.json", "file=a.json"]
    result = cli.run("run", "sub/flow.yaml", *(f"--input={each}" for each in given))
    assert result.json == {"all": ["007", 7, 1.5, False, {"a": "b=c"}, [1], "[1]"]}
