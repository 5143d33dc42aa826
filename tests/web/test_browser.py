"""In real Chromium."""

from pathlib import Path

import pytest
from playwright.sync_api import expect
from support import wait_until, write, write_ids

from fanfold.web.queries import listing
from fanfold.web.rendering import report

pytestmark = pytest.mark.servers

COUNT = "{id: count, steps: [{id: rows, each: {range: 9000}, steps: [{id: word, set: 'n{{ item }}x'}]}]}"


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
    page.get_by_text("Download", exact=True).click()

    gate.release()
    running.wait(1)
    expect(state).to_have_text("failed")
    expect(page.get_by_text("Report, as one file")).to_be_visible()  # the page changed around the open menu
    page.keyboard.press("Escape")
    page.get_by_role("link", name="Items of cause 1").click()
    expect(page.locator("tbody tr")).to_have_count(5)

    server.reply(".*", 200)
    page.get_by_role("button", name="Retry cause 1").click()
    expect(state).to_have_text("success")
    expect(page.locator(".map > a.success")).to_have_count(40)
    assert server.repeated() == {f"/{id}" for id in range(10, 15)}
    ui.signal()
    ui.wait(0)


def test_signing_in_and_searching_work_by_keyboard_on_a_narrow_screen(site, flow, page, monkeypatch):
    monkeypatch.setattr(listing, "SEARCH_SECONDS", 0)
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
