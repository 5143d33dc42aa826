import datetime as dt
import json
from pathlib import Path

import pytest
from support import counts, crash, lines, write

import fanfold

from .flows import logs, run, said, save

pytestmark = pytest.mark.usefixtures("home")

FIVE = "a\nbb\nccc\ndddd\ne\n"
ECHO = """
    inputs: [{id: data, type: FILE}, {id: n, type: INT, required: false}]
    tasks:
      - {id: show, type: .log.Log, message: "{{ read(inputs.data) }}"}
    outputs:
      - {id: text, type: STRING, value: "{{ read(inputs.data) }}"}
      - {id: n, type: INT, value: "{{ inputs.n }}"}
"""
PICKY = """
    inputs: [{id: data, type: FILE}]
    tasks:
      - {id: strict, type: .execution.Fail, condition: "{{ read(inputs.data) contains 'bb' }}", errorMessage: no bees}
      - {id: lax, type: .execution.Fail, condition: "{{ read(inputs.data) contains 'e' }}", allowFailure: true}
"""
CALLING = """
    inputs: [{id: data, type: FILE}, {id: url, type: STRING}]
    tasks:
      - {id: get, type: .http.Request, uri: "{{ inputs.url }}/{{ read(inputs.data) | trim }}"}
    outputs: [{id: path, type: STRING, value: "{{ fromJson(outputs.get.body).path }}"}]
"""


def each(more: str = "", url: str = "") -> str:
    given = f'data: "{{{{ taskrun.items }}}}", n: "{{{{ taskrun.iteration }}}}", url: "{url}"'
    return (
        '{id: each, type: .flow.ForEachItem, items: "{{ inputs.file }}", namespace: shop.ops, flowId: child, '
        f"inputs: {{{given}}}, {more}}}"
    )


def parent(more: str = "", *after: str, url: str = "") -> str:
    logged = [f'{{id: after{n}, type: .log.Log, message: "{message}"}}' for n, message in enumerate(after)]
    return f"inputs: [{{id: file, type: FILE}}]\ntasks: [{', '.join([each(more, url), *logged])}]\n"


def over(content: str, text: str, name: str = "rows.txt", **options):
    Path(name).write_bytes(content.encode())
    return run(text, {"file": name}, **options)


@pytest.mark.parametrize(
    ("name", "content", "batch", "batches"),
    [
        ("in.txt", FIVE, "rows: 2", ["a\nbb\n", "ccc\ndddd\n", "e\n"]),
        ("in.txt", FIVE, "bytes: 6", ["a\nbb\n", "ccc\n", "dddd\n", "e\n"]),
        ("in.txt", FIVE, "bytes: 3", FIVE.splitlines(keepends=True)),
        ("in.txt", FIVE, "partitions: 2", ["a\nbb\nccc\n", "dddd\ne\n"]),
        ("in.txt", FIVE, "partitions: 9", FIVE.splitlines(keepends=True)),
        ("in.txt", FIVE, "rows: 1, bytes: 1KB", [FIVE]),
        ("in.txt", FIVE, 'rows: "{{ 2 + 3 }}"', [FIVE]),
        ("in.txt", FIVE, 'bytes: "9"', ["a\nbb\nccc\n", "dddd\ne\n"]),
        ("in.txt", FIVE, 'bytes: "{{ 1 }}MB", partitions: 5', [FIVE]),
        ("in.txt", FIVE, 'partitions: "{{ 1 + 1 }}", rows: 1', ["a\nbb\nccc\n", "dddd\ne\n"]),
        pytest.param("in.txt", f"{'x' * 511}\n" * 3, "bytes: 1KB", [f"{'x' * 511}\n" * n for n in (2, 1)], id="KB"),
        ("in.txt", "a\nb\r\nc\r\n", r'separator: "\r\n"', ["a\nb\r\n", "c\r\n"]),
        ("in.txt", "a\nb\r\nc\r\n", r"separator: '\r\n'", ["a\nb\r\n", "c\r\n"]),
        ("in.txt", "x|y", "separator: \"{{ '|' }}\"", ["x|", "y|"]),
        ("in.txt", "x;y;z", 'rows: 2, separator: ";"', ["x;y;", "z;"]),
        ("in.txt", "a\n\nb", "", ["a\n", "b\n"]),
        ("in.txt", "\ufeffa\r\n \r\nb\n", "", ["a\n", "b\n"]),
        pytest.param("in.txt", f"{'x' * 40_000}\n" * 4, "", [f"{'x' * 40_000}\n"] * 4, id="long lines"),
        ("in.csv", 'k\n"p\nq"\nr\n', "header: true", ['k\n"p\nq"\n', "k\nr\n"]),
        ("two words.csv", '"p\nq"\nr\ns\n', "rows: 2", ['"p\nq"\nr\n', "s\n"]),
    ],
)
def test_batches(name, content, batch, batches):
    save("child", ECHO)
    ended = over(content, parent(f"batch: {{{batch}}}"), name)
    assert [row.result for row in ended.results()] == [{"text": text, "n": n} for n, text in enumerate(batches, 1)]


def test_iterations_can_count_from_zero():
    save("child", ECHO)
    ended = over("a\nb\n", parent(), options={"first_iteration": "0"})
    assert [row.result["n"] for row in ended.results()] == [0, 1]


def test_split_count_and_merged_outputs():
    save("child", ECHO)
    after = (
        "{{ read(outputs.each_split.splits) }}",
        "{{ outputs.each_items }}",
        "{{ read(outputs.each_merge.subflowOutputs) }}",
    )
    *_, splits, summary, merged = logs(over("a\nb\n", parent("", *after)))
    assert [uri.startswith("kestra:///shop/ops/main/executions/") and uri[-4:] for uri in splits.split()] == [
        ".txt"
    ] * 2
    assert json.loads(summary)["numberOfBatches"] == 2
    assert json.loads(summary)["iterations"] == {"CREATED": 0, "RUNNING": 0, "SUCCESS": 2}
    assert merged == '{text:"a\\n",n:1}\n{text:"b\\n",n:2}'


def test_without_batch_each_row_is_one():
    save("child", ECHO)
    assert logs(over(FIVE, parent())) == FIVE.split()


@pytest.mark.parametrize("batch", ["rows: 1", "bytes: 10", "partitions: 3"])
@pytest.mark.parametrize(("content", "header"), [("", "false"), ("", "true"), ("id,name\n", "true")])
def test_an_empty_file_succeeds_without_children_and_merges_nothing(batch, content, header):
    save("child", ECHO)
    after = ("{{ outputs | keys }}", "[{{ read(outputs.each_merge.subflowOutputs) }}]")
    ended = over(content, parent(f"batch: {{{batch}, header: {header}}}", *after), "in.csv")
    assert (ended.state, ended.counts.total, logs(ended)) == ("success", 0, ['["each_split","each_merge"]', "[]"])
    assert ended.status()["fanouts"][0]["step"] == "each"


@pytest.mark.parametrize(("array", "total"), [("[]", 0), ('[\n  {"a": 1},\n  {"a": 2},\n  {"a": 3}\n]', 2)])
def test_a_converted_array_is_split_by_its_elements(array, total):
    save("child", ECHO)
    convert = '{id: ion, type: ~serdes.json.JsonToIon, from: "{{ inputs.file }}", newLine: false}'
    split = each("batch: {rows: 2}").replace("inputs.file", "outputs.ion.uri")
    ended = over(array, f"inputs: [{{id: file, type: FILE}}]\ntasks: [{convert}, {split}]")
    assert (ended.state, logs(ended)) == ("success", ["{a:1}\n{a:2}", "{a:3}"][:total])


def test_no_merged_file_is_made_for_a_subflow_without_outputs():
    save("child", PICKY)
    assert logs(over("a\n", parent("", "{{ outputs | keys }}"))) == ['["each_split","each_items"]']


def test_each_batch_may_name_its_own_subflow():
    save("quiet", "tasks: [{id: a, type: .debug.Return}]")
    save("loud", ECHO)
    text = parent("", "{{ read(outputs.each_merge.subflowOutputs) }}")
    text = text.replace("flowId: child", 'flowId: "{{ read(taskrun.items) | trim }}"')
    assert logs(over("quiet\nloud\n", text)) == ["loud", '{text:"loud\\n",n:2}']


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('items: "{{ inputs.file }}", ', "", "task 'each' needs 'items'"),
        ("namespace: shop.ops, ", "", "task 'each' needs 'namespace'"),
        ("flowId: child, ", "", "task 'each' needs 'flowId'"),
        ('"{{ inputs.file }}"', '""', "items: it is empty"),
        ("shop.ops", '""', "namespace: it is empty"),
        ("flowId: child", 'flowId: ""', "flowId: it is empty"),
        ("flowId: child", "flowId: chlid", "no flow shop.ops/chlid.*Did you mean 'shop.ops/child'"),
        *(
            ("flowId", f"{more}, flowId", reason)
            for more, reason in {
                "batch: {row: 1}": "unknown key 'row'.*Did you mean 'rows'",
                "batch: {rows: 0}": "rows: ",
                "batch: {partitions: some}": "partitions: ",
                "batch: {bytes: 10XB}": "bytes: ",
                "batch: {separator: ''}": "separator: it is empty",
                "batch: '{{ vars.batch }}'": "'batch' of task 'each' must be a map",
                "wait: '{{ true }}'": "wait: .* is neither true nor false",
                "transmitFailed: maybe": "transmitFailed: .* is neither true nor false",
                "inheritLabels: maybe": "inheritLabels: .* is neither true nor false",
                "revision: '{{ 1 }}'": "revision: ",
                "scheduleDate: tomorrow": "scheduleDate: 'tomorrow' is not a time with a zone",
                "labels: [a]": "labels: each label in a list has a `key` and a `value`",
                "errors: [{id: a, type: x.Y}]": "the type x.Y is not supported",
            }.items()
        ),
    ],
)
def test_a_faulty_property_is_refused_at_load(old, new, reason):
    save("child", ECHO)
    with pytest.raises(fanfold.WorkflowError, match=f"main.yaml:4: .*{reason}"):
        fanfold.check(save("main", parent().replace(old, new)))


@pytest.mark.parametrize(
    ("more", "reason"),
    [('batch: {rows: "{{ flow.id }}"}', "rows: "), ("batch: {header: true}", "`header` is for a .csv file")],
)
def test_a_split_that_cannot_be_made_fails_the_task_and_runs_its_errors(more, reason):
    save("child", ECHO)
    ended = over(FIVE, parent(f"{more}, errors: [{{id: tell, type: .log.Log, message: told}}]"))
    assert (ended.state, logs(ended)) == ("failed", ["told"])
    assert reason in ended.error


def test_an_input_that_its_type_refuses_fails_only_its_batch():
    save("child", ECHO)
    ended = over("1\nx\n3\n", parent().replace("taskrun.iteration", "read(taskrun.items) | trim"))
    assert [row.state for row in ended.results()] == ["success", "failed", "success"]
    assert "input 'n' of 'child': 'x' is not a whole number" in ended.error


def test_a_child_that_is_cancelled_fails_the_task():
    save("child", "concurrency: {limit: 1, behavior: CANCEL}\ntasks: [{id: a, type: .flow.Sleep, duration: PT0.2S}]")
    handler = 'errors: [{id: tell, type: .log.Log, message: "{{ outputs.each_items.iterations }}"}]'
    ended = over("a\nb\n", parent(handler))
    assert (ended.state, logs(ended)) == ("failed", ['{"CREATED":0,"RUNNING":0,"SUCCESS":1,"FAILED":1}'])


def test_every_batch_runs_and_errors_run_once():
    save("child", PICKY)
    handler = 'errors: [{id: tell, type: .log.Log, message: "{{ outputs.each_items.iterations }} {{ errorLogs() }}"}]'
    ended = over(FIVE, parent(handler, "not reached"))
    assert (ended.state, counts(ended.status())) == ("failed", {"success": 4, "failed": 1})
    assert logs(ended) == [
        '{"CREATED":0,"RUNNING":0,"SUCCESS":3,"WARNING":1,"FAILED":1} [{"taskId":"strict","message":"no bees"}]'
    ]


@pytest.mark.parametrize(
    ("content", "more", "state"),
    [
        (FIVE, "transmitFailed: false", "success"),
        (FIVE, "wait: false, transmitFailed: true", "success"),
        (FIVE, "allowFailure: true", "warning"),
        ("a\ne\n", "", "warning"),
        ("a\ne\n", "allowWarning: true", "success"),
    ],
)
def test_the_state_of_the_children_is_transmitted_on_request(content, more, state):
    save("child", PICKY)
    ended = over(content, parent(more, "reached"))
    assert (ended.state, logs(ended)) == (state, ["reached"])


def test_without_wait_the_flow_goes_on_and_the_children_are_drained(server):
    save("child", CALLING)
    gate = server.hold("/[ab]")
    server.reply("/b", 500)
    server.reply("/next.*", lambda request: gate.release() or 200)
    tell = (
        f'{{id: next, type: .http.Request, uri: "{server.url}/next/{{{{ outputs.each_items.iterations.SUCCESS }}}}"}}'
    )
    ended = over("a\nb\n", f"inputs: [{{id: file, type: FILE}}]\ntasks: [{each('wait: false', server.url)}, {tell}]")
    assert (ended.state, counts(ended.status())) == ("success", {"success": 1, "failed": 1})
    assert "/next/2" in server.paths


def test_no_child_starts_before_its_date():
    save("child", ECHO)
    date = dt.datetime.now(dt.UTC) + dt.timedelta(seconds=0.6)
    ended = over("a\nb\n", parent(f'scheduleDate: "{date.isoformat()}"'))
    assert [line.time >= date.timestamp() for line in ended.logs()] == [True, True]


def test_each_batch_may_have_its_own_date():
    save("child", ECHO)
    date = dt.datetime.now(dt.UTC) + dt.timedelta(seconds=0.6)
    dates = f"{date.isoformat()}\n2020-01-01T00:00:00+01:00[Europe/Oslo]\n"
    times = {line.text: line.time for line in over(dates, parent('scheduleDate: "{{ read(taskrun.items) }}"')).logs()}
    assert times.keys() == set(dates.split())
    assert times[date.isoformat()] >= date.timestamp()


@pytest.mark.parametrize(("inherit", "seen"), [("null", "child 1 none true"), ("true", "child 1 north true")])
def test_labels_reach_the_child_and_the_status(inherit, seen):
    message = "{{ labels.own }} {{ labels.batch }} {{ labels.site ?? 'none' }} "
    message += "{{ labels.system.correlationId == trigger.executionId }}"
    save("child", f'labels: {{own: child}}\ntasks: [{{id: show, type: .log.Log, message: "{message}"}}]')
    given = f'inheritLabels: {inherit}, labels: {{batch: "{{{{ taskrun.iteration }}}}", kind: nightly}}'
    ended = over("a\nb\n", "labels: [{key: site, value: north}]\n" + parent(given))
    assert logs(ended) == [seen, seen.replace("1", "2")]
    assert ended.status()["labels"] == {"site": "north"}
    assert ended.status()["child_labels"]["each"].items() >= {"own": "child", "kind": "nightly"}.items()
    assert "batch" not in ended.status()["child_labels"]["each"]


def test_each_new_text_of_a_flow_is_a_revision():
    for word in ("first", "second"):
        save("child", f'tasks: [{{id: show, type: .log.Log, message: "{word} {{{{ flow.revision }}}}"}}]')
        latest = logs(over("a\n", parent()))
    assert latest == ["second 2"]
    assert len(fanfold.prune()) == 2
    assert logs(over("a\n", parent("revision: 1"))) == ["first 1"]
    with pytest.raises(
        fanfold.WorkflowError, match=r"revision 7 of shop\.ops/child is not kept here\. The latest is 2"
    ):
        over("a\n", parent("revision: 7"))


def test_files_of_one_flow_are_told_apart_by_their_written_revisions():
    for number in (3, 4):
        text = f"tasks: [{{id: show, type: .log.Log, message: text {number}}}]"
        save("child", text, f"child{number}.yaml")
        save("child", f"revision: {number}\n{text}", f"numbered/child{number}.yaml")
    with pytest.raises(fanfold.WorkflowError, match=r"child3\.yaml and child4\.yaml all define shop\.ops/child"):
        over("a\n", parent())
    for number in (3, 4):
        Path(f"child{number}.yaml").unlink()
    assert [logs(over("a\n", parent(more), flows="numbered")) for more in ("", "revision: 3")] == [
        ["text 4"],
        ["text 3"],
    ]


def test_a_limit_on_the_subflow_holds_under_a_burst():
    marks = Path("marks").absolute()
    script = f"{{id: mark, type: ~scripts.shell.Script, script: 'echo in >>{marks}; sleep 0.01; echo out >>{marks}'}}"
    save("child", f"concurrency: {{limit: 1}}\ntasks: [{script}]")
    assert over("x\n" * 12, parent()).counts.success == 12
    assert lines(marks) == ["in", "out"] * 12


@pytest.mark.parametrize(
    "tasks",
    [
        "tasks: [EACH, READ]",
        "tasks: [{id: if, type: .flow.If, condition: true, then: [EACH]}, READ]",
        "tasks: [{id: both, type: .flow.Parallel, tasks: [EACH]}, READ]",
        "tasks: [{id: boom, type: .execution.Fail}]\nerrors: [EACH, READ]",
        'tasks: [{id: sub, type: .flow.Subflow, namespace: shop.ops, flowId: middle, inputs: "{{ inputs }}"}]',
    ],
)
def test_it_works_in_every_position(tasks):
    merged = "{{ read(outputs.each_merge.subflowOutputs) }}"
    save("child", ECHO)
    save("middle", parent("", merged))
    tasks = tasks.replace("EACH", each()).replace("READ", f'{{id: read, type: .log.Log, message: "{merged}"}}')
    ended = over("a\nb\n", "inputs: [{id: file, type: FILE}]\n" + tasks)
    assert logs(ended)[-1] == '{text:"a\\n",n:1}\n{text:"b\\n",n:2}'


def test_inside_a_loop_it_reads_the_value_of_its_parent_and_its_outputs_nest():
    save("child", ECHO)
    inner = each('batch: {rows: "{{ parent.taskrun.value }}"}')
    ended = over(
        FIVE,
        f"""
        inputs: [{{id: file, type: FILE}}]
        tasks:
          - {{id: sizes, type: .flow.EachSequential, value: [2, 5], tasks: [{inner}]}}
          - {{id: after, type: .log.Log, message: "{{{{ outputs.each_items | jq('map_values(.numberOfBatches)') }}}}"}}
        """,
    )
    assert logs(ended)[-1] == '[{"2":3,"5":1}]'


def test_a_batch_can_be_split_again():
    save("leaf", ECHO)
    save("child", parent().replace("flowId: child", "flowId: leaf").replace("file", "data"))
    assert sorted(logs(over(FIVE, parent("batch: {rows: 3}")))) == FIVE.splitlines()


def test_children_that_end_together_are_all_merged_in_order():
    save("child", ECHO.replace("tasks:", "tasks:\n      - {id: nap, type: .flow.Sleep, duration: PT0.01S}"))
    for _ in range(20):
        seen = logs(over("x\n" * 200, parent("", "{{ read(outputs.each_merge.subflowOutputs) }}")))
        assert seen == ["x"] * 200 + ["\n".join(f'{{text:"x\\n",n:{n}}}' for n in range(1, 201))]


def test_a_batch_that_is_only_read_makes_no_file(home):
    save("child", ECHO)
    assert over("row\n" * 5000, parent()).counts.success == 5000
    assert len(list(home.rglob("*"))) < 40


def test_data_is_never_rendered():
    save("child", ECHO)
    rows = ["{{ 6*7 }}\n", "${1+1}\n", "{% x\n"]
    assert [row.result["text"] for row in over("".join(rows), parent()).results()] == rows


@pytest.mark.parametrize("more", ["", "wait: false", 'scheduleDate: "2020-01-01T00:00:00Z"'])
def test_a_resume_runs_no_finished_child_again(cli, server, more):
    save("child", CALLING)
    save("main", parent(more, url=server.url))
    write("rows.txt", "".join(f"{n}\n" for n in range(20)))
    gate = server.hold(after=8)
    in_flight = crash(cli.start("run", "main.yaml", "-i", "file=rows.txt", "-j", "3"), gate, 3)
    write("rows.txt", "changed\n")
    Path("child.yaml").unlink()
    assert counts(cli.json("resume")) == {"success": 20}
    assert server.repeated() == in_flight
    assert [row["result"]["path"] for row in cli.results()] == [f"/{n}" for n in range(20)]


def test_retry_runs_only_the_failed_children(server):
    save("child", CALLING)
    server.reply("/b", lambda request: 500 if request.nth == 1 else {"path": "/b"})
    ended = over("a\nb\nc\n", parent("", "{{ read(outputs.each_merge.subflowOutputs) }}", url=server.url))
    assert ended.state == "failed"
    assert logs(fanfold.retry()) == ['{path:"/a"}\n{path:"/b"}\n{path:"/c"}']
    assert server.repeated() == {"/b"}


def test_retry_calls_the_subflow_as_it_is_today(server):
    save("child", CALLING.replace("fromJson(outputs.get.body).path", "outputs.get.bdy"))
    assert over("a\n", parent(url=server.url)).state == "failed"
    save("child", CALLING)
    assert [row.result for row in fanfold.retry().results()] == [{"path": "/a"}]
    assert server.paths == ["/a"]


def test_query_rows_from_the_web_reach_a_shell_as_files(server):
    server.reply("/stock.csv", "sku,left\nA-1,4\nB 2,0\n")
    save(
        "line",
        """
        inputs: [{id: row, type: STRING}]
        tasks: [{id: print, type: ~scripts.shell.Commands, runner: PROCESS, commands: ['cat "{{ inputs.row }}"']}]
        """,
    )
    seen = said(f"""
        tasks:
          - id: stock
            type: ~jdbc.duckdb.Query
            store: true
            sql: INSTALL httpfs; LOAD httpfs; SELECT * FROM read_csv_auto('{server.url}/stock.csv');
          - id: each
            type: .flow.ForEachItem
            items: "{{{{ outputs.stock.uri }}}}"
            namespace: "{{{{ flow.namespace }}}}"
            flowId: line
            inputs: {{row: "{{{{ taskrun.items }}}}"}}
    """)
    assert sorted(seen) == ['{sku:"A-1",left:4}', '{sku:"B 2",left:0}']


def test_a_downloaded_array_reaches_children_as_json(server):
    server.reply("/pets", [{"name": "Mü", "age": 3, "toy": None}, {"name": "Rex", "age": 1.5}])
    save("pet", 'inputs: [{id: pet, type: JSON}]\ntasks: [{id: show, type: .log.Log, message: "{{ inputs.pet }}"}]')
    seen = said(f"""
        tasks:
          - {{id: get, type: ~fs.http.Download, uri: "{server.url}/pets", timeout: PT20S}}
          - {{id: ion, type: ~serdes.json.JsonReader, from: "{{{{ outputs.get.uri }}}}", newLine: false}}
          - {{id: lines, type: ~serdes.json.JsonWriter, from: "{{{{ outputs.ion.uri }}}}"}}
          - id: each
            type: io.kestra.core.tasks.flows.ForEachItem
            items: "{{{{ outputs.lines.uri }}}}"
            namespace: shop.ops
            flowId: pet
            inputs: {{pet: "{{{{ json(read(taskrun.items)) }}}}"}}
    """)
    assert seen == ['{"name":"Mü","age":3,"toy":null}', '{"name":"Rex","age":1.5}']
