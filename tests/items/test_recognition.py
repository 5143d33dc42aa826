"""A workflow's format is told from its parsed document, however that is written."""

import json
from pathlib import Path

import pytest
import yaml
from support import write

import fanfold
from fanfold.formats import workflow_files
from fanfold.formats.registry import recognise

KESTRA = {"id": "a", "namespace": "n", "tasks": [{"id": "t", "type": "io.kestra.plugin.core.log.Log", "message": "😀"}]}
DOCUMENTS = [
    ("kestra", KESTRA),
    ("kestra", {"tasks": KESTRA["tasks"]}),
    ("native", {"steps": [{"log": 'a\nnamespace: b\n"flowSpec": c\n+d: e'}], "vars": {"flowSpec": 1}, "id": "a"}),
    ("digdag", {"+a": {"echo>": "steps:"}}),
    ("digibee", {"flowSpec": {"start": []}}),
    ("kdeps", {"apiVersion": "kdeps.io/v1"}),
]
STYLES = {
    "yaml": yaml.safe_dump,
    "quoted": lambda document: yaml.safe_dump(document, default_style='"'),
    "flow": lambda document: yaml.safe_dump(document, default_flow_style=True),
    "indented": lambda document: "".join("  " + line for line in yaml.safe_dump(document).splitlines(True)),
    "json": json.dumps,
    "tabs": lambda document: json.dumps(document, indent="\t"),
    "broken further down": lambda document: yaml.safe_dump(document) + "more: {{ a: [",
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("format", "document"), DOCUMENTS)
def test_a_format_is_known_by_its_keys(style, format, document):
    assert recognise(STYLES[style](document), Path("a.yaml")) == format


@pytest.mark.parametrize("text", ["", "a", "- a", "[" * 100_000, '{"a":' * 100_000, "? [a]\n: b", "a: *b", "\0"])
def test_anything_else_is_left_to_the_native_loader(text):
    assert recognise(text, Path("a.yaml")) == "native"


def test_a_kestra_flow_written_as_json_is_found_and_runs(home):
    write("data.json", '{"namespace": "n", "steps": 3}')
    path = write("a.json", json.dumps(KESTRA, ensure_ascii=False))
    assert [found.name for found in workflow_files(Path())] == ["a.json"]
    assert fanfold.run(path).state == "success"


def test_a_called_workflow_is_found_by_its_own_id(flow):
    write("b.json", json.dumps({"steps": [{"id": "step", "set": 1}], "id": "inner"}, indent=2))
    write("c.yaml", "description: |\n  steps\nid: inner\n")
    assert flow("steps: [{call: inner}]").state == "success"
