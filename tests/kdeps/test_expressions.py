import json
import re

import pytest

from fanfold.errors import DataError, Position, WorkflowError
from fanfold.formats.kdeps.language import Language

BOOKS = [{"title": "Tides", "pages": 120, "lent": True}, {"title": "Moss", "pages": 48}, {"title": "Salt"}]


def evaluate(source):
    scope = {"input": {"books": BOOKS, "n": 7, "a": 5, "b": 2, "a-b": "joined"}, "steps": {}}
    return Language(["a-b"]).template(source, Position("workflow.yaml", 3))(scope)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - 4", 3),
        ("2 ** 3 ** 2", 512),
        ("[input.gone | default('a') | upper(), 1 + 1 | string(), [1, 5] | filter(# > 1)]", ["A", "2", [5]]),
        ("-2 ** 2", -4),
        ("[7 / 2, 6 / 3, -7 % 3, 1.5e1]", [3.5, 2, -1, 15.0]),
        ("'a\\n' + \"b\\u00e9}}\"", "a\nbé}}"),
        ("{k: {'j k': nil}, z: [true,],}", {"k": {"j k": None}, "z": [True]}),
        ("input.books[-1].title", "Salt"),
        ("[input.gone.deeper, input?.gone?.[0], input.books[9]]", [None, None, None]),
        ("['shelf'[1:3], input.books[2:], [1, 2, 3][:-1]]", ["he", BOOKS[2:], [1, 2]]),
        ("[[] ? 1 : 2, '' ? 1 : 0 ? 2 : 3]", [1, 3]),
        ("[0 ?: 'x', 0 ?? 'x', nil ?? 'x', 1 ?: 1 / 0]", ["x", 0, "x", 1]),
        ("[1 && 'a', nil or 0, not 0 and !'', true || 1 / 0]", [True, False, True, True]),
        ("[1 == 1.0, 1 == true, '1' != 1, nil > 0, 'a' < 'b']", [True, False, True, False, True]),
        ("[2 in [1, 2], 'n' not in input, 'abc' contains 'b', 1 in nil]", [True, False, True, False]),
        ("['abc' startsWith 'a', 'abc' endsWith 'b', 'a12' matches '\\d+$']", [True, False, True]),
        ("[input.a-b, input.a-input.b, input.n-1]", ["joined", 3, 6]),
        ("map(filter(input.books, .pages > 100), .title)", ["Tides"]),
        ("map(filter(input.books, 'pages < 100 || lent == true'), {t: .title})", [{"t": "Tides"}, {"t": "Moss"}]),
        ("[all([1, 2], # > 0), any([0], # == 0), none(input.books, {.lent})]", [True, True, False]),
        ("[find([1, 5, 9], # > input.b), find([], # > 1), count(input.books, .pages)]", [5, None, 2]),
        ("map([[1, 2], [3]], sum(map(#, # * 2)))", [6, 6]),
        (
            "[sum(input.books, .pages), min([3, 1]), max(1, 4, 2), max([]), len(nil), len('ab')]",
            [168, 1, 4, None, 0, 2],
        ),
        ("[default('', 1), default(0, 1), safe(input, 'books.1.title'), safe(nil, 'a.b')]", [1, 0, "Moss", None]),
        ("[json({a: [1]}), fromJSON('[2]'), urlencode('a b&c'), ternary(0, 1, 2)]", ['{"a":[1]}', [2], "a+b%26c", 2]),
        ("[toJSON('a'), [1] + [2], 2 <= 2, 1 >= 2, int('4.5')]", ['"a"', [1, 2], True, False, 4]),
        ("[first([4, 5]), last([]), keys({a: 1}), values({a: 1})]", [4, None, ["a"], [1]]),
        ("join(split(upper(trim(replace(' a.b ', '.', ','))), ','), '-') + lower('C')", "A-Bc"),
        ("[int('12'), int(3.9), float('2.5'), string(2.0), string(nil)]", [12, 3, 2.5, "2", ""]),
    ],
)
def test_an_expression_gives_its_value(expression, value):
    assert repr(evaluate(f"{{{{ {expression} }}}}")) == repr(value)


def test_within_text_null_is_empty_and_a_list_is_json():
    assert evaluate("{{input.gone}}|{{[1, {a: true}]}}|{{input.n}}}|{%s}") == '|[1,{"a":true}]|7}|{%s}'


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ lenn(input) }}", "unknown function 'lenn'. Did you mean 'len'?"),
        ("{{ len(1, 2) }}", "does not take 2 arguments"),
        ("{{ input.n + }}", "expected a value, but found `}}`"),
        ("{{ input.n", "expected `}}`, but found the end"),
        ("{{ input.n.upper() }}", "no methods"),
        ("{{ filter(input.books, input.test) }}", "never taken for a condition"),
        ("{{ set('a', 1, 'session') }}", "sessions are not supported"),
        ("{% if input %}x{% endif %}", "tags are not supported"),
    ],
)
def test_a_bad_template_is_refused_with_its_line(source, message):
    with pytest.raises(WorkflowError, match=f"workflow.yaml:3: .*{re.escape(message)}"):
        evaluate(source)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("'1' + 1", "Convert one with int()"),
        ("input.gone * 2", "default("),
        ("map(3, #)", "expected a list"),
        ("keys([])", "expected a map"),
        ("1 < 'a'", "cannot compare"),
        ("input.n[1:]", "can be sliced"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(expression, message):
    with pytest.raises(DataError, match=re.escape(message)):
        evaluate(f"{{{{ {expression} }}}}")


def test_a_response_needs_no_braces_around_a_call_or_a_field_of_the_input(data):
    written = ["len(input.xs)", "input.xs[0]", "a + b", "input. Then more", "see len(x)", "unknown(1)"]
    assert data({"actionId": "r", "apiResponse": {"response": written}}, xs=[4]) == [1, 4, *written[2:]]


def test_get_prefers_set_values_to_outputs_and_outputs_to_the_body(data):
    response = "{{[one.data, two, three, ctx.three, get('one', 'body'), get('four', 'none'), input('two'), name]}}"
    assert data(
        {"id": "one", "config": {"data": "output"}},
        {"id": "two", "before": ["set('two', 'set')"]},
        {"id": "all-of-them", "config": {"data": response}},
        one="body",
        two="body",
        three="body",
    ) == ["output", "set", "body", "body", "body", "none", "body", "workflow"]


def test_an_item_knows_its_place(data):
    place = "{{[item.prev(), item.current().index, item.next(), item.index(), get('count'), len(item.values())]}}"
    entries = data({"id": "r", "items": [{"index": "a"}, {"index": "b"}], "config": {"data": place}})
    assert [entry["data"] for entry in entries] == [
        [None, "a", {"index": "b"}, 0, 2, 2],
        [{"index": "a"}, "b", None, 1, 2, 2],
    ]


def test_info_tells_of_the_workflow_and_the_request(once):
    names = ["name", "version", "description", "method", "path", "ID", "IP", "other", "timestamp", "current_time"]
    resource = {"actionId": "r", "apiResponse": {"response": [f"info('{name}')" for name in names]}}
    run = once(f"metadata: {{name: tides, version: 1.0.0, description: heights}}\nresources: [{json.dumps(resource)}]")
    *facts, timestamp, current_time = run.outputs["data"]
    assert facts == ["tides", "1.0.0", "heights", "POST", "/process", run.id, "", None]
    assert re.fullmatch(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ){2}", timestamp + current_time)


def test_a_second_argument_names_the_source_or_is_the_default(data):
    reads = "[get('k', 'item'), get('k', 'memory'), get('k', 'output'), input('k', 'body'), input('gone', 5), k]"
    before = ["set('k', 'mine', 'item')", "set('k', 'shared')"]
    (entry,) = data({"id": "k2", "items": [1], "before": before, "config": {"data": reads}}, k="sent")
    assert entry["data"] == ["mine", "shared", None, "sent", 5, "mine"]


def test_a_value_can_be_set_only_for_the_item_or_the_request(once):
    assert "Did you mean 'item'?" in once({"id": "r", "before": ["set('a', 1, 'items')"]}).error
