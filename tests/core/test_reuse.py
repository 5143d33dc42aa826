"""Doing only what is new."""

import os
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from support import counts, crash, write

import fanfold
from fanfold.formats.native.function_digest import function_digest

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


def states(run):
    return [row.state for row in run.results()]


def test_equal_items_keep_their_own_results_and_one_more_of_them_runs(flow):
    text = "steps: [{each: ITEMS, reuse: true, concurrency: 1, steps: [{run: 'echo >> n; wc -l < n'}]}]"
    flow(text.replace("ITEMS", "[a, a, b]"))
    run = flow(text.replace("ITEMS", "[b, a, a, a]"))
    assert states(run) == ["skipped", "skipped", "skipped", "success"]
    assert [int(row.result["stdout"]) for row in run.results()] == [3, 1, 2, 4]


def function_of(source, **outer):
    exec(compile(source, "<notebook>", "exec"), module := {"__name__": "__main__", **outer})
    return module["f"]


SETTINGS = [
    "def f(x): return str(V)",
    "def f(x, v=V): return str(v)",
    "def f(x, *, v=V): return str(v)",
    "f = (lambda v: lambda x: str(v))(V)",
    "def f(x): return [str(V) for _ in 'a']",
    "def g(): return str(V)\ndef f(x): return g()",
    "import functools\n@functools.cache\ndef g(): return str(V)\ndef f(x): return g()",
    "import functools\nf = functools.partial(lambda v, x: str(v), V)",
    "import argparse\nargs = argparse.Namespace(v=V)\ndef f(x): return str(args.v)",
    "import os\nos.environ['SETTING'] = str(V)\ndef f(x): return os.getenv('SETTING')",
    "class C:\n def __init__(self, v): self.v = v\n def go(self, x): return str(self.v)\nf = C(V).go",
    "class C:\n v = V\n def __call__(self, x): return str(self.v)\nf = C()",
    "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass C: v: object\nc = C(V)\ndef f(x): return str(c)",
    "L = [V]\ndef f(x): return str(L.copy().pop())",
]


@pytest.mark.parametrize("source", SETTINGS)
def test_a_function_runs_again_when_a_value_that_it_reads_has_changed(home, monkeypatch, source):
    monkeypatch.setenv("SETTING", "")
    runs = [fanfold.each([1], function_of(source, V=[date(2027, 1, day)]), reuse=True) for day in (2, 2, 3)]
    assert [states(run) for run in runs] == [["success"], ["skipped"], ["success"]]


@pytest.mark.parametrize("make", [str, float, Decimal, lambda n: Path(str(n)), lambda n: {"a": {n}}])
def test_each_kind_of_plain_value_counts(make):
    first, same, other = (function_digest(function_of("def f(x): return V", V=make(n))) for n in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize(
    "source",
    [
        "seen = []\ndef f(x): seen.append(x); return len(seen)",
        "n = 0\ndef f(x):\n global n; n += 1",
        "def make():\n n = 0\n def f(x):\n  nonlocal n; n += 1\n return f\nf = make()",
        "calls = {1: 0}\ndef f(x): calls[x] += 1",
        "def f(x, seen=[]): seen.append(x)",
        "seen = set()\ndef note(x): seen.add(x)\ndef f(x): note(x); return len(seen)",
        "class C:\n def __init__(self): self.n, self.seen = 0, []\n def go(self, x): self.n += 1; self.seen.append(x)\n"
        "c = C()\ndef f(x): c.go(x)",
        "class C: seen = []\ndef f(x): C.seen.append(x)",
        "import threading, logging\nlock, log = threading.Lock(), logging.root\ndef f(x):\n with lock: log.info(x)",
        "f = [].append",
    ],
)
def test_what_a_function_changes_does_not_defeat_reuse(home, source):
    function = function_of(source)
    assert [states(fanfold.each([1], function, reuse=True)) for _ in "ab"] == [["success"], ["skipped"]]


def test_the_functions_of_one_program_keep_records_of_their_own(home):
    functions = (function_of("def f(x): return 1"), str, lambda x: x * 2, lambda x: x * 3)
    runs = [fanfold.each([1], function, reuse=True) for function in functions * 2]
    assert [states(run) for run in runs] == [["success"]] * 4 + [["skipped"]] * 4


def once(flow, step):
    return states(flow(f"steps:\n- each: [1]\n  reuse: true\n  steps:\n  - {step}"))[0]


@pytest.mark.parametrize("command", ["echo a >> load.sql", "echo a | tee -a load.sql", "date +%N > a; cp a out/a.py"])
def test_a_script_that_the_command_writes_does_not_defeat_reuse(flow, command):
    Path("out").mkdir()
    assert [once(flow, f"run: {command}") for _ in "abc"] == ["success", "skipped", "skipped"]


@pytest.mark.parametrize(
    ("step", "script"),
    [
        ("run: ./tool", "tool"),
        ("run: [./tool, x]", "tool"),
        ("run: sh -e tool", "tool"),
        ("run: env A=1 ./tool", "tool"),
        ('run: "true\\ncat query.sql"', "query.sql"),
        ("run: cat < query.sql > out.sql", "query.sql"),
        ("run: {command: sh a.sh, cwd: sub}", "sub/a.sh"),
    ],
)
def test_a_script_counts_as_the_program_or_as_an_argument(flow, step, script):
    seen = []
    for word in ("old", "old", "new", "new"):
        os.chmod(write(script, f"#!/bin/sh\necho {word}"), 0o755)
        seen.append(once(flow, step))
    assert seen == ["success", "skipped", "success", "skipped"]


@pytest.mark.parametrize("command", ["echo $MODE", "echo ${MODE:-x}", "sh a.sh"])
def test_a_variable_that_a_script_reads_counts(flow, monkeypatch, command):
    write("a.sh", "echo $MODE")
    seen = []
    for turn, mode in enumerate("aab"):
        monkeypatch.setenv("MODE", mode)
        monkeypatch.setenv("UNREAD", str(turn))
        seen.append(once(flow, f"run: {command}"))
    assert seen == ["success", "skipped", "success"]


@pytest.mark.parametrize("table", ["'data.csv'", "read_csv(['data.csv'])", "'d*.csv'", "data.csv"])
def test_a_file_that_sql_reads_counts_and_one_that_it_writes_does_not(flow, table):
    step = f"sql: copy (select * from {table}) to 'out.csv'"
    write("data.csv", "n\n1\n")
    assert [once(flow, step) for _ in "ab"] == ["success", "skipped"]
    write("data.csv", "n\n1\n2\n")
    assert once(flow, step) == "success"
