"""A server outlives the scripts and modules of its workflows."""

import re
from pathlib import Path

import pytest
from support import wait_until, write

FLOW = """
    steps:
      - id: rows
        each: [a]
        reuse: REUSE
        steps: [{id: script, run: sh tool.sh rate.txt, cache: CACHE}, {id: code, python: "job.py:f", cache: CACHE}]
        result: "{{ steps.script.stdout | trim }} {{ steps.code }}"
    outputs: {said: "{{ steps.rows.results[0] }}"}
"""
JOB = """
    from job_eager import EAGER
    K = "constant1"
    def f(item):
        import job_lazy
        return " ".join(["function1", K, EAGER, job_lazy.LAZY])
"""


@pytest.mark.parametrize(("reuse", "cache"), [("true", "false"), ("false", "true"), ("false", "false")])
def test_a_run_after_an_edit_gives_the_new_result(serve, reuse, cache):
    files = {
        "script": write("tool.sh", "echo script1 $(cat $1)"),
        "rate": write("rate.txt", "rate1"),
        "function": write("job.py", JOB),
        "constant": "job.py",
        "eager": write("job_eager.py", "EAGER = 'eager1'"),
        "lazy": write("job_lazy.py", "LAZY = 'lazy1'"),
    }
    client = serve(FLOW.replace("REUSE", reuse).replace("CACHE", cache))

    def said():
        return client.post("/api/workflows/flow/runs?wait=true").json()["outputs"].get("said")

    expected = " ".join(f"{word}1" for word in files)
    assert said() == expected
    for word, file in files.items():
        expected, text = (re.sub(f"{word}1", f"{word}2", each) for each in (expected, Path(file).read_text()))
        Path(write("next", text)).replace(file)
        wait_until(lambda expected=expected: said() == expected, expected)


def test_each_folder_has_its_own_module_of_a_name(serve):
    for team in ("red", "blue"):
        write(f"{team}/settings.py", f"TEAM = '{team}'")
        write(f"{team}/job.py", "import settings\ndef f(): return settings.TEAM")
        write(f"{team}/{team}.yaml", "steps: [{id: a, python: 'job.py:f'}]\noutputs: {team: '{{ steps.a }}'}")
    client = serve()
    for team in ("red", "blue"):
        assert client.post(f"/api/workflows/{team}/runs?wait=true").json()["outputs"] == {"team": team}


def test_a_module_is_imported_again_when_a_file_that_it_read_then_has_changed(serve):
    write("prices.txt", "old")
    write("tariff.py", "open('imports.log', 'a').write('once\\n')\nPRICE = open('prices.txt').read()")
    write("quote.py", "import tariff\ndef f(): return tariff.PRICE")
    client = serve("steps: [{id: a, python: 'quote.py:f'}]\noutputs: {price: '{{ steps.a }}'}")

    def price():
        return client.post("/api/workflows/flow/runs?wait=true").json()["outputs"]["price"]

    assert price() == "old"
    write("prices.txt", "newer")
    wait_until(lambda: price() == "newer", "the new price")
    imports = Path("imports.log").read_text()
    assert price() == "newer" and Path("imports.log").read_text() == imports
