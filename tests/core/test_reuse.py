"""Doing only what is new."""

import importlib
import os
import re
import shutil
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from support import counts, crash, write

import fanfold
from fanfold.cli.summary import summary
from fanfold.tasks.python.source import function_version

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
    assert sum(cause["count"] for cause in alert.json["causes"]) == 2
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
    "class C: model_name = V\ndef f(x): return str(C.model_name)",
    "L = [V]\ndef f(x): return str(L.copy().pop())",
]


@pytest.mark.parametrize("source", SETTINGS)
def test_a_function_runs_again_when_a_value_that_it_reads_has_changed(home, monkeypatch, source):
    monkeypatch.setenv("SETTING", "")
    runs = [fanfold.each([1], function_of(source, V=[date(2027, 1, day)]), reuse=True) for day in (2, 2, 3)]
    assert [states(run) for run in runs] == [["success"], ["skipped"], ["success"]]


@pytest.mark.parametrize("make", [str, float, Decimal, lambda n: Path(str(n)), lambda n: {"a": {n}}])
def test_each_kind_of_plain_value_counts(make):
    first, same, other = (function_version(function_of("def f(x): return V", V=make(n))) for n in (1, 1, 2))
    assert first == same != other


@pytest.mark.parametrize(
    "source",
    [
        "import threading, logging\nlock, log = threading.Lock(), logging.root\ndef f(x):\n with lock: log.info(x)",
        "import asyncio, re\nlimit, word = asyncio.Semaphore(), re.compile('a')\ndef f(x): limit; word.match('a')",
        "from random import choice\nfrom math import sqrt\nfrom json import dumps\ndef f(x): dumps(choice([sqrt(x)]))",
        "import string\nreal = string.Template('a')\ndef f(x): return x.real",
        "import os\nAPI_KEY = os.urandom(16).hex()\ndef f(x): return len(API_KEY)",
    ],
)
def test_what_bears_on_no_result_does_not_defeat_reuse(home, source):
    assert [states(fanfold.each([1], function_of(source), reuse=True)) for _ in "ab"] == [["success"], ["skipped"]]


@pytest.mark.parametrize(
    "source",
    [
        "import pydantic\nclass A(pydantic.BaseModel):\n n: int = N\ndef f(x): return A().n",
        "import pydantic\nclass A(pydantic.BaseModel):\n n: int = pydantic.Field(0, description='N')\n"
        "class B(pydantic.BaseModel):\n a: list[A] | None = None\ndef f(x): B()",
        "import pydantic\nclass A(pydantic.BaseModel):\n n: int\n @pydantic.field_validator('n')\n @classmethod\n"
        " def v(cls, n): return n * N\ndef f(x): return A(n=x).n",
        "import typing\nclass A(typing.TypedDict):\n a: typing.Literal[N]\ndef f(x) -> 'A': pass",
        "import typing\nclass A(typing.NamedTuple):\n a: int = N\ndef f(x): return A().a",
        "import dataclasses as d\n@d.dataclass\nclass A:\n"
        " a: list = d.field(default_factory=lambda: [N])\ndef f(x): A()",
        "import enum\nclass A(enum.Enum):\n a = N\ndef f(x): return A.a.value",
        "import functools\ndef twice(g):\n @functools.wraps(g)\n def h(x): return g(x) * N\n return h\n"
        "@twice\ndef f(x): return x",
    ],
)
def test_an_edited_class_or_decorator_of_a_notebook_is_seen(home, source):
    runs = [fanfold.each([1], function_of(re.sub(r"\bN\b", n, source)), reuse=True) for n in "112"]
    assert [states(run) for run in runs] == [["success"], ["skipped"], ["success"]]


def test_a_function_that_reads_another_object_needs_a_version(home):
    function = function_of("import string\nPROMPT = string.Template('$x')\ndef f(x): return PROMPT.substitute(x=x)")
    with pytest.raises(fanfold.UsageError, match=r"reads PROMPT \(string.Template\).*version"):
        fanfold.each([1], function, reuse=True)
    runs = [fanfold.each([1], function, reuse=True, version=version) for version in "112"]
    assert [states(run) for run in runs] == [["success"], ["skipped"], ["success"]]


def test_the_functions_of_one_program_keep_records_of_their_own(home):
    functions = (function_of("def f(x): return 1"), str, lambda x: x * 2, lambda x: x * 3)
    runs = [fanfold.each([1], function, reuse=True) for function in functions * 2]
    assert [states(run) for run in runs] == [["success"]] * 4 + [["skipped"]] * 4


def once(flow, step):
    return states(flow(f"steps:\n- each: [1]\n  reuse: true\n  steps:\n  - {step}"))[0]


@pytest.mark.parametrize(
    "command", ["echo a >> load.sql", "echo a | tee -a load.sql", "date +%N > a; cp a out/a.py", "mktemp -u | tee log"]
)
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
        ("run: grep -c --file=words /dev/null || true", "words"),
        ("run: [cat, price list.csv]", "price list.csv"),
        ("run: cat data/*.txt", "data/a.txt"),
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


@pytest.mark.parametrize("how", ["true", "key"])
def test_version_and_depends_on_are_compared(flow, how):
    def night(version, prices):
        write("data/prices.csv", prices)
        options = f"reuse: {how}, version: {version}, depends_on: ['data/*']"
        return states(flow(f"steps: [{{each: [1], {options}, steps: [{{set: 1}}]}}]"))[0]

    nights = [night(1, "a"), night(1, "a"), night(2, "a"), night(2, "b"), night(2, "b")]
    assert nights == ["success", "skipped", "success", "success", "skipped"]


def test_options_that_would_have_no_effect_are_refused(flow, cli):
    with pytest.raises(fanfold.UsageError, match="'version' is compared by 'reuse'"):
        flow("steps: [{each: [1], version: 1, steps: [{set: 1}]}]")
    job = ("each", write("a.txt", "a"), "--reuse", "--depends-on", "a.txt", "--depends-on", "b.txt")
    assert "no file matches b.txt" in cli.run(*job, "--", "echo", "{{ item }}", code=2).stderr


@pytest.mark.parametrize("nested", [False, True])
def test_a_result_that_the_user_has_rejected_is_not_reused(flow, server, nested):
    each = """{each: [a, b], reuse: true, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}"""
    text = f"steps: [{{each: [x], steps: [{each}]}}]" if nested else f"steps: [{each}]"
    server.reply("/b", lambda request: 400 if request.nth == 2 else 200)
    flow(text)
    flow(text)
    assert fanfold.retry(where="item != 'a'").state == "failed"
    assert flow(text).state == "success"
    assert server.hits["/b"] == 3


def test_a_file_that_a_killed_run_has_written_does_not_defeat_reuse(cli, server):
    steps = [{"run": "echo {{ item }} | tee -a log"}, {"http": server.url + "/{{ item }}"}]
    path = write("flow.yaml", f"steps: [{{each: [a, b], concurrency: 1, reuse: true, steps: {steps}}}]")
    gate = server.hold("/b")
    crash(cli.start("run", path), gate)
    assert states(fanfold.run(path, fresh=True)) == ["skipped", "success"]


def nightly(flow, server, command, items):
    steps = [{"run": command}, {"http": server.url + "/{{ item }}"}]
    return states(flow(f"steps: [{{each: {list(items)}, concurrency: 1, reuse: true, steps: {steps}}}]"))


@pytest.mark.parametrize(("earlier", "during"), [("", "a"), ("", "c"), ("ab", "c")])
def test_a_data_file_that_the_user_edits_during_a_run_is_still_compared(flow, server, earlier, during):
    write("rates.txt", "old")
    if earlier:
        nightly(flow, server, "cat rates.txt", earlier)
    server.reply(f"/{during}", lambda request: (request.nth == 1 and write("rates.txt", "newer"), 200)[1])
    nightly(flow, server, "cat rates.txt", "abc")
    assert nightly(flow, server, "cat rates.txt", "abc") == ["success"] * 3
    assert nightly(flow, server, "cat rates.txt", "abc") == ["skipped"] * 3
    write("rates.txt", "newest")
    assert nightly(flow, server, "cat rates.txt", "abc") == ["success"] * 3


@pytest.mark.parametrize(("writers", "is_there", "repeats"), [("abcde", True, 0), ("ad", False, 0), ("ad", True, 1)])
def test_a_log_that_items_write_is_not_compared(flow, server, writers, is_there, repeats):
    if is_there:
        write("log", "")
    command = f"if echo {writers} | grep -q {{{{ item }}}}; then echo ran | tee -a log; fi"
    for items in ("abc", "abcd", "abcde", "abcde"):
        nightly(flow, server, command, items)
    assert server.hits["/b"] == 1 + repeats


def test_the_summary_says_what_was_reused_and_how_to_redo_it(flow, server):
    first, run = flow(FLOW, {"rows": ROWS}), flow(FLOW, {"rows": ROWS})
    said = summary(run.status())
    assert "rows: 3 items, 3 reused\n" in said
    assert f"rows reused results of run {first.id}, made since " in said
    assert "3 of 3 succeeded (3 reused)" in repr(run)
    assert fanfold.retry(where=re.search("--where '(.*)'", said)[1]).counts.success == 3


@pytest.mark.parametrize("home_inside", [False, True])
def test_records_move_with_their_project_but_are_not_shared_with_another(tmp_path, monkeypatch, home_inside):
    def night(folder):
        monkeypatch.chdir(tmp_path / folder)
        home = ".fanfold" if home_inside else tmp_path / "home"
        runs = fanfold.run("flows/a.yaml", home=home), fanfold.each("in/*", work, reuse=True, home=home)
        rows = [next(run.results()) for run in runs]
        assert rows[0].result.path.startswith(str(tmp_path / folder))
        return {row.state for row in rows}

    work = function_of("def f(file): return file.name")
    write(tmp_path / "old/in/1.txt", "a")
    body = "steps: [{run: 'cat {{ item }} ../in/1.txt'}], result: '{{ item }}'"
    write(tmp_path / "old/flows/a.yaml", f"steps: [{{each: '../in/*', reuse: true, {body}}}]")
    assert night("old") == {"success"}
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert night("new") == {"skipped"}
    shutil.copytree(tmp_path / "new", tmp_path / "other")
    assert night("other") == {"skipped" if home_inside else "success"}


@pytest.mark.parametrize("how", ["import helpers\ndef f(x): return helpers.N", "def f(x):\n import helpers"])
def test_an_edited_module_of_the_users_is_seen(home, monkeypatch, how):
    monkeypatch.syspath_prepend(".")
    seen = []
    for text in ("N = 1", "N = 1", "N = 22"):
        write("helpers.py", text)
        monkeypatch.delitem(sys.modules, "helpers", raising=False)
        importlib.invalidate_caches()
        seen += states(fanfold.each([1], function_of(how), reuse=True))
    sys.modules.pop("helpers")
    assert seen == ["success", "skipped", "success"]
