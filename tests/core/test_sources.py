"""Sources and batches, from the file to the item."""

import gzip
import json
from pathlib import Path

import pytest
from support import counts, read_csv, write, write_ids

import fanfold


def items(run):
    assert run.state == "success", run.error
    return [row.item for row in run.results()]


@pytest.mark.parametrize("batch", ["", "batch: {rows: 2},", "batch: {bytes: 1KB},", "batch: {partitions: 3},"])
@pytest.mark.parametrize(("name", "text"), [("a.csv", ""), ("a.json", ""), ("a.csv", "id,name\n"), ("a.json", "[]")])
def test_an_empty_source_succeeds_with_no_child(flow, name, text, batch):
    write(name, text)
    run = flow(f"""
        steps:
          - {{id: all, each: {name}, {batch} steps: [{{assert: false}}], save: out.csv}}
          - {{id: next, set: "{{{{ steps.all.results }}}}"}}
        outputs: {{seen: "{{{{ steps.next }}}}"}}
    """)
    assert (run.state, run.counts.total, run.outputs) == ("success", 0, {"seen": []})
    assert read_csv("out.csv") == []


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{range: [1, 7, 2]}", [1, 3, 5]),
        ("{sql: 'select * from range(2) t(n)'}", [{"n": 0}, {"n": 1}]),
        ("{file: bare.txt, format: csv, header: false}", [["1", "a"]]),
        ("{file: latin.csv, encoding: latin-1}", [{"name": "Ørsted"}]),
        ("{file: deep.json, path: data.rows}", [1, 2]),
        ("rows.jsonl.gz", [{"n": 1}]),
    ],
)
def test_each_kind_of_source_gives_its_items(flow, source, expected):
    write("bare.txt", "1,a\n")
    write("deep.json", '{"data": {"rows": [1, 2]}}')
    Path("latin.csv").write_bytes("name\nØrsted\n".encode("latin-1"))
    Path("rows.jsonl.gz").write_bytes(gzip.compress(b'{"n": 1}\n'))
    assert items(flow(f"steps: [{{each: {source}, steps: [{{set: 1}}]}}]")) == expected


def test_a_glob_gives_files_in_sorted_order(cli):
    write("in/b c.txt", "22")
    write("in/a.txt", "1")
    script = "echo {{ item.name }} {{ item.stem }} {{ item.size }}; cat {{ item }}; echo"
    assert cli.run("each", "in/*.txt", "--", "sh", "-c", script).stdout == "a.txt a 1\n1\nb c.txt b c 2\n22\n"


def test_invisible_bytes_stay_out_of_the_data(flow):
    Path("users.csv").write_bytes("\ufeffid,name\r\n007,Ørsted\r\n".encode())
    run = flow("""steps: [{each: users.csv, steps: [{assert: "item.id == '007'"}], save: out.csv}]""")
    assert items(run) == [{"id": "007", "name": "Ørsted"}]
    assert read_csv("out.csv")[0].items() >= {"id": "007", "name": "Ørsted"}.items()


@pytest.mark.parametrize("text", ["id;name\r7;a\r", "id\tname\n7\ta\n\n\n", " ID , Name\n7, a\n,\n"])
def test_an_untidy_csv_reads_like_a_clean_one(flow, text):
    Path("users.csv").write_bytes(text.encode())
    run = flow("steps: [{each: users.csv, steps: [{set: '{{ item.id }}|{{ item.name }}'}]}]")
    assert [row.result for row in run.results()] == ["7|a"]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.jsonl", b'{"id": 1}\n{"id": 2}\n{"id": \n', "a.jsonl:3"),
        ("a.csv", b"id\n1\n\xd8rsted\n", "encoding"),
        ("a.csv", b"ids,name\n1,a\n", "'ids'"),
        ("other.csv", b"", "a.csv"),
    ],
)
def test_a_bad_source_is_refused_before_any_item_starts(cli, name, content, said):
    Path(name).write_bytes(content)
    assert said in cli.run("each", name.replace("other", "a"), "--", "touch", "ran{{ item.id }}", code=2).stderr
    assert not list(Path().glob("ran*"))


def test_one_item_without_a_field_fails_alone(flow):
    write("a.jsonl", '{"id": 1}\n{"di": 2}\n{"id": 3}\n')
    run = flow("steps: [{each: a.jsonl, steps: [{set: '{{ item.id }}'}]}]")
    assert [row.state for row in run.results()] == ["success", "failed", "success"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.json"])
def test_batches_are_cut_between_records_and_each_file_parses_alone(flow, name):
    rows = [{"id": "1", "note": "a\nb"}, {"id": "2", "note": "c"}, {"id": "3", "note": "d"}]
    write(name, 'id,note\n1,"a\nb"\n2,c\n3,d\n' if name == "rows.csv" else json.dumps(rows, indent=2))
    run = flow(f"steps: [{{each: {name}, batch: {{rows: 2}}, steps: [{{set: '{{{{ batch.file }}}}'}}]}}]")
    parse = read_csv if name == "rows.csv" else lambda path: json.loads(Path(path).read_text())
    assert items(run) == [parse(row.result) for row in run.results()] == [rows[:2], rows[2:]]


@pytest.mark.parametrize(
    ("batch", "sizes"),
    [("{rows: 4}", [4, 4, 2]), ("{partitions: 2}", [5, 5]), ("{partitions: 20}", [1] * 10), ("{bytes: 1}", [1] * 10)],
)
def test_batches_lose_and_reorder_nothing(flow, batch, sizes):
    write_ids("users.csv", 10)
    batches = items(flow(f"steps: [{{each: users.csv, batch: {batch}, steps: [{{set: 1}}], save: out.csv}}]"))
    assert list(map(len, batches)) == sizes
    assert [row["id"] for batch in batches for row in batch] == [str(id) for id in range(10)]
    assert [row["id"] for row in read_csv("out.csv")] == [str(id) for id in range(10)]


def test_a_separator_cuts_plain_text_into_records(flow):
    write("a.txt", "a;b;c")
    run = flow("steps: [{each: a.txt, batch: {rows: 2, separator: ';'}, steps: [{set: 1}]}]")
    assert items(run) == [["a", "b"], ["c"]]


def test_a_sub_workflow_gets_a_batch_as_a_file(flow):
    write_ids("users.csv", 3)
    write(
        "child.yaml",
        """
        id: child
        inputs: {rows: file}
        steps: [{id: all, each: "{{ inputs.rows }}", steps: [{set: "{{ item.id }}"}]}]
        outputs: {ids: "{{ steps.all.results }}"}
    """,
    )
    run = flow("steps: [{each: users.csv, batch: 2, call: child}]")
    assert [row.result for row in run.results()] == [{"ids": ["0", "1"]}, {"ids": ["2"]}]


@pytest.mark.parametrize(
    ("text", "template", "printed"),
    [("a b\nc, d\n", "{{ item }}", "a b\nc, d\n"), ('{"id": 7}\n', "{{ item.id }}", "7\n"), ("", "{{ item }}", "")],
)
def test_standard_input_is_read_as_lines_or_json(cli, text, template, printed):
    assert cli.run("each", "-", "--", "echo", template, stdin=text).stdout == printed


def test_standard_input_takes_a_format_and_commands_do_not_read_it(cli):
    status = cli.json("each", "-", "--format", "csv", "--", "cat", stdin="id\n1\n2\n")
    assert counts(status) == {"success": 2}
    assert [(row.item, row.result["stdout"]) for row in fanfold.get().results()] == [({"id": n}, "") for n in "12"]


def test_units_and_totals_stop_the_run_until_options_say_what_they_are(cli):
    write("a.csv", "part,weight\n,kg\npens,4\nink,2\nTotal,6\n")
    echo = ("--", "echo", "{{ item.part }}")
    assert "--header-rows 2" in cli.run("each", "a.csv", *echo, code=2).stderr
    assert "--skip-footer 1" in cli.run("each", "a.csv", "--header-rows", "2", *echo, code=2).stderr
    assert cli.run("each", "a.csv", "--header-rows", "2", "--skip-footer", "1", *echo).stdout == "pens\nink\n"
    assert cli.run("each", "a.csv", "--header-rows", "1", "--skip-footer", "0", *echo).stdout.endswith("Total\n")


def test_advice_on_the_command_line_names_flags_that_work(cli):
    write("a.tsv", 'id\ttitle\tnote\n1\t"Big Al" live\n')
    echo = ("--", "echo", "{{ item.title }}")
    assert "set --no-quotes if" in cli.run("each", "a.tsv", *echo, code=2).stderr
    said = cli.run("each", "a.tsv", "--no-quotes", *echo, code=2).stderr
    assert ("set --ragged if" in said, "--no-header" in said, "`" in said) == (True, True, False)
    assert cli.run("each", "a.tsv", "--no-quotes", "--ragged", *echo).stdout == '"Big Al" live\n'


@pytest.mark.usefixtures("home")
def test_advice_in_python_names_the_argument():
    write("a.csv", "Ada,34\nBo,35\n")
    with pytest.raises(fanfold.SourceError, match=r'read=\{"header": False\}.*read=\{"header_rows": 1\}'):
        fanfold.each("a.csv", len)
    assert items(fanfold.each("a.csv", len, read={"header": False})) == [["Ada", "34"], ["Bo", "35"]]


@pytest.mark.parametrize("source", ["a.csv", "{{ file('a.csv') }}"])
def test_advice_in_a_workflow_shows_where_the_option_goes(flow, source):
    write("a.csv", "Ada,34\nBo,35\n")
    said = flow(f'steps: [{{each: "{source}", steps: [{{set: 1}}]}}]').error
    advised = f'{{file: "{source}", header: false}}'
    assert (advised in said, "--" in said) == (True, False)
    assert len(items(flow(f"steps: [{{each: {advised}, steps: [{{set: 1}}]}}]"))) == 2
