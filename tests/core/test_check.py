"""`check` as a migration report, and the user's function in the place of a task type."""

import json
from pathlib import Path

import pytest
from support import write

import fanfold
from fanfold import api
from fanfold.errors import UsageError

pytestmark = pytest.mark.usefixtures("home")

PIPELINE = {
    "flowSpec": {
        "start": [{"name": "sap-connector", "params": {"onProcess": "inner"}}, {"name": "log-connector", "x": 1}],
        "inner": [{"name": "ldap-connector", "params": {}}],
    }
}
BLOCKED = {
    "flow.yaml": (
        """
        steps:
          - {id: a, sap: x}
          - each: [1]
            colour: red
            steps: [{log: "{{ nobody }}"}, {log: "{{ steps.a }}"}]
          - {id: go, run: "{{ steps.a }}"}
        """,
        ["the task type sap", "the key 'colour'", "unknown name 'nobody'", "data used as code"],
    ),
    "main.dig": (
        """
        +a: {bq>: x, _error: {emr>: y}}
        +b: {td_for_each>: absent.sql, _do: {+c: {loop>: many, _do: {echo>: a}}, +d: {bq>: z}}}
        """,
        ["the task type bq", "the task type emr", "a missing file", "loop>: 'many'", "the task type bq"],
    ),
    "pipeline.json": (
        json.dumps(PIPELINE, indent=1),
        ["the task type sap-connector", "the task type ldap-connector", "the key 'x'"],
    ),
    "workflow.yaml": (
        """
        settings: {webServer: {}}
        resources:
          - {actionId: a, scraper: {url: x}}
          - {actionId: b, exec: {command: ls, colour: red}}
        """,
        ["'webServer' is a part", "the task type scraper", "the key 'colour'"],
    ),
}


@pytest.mark.parametrize("file", BLOCKED)
def test_every_obstacle_of_a_file_is_listed(file):
    text, kinds = BLOCKED[file]
    report = api.inspect_file(write(file, text))
    assert [each.kind[: len(kind)] for each, kind in zip(report.obstacles, kinds, strict=True)] == kinds
    assert all(each.at.line for each in report.obstacles)
    assert "--implement" in report.as_json()["error"]
    assert report.needs_trust == ["go"] * (file == "flow.yaml")


def test_a_folder_is_ranked_by_the_files_that_each_obstacle_blocks(cli):
    write("flows/a.dig", "+a: {emr>: x}\n+b: {bq>: x}\n+c: {bq>: y}")
    write("flows/b.dig", "+a: {bq>: x}")
    write("flows/c.dig", "_export:\n  !include : part.dig\n+a: {echo>: hi}")
    write("flows/part.dig", "colour: red")
    printed = cli.run("check", "flows", code=2).stdout.splitlines()
    assert [line.split(maxsplit=2) for line in printed[-4:-2]] == [
        ["2", "1", "the task type bq"],
        ["1", "0", "the task type emr"],
    ]
    assert printed[-1] == "1 of 3 can run."


def test_check_and_the_start_name_a_task_that_uses_a_cell_as_sql(cli):
    text = """
        +each:
          td_for_each>: {data: "select 'select 1' as statement, 'a' as name, 1 as id"}
          _do:
            _export: {statement: "${td.each.statement}"}
            +safe: {td>: {data: "select '${td.each.name}' as ${td.each.name} where 1 = ${td.each.id}"}}
            +run: {td>: , query: "${statement}"}
        """
    assert cli.json("check", write("main.dig", text))["trust_data"] == ["+main+each+run"]
    failed = cli.run("run", "main.dig", "--td-on", ":memory:", code=1).stderr
    assert failed.index("--trust-data +main+each+run") < failed.index("outside quotes in SQL")
    assert "+TASK" not in failed
    assert fanfold.run("main.dig", options={"td_on": ":memory:"}, trust_data=["+main+each+run"]).state == "success"
    assert api.inspect_file("main.dig", trust_data=["+run"]).notices == []


def test_a_digdag_value_in_curly_quotes_is_a_notice():
    (notice,) = api.inspect_file(write("main.dig", "+a:\n  echo>: \u201chi\u201d")).notices
    assert notice.startswith("main.dig:2: '\u201chi\u201d' is taken as it stands.")


CONNECTOR = {"name": "sap-connector", "params": {"n": "{{ SUM(message.n, 1) }}"}}
IMPLEMENTED = {
    "sap": ("flow.yaml", "steps: [{sap: {n: '{{ 1 + 1 }}'}}]\noutputs: {is: '{{ steps.sap.said }}'}", {}, {"n": 2}),
    "bq": (
        "main.dig",
        "_export: {bq: {set: a}}\n+a: {bq>: q.sql, n: '${1 + 1}'}\n+b: {echo>: '${said}'}",
        {},
        {"_command": "q.sql", "set": "a", "n": "2"},
    ),
    "sap-connector": (
        "pipeline.json",
        json.dumps({"flowSpec": {"start": [CONNECTOR]}}),
        {"message": {"n": 1}},
        {"message": {"n": 1}, "n": 2},
    ),
    "scraper": ("workflow.yaml", "resources: [{actionId: a, scraper: {n: '{{ 1 + 1 }}'}}]", {}, {"n": 2}),
}


@pytest.mark.parametrize("kind", IMPLEMENTED)
def test_a_function_stands_in_for_a_type_and_gets_its_rendered_properties(kind):
    (file, text, inputs, properties), calls = IMPLEMENTED[kind], []
    run = fanfold.run(write(file, text), inputs, implement={kind: lambda given: calls.append(given) or {"said": "yes"}})
    assert (run.state, calls) == ("success", [properties])
    assert "yes" in json.dumps([run.outputs, *(line.text for line in run.logs())])


def test_the_function_is_kept_across_a_kill_and_replaces_a_built_in_type(cli, server):
    gate = server.hold("/wait")
    write("mine.py", "def send(given):\n    open('sent', 'a').write(given['to'] + ' ')")
    steps = "steps: [{mail: a}, {http: \"{{ env('SERVER') }}/wait\"}, {mail: b}]"
    run = cli.start("run", write("flows/flow.yaml", steps), "--implement", "mail=mine.py:send")
    gate.wait()
    run.kill()
    gate.release()
    cli.run("resume")
    assert Path("sent").read_text() == "a b "


def test_a_function_that_cannot_be_imported_is_given_again():
    run = fanfold.run(write("flow.yaml", "steps: [{sap: 1}]"), implement={"sap": lambda given: 1 / 0})
    with pytest.raises(UsageError, match="Give it again"):
        fanfold.retry(run)
    assert fanfold.retry(run, implement={"sap": lambda given: given["value"]}).state == "success"
    with pytest.raises(UsageError, match=r"--implement sap: there is no file .*absent\.py"):
        fanfold.run("flow.yaml", implement={"sap": "absent.py:f"})


def test_a_package_offers_a_function_but_cannot_replace_a_built_in_type(monkeypatch):
    write("site/offered.py", "def said(given):\n    return {'said': 'offered'}")
    write("site/offered-1.dist-info/METADATA", "Name: offered\nVersion: 1")
    offers = "[fanfold.implementations]\nbq = offered:said\necho = offered:said"
    write("site/offered-1.dist-info/entry_points.txt", offers)
    monkeypatch.syspath_prepend("site")
    run = fanfold.run(write("main.dig", "+a: {bq>: x}\n+b: {echo>: '${said}'}"))
    assert [line.text for line in run.logs()] == ["offered"]


def test_digdags_own_flags_are_only_on_run(cli):
    assert "--rerun" not in cli.run("each", "--help").stdout
    assert "--rerun" in cli.run("run", "--help").stdout


def test_a_list_that_is_data_is_followed_into_its_loop():
    text = """
        +own: {for_each>: {query: [select 1]}, _do: {td>: }}
        +theirs: {for_each>: {query: "${td.last_results.queries}"}, _do: {td>: }}
        """
    assert api.inspect_file(write("main.dig", text)).needs_trust == ["+main+theirs"]
