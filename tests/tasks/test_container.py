"""`run` with `container`, against a stand-in for docker."""

import os

import pytest
from container_engine import engine  # noqa: F401
from support import write

import fanfold

pytestmark = pytest.mark.usefixtures("home")


def test_a_container_gets_only_its_own_variables_and_no_value_is_in_the_arguments(flow, engine, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OUTER", "leaked")
    ended = flow("""
        steps:
          - id: a
            run: {command: "echo $KEY$OUTER $HOME; cat", env: {KEY: hush, HOME: /app}, stdin: hi, container: "alpine:3"}
        outputs: {said: "{{ steps.a.stdout }}"}
    """)
    assert ended.outputs == {"said": "hush /app\nhi"}
    assert (engine.options()[-1], "hush" in str(engine.options())) == ("alpine:3", False)


def test_a_file_that_the_command_names_is_mounted_for_reading(flow, engine, tmp_path):  # noqa: F811
    named, _ = write(tmp_path / "in/a,b.txt", "x"), write(tmp_path / "in/other.txt", "y")
    text = """
        inputs: {named: {type: file}, other: {type: file}}
        steps: [{run: {command: [cat, "{{ inputs.named }}"], container: {image: "alpine:3", user: 7, network: none}}}]
    """
    assert flow(text, {"named": named, "other": tmp_path / "in/other.txt"}).state == "success"
    [working, file] = [option for option in engine.options() if option.startswith("--mount")]
    assert f'"target={os.getcwd()}"' in working
    assert file.endswith('a,b.txt",readonly')
    assert {"--user=7", "--network=none"} <= set(engine.options())


def test_data_cannot_make_the_image_an_option(flow, engine):  # noqa: F811
    ended = flow("""steps: [{run: {command: [id], container: "{{ '--privileged' ~ attempt }}"}}]""")
    assert ("is not the name of an image" in str(ended.error), engine.options()) == (True, [])


def test_without_an_engine_the_workflow_is_refused(flow, monkeypatch):
    monkeypatch.setenv("PATH", os.getcwd())
    with pytest.raises(fanfold.WorkflowError, match="needs the image alpine:3, but neither docker nor podman"):
        flow("steps: [{run: {command: [id], container: 'alpine:3'}}]")
