import json
import uuid

import pytest
from digibee.pipelines import generate, pipeline, run
from support import files_holding

import fanfold

MESSAGE = {"a": 6, "s": " Hi there ", "list": [{"v": 1}, {"v": 2}], "preço-x:y": 3, "evil": '", "x": "{{ message.a }}'}
VALUES = {
    "message.$": MESSAGE,
    "message.$.a": 6,
    "message.list[1].v": 2,
    "message.list[*].v": [1, 2],
    "message.preço-x:y": 3,
    "message.no.such[3]": None,
    "message.A": None,
    '{"k": [1]}': {"k": [1]},
    '"}} \\u00e9\\n"': "}} é\n",
    "AND(true, null)": False,
    "OR(null, true)": True,
    "NOT(null)": True,
    "IF(ISNULL(message.no), 1, DIVIDE(1, 0))": 1,
    'EQUALTO(message.list[0], {"v": 1.0})': True,
    "EQUALTO([1], [true])": False,
    "GREATERTHAN(-9, null)": True,
    "GREATERTHANEQUAL(null, null)": True,
    'LESSTHAN("9", 10)': True,
    'LESSTHANEQUAL("b", "a")': False,
    "ISARRAY(message.list)": True,
    "ISOBJECT(message.list)": False,
    "DEFAULT(0, 1)": 0,
    'DEFAULT(message.no, "-")': "-",
    'CONCAT("n", message.a, true)': "n6true",
    'JOIN("-", 1, "b")': "1-b",
    "UPPERCASE(TRIM(message.s))": "HI THERE",
    'LOWERCASE("É")': "é",
    'CONTAINS(message.s, "the")': True,
    "TOSTRING(message.list[0])": '{"v":1}',
    'SUBSTRING("abcdef", 1, 3)': "bc",
    'SUBSTRING("abcdef", 4)': "ef",
    'REPLACE("7-8", "(\\\\d)-(?<b>\\d)", "${b}\\\\$$1")': "8$7",
    'SPLIT("a1b22,", "(\\d|,)+")': ["a", "b"],
    'MATCHES("abc", "b")': False,
    'SUM(1, "2", 3)': 6.0,
    "SUBTRACT(1, 3)": -2.0,
    "MULTIPLY(2, 4)": 8.0,
    "DIVIDE(message.a, 2)": 3.0,
    "MOD(-7, 3)": -1.0,
    'TOINT("12.9")': 12,
    'TOLONG("9007199254740993")': 9007199254740993,
    "TODOUBLE(2)": 2.0,
    "SIZE(message.list)": 2,
    "GETELEMENTAT(message.list, 5)": None,
    "PUSH(message.no, 1)": [1],
    'TOJSON("[1]")': [1],
    'JSONPATH(message.$, "$.list[?(@.v > 1)].v")': [2],
    'FORMATDATE("03/02/2001", "dd/MM/yyyy", "yyyy-MM-dd")': "2001-02-03",
    'FORMATDATE(86400000, "timestamp", "d MMM yyyy")': "2 Jan 1970",
    'FORMATDATE("1970-01-02", "yyyy-MM-dd", "timestamp")': "86400000",
}


def test_expressions_give_values_of_the_right_type():
    text = "[" + ", ".join(f"{{{{ {expression} }}}}" for expression in VALUES) + "]"
    outputs = run(pipeline(generate(text, failOnError=True)), MESSAGE).outputs
    assert dict(zip(VALUES, map(json.dumps, outputs), strict=True)) == {key: json.dumps(VALUES[key]) for key in VALUES}


def test_data_stays_data_inside_and_outside_quotes():
    path = pipeline(generate('{"in": "<{{ message.evil }}>", "out": {"v": {{ message.evil }}}}'))
    assert run(path, MESSAGE).outputs == {"in": f"<{MESSAGE['evil']}>", "out": {"v": MESSAGE["evil"]}}


def test_a_trusted_step_splices_data_as_it_is():
    path = pipeline(generate("{ {{ message.$ }} }", id="pairs"))
    assert run(path, '"a": 1', trust_data=["pairs"]).outputs == {"a": 1}
    with pytest.raises(fanfold.UsageError, match="Did you mean 'pairs'"):
        run(path, trust_data=["pair"])


def test_metadata_aliases_and_the_clock():
    path = pipeline(
        generate({"first": 1}, doubleBracesAlias="early"),
        generate({}),
        generate("[{{ metadata.$ }}, {{ step.early.first }}, {{ step.early.$ }}, {{ UUID() }}, {{ NOW() }}]"),
        top={"name": "audit", "id": "p-1", "version": "2.7"},
    )
    done = run(path)
    metadata, field, whole, id, now = done.outputs
    assert metadata["pipeline"] == {"name": "audit", "id": "p-1", "versionMajor": 2, "versionMinor": 7}
    assert (metadata["execution"]["key"], field, whole, uuid.UUID(id).version) == (done.id, 1, {"first": 1}, 4)
    assert 0 <= now - metadata["execution"]["startTimestamp"] < 120_000


def test_a_global_is_an_input_or_a_secret_and_is_needed_before_anything_runs(cli, home):
    path = pipeline(generate('"{{ global.base-url }}"'))
    assert cli.json("run", path, "-i", "global.base-url=007")["outputs"] == "007"
    assert "-i global.base-url=VALUE" in cli.run("run", path, code=2).stderr
    assert cli.json("run", path, env={"FANFOLD_SECRET_GLOBAL_BASE_URL": "hush-hush-hush-hush"})["state"] == "success"
    assert not files_holding(home, "hush-hush-hush-hush")


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ('SUM(1, "one")', "expected a number, but got 'one'"),
        ("PUSH(1, 2)", "expected an array, but got a number"),
        ('FORMATDATE("May", "yyyy", "yy")', "does not match the date pattern"),
        ('MATCHES("a", "(")', "missing )"),
    ],
)
def test_a_function_that_cannot_be_computed_is_an_error_with_its_line(expression, said):
    error = run(pipeline(generate(f"{{{{ {expression} }}}}", failOnError=True))).outputs["error"]
    assert error.startswith("pipeline.json:")
    assert said in error
