import pytest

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
