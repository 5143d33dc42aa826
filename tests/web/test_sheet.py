"""The list of items as a sheet, its filters and downloads, and the log."""

import datetime as dt
import html
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest
from support import read_csv, write

import fanfold
from fanfold.web.queries import logs

EXAMPLES = Path(__file__).parents[2] / "examples"
LONG = "A bell rang, and then " * 10 + "it stopped."
TICKETS = """
    id: tickets
    steps:
      - id: rows
        each: tickets.csv
        steps:
          - {log: "Größe {{ item.id }}"}
          - {assert: "{{ item.id | int != 7 }}"}
          - set: {team: "{{ 'billing' if item.id | int % 3 == 0 else 'app' }}", id: 1, more: {kind: "k{{ item.id }}"}}
"""


@pytest.fixture
def tickets(site, flow):
    write("tickets.csv", "id,channel,text\n" + "".join(f'{n},{"mc"[n % 2]},"{LONG}"\n' for n in range(120)))
    return f"/runs/{flow(TICKETS).id}"


def headings(site, path):
    head = re.search(r'class="sheet">\s*<thead>(.*?)</thead>', site.html(path))[1]
    return [html.unescape(name) for name in re.findall(r"<th\b[^>]*>(.*?)</th>", head)][1:-1]


def test_the_sheet_has_the_saved_files_columns_and_whole_texts(site, tickets):
    fanfold.get().save("saved.csv")
    names = [name for name in read_csv("saved.csv")[0] if name != "state"]
    assert (
        headings(site, f"{tickets}/items") == names == ["id", "channel", "text", "team", "result.id", "more", "error"]
    )
    assert f"#0 0 m {LONG} billing 1 kind: k0" in site.text(f"{tickets}/items")
    following = site.link(f"{tickets}/items?hide=text&hide=more", "Next")
    assert headings(site, following) == ["id", "channel", "team", "result.id"]


def test_columns_of_few_values_show_their_distribution_and_lead_to_their_items(site, tickets):
    assert "channel m 60 c 60 team app 79 billing 40 (empty) 1" in site.text(f"{tickets}/items")
    billing = site.link(f"{tickets}/items", "billing")
    assert ("channel m 20 c 20 40 items" in site.text(billing), site.listed(billing)[:2]) == (True, [0, 3])
    assert site.listed(site.link(billing, "c")) == list(range(3, 120, 6))
    assert site.listed(site.link(f"{tickets}/items", "(empty)")) == [7]


def test_the_values_of_many_items_are_those_of_the_first_until_all_are_counted(site, flow):
    run = flow('steps: [{each: {range: 3000}, steps: [{set: "{{ item >= 900 }}"}]}]')
    path = f"/runs/{run.id}/items"
    assert "of the first 1,000 items result false 900 true 100" in site.text(path)
    assert "Values result true 2,100 false 900" in site.text(site.link(path, "Count their values"))


@pytest.mark.parametrize(
    ("text", "found"), [("team: billing", range(0, 120, 3)), ("Kind: K119", [119]), ("team: m", []), ("channel", [])]
)
def test_a_search_finds_what_the_list_shows(site, tickets, text, found):
    assert site.listed(f"{tickets}/items?q={text}") == list(found)


@pytest.mark.parametrize("query", ["column=team&is=billing", "q=billing"])
def test_next_and_download_follow_the_filter(site, tickets, query):
    path = f"{tickets}/items?{query}"
    following = site.link(site.link(path, "#3"), "Next")
    assert "rows #6" in site.text(following)
    assert "rows #3" in site.text(site.link(following, "Previous"))
    assert site.link(site.link(path, "#117"), "Next") is None
    write("listed.csv", site.html(site.link(path, "csv")))
    assert [int(row["id"]) for row in read_csv("listed.csv")] == list(range(0, 120, 3))


def test_an_item_with_failures_inside_is_found_and_its_inner_list_downloads_its_own_rows(site, flow):
    run = flow("""
        steps:
          - id: outer
            each: [[1, 2], [3, 0], [4]]
            steps: [{id: inner, each: "{{ item }}", tolerate: 1, steps: [{assert: "{{ item > 0 }}"}]}]
        """)
    path = f"/runs/{run.id}/items?state=warning"
    assert ("failures inside 1" in site.text(path), site.listed(path)) == (True, [1])
    inner = site.link(site.link(site.link(path, "#1"), "2 items"), "List its items")
    assert [json.loads(line)["item"] for line in site.html(site.link(inner, "jsonl")).splitlines()] == [3, 0]


def test_the_log_is_searched_filtered_and_downloaded(site, tickets, monkeypatch):
    def lines(**query):
        return re.findall(r'class="where faint"><a href="(.*?)"', site.html(f"{tickets}/logs", **query))

    assert [int(each.rpartition("/")[2]) for each in lines(q="GRÖSSE 11")] == [*range(119, 109, -1), 11]
    assert lines(level="errors") == lines(level="errors", q="Assert") == [site.link(f"{tickets}/items", "#7")]
    assert site.html(site.link(f"{tickets}/logs", "Download the whole log")).count("Größe") == 120
    monkeypatch.setattr(logs, "_WINDOW", 10)
    monkeypatch.setattr(logs.scans, "SEARCH_SECONDS", 0)
    assert "data-onward" in site.html(f"{tickets}/logs", q="nowhere")


def test_a_commands_file_bytes_and_a_long_input_can_be_downloaded(site, flow):
    write("work.py", "def blob(item): return {'image': b'\\xff\\x00'}")
    run = flow(
        """
        inputs: {rows: json}
        steps:
          - each: "{{ inputs.rows }}"
            steps: [{run: {command: "echo made > out.txt", files: out.txt}}, {python: "work.py:blob"}]
        """,
        {"rows": ["x" * 20_000 + "end"]},
    )
    item = site.link(f"/runs/{run.id}/items", "#0")
    assert site.html(site.link(item, "Download")).endswith("xend")
    assert site.get(site.link(item, "image.bin")).content == b"\xff\x00"
    assert site.html(made := site.link(item, "out.txt")) == "made\n"
    write("out.txt", "something else")
    assert (site.get(made).status_code, site.link(item, "out.txt")) == (404, None)


def test_a_foreachitem_child_shows_its_rows(site):
    listed = f"/runs/{fanfold.run(EXAMPLES / 'kestra/restock.yaml').id}/items"
    for path in (listed, site.link(listed, "#0")):
        assert 'sku:"bolt-m4"' in site.text(path)
    assert "bolt-m4" in site.html(site.link(path, "Download"))


def test_digibees_steps_have_their_authors_names(site):
    message = json.loads((EXAMPLES / "digibee/loans.json").read_text())
    run = fanfold.run(EXAMPLES / "digibee/overdue.json", {"message": message})
    assert site.steps(f"/runs/{run.id}").keys() >= {"Each late loan", "Has an address"}
    assert re.search(r"Each late loan 3 of 3 items ended .* by cause 1 Has an address", site.text(f"/runs/{run.id}"))


def test_a_report_holds_the_first_items_and_the_values(site, tickets):
    text = site.text(f"{tickets}/report")
    assert ("team app 79 billing 40" in text, f"#49 49 c {LONG}" in text, "#50 50" in text) == (True, True, False)


ODD = [
    *([], [None, None], [{}, {}], [[1, [2]], "a", {"a": 1}], [{"": 1, "state": "x", "error": "y", 7: 8}] * 2),
    *([float("nan"), 10**30, Decimal("0.10"), dt.date(2031, 1, 2), b"\xff"], ["a\0b", "a\0b", "\n", "&=#?%"]),
    [{f"c{n}": n for n in range(100)}] * 2,
]


@pytest.mark.parametrize(("items", "batch"), [*((items, {}) for items in ODD), (ODD[3], {"batch": 2})])
def test_every_link_of_a_run_with_odd_items_leads_to_a_page(site, items, batch):
    run = fanfold.each(items, lambda item: item, **batch)
    path = f"/runs/{run.id}"
    links = {f"{path}/items?q=a:+1", f"{path}/items?column=item&is=", f"{path}/items?count=1", f"{path}/report"}
    for page in (path, f"{path}/items"):
        links.update(map(html.unescape, re.findall(r'href="(/runs/[^"]*)"', site.html(page))))
    for link in links:
        assert "format=" in link or site.get(link).status_code == 200, link
