from urllib.parse import parse_qsl
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from support import write
from templates.support import awkward, quick, render

from fanfold.errors import Position
from fanfold.templates import Compiler, Destination

VARIABLES = {"json": '{"a": "{{ x }}"}', "alias": "{{ vars.json }}", "prose": "Dear {{ x }}", "map": {"a": "{{ x }}"}}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (" [{{ x }}]", ' ["q\\""]'),
        ("{{ vars.alias }}", '{"a": "q\\""}'),
        ("{{ vars.json }}\n", '{"a": "q\\""}\n'),
        ("{% set y = x %}{% if y %}{{ vars.json }}{% endif %}", '{"a": "q\\""}'),
        ("{{ vars.json if x else vars.alias }}", '{"a": "q\\""}'),
        ("{{ vars.prose }}", 'Dear q"'),
        ("{{ x }} [{{ x }}]", 'q" [q"]'),
        ("{{ [x] }}", ['q"']),
        ("{{ vars.map }}", {"a": 'q"'}),
        ({"a": "{{ 1 }}"}, {"a": 1}),
    ],
)
def test_a_body_is_json_only_if_the_author_wrote_json(source, expected):
    template = Compiler(variables=VARIABLES).template(source, Position("flow.yaml", 1), Destination.BODY)
    assert template.render({"x": 'q"'}) == expected


@quick
@given(awkward)
def test_data_is_one_field_of_a_form(x):
    body = render("a={{ x }}&b={{ x | urlencode }}", "form", x=x)
    assert parse_qsl(body, keep_blank_values=True) == [("a", x), ("b", x)]


@quick
@given(awkward)
@example("a]]>]")
def test_data_is_text_in_xml(x):
    body = render("<r><a>{{ x }}</a><b><![CDATA[{{ x }}]]></b><c>{{ x | e }}</c></r>", "xml", x=x.replace("\r", ""))
    assert [each.text or "" for each in ElementTree.fromstring(body)] == [x.replace("\r", "")] * 3


@pytest.mark.parametrize(
    ("media_type", "body", "sent"),
    [
        ("application/x-www-form-urlencoded; charset=utf-8", "to={{ item }}", "to=a%2Bb%26%3C"),
        ("application/soap+xml", "<to>{{ item }}</to>", "<to>a+b&amp;&lt;</to>"),
        ("text/xml", "{{ item }}", "a+b&<"),
        ("text/xml", "{{ item }}\n", "a+b&<"),
        ("application/x-www-form-urlencoded", '{"to": "{{ item }}"}', '{"to": "a+b&<"}'),
        ("text/plain", "to={{ item }}", "to=a+b&<"),
    ],
)
def test_the_content_type_says_how_a_body_is_escaped(cli, media_type, body, sent):
    request = ["--http", "http://127.0.0.1:1/", "-H", f"content-type: {media_type}", "--body", body]
    assert f"body: {sent}\n" in cli.run("each", write("to.txt", "a+b&<"), "--dry-run", *request).stdout
