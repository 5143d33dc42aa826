import datetime as dt
import json
from urllib.parse import parse_qs, unquote, urlsplit

import duckdb
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace
from templates.support import awkward, compiled, quick, render

from fanfold.errors import DataError, WorkflowError
from fanfold.templates import JINJA
from fanfold.values import File

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**62), 2**62)
    | st.floats(allow_nan=False, allow_infinity=False)
    | awkward,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward, inner, max_size=3),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def database():
    with duckdb.connect() as connection:
        yield connection


def refused(source, into, **scope):
    with pytest.raises(DataError) as caught:
        render(source, into, **scope)
    return caught.value.kind == "splice"


@quick
@given(x=awkward)
def test_sql_gets_the_same_characters(database, x):
    source = """select -- it's {{ x }}
        'it''s {{ x }}', /* ' /* {{ x }} */ ' */ E'\\'{{ x }}', $q$'{{ x }}$q$, 1 as "a""{{ x }}" """
    for query in (render(source, "sql", x=x), [render(source, "sql_text", x=x)]):
        result = database.execute(*query)
        assert result.description[3][0] == f'a"{x}'
        assert result.fetchall() == [(f"it's {x}", f"'{x}", f"'{x}", 1)]


def test_sql_binds_values_with_their_types():
    query = render("select {{ n }} from t_{{ n }} where a like '%{{ x }}%' and b in {{ [n] }}", "sql", n=1, x="'")
    assert query == ("select $1 from t_1 where a like $2 and b in $3", [1, "%'%", [1]])
    assert render("select 1", "sql").params == []


def test_data_is_a_query_only_if_it_is_trusted():
    assert render("{{ q | raw }}", "sql", q="select 1") == ("select 1", [])
    with pytest.raises(WorkflowError, match="query itself"):
        compiled("{{ q }}", "sql")


def test_sql_binds_in_loops(database):
    source = "select 0{% for n in ns %} + {{ n }}{% endfor %}"
    assert database.execute(*render(source, "sql", ns=[1, 2, 3])).fetchone() == (6,)


@pytest.mark.parametrize("table", ["read_csv('{{ item }}')", "read_csv({{ item }})", "'{{ item }}'"])
def test_sql_reads_a_file_value(database, tmp_path, table):
    (path := tmp_path / "it's.csv").write_text("n\n7\n")
    assert database.execute(*render(f"select n from {table}", "sql", item=File.at(path))).fetchall() == [(7,)]


def test_sql_literals_that_cannot_be_parameters_still_work(database):
    source = "select date '{{ day }}' + interval '{{ n }} days' + interval {{ n }} day"
    assert database.execute(*render(source, "sql", day="2024-01-01", n=2)).fetchone() == (dt.datetime(2024, 1, 5),)


def test_bare_sql_text_is_a_number_or_a_plain_name():
    assert render("select 1-{{ n }} from {{ t }}", "sql_text", n=-2, t="s.t") == "select 1- -2 from s.t"
    assert all(refused("select {{ x }}", "sql_text", x=x) for x in ("1 or 1", "a;", "", "a\n", "a--"))
    assert refused("do $$ begin perform '{{ x }}'; end $$", "sql_text", x="it's")


@quick
@given(awkward | st.text())
@example("")
def test_python_strings_get_the_same_characters(x):
    source = """[  # it's {{ x }}
        '{{ x }}', "\\"{{ x }}", '''a'{{ x }}'' ''', r'\\d{{ x }}\\d', f"{1}{{ x }}", rf'{{ x }}{2}', b'{{ x }}',
        "{{ x }}""{{ x }}"]"""
    expected = [x, f'"{x}', f"a'{x}'' ", f"\\d{x}\\d", f"1{x}", f"{x}2", x.encode(), x + x]
    assert eval(render(source, "python", x=x)) == expected


@quick
@given(values)
def test_bare_data_is_a_literal_of_its_type(x):
    assert eval(render("[{{ x }}]", "python", x=x)) == [x]
    assert json.loads(render('{"\\"": {{ x }}, "b": {{ x | tojson }}}', "json", x=x)) == {'"': x, "b": x}
    assert json.loads(render({"a": "{{ x }}"}, "json", x=x)) == {"a": x}


def test_python_numbers_keep_their_meaning():
    assert eval(render("{{ a }} ** 2, {{ b }}", "python", a=-2, b=float("inf"))) == (4, float("inf"))


@pytest.mark.parametrize("source", ["f{{ x }}", "{{ x }}{{ x }}", "f'{a + {{ x }} }'"])
def test_python_refuses_text_where_it_would_be_code(source):
    assert refused(source, "python", x="{a}")


@quick
@given(awkward | st.text())
def test_json_strings_get_the_same_characters(x):
    assert json.loads(render('{"{{ x }}": "\\\\{{ x }}"}', "json", x=x)) == {x: f"\\{x}"}


@pytest.mark.parametrize(
    ("source", "into"), [('"\\{{ x }}"', "json"), ("'\\x{{ x }}'", "python"), ("E'\\{{ x }}'", "sql")]
)
def test_data_after_a_backslash_is_refused_at_load(source, into):
    with pytest.raises(WorkflowError, match="backslash"):
        compiled(source, into)


@quick
@given(awkward.filter(lambda x: ".." not in x and x not in ("", ".")))
def test_a_url_is_encoded_once(x):
    source = "{{ api }}/users/{{ x | urlencode }}/{{ x | urlencode }}?q={{ x }}&r={{ x | urlencode }}"
    url = urlsplit(render(source, "url", api="http://example.test:81/v1", x=x))
    assert (url.netloc, unquote(url.path), url.fragment) == ("example.test:81", f"/v1/users/{x}/{x}", "")
    assert parse_qs(url.query, keep_blank_values=True) == {"q": [x], "r": [x]}


@pytest.mark.parametrize(
    ("source", "a", "b", "expected"),
    [
        ("{{ a }}", "http://h/a%20b?c=d", "", "http://h/a%20b?c=d"),
        ("http://h/../{{ a | urlpath }}?{{ b }}", "a/b c..", "../&", "http://h/../a/b%20c..?..%2F%26"),
        ("http://{{ a }}.test:{{ b }}/", "eu-1", 80, "http://eu-1.test:80/"),
        ("{{ a }}://{{ b }}/", "https", "h.test:1", "https://h.test:1/"),
        ("{{ a }}{{ b }}", "http://h:1", "/a b", "http://h:1/a%20b"),
        ("{{ a }}&q={{ b }}", "http://h/?p=1", "/&", "http://h/?p=1&q=%2F%26"),
        ("http://{{ a }}:{{ b }}@h/", "me", "p@/", "http://me:p%40%2F@h/"),
        ("http://h/{{ a }}?{{ b }}", "a/b/", "", "http://h/a/b/?"),
        ("{{ a }}/{{ b }}", "http://h", "a/b", "http://h/a/b"),
        ("{{ a }}{{ b }}", "http://h", "/", "http://h/"),
        ("{{ a }}/users/{{ b }}/", "http://h/", 0, "http://h//users/0/"),
        ("http://h/users/{{ a | urlencode }}{{ b }}", "INV/7", "", "http://h/users/INV%2F7"),
        ("http://h/users{% if a %}/{{ a }}{% endif %}", "", "", "http://h/users"),
        ("http://{{ a | urlpath }}@h/", "other.test/", "", "http://other.test%2F@h/"),
        ("http://h/?{{ a | urlencode }}", {"q": "a b", "n": 1}, "", "http://h/?q=a%20b&n=1"),
    ],
)
def test_each_section_of_a_url_has_its_rule(source, a, b, expected):
    assert render(source, "url", a=a, b=b) == expected


@pytest.mark.parametrize(
    ("source", "a", "b"),
    [
        ("http://h/a/{{ a }}", "..", ""),
        ("http://h/a/{{ a | urlencode }}", "../b", ""),
        ("{{ a }}/a/{{ b }}/c", "http://h", "b/../.."),
        ("http://h/a/{{ a }}{{ b }}/", ".", "."),
        ("http://h/a/.{{ a }}/", ".", ""),
        ("http://{{ a }}.test/", "other.test/", ""),
        ("http://h.test{{ a }}", ".other.test", ""),
        ("{{ a }}{{ b }}", "http://h.test", "@other.test"),
    ],
)
def test_data_cannot_climb_the_path_or_change_the_host(source, a, b):
    assert refused(source, "url", a=a, b=b)


@pytest.mark.parametrize(
    ("source", "b", "advice"),
    [
        *[
            (f"http://h/users/{{{{ b{how} }}}}{rest}", b, "skip")
            for how in ("", "|urlencode", "|urlpath")
            for rest in ("", "/x", "?q")
            for b in ("", ".", None)
        ],
        *[
            (source, "", "skip")
            for source in ("http://h/{{ b }}", "http://h{{ b }}", "{{ a }}/{{ b }}", "{{ a }}/x/{{ b }}")
        ],
        ("http://h/x/{{ b }}.{{ b }}", "", "skip"),
        ("http://h/x/{{ b | urlpath }}", "/", "skip"),
        ("http://h/{{ b }}", "a//b", "skip"),
        ("{% if a %}http://h/x/{{ b }}{% endif %}", "", "skip"),
        *[
            (source, "/INV/7", "urlpath")
            for source in ("http://h/x/{{ b }}", "{{ a }}/{{ b }}", "{{ a }}{{ b }}", "http://h{{ b }}/x")
        ],
    ],
)
def test_data_is_one_segment_of_a_path(source, b, advice):
    with pytest.raises(DataError, match=advice):
        render(source, "url", a="http://h/users", b=b)


def test_other_systems_urls_take_any_path():
    lax = compiled("http://h/x/{{ a }}/{{ b }}", "url", dialect=replace(JINJA, strict=False))
    assert lax.render({"a": "INV/7", "b": ""}) == "http://h/x/INV/7/"


def test_headers_are_single_lines_of_text():
    assert render({"A": "x {{ a }}", "B": "{{ a }}", "C": 2}, "header", a=1) == {"A": "x 1", "B": "1", "C": "2"}
    assert render("{{ all }}", "header", all={"A": 1}) == {"A": "1"}
    assert refused({"A": "x {{ a }}"}, "header", a="1\r")
    assert all(refused("{{ all }}", "header", all=value) for value in ({"A": "1\n"}, {"A\n": "1"}, "1\n"))
