"""BigQuery's and Snowflake's tasks, with the real clients against stand-ins."""

import json

import pytest
from real.drivers import bigquery, snowflake  # noqa: F401

from .flows import run, said

pytestmark = [pytest.mark.servers, pytest.mark.usefixtures("home")]

FILE = "{id: file, type: .storage.Write, content: 'a;b', extension: .csv}"


def flow(task, before=FILE):
    return f"""
        pluginDefaults: [{{type: ~gcp.bigquery, values: {{serviceAccount: "{{{{ secret('GCP') }}}}"}}}}]
        inputs: [{{id: x, type: STRING, defaults: x}}]
        tasks:
          - {before}
          - {{id: t, {task}}}
          - {{id: show, type: .log.Log, message: "{{{{ outputs.t }}}}"}}
    """


def output(task, **inputs):
    return json.loads(said(flow(task), inputs)[0])


def test_a_query_keeps_data_as_data_and_has_its_options(bigquery):  # noqa: F811
    bigquery.fields, bigquery.rows = {"n": "INTEGER", "at": "DATETIME"}, [["7", "2031-03-04T05:06:07"]] * 3
    options = "destinationTable: d.t, writeDisposition: WRITE_APPEND, timePartitioningField: at, jobTimeout: PT1M"
    sql = """select ''{{ inputs.x }}'', "{{ inputs.x }}" from `d.t_{{ inputs.x | length }}`"""
    found = output(f"type: ~gcp.bigquery.Query, sql: '{sql}', fetchType: FETCH_ONE, {options}", x="\\'\"\n")
    assert (found["size"], found["row"]) == (3, {"n": 7, "at": "2031-03-04T05:06:07Z"})
    assert found["destinationTable"] == {"project": "shop", "dataset": "d", "table": "t"}
    assert bigquery.jobs[0]["configuration"] == {
        "jobTimeoutMs": "60000",
        "query": {
            "query": r"""select '\x5c\x27\x22\x0a', "\x5c\x27\x22\x0a" from `d.t_4`""",
            "useLegacySql": False,
            "destinationTable": {"projectId": "shop", "datasetId": "d", "tableId": "t"},
            "writeDisposition": "WRITE_APPEND",
            "timePartitioning": {"type": "DAY", "field": "at"},
        },
    }
    stored = output("type: ~gcp.bigquery.Query, sql: select 1, store: true")
    assert stored["size"] == 3 and stored["uri"].startswith("kestra://")


@pytest.mark.parametrize(
    "sql", ["select 1 from `{{ inputs.x }}`", 'select r"{{ inputs.x }}"', 'select 1 # "\\n{{ inputs.x }} "']
)
def test_data_that_could_become_code_starts_no_job(bigquery, sql):  # noqa: F811
    ended = run(flow(f"type: ~gcp.bigquery.Query, sql: '{sql}'"), {"x": "`\\ or true"})
    assert (ended.state, bigquery.jobs) == ("failed", [])


@pytest.mark.parametrize(
    ("type", "source"), [("Load", '"{{ outputs.file.uri }}"'), ("LoadFromGcs", "['gs://b/a.csv']")]
)
def test_a_load_has_its_options(bigquery, type, source):  # noqa: F811
    options = "format: CSV, csvOptions: {fieldDelimiter: ;, allowQuotedNewLines: true}, autodetect: true"
    found = output(f"type: ~gcp.bigquery.{type}, from: {source}, destinationTable: other.d.t, {options}")
    assert (found["rows"], found["destinationTable"]) == (2, "other.d.t")
    sent = bigquery.jobs[0]["configuration"]["load"]
    assert (bigquery.uploads, sent.pop("sourceUris", None)) == (
        ([b"a;b"], None) if type == "Load" else ([], ["gs://b/a.csv"])
    )
    assert sent == {"sourceFormat": "CSV", "fieldDelimiter": ";", "allowQuotedNewlines": True, "autodetect": True} | {
        "destinationTable": {"projectId": "other", "datasetId": "d", "tableId": "t"}
    }


def test_datasets_and_tables_are_made_and_deleted_by_their_names(bigquery, server):  # noqa: F811
    made = output("type: ~gcp.bigquery.CreateDataset, name: d, location: EU, friendlyName: D, ifExists: UPDATE")
    assert made == {"dataset": "d", "project": "shop", "location": "EU", "friendlyName": "D", "description": None}
    assert output("type: ~gcp.bigquery.DeleteTable, dataset: d, table: '{{ inputs.x }}'")["table"] == "x"
    assert (
        run(flow("type: ~gcp.bigquery.DeleteTable, dataset: d, table: '{{ inputs.x }}'"), {"x": "../.."}).state
        == "failed"
    )
    output("type: ~gcp.bigquery.DeleteDataset, name: d, deleteContents: true")
    deleted = [
        each.path.removeprefix("/bigquery/v2/projects/shop/") for each in server.requests if each.method == "DELETE"
    ]
    assert [path.partition("?")[0] for path in deleted] == ["datasets/d/tables/x", "datasets/d"]
    assert "deleteContents=true" in deleted[1]


def test_snowflake_takes_the_tasks_properties_and_an_upload(bigquery, snowflake, server):  # noqa: F811
    url = server.url.replace("http", "jdbc:snowflake") + "?ssl=off&account=acme&warehouse=big"
    login = f"url: '{url}', username: ann, password: a-password, warehouse: small"
    output(f"type: ~jdbc.snowflake.Query, {login}, sql: \"select '{{{{ inputs.x }}}}'\"", x="\\'")
    assert snowflake[1]["sqlText"] == r"select '\\'''" and "warehouse=small" in server.paths[0]
    place = "stageName: '@s', prefix: raw/, fileName: a.csv, from: '{{ outputs.file.uri }}'"
    assert output(f"type: ~jdbc.snowflake.Upload, {login}, {place}") == {"uri": "raw/a.csv.gz"}
    [put] = [body["sqlText"] for body in snowflake if body.get("sqlText", "").startswith("PUT")]
    assert put.endswith("/a.csv.gz' '@s/raw' AUTO_COMPRESS = FALSE OVERWRITE = TRUE")
