import pytest
from support import Reply, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

AWKWARD = 'it\'s "$(echo x)" `y`; \\ {{ 1 }}'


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


def test_bad_lines_can_be_warnings():
    ended = converted('a\n"x"y\nz\n', "csv.CsvToIon, onBadLines: WARN")
    assert (logs(ended), [line[:6] for line in logs(ended, "warning")]) == (['{a:"z"}'], ["in:2: "])


@pytest.mark.parametrize(
    ("content", "conversion", "reason"),
    [
        ("é\n", "csv.CsvToIon, charset: ascii", "does not fit `charset`"),
        ("7\n", "csv.IonToCsv", "record 1 is a number"),
    ],
)
def test_content_that_cannot_be_converted_is_named(content, conversion, reason):
    assert reason in converted(content, conversion).error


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


@pytest.mark.parametrize("type", ["Request", "Download"])
def test_a_refused_request_has_its_code(server, type):
    server.reply("/", 403)
    ended = run(f"""
        tasks:
          - {{id: a, type: .http.{type}, uri: "{server.url}/", allowFailure: true}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.a.code }}}}"}}
    """)
    assert (ended.state, logs(ended)) == ("warning", ["403"])


def test_an_empty_download_fails(server):
    server.reply("/", b"")
    assert "the reply is empty" in run(f"tasks: [{{id: a, type: .http.Download, uri: '{server.url}/'}}]").error


def test_a_request_gives_up_after_its_read_timeout(server):
    server.hold()
    path = save(
        "main", f"tasks: [{{id: a, type: .http.Request, uri: '{server.url}', options: {{readTimeout: PT0.1S}}}}]"
    )
    assert fanfold.run(path).error == "there was no reply within 0.1s"
