"""Remote data in whole runs."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow.parquet
import pytest
from support import Reply, wait_until, write

import fanfold
from fanfold.storage.files import find_file


def copies(home):
    return [path for path in home.rglob("*") if path.name.endswith(".txt")]


def content_of(file):
    return Path(file).read_text()


def test_a_retry_saves_beside_an_object_that_has_changed(lake):
    run = fanfold.each([1, 0], lambda n: 1 // n, save=f"{lake.uri}/out.jsonl")
    lake.put("out.jsonl", b"edited by hand")
    status = fanfold.retry(run, function=lambda n: 7).status()
    (saved,) = status["saved"]
    assert lake.get("out.jsonl") == b"edited by hand"
    assert [json.loads(line)["result"] for line in lake.get(saved.rpartition("/")[2]).splitlines()] == [1, 7]
    assert "out.jsonl was kept, since it has changed" in status["altered"][0]


def test_part_files_go_through_an_api_into_one_object(cli, server, lake):
    for part in range(3):
        duckdb.execute(f"copy (select range as id from range({part * 2}, {part * 2 + 2})) to 'part.parquet'")
        lake.put(f"parts/{part}.parquet", Path("part.parquet").read_bytes())
    target = f"{lake.uri}/out.parquet"
    said = cli.run(
        "each", f"{lake.uri}/parts/*.parquet", "--rows", "--http", server.url + "/{{ item.id }}", "-o", target
    )
    rows = pyarrow.parquet.read_table(io.BytesIO(lake.get("out.parquet"))).to_pylist()
    assert [(row["id"], row["path"]) for row in rows] == [(n, f"/{n}") for n in range(6)]
    assert target in said.stderr and os.listdir() == ["part.parquet"]


@pytest.mark.servers
def test_results_can_be_saved_to_a_store_afterwards(cli, bucket):
    run = fanfold.each([1, 2], str, save=f"{bucket.uri}/first.jsonl")
    run.save(f"{bucket.uri}/second.jsonl")
    cli.run("results", "-o", f"{bucket.uri}/third.jsonl")
    assert bucket.get("first.jsonl") == bucket.get("second.jsonl") == bucket.get("third.jsonl")
    assert [json.loads(line)["result"] for line in bucket.get("first.jsonl").splitlines()] == ["1", "2"]


@pytest.mark.servers
@pytest.mark.parametrize(
    ("source", "target", "said"),
    [
        ("s3://absent/*.csv", "out.csv", "NoSuchBucket"),
        ("URI/absent.csv", "out.csv", "NoSuchKey"),
        ("URI/in.csv", "s3://absent/out.csv", "NoSuchBucket"),
        ("URI/in.csv", "URI/in.csv", "never replace"),
        ("URI/*.csv", "URI/in.csv", "never replace"),
        ("{glob: URI/*.csv, rows: true}", "URI/in.csv", "never replace"),
        ("{glob: '*.csv', rows: true}", "local.csv", "never replace"),
        ("URI/in.csv", "http://127.0.0.1/out.csv", "can only be read"),
        ("URI/in.csv", "s4://lake/out.csv", "unknown scheme"),
    ],
)
def test_a_bad_place_is_refused_before_any_item(flow, server, bucket, source, target, said):
    bucket.put("in.csv", "id\n1\n")
    write("local.csv", "id\n1\n")
    step = f"steps:\n  - each: {source}\n    steps: [{{http: '{server.url}'}}]\n    save: {target}\n"
    try:
        message = flow(step.replace("URI", bucket.uri)).error
    except fanfold.FanfoldError as error:
        message = str(error)
    assert said in message and not server.requests
    assert bucket.get("in.csv") == b"id\n1\n" and sorted(os.listdir()) == ["flow.yaml", "local.csv"]


@pytest.mark.servers
def test_the_disk_holds_only_the_files_of_running_items(flow, home, bucket):
    for name in "abcd":
        bucket.put(f"in/{name} 'x.txt", name)
    run = flow(f"""
        steps:
          - id: all
            each: {bucket.uri}/in/*
            concurrency: 1
            steps:
              - {{id: before, run: "find {home} -name '*.txt' | wc -l; echo {{{{ item.path }}}}"}}
              - id: during
                run: cat {{{{ item }}}} "$F" -; find {home} -name "*.txt" | wc -l
                env: {{F: "{{{{ item }}}}"}}
                stdin: "{{{{ item }}}}"
            result: "{{{{ [steps.before.stdout, steps.during.stdout, read(item), item.relative] }}}}"
    """)
    assert [row.result for row in run.results()] == [
        [f"0\n{bucket.uri}/in/{name} 'x.txt\n", f"{name * 3}1\n", name, f"{name} 'x.txt"] for name in "abcd"
    ]
    assert not copies(home)


@pytest.mark.servers
@pytest.mark.parametrize("options", [{}, {"workers": 1}])
def test_a_function_opens_a_remote_file(home, bucket, options):
    bucket.put("a.txt", "one")
    write("job.py", "def read(file):\n    return open(file).read(), file.__fspath__()\n")
    write("flow.yaml", f"steps: [{{each: '{bucket.uri}/*', steps: [{{python: 'job.py:read'}}]}}]")
    [row] = fanfold.run("flow.yaml", **options).results()
    assert row.result[0] == "one" == content_of(row.item) and not os.path.exists(row.result[1])


@pytest.mark.servers
def test_a_folder_is_fetched_whole_or_fanned_out_over(flow, bucket):
    for key in ("days/1/a.txt", "days/1/deep/b.txt", "days/2/c.txt"):
        bucket.put(key, key[-5])
    run = flow(f"""
        steps:
          - id: days
            each: {bucket.uri}/days/*/
            steps:
              - {{id: whole, run: "cd {{{{ item }}}}; find . -type f | sort | xargs cat"}}
              - {{id: inner, each: {{glob: "{{{{ item }}}}/*.txt"}}, as: file, steps: [{{set: "{{{{ file.name }}}}"}}]}}
            result: "{{{{ [item.name, steps.whole.stdout, steps.inner.results | list] }}}}"
        outputs: {{all: "{{{{ steps.days.results }}}}"}}
    """)
    assert run.state == "success", run.error
    assert list(run.outputs["all"]) == [["1", "ab", ["a.txt"]], ["2", "c", ["c.txt"]]]


@pytest.mark.servers
def test_an_odd_key_and_a_replaced_object_fail_their_items_alone(flow, bucket):
    for key in ("in/a", "in/b//c", "in/d", "in/e"):
        bucket.put(key)
    run = flow(f"""
        steps:
          - each: {bucket.uri}/in/**
            concurrency: 1
            steps:
              - s3: {{action: upload, bucket: {bucket.name}, key: in/d, body: new}}
              - run: cat {{{{ item }}}}
    """)
    a, odd, replaced, e = run.results()
    assert (a.state, e.state) == ("success", "success")
    assert "'in/b//c' cannot be used" in odd.error and "in/d has changed" in replaced.error


@pytest.mark.servers
def test_reuse_goes_by_the_etag(flow, server, bucket):
    upload = f"{{http: {{url: '{server.url}', body: '{{{{ item }}}}'}}}}"
    text = f"steps: [{{each: '{bucket.uri}/*', reuse: true, steps: [{upload}]}}]"
    for contents in ({"a": "1", "b": "2"}, {"a": "1", "b": "3", "c": "4"}):
        for key, content in contents.items():
            bucket.put(key, content)
        assert flow(text).state == "success"
    assert sorted(request.body for request in server.requests) == [b"1", b"2", b"3", b"4"]


def test_a_file_input_on_the_web_is_fetched_once_for_all_items(flow, home, server):
    server.reply(r"/model\.txt\?v=1", Reply(200, "weights", {"ETag": '"1"'}))
    text = "inputs: {model: {type: file}}\nsteps: [{each: [1, 2, 3], steps: [{run: 'cat {{ inputs.model }}'}]}]"
    run = flow(text, {"model": f"{server.url}/model.txt?v=1"})
    assert [row.result["stdout"] for row in run.results()] == ["weights"] * 3
    assert len(server.requests) == 2 and not copies(home)  # one looks at it


def test_duckdb_reads_the_copy_and_stores_the_uri(flow, server):
    server.reply(r"/a\.csv", "n\n7\n")
    query = "select {{ inputs.data }} as name, n from read_csv({{ inputs.data }})"
    text = f"inputs: {{data: {{type: file}}}}\nsteps: [{{id: q, sql: '{query}'}}]\n"
    text += "outputs: {rows: '{{ steps.q.rows }}'}"
    assert flow(text, {"data": f"{server.url}/a.csv"}).outputs == {"rows": [{"name": f"{server.url}/a.csv", "n": 7}]}
    assert [request.method for request in server.requests] == ["GET", "GET"]


@pytest.mark.servers
def test_reuse_notices_a_change_deep_in_a_folder(flow, bucket):
    text = f"steps: [{{each: '{bucket.uri}/*/', reuse: true, steps: [{{run: 'cat {{{{ item }}}}/deep/* >> seen'}}]}}]"
    for content in "112":
        bucket.put("day/deep/a", content)
        flow(text)
    assert Path("seen").read_text() == "12"


def test_a_kestra_flow_takes_a_remote_file_input(flow, server):
    server.reply(r"/a\.txt", "content")
    text = """
        id: f
        namespace: n
        inputs: [{id: data, type: FILE}]
        tasks: [{id: log, type: io.kestra.plugin.core.log.Log, message: "got {{ read(inputs.data) }}"}]
    """
    assert "got content" in [line.text for line in flow(text, {"data": f"{server.url}/a.txt"}).logs()]


def test_a_template_that_reads_its_file_has_the_later_ones_fetched_off_the_loop(flow, server):
    server.reply(r"/\d\.txt", lambda request: Reply(200, request.path, {"ETag": '"1"'}))
    files = [find_file(f"{server.url}/{n}.txt") for n in range(4)]
    gate = server.hold(r"/[123]\.txt")
    text = (
        "inputs: {files: {type: json}}\nsteps: [{each: '{{ inputs.files }}', steps: [{run: 'echo {{ read(item) }}'}]}]"
    )
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(flow, text, {"files": files})
        try:
            wait_until(lambda: len(gate.held) == 3)
        finally:
            gate.release()
    assert [row.result["stdout"] for row in running.result().results()] == [f"/{n}.txt\n" for n in range(4)]


def test_a_web_address_with_a_query_is_one_source(cli, server):
    server.reply(r"/a\.csv\?page=1", "id\n7\n")
    assert cli.run("each", f"{server.url}/a.csv?page=1", "--", "echo", "{{ item.id }}").stdout == "7\n"


def test_data_in_a_web_address_stays_one_segment(flow, server):
    server.reply(".*", "line\n")
    inner = f"{{each: {{file: '{server.url}/{{{{ item }}}}.txt'}}, steps: [{{set: 1}}]}}"
    flow(f"steps: [{{each: ['a?b#', 'c/d'], steps: [{inner}]}}]")
    assert server.paths == ["/a%3Fb%23.txt"]


def test_a_retry_fetches_again_and_repeats_no_effect(flow, home, server, tmp_path):
    server.reply(r"/a\.txt", Reply(200, "content", {"ETag": '"1"'}))
    steps = "[{run: 'cat {{ item }} >> seen'}, {run: 'test -e mended; cat {{ item }}'}]"
    run = flow(f"steps: [{{each: \"{{{{ [file('{server.url}/a.txt')] }}}}\", steps: {steps}}}]")
    write("mended", "")
    [row] = fanfold.retry(run.id).results()
    assert row.result["stdout"] == "content" == Path("seen").read_text()


def test_local_parts_and_folders(cli):
    write("days/1/a.csv", "id;n\n1;2\n")
    write("days/2/a.csv", "id;n\n3;4\n")
    assert (
        cli.run("each", "days/*/a.csv", "--rows", "--delimiter", ";", "-j", 1, "--", "echo", "{{ item.n }}").stdout
        == "2\n4\n"
    )
    assert cli.run("each", "days/*/", "-j", 1, "--", "echo", "{{ item.name }}").stdout == "1\n2\n"


def test_a_save_keeps_an_object_that_has_changed_since_the_run_wrote_it(flow, server, lake):
    server.reply("/2", lambda request: 500 if request.nth == 1 else {})
    flow(f"steps: [{{each: [1, 2], steps: [{{http: '{server.url}/{{{{ item }}}}'}}], save: '{lake.uri}/out.jsonl'}}]")
    lake.put("out.jsonl", "edited")
    (saved,) = fanfold.retry().status()["saved"]
    assert lake.get("out.jsonl") == b"edited"
    assert lake.get(saved.removeprefix(f"{lake.uri}/")).count(b'"success"') == 2
