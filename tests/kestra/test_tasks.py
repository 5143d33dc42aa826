import os
import zipfile
from pathlib import Path

import pytest
from support import Reply, lines, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

AWKWARD = 'it\'s "$(echo x)" `y`; \\ {{ 1 }}'


def test_a_script_has_files_variables_and_outputs():
    ended = run(
        """
        inputs: [{id: file, type: FILE}]
        tasks:
          - id: sh
            type: ~scripts.shell.Commands
            taskRunner: {type: io.kestra.plugin.core.runner.Process}
            containerImage: ignored
            env: {WHO: "{{ flow.id }}"}
            inputFiles: {in/a.txt: "{{ inputs.file }}", b.txt: "text of {{ task.id }}"}
            outputFiles: ["*.out"]
            beforeCommands: [cd "$WORKING_DIR"]
            commands:
              - cat in/a.txt b.txt {{ inputs.file }} > "both $WHO.out"
              - echo extra > {{ outputDir }}/extra.txt
              - echo before; echo '::{"outputs":{"n":3},"logs":[{"level":"WARN","message":"careful"}]}::'; echo after
              - echo trouble >&2
          - id: show
            type: .log.Log
            message: "{{ outputs.sh.vars.n + outputs.sh.exitCode }} {{ read(outputs.sh.outputFiles['both main.out']) }}
              {{ read(outputs.sh.outputFiles['extra.txt']) }}"
        """,
        {"file": write("a.txt", "A")},
    )
    assert "\n".join(logs(ended)) == "before\nafter\n3 Atext of shA extra"
    assert (logs(ended, "warning"), logs(ended, "error")) == (["careful"], ["trouble"])


@pytest.mark.parametrize(("more", "seen"), [("", ["1"]), ("failFast: false, ", ["on", "0"])])
def test_a_script_stops_at_a_command_that_fails(more, seen):
    ended = run(f"""
        tasks:
          - {{id: sh, type: ~scripts.shell.Commands, {more}commands: ["false", echo on], allowFailure: true}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.sh.exitCode }}}}"}}
    """)
    assert logs(ended) == seen


def test_data_stays_data_in_shell_python_and_sql():
    text = """
        inputs: [{id: x, type: STRING}]
        tasks:
          - {id: sh, type: ~scripts.shell.Script, script: 'printf "%s\\n" "{{ inputs.x }}"'}
          - {id: py, type: ~scripts.python.Script, script: 'print("{{ inputs.x }}")'}
          - {id: sql, type: ~jdbc.duckdb.Query, sql: "select '{{ inputs.x }}' as x", fetchOne: true}
          - {id: show, type: .log.Log, message: "{{ outputs.sql.row.x }}"}
    """
    assert said(text, {"x": AWKWARD}) == [AWKWARD] * 3


def test_data_can_be_trusted_as_code_for_one_task():
    text = 'inputs: [{id: x, type: STRING}]\ntasks: [{id: sh, type: ~scripts.shell.Script, script: "{{ inputs.x }}"}]'
    with pytest.raises(fanfold.WorkflowError, match="--trust-data"):
        run(text, {"x": "echo hi"})
    assert said(text, {"x": "echo hi"}, trust_data=["sh"]) == ["hi"]


def test_an_input_file_cannot_leave_the_working_directory():
    ended = run(
        """
        inputs: [{id: name, type: STRING}]
        tasks: [{id: sh, type: ~scripts.shell.Script, script: ls, inputFiles: {"{{ inputs.name }}": x}}]
        """,
        {"name": "../up"},
    )
    assert "'../up' is not a path inside the working directory" in ended.error


def test_a_python_script_reads_a_stored_file_and_gets_its_dependencies():
    with zipfile.ZipFile(wheel := Path("tiny-1-py3-none-any.whl").absolute(), "w") as archive:
        archive.writestr("tiny.py", "shout = str.upper")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    text = f"""
        inputs: [{{id: file, type: FILE}}]
        tasks:
          - id: py
            type: ~scripts.python.Script
            dependencies: ["{wheel}"]
            script: |
              import tiny
              print(tiny.shout(open("{{{{ inputs.file }}}}").read()))
    """
    assert said(text, {"file": write("a.txt", "quiet")}) == ["QUIET"]


IMAGE = "tasks: [{id: sh, type: ~scripts.shell.Script, containerImage: 'alpine:3', env: {A: b}, script: /bin/echo $A}]"


def test_an_image_needs_an_engine_or_the_flag(monkeypatch):
    monkeypatch.setenv("PATH", os.getcwd())
    with pytest.raises(fanfold.WorkflowError, match=r"needs the image alpine:3.*--local-scripts"):
        run(IMAGE)
    assert said(IMAGE, options={"local_scripts": True}) == ["b"]


def test_an_image_goes_to_the_engine(monkeypatch):
    stand_in = (
        f'#!/bin/sh\nwhile [ "$1" != alpine:3 ]; do echo "$1" >>{os.getcwd()}/words; shift; done; shift; exec "$@"'
    )
    Path(write("docker", stand_in)).chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd())
    assert said(IMAGE) == ["b"]
    assert lines("words")[:2] == ["run", "--rm"]
    assert lines("words")[-2:] == ["-e", "A"]


def test_duckdb_reads_and_writes_files_and_binds_parameters():
    text = """
        inputs: [{id: file, type: FILE}]
        tasks:
          - id: q
            type: ~jdbc.duckdb.Query
            inputFiles: {in.csv: "{{ inputs.file }}"}
            outputFiles: [out]
            parameters: {least: 2}
            fetchType: FETCH
            timeZoneId: Asia/Tokyo
            sql: |
              copy (select * from '{{ workingDir }}/in.csv' limit 1) to '{{ outputFiles.out }}' (format csv);
              select n, timestamptz '2024-03-01 08:00:00Z' as t from 'in.csv' where n >= :least
          - {id: make, type: ~jdbc.duckdb.Query, url: "jdbc:duckdb:kept.db", sql: create table t as select 1.50 as d}
          - {id: use, type: ~jdbc.duckdb.Query, url: "jdbc:duckdb:kept.db", sql: from t, store: true}
          - id: show
            type: .log.Log
            message: "{{ outputs.q.rows }} {{ read(outputs.q.outputFiles.out) }}{{ read(outputs.use.uri) }}"
    """
    seen = said(text, {"file": write("a.csv", "n\n1\n2\n")})
    assert seen == ['[{"n":2,"t":"2024-03-01T17:00:00+09:00"}] n\n1\n{d:1.50}']


def converted(content: str, *conversions: str):
    tasks, source = [], "inputs.file"
    for n, conversion in enumerate(conversions):
        tasks.append(f'{{id: t{n}, from: "{{{{ {source} }}}}", type: ~serdes.{conversion}}}')
        source = f"outputs.t{n}.uri"
    tasks.append(f'{{id: show, type: .log.Log, message: "{{{{ read({source}) }}}}"}}')
    return run(f"inputs: [{{id: file, type: FILE}}]\ntasks: [{', '.join(tasks)}]", {"file": write("in", content)})


@pytest.mark.parametrize(
    ("content", "conversions", "result"),
    [
        (
            '\ufeffid,a b\r\n007,"x\ny"\r\n8,\\N\r\n',
            ["csv.CsvToIon"],
            '{id:"007",\'a b\':"x\\ny"}\n{id:"8",\'a b\':null}\n',
        ),
        (
            "a;b\n\nc;d\n",
            ["csv.CsvReader, header: false, fieldSeparator: ;, skipEmptyRows: true, skipRows: 1"],
            '["c","d"]\n',
        ),
        ("a,b\n1\n2,3\n", ["csv.CsvToIon, onBadLines: SKIP"], '{a:"2",b:"3"}\n'),
        ('{"a":1.5}\n{"a":[true]}\n', ["json.JsonToIon"], "{a:1.5e0}\n{a:[true]}\n"),
        (
            '[\n {"a": 1},\n {"a": 2}\n]',
            ["json.JsonToIon, newLine: false", "json.IonToJson, newLine: false"],
            '[{"a":1},{"a":2}]',
        ),
        ("{t:2024-03-01T08:00:00.000Z,d:12.50}\n", ["json.IonToJson"], '{"t":"2024-03-01T08:00:00Z","d":12.50}\n'),
        (
            '{a:"x,y",b:null,c:2024-03-01}\n{b:true}\n',
            ["csv.IonToCsv, dateFormat: dd/MM/yy"],
            'a,b,c\n"x,y",,01/03/24\n,true,\n',
        ),
        ("{a:1}\n", ["csv.IonToCsv, header: false, alwaysDelimitText: true"], '"1"\n'),
        ("", ["csv.CsvToIon", "json.IonToJson", "json.JsonToIon", "csv.IonToCsv"], ""),
    ],
)
def test_conversions(content, conversions, result):
    assert logs(ended := converted(content, *conversions)) == [result.removesuffix("\n")], ended.error


def test_a_bad_line_is_named():
    assert "in:3: the row has 1 cells, but the header has 2" in converted("a,b\n1,2\n3\n", "csv.CsvToIon").error


def test_split_concat_and_size():
    text = """
        inputs: [{id: file, type: FILE}]
        tasks:
          - {id: split, type: .storage.Split, from: "{{ inputs.file }}", rows: 2}
          - {id: join, type: .storage.Concat, files: "{{ outputs.split.uris | reverse }}", separator: "-"}
          - {id: size, type: .storage.Size, uri: "{{ outputs.split.uris[1] }}"}
          - id: all
            type: .output.OutputValues
            values: {text: "{{ read(outputs.join.uri) }}", size: "{{ outputs.size.size }}", n: 1}
          - {id: show, type: .debug.Echo, format: "{{ outputs.all.values }}"}
    """
    assert said(text, {"file": write("a.txt", "a\nb\nc")}) == ['{"text":"c\\n-a\\nb\\n-","size":"2","n":1}']


def test_requests_carry_bodies_forms_and_files(server):
    server.reply("/gone", Reply(404, "no such page", {"X-Why": "moved"}))
    text = f"""
        inputs: [{{id: x, type: STRING}}, {{id: file, type: FILE}}]
        pluginDefaults: [{{type: io.kestra.plugin.core.http, values: {{method: POST, headers: {{X-Team: ops}}}}}}]
        tasks:
          - {{id: a, type: .http.Request, uri: "{server.url}/a?q={{{{ inputs.x }}}}",
             body: '{{"x": "{{{{ inputs.x }}}}"}}', headers: {{X-Own: b}}}}
          - {{id: b, type: .http.Request, uri: "{server.url}/b", formData: {{k: a b}}}}
          - {{id: c, type: .http.Request, uri: "{server.url}/c", contentType: multipart/form-data,
             formData: {{f: "{{{{ inputs.file }}}}"}}}}
          - {{id: d, type: .http.Request, uri: "{server.url}/gone", allowFailed: true}}
          - {{id: show, type: .log.Log,
             message: "{{{{ outputs.d.code }}}} {{{{ outputs.d.body }}}} {{{{ outputs.d.headers['x-why'] }}}}"}}
    """
    assert said(text, {"x": 'a"&b', "file": write("a.txt", "content")}) == ['404 no such page ["moved"]']
    a, b, c, _ = server.requests
    assert (a.path, a.json, a.headers["X-Team"], a.headers["X-Own"]) == ("/a?q=a%22%26b", {"x": 'a"&b'}, "ops", "b")
    assert b.body == b"k=a%20b"
    assert b'filename="a.txt"' in c.body
    assert b"content" in c.body


def test_an_empty_download_fails(server):
    server.reply("/", b"")
    assert "the reply is empty" in run(f"tasks: [{{id: a, type: .http.Download, uri: '{server.url}/'}}]").error


def test_a_request_gives_up_after_its_read_timeout(server):
    server.hold()
    path = save(
        "main", f"tasks: [{{id: a, type: .http.Request, uri: '{server.url}', options: {{readTimeout: PT0.1S}}}}]"
    )
    assert fanfold.run(path).error == "there was no reply within 0.1s"
