"""Seeded fuzzing: only Fanfold's own errors, and no hang. FANFOLD_FUZZ=20 tries twenty times as much."""

import copy
import datetime as dt
import json
import os
import random
import re
import shutil
import time
import traceback
from pathlib import Path

import pytest
import yaml
from robust.jobs import JOBS
from support import write

import fanfold
from fanfold import units
from fanfold.errors import FanfoldError, Position
from fanfold.formats import document, java_time
from fanfold.formats.digibee import braces, jsonpath
from fanfold.formats.kdeps.language import Language
from fanfold.formats.kestra import pebble
from fanfold.templates import Compiler, Destination, tree

SCALE = float(os.environ.get("FANFOLD_FUZZ", 1))
EXAMPLES = Path(__file__).parents[2] / "examples"
AT = Position("fuzz", 1)
DATA = {"a": {"b": [1, 2.5, None, {"c": "x"}], "n": 3}, "s": 'it\'s $(x) "y"', "n": 7, "rows": [{"n": 1}, {"n": "2"}]}
MARKS = [
    *"'\"\\(){}[]<>$#%|&;:,.*?!=-+/~@`\n\t \0é²٣",
    "{{",
    "}}",
    "${",
    "1e999",
    "-1",
    "0",
    "9" * 30,
    "9" * 5000,
    "null",
]
VALUES = [None, True, 0, -1, 1.5, 10**30, "", " ", "x", "\0", "²", "a/../b", "{{", "{{ x }}", "${", "${x}", "9" * 400]
VALUES += [[], [None], [[]], [1], ["x"], [{}], {}, {"x": None}, {"x": []}, {"x": {"y": 1}}]


def mutated_texts(seeds, count):
    chance, words = random.Random(1), re.findall(r"\w+|\W", " ".join(seeds))
    for _ in range(int(count * SCALE)):
        parts = re.findall(r"\w+|\W", chance.choice(seeds))
        for _ in range(chance.choice((1, 1, 2, 3))):
            place = chance.randrange(len(parts) + 1)
            parts[place : place + chance.choice((0, 1, 1, 3))] = chance.choice(
                ([], [chance.choice(MARKS)], [chance.choice(words)])
            )
        yield "".join(parts)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated_documents(text, count):
    chance, original = random.Random(1), json.loads(json.dumps(document.parse(text, "seed")))
    for _ in range(int(count * SCALE)):
        spots = list(places(changed := copy.deepcopy(original)))
        (holder, key), (other, other_key), way = chance.choice(spots), chance.choice(spots), chance.random()
        if way < 0.65:
            holder[key] = chance.choice(VALUES)
        elif way < 0.8:
            holder[key] = copy.deepcopy(other[other_key])
        elif (value := holder.pop(key)) and way < 0.92 and isinstance(holder, dict):
            holder[str(other_key)] = value
        yield json.dumps(changed) if text.startswith("{") else yaml.safe_dump(changed, sort_keys=False, width=999)


def assert_clean(attempt, cases, allowed=FanfoldError):
    """Reports the shortest case for each line that raised something else."""
    faults, passed = {}, 0
    for case in cases:
        began = time.process_time()
        try:
            attempt(case)
            passed += 1
        except allowed:
            pass
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "fanfold" in frame.filename]
            where = f"{frames[-1].filename.rpartition('fanfold/')[2]}:{frames[-1].lineno}" if frames else "outside"
            report = f"{where}: {error!r:.150} for {case!r:.1500}"
            faults[where] = min(faults.get(where, report), report, key=len)
        if time.process_time() - began > 5:
            faults["slow"] = f"over 5 s for {case!r:.1500}"
    assert not faults, "\n".join(faults.values())
    assert passed, "every case was refused, so the seeds are wrong"


DIALECTS = {
    "jinja": (
        Compiler(),
        "{{ a.b[0] + n * 2 // 3 }} {{ s | upper | replace('I', 'j') }} {{ a.b[1:3] | tojson }}",
        "{% for r in rows if r.n %}{{ loop.index }}{{ r.n | int }}{% else %}none{% endfor %}",
        "{% set m = {'k': [1, n]} %}{{ m.k | sum if n is odd else rows | map(attribute='n') | join(',') }}",
    ),
    "pebble": (
        Compiler(pebble.dialect({}, lambda path, at: "")),
        "{{ a.b[0] + n * 2 / 3 }} {{ s | split('t', 2) | first ?? \"x#{n}\" }} {{ a.b | slice(0, 2) | toJson }}",
        "{% for r in rows %}{{ loop.index }}{% if r.n is odd %}a{% elseif n > 1 %}b{% endif %}{% endfor %}{# c #}",
        "{% macro m(x, y=1) %}{{ x ~ y }}{% endmacro %}{{ m(n) }}{% raw %}{{{% endraw %}{% set k = {'a': [1]} %}",
        "{{ '2030-01-31T10:00:00Z' | dateAdd(1, 'DAYS') | date('yyyy-MM-dd', timeZone='UTC') }}",
    ),
    "kdeps": (
        Language(()).compiler,
        "{{ len([1, 2, 3]) > 2 ? upper('x\\n') : 1 + 2 * 3 % 4 }} {{ {'k': [1, 2]}.k[0] ?? 5 }}",
        "{{ sum(map(filter([{'n': 1}], 'n > 0'), .n)) }} {{ 'abc' matches '^a' && !(2 in [1]) }} {{ [1, 2][0:1] }}",
    ),
    "double braces": (
        Compiler(braces.dialect(lambda name, path, at: tree.Name(name))),
        '{{ CONCAT(s, "x\\n", SUM(n, 1.5)) }} {{ a.b[?(@.c == "x")].c }} {{ SUBSTRING(s, 1, 3) }}',
        '{{ IF(GREATERTHAN(n, 2), SPLIT(s, "t"), null) }} {{ FORMATDATE("2030-01-31", "yyyy-MM-dd", "dd MMM") }}',
    ),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_mutated_templates_render_or_are_refused(dialect):
    compiler, *seeds = DIALECTS[dialect]
    assert_clean(lambda text: compiler.template(text, AT).render(dict(DATA)), mutated_texts(seeds, 1000))


SPLICED = {
    "shell": [
        "echo {{ s }} \"a{{ n }}$(cat '{{ s }}')\" ${x:-{{ n }}} $((1 + {{ n }})) # c",
        "cat <<-E | sh -c 'x'\n{{ s }}\nE\ncase {{ s }} in a) `b`;; esac",
    ],
    "sql": ["select '{{ s }}', \"c\", $t$x$t$ /* c */ from t where a in {{ a.b }} and b = {{ n }} -- d"],
    "sql_text": ["select E'\\'{{ s }}', \"{{ s }}\", $t$x$t$ /* c */ from t where b = {{ n }} -- d"],
    "python": ["x = f'{1}' + '''{{ s }}''' + r'\\d' # c\nif x:\n  y = [{{ a }}, \"{{ s }}\"]"],
    "url": ["http://u:p@host:{{ n }}/a/{{ s }}?q={{ s }}&r=%20#{{ n }}"],
    "json": ['{"a": {{ a }}, "b": "x\\"{{ s }}", "c": [{{ n }}]}'],
}


@pytest.mark.parametrize("into", SPLICED)
def test_mutated_code_is_spliced_or_refused(into):
    compiler = Compiler()
    assert_clean(
        lambda text: compiler.template(text, AT, Destination(into)).render(DATA), mutated_texts(SPLICED[into], 800)
    )


PATHS = ["$..b[0:2]", "$.a['b','n'][-1].*", "$.rows[?(@.n >= 1 && !(@.n in [2, 'x']) || @.n =~ /a+/i)].length()"]
DATES = ["yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "EEE, d MMM yy h:mm a Z", "YYYY-'W'ww-u DDD VV"]
NOW = dt.datetime(2030, 1, 31, 10, tzinfo=dt.UTC)
PARSERS = {
    "jsonpath": (lambda text: jsonpath.compile_path(text)(DATA), PATHS),
    "java dates": (lambda text: java_time.parse_time(java_time.format_time(NOW, text), text), DATES),
    "duration": (units.duration, ["1m30s", "PT1M", "P1DT2H", "1.5 hours", "20"]),
    "size": (units.size, ["10 MB", "1.5KiB", "20"]),
    "rate": (units.rate, ["50/s", "1.5/10m"]),
    "count": (units.count, ["50", "1_000"]),
    "share": (units.share, ["5%", "12"]),
    "budget": (units.budget, ["2M tokens", "$5.5"]),
    "cron": (units.cron, ["*/5 1-3 L JAN MON#2", "@daily"]),
}


@pytest.mark.parametrize("parser", PARSERS)
def test_small_parsers_refuse_with_the_value_error_that_their_callers_explain(parser):
    parse, seeds = PARSERS[parser]
    assert_clean(parse, mutated_texts(seeds, 1000), (FanfoldError, ValueError))


def test_mutated_yaml_is_read_or_refused():
    seeds = ["a: &x {b: [1, 2.5, ~], 'c': \"d\\n\"}\ne:\n  <<: *x\n  f: |\n    g\nh:\n  - !!str 1\n  - ? i\n    : j\n"]
    assert_clean(lambda text: document.parse(text, "fuzz"), mutated_texts(seeds, 2000))


def test_mutated_digdag_expressions_run_or_are_refused(home):
    def run(text):
        fanfold.run(write("flow.dig", f"_export: {{a: {{b: [1, 2]}}, s: x}}\n+say:\n  echo>: {json.dumps(text)}\n"))

    seeds = [
        "${a.b[0] + 1} $${x} ${s == 'x' ? {k: '}'}.k : `y`}",
        "${moment(session_time).add(1, 'days').format('YY')}",
    ]
    assert_clean(run, mutated_texts(seeds, 60))


WORKFLOWS = [
    "digdag/restock.dig",
    "digibee/overdue.json",
    "eccenca/inspect.yaml",
    "kdeps/workflow.yaml",
    "kestra/restock.yaml",
]
WORKFLOWS += [
    "kestra/shortfall.yaml",
    "enrich/flow.yaml",
    "nightly/flow.yaml",
    "serve/invoices.yaml",
    "tickets/classify.yaml",
]


@pytest.mark.parametrize("name", [*WORKFLOWS, *JOBS])
def test_mutated_workflow_files_load_or_are_refused(name, home):
    if name in JOBS:
        path = Path(JOBS[name].write(Path(), "http://127.0.0.1")[1])
    else:
        shutil.copytree((EXAMPLES / name).parent, ".", dirs_exist_ok=True)
        path = Path(Path(name).name)

    def check(text):
        path.write_text(text)
        fanfold.check(path)

    assert_clean(check, mutated_documents(path.read_text(), 50))


# These reach no network and start no program, however they are mutated.
HARMLESS = {
    "digibee/overdue.json": {
        "message": {"body": {"loans": [{"loan": 1, "daysLate": 2, "email": "@"}, {"daysLate": 1}]}}
    },
    "kestra/restock.yaml": {},
    "kestra/shortfall.yaml": {"article": {"sku": "a", "minimum": 2, "on_hand": 1}},
}


@pytest.mark.parametrize("name", HARMLESS)
def test_mutated_workflow_files_run_or_are_refused(name, home):
    shutil.copytree((EXAMPLES / name).parent, ".", dirs_exist_ok=True)
    path = Path(Path(name).name)

    def run(text):
        path.write_text(text)
        fanfold.run(path, inputs=HARMLESS[name], fresh=True)

    assert_clean(run, mutated_documents(path.read_text(), 40))


@pytest.mark.parametrize(
    ("id", "tasks"),
    [("a", "false"), ("a" * 400, "[{id: c, type: io.kestra.plugin.core.log.Log, message: x}]")],
    ids=["tasks is no list", "endless id"],
)
def test_kestra_flows_that_longer_fuzzing_found_are_refused(home, id, tasks):
    with pytest.raises(fanfold.WorkflowError):
        fanfold.run(write("flow.yaml", f"id: {id}\nnamespace: b\ntasks: {tasks}\n"))
