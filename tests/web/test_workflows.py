"""The list of runs, a workflow's page and its form, without script."""

import datetime as dt
import io
import re

import openpyxl
import pytest
from support import write

from fanfold import api
from fanfold.web import forms, workflow_pages

FORM = """
    id: form
    inputs:
      rows: {type: file, default: default.csv}
      times: {type: int, default: 2}
      key: {type: secret, required: false}
    steps: [{id: r, each: "{{ inputs.rows }}", steps: [{set: "{{ item.a ~ inputs.times }}"}]}]
    outputs: {all: "{{ steps.r.results }}", key: "{{ (inputs.key or '') | length }}"}
"""
ROWS = {"input.rows": ("rows.csv", b"a\nmine\n")}


@pytest.fixture
def form(site, monkeypatch):
    monkeypatch.setattr(workflow_pages, "READING_SECONDS", 60)
    write("default.csv", "a\ndefault\n")
    write("form.yaml", FORM)
    site.offer("form")
    return "/workflows/form"


def tickets(reply):
    return dict(re.findall(r'name="(kept\.\w+)" value="(.*?)" checked', reply.text))


def listed(site, **query):
    return re.findall(r'href="/runs/[^"]+"><b>([\w-]+)', site.html("/", **query))


def test_runs_are_filtered_by_exact_workflow_state_label_and_day(site, flow):
    flow("{id: orders, steps: [{id: a, set: 1}]}", labels={"team": "data eng"})
    flow("{id: orders-archive, steps: [{id: a, assert: '{{ false }}'}]}", labels={"team": "data"})
    today, day = dt.date.fromtimestamp(api.get().status()["started"]), dt.timedelta(days=1)
    assert listed(site) == listed(site, label="team", since=today - day, until=today) == ["orders-archive", "orders"]
    for query in ({"workflow": "orders"}, {"label": "team=data eng"}, {"state": "success", "since": ""}):
        assert listed(site, **query) == ["orders"]
    assert listed(site, since=today + day) == listed(site, until=today - 2 * day) == []
    assert "No run matches" in site.text("/", state="cancelled")


@pytest.mark.parametrize("address", ["/?workflow=a+b&state=failed", "/runs/x/items?q=a%26b"])
def test_signing_in_leads_to_the_address_with_its_filters(site, address):
    wanted = re.search(r'name="next" value="(.*?)"', site.stranger.get(address).text)[1].replace("&amp;", "&")
    assert site.stranger.post("/_signin", data={"token": site.token, "next": wanted}).headers["location"] == address


def test_signing_out_takes_the_cookie_away(site):
    assert site.post("/_signout").status_code == site.get("/").status_code == 401


def test_a_workflows_page_shows_its_triggers_as_written_and_its_runs(site):
    write("nightly.dig", "timezone: Asia/Tokyo\nschedule:\n  daily>: 06:30:00\n+a:\n  echo>: hi\n")
    write("off.yaml", "id: off\ntriggers: [{cron: '@daily', disabled: true}]\nsteps: [{set: 1}]")
    site.offer("nightly"), site.offer("off")
    assert re.search(r"daily>: 06:30:00 \(Asia/Tokyo\) \d{4}-\d\d-\d\d \d\d:", site.text("/workflows/nightly"))
    assert "cron @daily (UTC) disabled It has no runs yet" in site.text("/workflows/off")
    run = site.post("/workflows/off").url.path
    assert site.link("/workflows/off", f"<b>{run[-6:]}</b>") == run


def test_a_refused_form_keeps_its_file_its_secret_and_its_text(site, form):
    refused = site.post(form, data={"input.times": "many", "input.key": "swordfish"}, files=ROWS)
    assert (refused.status_code, 'value="many"' in refused.text, "swordfish" in refused.text) == (422, True, False)
    again = site.post(form, data={"input.times": "few", **tickets(refused)})
    site.post(form, data={"input.times": "3", **tickets(again)})
    assert (site.ended().outputs, len(api.runs())) == ({"all": ["mine3"], "key": 9}, 1)


def test_a_file_that_is_no_longer_kept_is_never_replaced_by_the_default(site, form):
    refused = site.post(form, data={"kept.rows": "from-before-a-restart"})
    assert "no longer kept" in refused.text
    assert (site.post(form, data=tickets(refused)).status_code, api.runs()) == (422, [])
    site.post(form)  # with that box unticked
    assert site.ended().outputs["all"] == ["default2"]


def test_a_full_server_gives_the_form_again(site, form, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(site.service.active_runs, "limit", 0)
        refused = site.post(form, data={"input.times": "7"}, files=ROWS)
    assert (refused.status_code, "--max-runs" in refused.text, 'value="7"' in refused.text) == (429, True, True)
    site.post(form, data=tickets(refused))
    assert site.ended().outputs["all"] == ["mine2"]


def test_a_file_over_the_limit_gives_the_form_again(site, form):
    large = {"input.rows": ("large.csv", bytes(forms.MAX_VALUE_BYTES + 1))}
    refused = site.post(form, data={"input.times": "7"}, files=large)
    assert ("large.csv is over the limit of 64 MiB" in refused.text, 'value="7"' in refused.text) == (True, True)
    assert api.runs() == []


def test_a_workbook_of_two_sheets_gives_the_form_again_with_the_options_for_reading(site, form):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, "first"), (book.create_sheet("Q2; late & lost"), "second")):
        sheet.append(["a"]), sheet.append([value])
    book.save(content := io.BytesIO())
    refused = site.post(form, files={"input.rows": ("book.xlsx", content.getvalue())})
    assert ("several sheets" in refused.text, "<details open>" in refused.text, api.runs()) == (True, True, [])
    refused = site.post(form, data={"read.rows.skip_rows": "some", **tickets(refused)})
    assert "of the upload" in refused.text
    site.post(form, data={"read.rows.sheet": "Q2; late & lost", **tickets(refused)})
    assert site.ended().outputs["all"] == ["second2"]


def test_a_kdeps_workflow_takes_a_body(site):
    write(
        "workflow.yaml",
        """
        apiVersion: kdeps.io/v1
        kind: Workflow
        metadata: {name: greet, targetActionId: reply}
        resources:
          - actionId: reply
            apiResponse: {success: true, response: {said: "{{ get('name') }}"}}
        """,
    )
    site.offer("greet")
    assert "must be a JSON object" in site.post("/workflows/greet", data={"input.body": "[1]"}).text
    site.post("/workflows/greet", data={"input.body": '{"name": "@ann"}'})
    assert site.ended().outputs["data"] == {"said": "@ann"}


def test_a_digibee_pipeline_takes_a_message(site):
    write("pipeline.json", '{"name": "echo", "flowSpec": {"start": []}}')
    site.offer("echo")
    assert '<textarea name="input.message"' in site.html("/workflows/echo")
    site.post("/workflows/echo", data={"input.message": '{"n": 1}'})
    assert site.ended().outputs == {"n": 1}
