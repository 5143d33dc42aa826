import pytest
from support import files_holding, wait_until, write

import fanfold

from .flows import logs, run, said, save

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("home")]


def connected(postgres, password=None) -> str:
    url = f"jdbc:postgresql://{postgres.host}:{postgres.port}/{postgres.database}"
    values = f'{{url: "{url}", username: {postgres.user}, password: {password or postgres.password}}}'
    return f"pluginDefaults: [{{type: ~jdbc.postgresql, values: {values}}}]"


def test_postgres_rows_fan_out_and_are_written_back(postgres, home):
    postgres.query("create table due as select n, 'it''s ' || n as note, 1.50 as fee from generate_series(1, 5) n")
    save(
        "pay",
        f"""
        {connected(postgres)}
        inputs: [{{id: row, type: JSON}}]
        tasks:
          - id: insert
            type: ~jdbc.postgresql.Query
            sql: insert into paid values (:n, '{{{{ inputs.row.note }}}}')
            parameters: {{n: "{{{{ inputs.row.n }}}}"}}
        """,
    )
    seen = said(f"""
        {connected(postgres)}
        tasks:
          - {{id: make, type: ~jdbc.postgresql.Query, sql: "create table paid (n int, note text)"}}
          - {{id: due, type: ~jdbc.postgresql.Query, sql: select * from due order by n, fetchType: STORE}}
          - id: each
            type: .flow.ForEachItem
            items: "{{{{ outputs.due.uri }}}}"
            namespace: shop.ops
            flowId: pay
            inputs: {{row: "{{{{ fromIon(read(taskrun.items)) }}}}"}}
          - {{id: last, type: ~jdbc.postgresql.Query, sql: select * from paid order by n desc, fetchType: FETCH_ONE}}
          - id: show
            type: .log.Log
            message: "{{{{ outputs.last }}}} {{{{ read(outputs.due.uri) | split('\\\\n') | first }}}}"
    """)
    assert seen == ["""{"size":1,"row":{"n":5,"note":"it's 5"}} {n:1,note:"it's 1",fee:1.50}"""]
    assert postgres.query("select count(*) from paid") == [(5,)]
    assert files_holding(home, postgres.password) == []


def test_a_wrong_password_is_reported_without_it(postgres):
    ended = run(
        f"{connected(postgres, 'not-the-one')}\ntasks: [{{id: q, type: ~jdbc.postgresql.Query, sql: select 1}}]"
    )
    assert "password authentication failed" in ended.error
    assert "not-the-one" not in ended.error


def test_s3_upload_list_and_download(bucket):
    bucket.put("in/skip.txt")
    text = f"""
        pluginDefaults: [{{type: ~aws.s3, values: {{bucket: {bucket.name}, endpointOverride: "{bucket.endpoint}"}}}}]
        inputs: [{{id: file, type: FILE}}]
        tasks:
          - {{id: put, type: ~aws.s3.Upload, from: "{{{{ inputs.file }}}}", key: in/é 1.csv, metadata: {{by: me}}}}
          - {{id: list, type: ~aws.s3.List, prefix: in/, regexp: '.*csv'}}
          - {{id: all, type: ~aws.s3.Downloads, prefix: in/, regexp: '.*txt', action: MOVE, moveTo: {{key: done}}}}
          - {{id: gone, type: ~aws.s3.Delete, key: done/skip.txt}}
          - {{id: left, type: ~aws.s3.List}}
          - {{id: keys, type: .log.Log, message: "{{{{ outputs.all.outputFiles | keys }}}} {{{{ outputs.left.objects | length }}}}"}}
          - {{id: get, type: ~aws.s3.Download, key: "{{{{ outputs.list.objects[0].key }}}}"}}
          - id: show
            type: .log.Log
            message: "{{{{ read(outputs.get.uri) }}}} {{{{ outputs.get.metadata }}}}
              {{{{ outputs.get.eTag == outputs.put.eTag }}}}"
    """  # noqa: E501
    assert said(text, {"file": write("a.csv", "a,b")}) == ['["in/skip.txt"] 1', 'a,b {"by":"me"} true']


@pytest.mark.parametrize("action", ["NONE", "DELETE", "MOVE, moveTo: {key: done/}"])
def test_the_s3_trigger_hands_new_objects_to_for_each_item(bucket, cli, action):
    bucket.put("in/a.txt", "1\n2\n")
    bucket.put("in/b.txt", "3\n")
    save(
        "line",
        'inputs: [{id: data, type: FILE}]\ntasks: [{id: show, type: .log.Log, message: "{{ read(inputs.data) }}"}]',
    )
    path = save(
        "main",
        f"""
        tasks:
          - id: files
            type: .flow.EachSequential
            value: "{{{{ trigger.objects | jq('.[].uri') }}}}"
            tasks:
              - id: lines
                type: .flow.ForEachItem
                items: "{{{{ trigger.uris[parent.taskrun.value] }}}}"
                namespace: shop.ops
                flowId: line
                inputs: {{data: "{{{{ taskrun.items }}}}"}}
        triggers:
          - {{id: new, type: ~aws.s3.Trigger, bucket: {bucket.name}, prefix: in, interval: PT1S, action: {action}}}
        """,
    )
    serving = cli.start("serve", path, "--port", "0")
    wait_until(
        lambda: (
            serving.popen.poll() is not None or any(each["state"] in ("success", "failed") for each in fanfold.runs())
        )
    )
    assert logs(fanfold.get()) == ["1", "2", "3"], serving.stderr
    listing = bucket.request("GET").decode()
    assert ("in/a.txt" in listing, "done/a.txt" in listing) == (action == "NONE", "MOVE" in action)


def test_postgres_copies_a_file_in_and_out(postgres):
    seen = said(f"""
        {connected(postgres)}
        tasks:
          - {{id: csv, type: .storage.Write, content: "b;a\\n'x;y';1\\n-;2\\n"}}
          - {{id: make, type: ~jdbc.postgresql.Queries, sql: "create table t (a int, b text); truncate t"}}
          - id: in
            type: ~jdbc.postgresql.CopyIn
            from: "{{{{ outputs.csv.uri }}}}"
            table: t
            columns: [b, a]
            format: CSV
            header: true
            delimiter: ";"
            quote: "'"
            nullString: "-"
          - {{id: out, type: ~jdbc.postgresql.CopyOut, sql: "select * from t order by a;", format: CSV}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.in.rowCount }}}} {{{{ read(outputs.out.uri) }}}}"}}
    """)
    assert seen == ["2 1,x;y\n2,"]


def test_mysql_takes_a_batch_and_keeps_data_as_data(mariadb):
    url = f"jdbc:mysql://{mariadb.host}:{mariadb.port}/{mariadb.database}?useSSL=false&allowPublicKeyRetrieval=true"
    value = "a\\'); drop table t; -- \\"
    seen = said(
        f"""
        inputs: [{{id: x, type: STRING}}]
        pluginDefaults:
          - {{type: ~jdbc.mysql, values: {{url: "{url}", username: {mariadb.user}, password: {mariadb.password}}}}}
        tasks:
          - {{id: rows, type: .storage.Write, content: '[1,"one"]'}}
          - id: make
            type: ~jdbc.mysql.Queries
            sql: create table t (a int, b text); insert into t values (2, '{{{{ inputs.x }}}}')
          - {{id: fill, type: ~jdbc.mysql.Batch, from: "{{{{ outputs.rows.uri }}}}", sql: "insert into t values (?, ?)"}}
          - {{id: ask, type: ~jdbc.mysql.Query, sql: select b from t order by a, fetchType: FETCH}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.ask.rows[0].b }}}} {{{{ outputs.ask.rows[1].b }}}}"}}
        """,  # noqa: E501
        {"x": value},
    )
    assert seen == [f"one {value}"]
