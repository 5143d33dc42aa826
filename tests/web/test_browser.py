"""Every button and menu of the pages, pressed in real Chromium. They are one module so that they share one browser."""

from pathlib import Path

import pytest
from llm.standin import completion
from playwright.sync_api import expect
from support import read_csv, wait_until, write, write_ids

from fanfold import api
from fanfold.web.queries import scans
from fanfold.web.rendering import report

pytestmark = pytest.mark.servers

COUNT = "{id: count, steps: [{id: rows, each: {range: 9000}, steps: [{id: word, set: 'n{{ item }}x'}]}]}"
FETCH = """
    id: fetch
    steps:
      - id: rows
        each: {range: 3}
        concurrency: 1
        tolerate: 3
        steps: [{id: get, http: "{{ env('SERVER') }}/{{ item }}"}]
      - {id: tell, http: "{{ env('SERVER') }}/told/{{ steps.rows.success }}"}
"""
ASK = """
    id: ask
    steps:
      - id: rows
        each: [a, b, c, d]
        concurrency: 1
        steps: [{id: it, llm: {prompt: "{{ item }}", url: "{{ env('SERVER') }}", budget: 150}}]
"""


def button(tab, name):
    return tab.get_by_role("button", name=name, exact=True)


def link(tab, name):
    return tab.get_by_role("link", name=name, exact=True)


def shows(tab, state):
    expect(tab.locator("h1 + .state")).to_have_text(state)


def test_a_run_that_its_budget_stopped_goes_on_with_a_new_one(site, tab, flow, server):
    server.reply(".*", lambda request: 400 if request.nth == 1 else completion("fine"))
    tab.goto(f"{site.url}/runs/{flow(ASK, budget='150 tokens').id}")
    expect(tab.get_by_text("200 of a budget of 150")).to_be_visible()
    expect(tab.get_by_role("button", name="Retry")).to_have_count(0)  # it could only stop again
    budget = tab.get_by_label("New budget")

    budget.fill("plenty")
    button(tab, "Resume").click()
    expect(tab.get_by_role("alert")).to_contain_text("plenty")
    link(tab, "Back to the run").click()

    budget.fill("180")
    button(tab, "Resume").click()
    expect(tab.get_by_role("alert")).to_contain_text("spent already")
    link(tab, "Back to the run").click()

    tab.once("dialog", lambda dialog: dialog.accept())
    button(tab, "Cancel").click()
    shows(tab, "cancelled")
    budget.fill("1000")
    budget.press("Enter")
    shows(tab, "failed")
    button(tab, "Retry 1 failed").click()
    shows(tab, "success")
    assert len(server.requests) == 5


def test_a_stale_step_runs_again(site, tab, flow, server):
    server.reply("/1", lambda request: 404 if request.nth == 1 else 200)
    tab.goto(f"{site.url}/runs/{flow(FETCH).id}")
    shows(tab, "warning")
    button(tab, "Retry 1 failed").click()
    expect(tab.get_by_text("tell ran on results that have changed")).to_be_visible()
    assert server.paths == ["/0", "/1", "/2", "/told/2", "/1"]

    gate = server.hold("/told/3")
    button(tab, "Run again").click()
    gate.wait()
    shows(tab, "running")
    expect(button(tab, "Run again")).to_have_count(0)
    gate.release()
    shows(tab, "success")
    expect(tab.get_by_text("Stale")).to_have_count(0)
    assert server.paths[5:] == ["/told/3"]


def test_a_workflow_is_started_cancelled_and_resumed(site, tab, server):
    write("fetch.yaml", FETCH)
    site.offer("fetch")
    gate = server.hold("/1")
    tab.reload()
    link(tab, "Start fetch").click()
    button(tab, "Start").click()
    gate.wait()

    tab.once("dialog", lambda dialog: dialog.dismiss())
    button(tab, "Cancel").click()
    assert api.get().state == "running"
    tab.once("dialog", lambda dialog: dialog.accept())
    button(tab, "Cancel").click()
    shows(tab, "cancelled")
    gate.release()
    button(tab, "Resume").click()
    shows(tab, "success")
    assert server.repeated() == {"/1"}


def test_the_form_takes_each_kind_of_input_and_a_sample(site, tab):
    write(
        "form.yaml",
        """
        id: form
        inputs: {rows: file, loud: bool, times: int, more: json}
        steps:
          - each: "{{ inputs.rows }}"
            steps: [{set: "{{ [item.a, inputs.loud, inputs.times, inputs.more] }}"}]
        """,
    )
    site.offer("form")
    tab.goto(f"{site.url}/workflows/form")
    tab.get_by_label("rows file").set_input_files(write("rows.csv", "a\nx\ny\nz\n"))
    tab.get_by_label("loud").select_option("false")
    for label, text in {"times": "3", "more": '{"k":\n1}', "Try only the first": "2"}.items():
        tab.get_by_label(label).fill(text)
    button(tab, "Start").click()
    expect(tab.get_by_text("This was a sample")).to_be_visible()
    assert [row.result for row in site.ended().results()] == [[a, False, 3, {"k": 1}] for a in "xy"]
    button(tab, "Run all 3 items").press("Enter")
    expect(tab.get_by_text("3 of 3 items ended")).to_be_visible()


def test_every_download_gives_its_file(site, tab, flow, server):
    server.reply("/1", 404)
    run = flow(
        FETCH + "      - {run: 'seq 9999'}\n      - {http: {url: \"{{ env('SERVER') }}/f.json\", download: true}}"
    )
    tab.goto(f"{site.url}/runs/{run.id}")

    def fetched(target):
        with tab.expect_download() as started:
            target.click()
        started.value.save_as(name := started.value.suggested_filename)
        return Path(name)

    def from_menu(row, format):
        tab.locator("#download summary").click()
        return fetched(tab.locator("#download p", has_text=row).get_by_role("link", name=format, exact=True))

    assert [row["state"] for row in read_csv(from_menu("Results", "csv"))] == ["success", "failed", "success"]
    assert [row["state"] for row in read_csv(from_menu("Failed items", "csv"))] == ["failed"]
    for format, start in {"xlsx": b"PK", "jsonl": b'{"index":0', "parquet": b"PAR1"}.items():
        assert from_menu("Results", format).read_bytes().startswith(start)
    assert "HTTP 404" in from_menu("Report", "html").read_text()
    step = tab.locator(".step details", has=tab.get_by_text("Download all of it"))
    step.locator("summary").click()
    assert "9999" in fetched(link(tab, "Download all of it")).read_text()
    assert "/f.json" in fetched(link(tab, "f.json")).read_text()


def test_the_filters_and_the_pagers_lead_where_they_say(site, tab, flow, monkeypatch):
    monkeypatch.setattr("fanfold.web.workflow_pages.RUNS_SHOWN", 1)
    flow("{id: first, steps: [{assert: 'false'}]}")
    flow("{id: second, steps: [{id: a, each: [1], steps: [{set: 1}]}, {id: b, each: {range: 260}, steps: [{log: x}]}]}")
    tab.reload()
    listed = tab.locator("tbody tr:first-child a")
    for name, found in {"Older": "first", "Newer": "second"}.items():
        link(tab, name).click()
        expect(listed).to_have_text(found)
    tab.get_by_label("State").select_option("failed")
    expect(listed).to_have_text("first")
    tab.get_by_label("Workflow").fill("second")
    button(tab, "Filter").click()
    link(tab, "Show all").click()
    expect(listed).to_have_text("second")

    listed.click()
    link(tab, "Items").click()
    for name, first in {"Next": "#50", "Last": "#210", "Previous": "#160", "First": "#0"}.items():
        link(tab, name).click()
        expect(listed).to_have_text(first)
    listed.click()
    for name, index in {"Next": 1, "Previous": 0}.items():
        link(tab, name).click()
        expect(tab.locator("#item h2")).to_have_text(f"b #{index}")
    link(tab, "Items").click()
    tab.wait_for_load_state()
    tab.get_by_label("Fan-out").select_option(label="a")
    expect(tab.locator("tbody tr")).to_have_count(1)

    link(tab, "Logs").click()
    for name, count in {"Earlier": 60, "Latest": 200}.items():
        link(tab, name).click()
        expect(tab.locator(".log li")).to_have_count(count)
    tab.get_by_label("Search").fill("b[25]")
    tab.get_by_label("Level").select_option("info")
    expect(tab.locator(".log li")).to_have_count(1)
    tab.locator(".log a").click()
    expect(tab.locator("#item h2")).to_have_text("b #25")


def test_kestras_inputs_have_real_controls_that_survive_a_refusal(site, tab):
    write(
        "pick.yaml",
        """
        id: pick
        namespace: shop
        inputs:
          - {id: size, type: SELECT, values: [S, M, "<L>"]}
          - {id: extras, type: MULTISELECT, values: [ice, lime, salt], defaults: [ice]}
          - {id: day, type: DATE}
          - {id: moment, type: DATETIME}
          - {id: count, type: INT, max: 5}
          - {id: menu, type: FILE}
        tasks: [{id: say, type: io.kestra.plugin.core.log.Log, message: "{{ read(inputs.menu) }}"}]
        """,
    )
    site.offer("shop/pick")
    tab.reload()
    link(tab, "pick").click()
    tab.get_by_label("size").select_option("<L>")
    for extra in ("ice", "lime", "salt"):
        tab.get_by_label(extra, exact=True).press("Space")
    for label, text in {"day": "2031-03-04", "moment": "2031-03-04T05:06", "count": "9"}.items():
        tab.get_by_label(label).fill(text)
    tab.get_by_label("menu").set_input_files(write("menu.txt", "tea"))
    tab.get_by_label("count").press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("count")
    expect(tab.get_by_label("Use menu.txt again")).to_be_checked()
    tab.get_by_label("count").fill("4")
    tab.get_by_label("count").press("Enter")
    shows(tab, "success")
    inputs = api.get().inputs()
    assert [str(inputs[name]) for name in ("size", "extras", "day", "moment")] == [
        "<L>",
        "['lime', 'salt']",
        "2031-03-04",
        "2031-03-04 05:06:00+00:00",
    ]
    assert [line.text for line in api.get().logs()] == ["tea"]
    button(tab, "Sign out").press("Enter")
    expect(tab.get_by_label("Token")).to_be_visible()


def test_a_live_run_is_watched_and_a_cause_retried_until_it_is_green(cli, server, page):
    server.reply("/1[0-4]", 404)
    gate = server.hold(after=20)
    running = cli.start("each", write_ids("ids.csv", 40), "-j", 2, "--http", server.url + "/{{ item.id }}")
    gate.wait(2)
    ui = cli.start("ui", "--no-browser")
    page.goto(wait_until(lambda: ui.stdout.endswith("\n") and ui.stdout, "the link").strip())
    page.locator("tbody a").click()
    state = page.locator("h1 + .state")
    expect(state).to_have_text("running")
    expect(page.get_by_text("20 of 40 items ended")).to_be_visible()
    page.locator("#download summary").click()

    gate.release()
    running.wait(1)
    expect(state).to_have_text("failed")
    expect(page.get_by_text("Report, as one file")).to_be_visible()  # the page changed around the open menu
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Items of cause 1").click()
    expect(page.locator("tbody tr")).to_have_count(5)

    server.reply(".*", 200)
    button(page, "Retry 5 failed of these").click()
    expect(state).to_have_text("success")
    expect(page.locator(".map > a.success")).to_have_count(40)
    assert server.repeated() == {f"/{id}" for id in range(10, 15)}
    ui.signal()
    ui.wait(0)


def test_signing_in_and_searching_work_by_keyboard_on_a_narrow_screen(site, flow, page, monkeypatch):
    monkeypatch.setattr(scans, "SEARCH_SECONDS", 0)
    path = f"{site.url}/runs/{flow(COUNT).id}"
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{path}/items")
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type("n8765x\n")
    expect(page.locator("tbody a")).to_have_text(["#8765"])  # the search went on by itself
    for address in (site.url, path, f"{path}/items", site.url + page.locator("tbody a").get_attribute("href")):
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_report_has_its_style_without_a_server(flow, page):
    page.goto(Path(write("run.html", report(flow(COUNT)))).absolute().as_uri())
    expect(page.locator(".map").first).to_have_css("display", "grid")


def test_the_sheet_is_filtered_trimmed_downloaded_and_retried_by_keyboard(site, tab, flow, server):
    server.reply("/[12]", lambda request: 404 if request.nth == 1 else {"team": "app"})
    server.reply("/(0|[3-9]|\\d\\d)", {"team": "<i>billing"})
    write("rows.csv", "id,<b>kind,text\n" + "".join(f"{n},{'ab'[n % 2]},{'word ' * 60}\n" for n in range(60)))
    run = flow("""steps: [{each: rows.csv, steps: [{http: "{{ env('SERVER') }}/{{ item.id }}"}]}]""")
    tab.goto(f"{site.url}/runs/{run.id}/items")
    sheet, rows = tab.get_by_role("region", name="Items"), tab.locator("tbody tr")
    sheet.evaluate("sheet => sheet.scrollTo(0, 500)")
    assert abs(tab.locator("thead th").first.bounding_box()["y"] - sheet.bounding_box()["y"]) < 3

    tab.locator("#columns summary").press("Enter")
    tab.get_by_label("text", exact=True).press("Space")
    button(tab, "Hide these").press("Enter")
    expect(tab.locator("thead th", has_text="text")).to_have_count(0)
    tab.locator("#by-column summary").press("Enter")
    tab.get_by_role("combobox", name="Column").select_option("<b>kind")
    tab.get_by_label("is exactly").fill("b")
    tab.keyboard.press("Enter")
    expect(rows).to_have_count(30)
    link(tab, "<i>billing").press("Enter")
    expect(rows).to_have_count(29)
    expect(tab.locator("thead th", has_text="text")).to_have_count(0)
    link(tab, "Remove the filter on team").press("Enter")
    expect(rows).to_have_count(30)

    tab.locator("#download summary").press("Enter")
    with tab.expect_download() as started:
        link(tab, "csv").press("Enter")
    assert [row["<b>kind"] for row in read_csv(started.value.path())] == ["b"] * 30
    tab.once("dialog", lambda dialog: dialog.dismiss())
    button(tab, "Run 30 again").press("Enter")
    button(tab, "Retry 1 failed of these").press("Enter")
    expect(button(tab, "Retry 1 failed")).to_be_visible()
    assert server.repeated() == {"/1"}


def test_typed_text_outlasts_a_change_of_the_live_list(site, tab, server):
    server.reply("/1", 404)
    gate = server.hold("/1")
    write("fetch.yaml", FETCH)
    site.offer("fetch")
    path = site.post("/workflows/fetch").url.path
    gate.wait()
    wait_until(lambda: site.listed(f"{path}/items"))
    tab.goto(f"{site.url}{path}/items")
    tab.get_by_label("Search").fill("half a wor")
    gate.release()
    expect(link(tab, "failed 1")).to_be_visible()
    tab.keyboard.type("d")
    expect(tab.get_by_label("Search")).to_have_value("half a word")


def test_paused_items_are_answered_and_rejected(site, tab):
    write(
        "approve.yaml",
        """
        id: approve
        steps:
          - id: rows
            each: [<b>ann, bob]
            steps: [{id: ask, pause: {message: "Pay {{ item }}?", inputs: {amount: int, more: {default: [1]}}}}]
            result: "{{ steps.ask.inputs.amount }}"
        """,
    )
    site.offer("approve")
    tab.goto(site.url + site.post("/workflows/approve").url.path)
    expect(tab.locator(".figures div", has_text="Suspended")).to_contain_text("2")
    link(tab, "Answer rows[0].ask").press("Enter")
    expect(tab.get_by_role("heading", name="Pay <b>ann?")).to_be_visible()
    tab.get_by_label("more").fill("[oops")
    tab.get_by_label("amount").fill("120")
    tab.keyboard.press("Enter")
    expect(tab.get_by_role("alert")).to_contain_text("more")
    tab.get_by_label("more").fill("")
    button(tab, "Continue").click()
    link(tab, "Answer rows[1].ask").click()
    button(tab, "Reject").click()
    shows(tab, "failed")
    assert [(row.state, row.result) for row in api.get().results()] == [("success", 120), ("failed", None)]
