"""The JSON Schema agrees with the loader."""

from pathlib import Path

import jsonschema
import pytest

from fanfold import api
from fanfold.formats.document import parse
from fanfold.formats.registry import recognise

FILES = [
    path
    for path in sorted((Path(__file__).parents[2] / "examples").rglob("*.yaml"))
    if recognise(path.read_text(), path) == "native"
]


@pytest.fixture(scope="module")
def validator():
    jsonschema.Draft202012Validator.check_schema(schema := api.json_schema())
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_examples_meet_it(validator, path):
    validator.validate(parse(path.read_text(), path.name))


@pytest.mark.parametrize(
    "text",
    [
        "{stpes: []}",
        "{steps: [{htp: x}]}",
        "{steps: [{http: {ulr: x}}]}",
        "{steps: [{each: [1], steps: [{set: 1, retyr: 2}]}]}",
        "{inputs: {a: {type: text}}, steps: []}",
    ],
)
def test_a_mistyped_key_does_not(validator, text):
    assert not validator.is_valid(parse(text, "flow.yaml"))
