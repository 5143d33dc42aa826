"""Input that is far too large or too deep is refused quickly, under a cap on memory and processor time."""

import gzip
import resource
import zipfile
from pathlib import Path

import pytest
import xlsxwriter
from support import Reply, write

MEBIBYTE = 1 << 20
HEADS = {
    "native": "steps: [{log: x}]\nvars:\n",
    "kestra": "id: a\nnamespace: b\ntasks: [{id: c, type: io.kestra.plugin.core.log.Log, message: x}]\nvariables:\n",
    "digdag": "+a: {echo>: x}\n_export:\n",
    "kdeps": "resources:\n- id: a\n  config:\n   data:\n",
    "digibee": '"flowSpec":\n',
}


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (700 * MEBIBYTE,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def refusal(cli, *arguments, code=2):
    said = cli.run(*arguments, code=code, preexec_fn=capped).stderr
    assert len(said) < 3000
    return said


def bomb(head, filler=b"x"):
    """A gibibyte, as a series of gzip members."""
    return gzip.compress(head) + gzip.compress(filler * MEBIBYTE) * 1024


@pytest.mark.parametrize(
    ("suffix", "head"),
    [("csv", b"a\n"), ("csv", b'a\n"'), ("jsonl", b'"'), ("json", b'["'), ("txt", b""), ("ion", b'"')],
)
def test_a_gzip_bomb_is_refused(cli, suffix, head):
    Path(f"rows.{suffix}.gz").write_bytes(bomb(head))
    assert "64 MiB" in refusal(cli, "each", f"rows.{suffix}.gz", "--", "true")


def test_a_reply_that_is_a_gzip_bomb_fails_its_item(cli, server):
    packed = gzip.compress(b"x" * 100 * MEBIBYTE, 1)
    server.reply(".*", Reply(200, packed, {"Content-Encoding": "gzip"}))
    assert "64 MiB" in refusal(cli, "each", write("rows.txt", "a\n"), "--http", server.url, code=1)


def workbook(cells):
    with xlsxwriter.Workbook("plain.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["id", "one"])
    with (
        zipfile.ZipFile("plain.xlsx") as plain,
        zipfile.ZipFile("rows.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out,
    ):
        for name in plain.namelist():
            before, end, after = plain.read(name).partition(b"</sheetData>")
            with out.open(name, "w") as part:
                part.writelines([before, *(cells if end else ()), end, after])
    return "rows.xlsx"


def test_a_workbook_with_a_huge_cell_is_refused(cli):
    cell = [b'<row r="3"><c r="A3" t="inlineStr"><is><t>', *[b"x" * MEBIBYTE] * 400, b"</t></is></c></row>"]
    assert "rows.xlsx" in refusal(cli, "each", workbook(cell), "--", "true")


def test_a_workbook_with_a_stray_cell_in_the_far_corner_does_not_exhaust_memory(cli):
    corner = workbook([b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'])
    assert cli.run("each", corner, "--", "true", code=None, preexec_fn=capped).code in (0, 2)


@pytest.mark.parametrize("format", HEADS)
def test_an_alias_bomb_is_refused(cli, format):
    levels = "".join(f"    k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    path = write("flow.yaml", f"{HEADS[format]}    k0: &k0 x\n{levels}")
    said = refusal(cli, "run", path, "--from", format)
    assert "4 MiB" in said or (format == "digibee" and "JSON" in said)


@pytest.mark.parametrize("format", HEADS)
def test_a_deeply_nested_workflow_is_refused(cli, format):
    deep = "[" * 100_000 + "]" * 100_000
    text = f'{{"flowSpec": {deep}}}' if format == "digibee" else f"{HEADS[format]}    k: {deep}\n"
    assert "nest" in refusal(cli, "run", write("flow.yaml", text), "--from", format)


@pytest.mark.parametrize("suffix", ["json", "jsonl", "ion"])
@pytest.mark.parametrize("depth", [600, 100_000])
def test_a_deeply_nested_record_runs_or_is_refused(cli, suffix, depth):
    path = write(f"rows.{suffix}", "[" * depth + "]" * depth + "\n")
    assert cli.run("each", path, "-o", "out.csv", "--", "true", code=None, preexec_fn=capped).code in (0, 2)


def test_a_deeply_nested_reply_or_input_gives_no_traceback(cli, server):
    deep = "[" * 100_000 + "]" * 100_000
    server.reply(".*", Reply(200, deep.encode(), {"Content-Type": "application/json"}))
    assert cli.run("each", write("rows.txt", "a\n"), "--http", server.url, "-o", "out.csv", code=None).code in (0, 1)
    path = write("flow.yaml", "inputs: {a: json}\nsteps: [{set: '{{ inputs.a }}'}]")
    assert cli.run("run", path, "-i", f"a=@{write('a.json', deep)}", code=None).code in (0, 2)


def test_digdag_includes_that_multiply_are_refused(cli):
    for n in range(30):
        write(f"part{n}.dig", f"a:\n  !include : part{n + 1}.dig\nb:\n  !include : part{n + 1}.dig\n")
    write("part30.dig", "x: 1\n")
    assert "MiB" in refusal(cli, "run", write("flow.dig", "_export:\n  !include : part0.dig\n+a: {echo>: x}\n"))


def test_variables_that_multiply_are_refused(cli):
    levels = "".join(f"  k{n + 1}: '{{{{ vars.k{n} }}}}{{{{ vars.k{n} }}}}'\n" for n in range(40))
    assert "flow.yaml" in refusal(cli, "run", write("flow.yaml", f"{HEADS['native']}  k0: x\n{levels}"))


def test_a_workflow_that_calls_itself_stops_at_32_levels(cli):
    assert "32" in refusal(cli, "run", write("flow.yaml", "steps: [{call: flow}]"), code=1)
