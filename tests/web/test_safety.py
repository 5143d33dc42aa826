import re
from html import escape
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import write

from fanfold.cli.ui import report

MARKUP = "<img src=x onerror=alert(1)>"
ROWS = [{MARKUP: MARKUP}, {MARKUP: MARKUP}, {MARKUP: "plain"}]
SECRET = "hunter2-is-hidden"
LOUD = """
id: loud
inputs: {rows: file}
steps:
  - id: rows
    each: "{{ inputs.rows }}"
    steps:
      - {id: say, log: "{{ item.text }} {{ secret('key') }}"}
      - {id: keep, run: [echo, "{{ item.text }}", "{{ secret('key') }}"]}
      - {id: fail, run: "echo {{ item.text }} {{ secret('key') }} >&2; exit 1"}
"""


@pytest.fixture
def loud(site, monkeypatch):
    """The path of a run with markup and a secret wherever a run can have them."""
    monkeypatch.setenv("FANFOLD_SECRET_KEY", SECRET)
    write("loud.yaml", LOUD)
    site.offer("loud")
    site.post("/workflows/loud", files={"input.rows": ("rows.csv", f"text\n{MARKUP}\n")})
    return f"/runs/{site.ended().id}"


def test_markup_stays_text_and_secrets_stay_masked_on_every_page(site, loud):
    item = site.link(f"{loud}/items", "#0")
    for path in (loud, item, f"{loud}/items", f"{loud}/items?q={MARKUP}", f"{loud}/logs", f"{loud}/report"):
        html = site.html(path)
        assert ("&lt;img" in html, "<img" in html, "***" in html, SECRET in html) == (True, False, True, False), path
    key = int(item.split("/")[-2]) << 32
    assert (
        site.get(f"{loud}/value", params={"of": "step", "key": key, "path": "keep"}).json()["stdout"]
        == f"{MARKUP} ***\n"
    )


def test_a_stored_file_downloads_and_nothing_outside_the_storage_does(site, loud, home):
    link = site.link(loud, "rows.csv")
    reply = site.get(link)
    assert MARKUP in reply.text
    assert reply.headers["content-type"] == "application/octet-stream"
    assert reply.headers["content-disposition"].startswith("attachment")
    stored = next((home / loud.lstrip("/") / "files").rglob("rows.csv"))
    stored.unlink()
    stored.symlink_to(Path(write("outside.txt", "private")).absolute())
    assert site.get(link).status_code == 404


def test_markup_in_a_columns_name_stays_text(site, flow):
    run = flow("{inputs: {rows: json}, steps: [{each: '{{ inputs.rows }}', steps: [{set: 1}]}]}", {"rows": ROWS})
    listed = f"/runs/{run.id}/items"
    filtered = site.link(listed, escape(MARKUP))
    assert site.listed(filtered) == [0, 1]
    for path in (listed, filtered, f"{listed}?hide={MARKUP}", f"/runs/{run.id}/report"):
        assert ("&lt;img" in site.html(path), "<img" in site.html(path)) == (True, False)


def test_credentials_in_a_sources_cells_are_masked_wherever_a_page_repeats_them(site, flow):
    rows = [f"{n},{word},postgres://ann:in-the-url@db/x,{4242 + n % 2}" for n, word in enumerate(["swordfish"] * 4)]
    write("users.csv", "\n".join(["id,password,dsn,pin_password", *rows]))
    run = flow("""
        steps:
          - each: users.csv
            steps:
              - {log: "{{ item.password }} at {{ item.dsn }}"}
              - {assert: "{{ item.id != 1 }}", message: "refused {{ item.password }}"}
              - {run: [echo, "{{ item.password }}"]}
        """)
    path = f"/runs/{run.id}"
    items = [site.link(f"{path}/items", f"#{index}") for index in (0, 1)]
    for each in (path, *items, f"{path}/items", f"{path}/items?cause=0&count=1", f"{path}/logs", f"{path}/report"):
        text = site.html(each).replace(site.url, "")
        assert ("***" in text, re.findall(r"swordfish|in-the-url|>424[23]<", text)) == (True, []), each
    assert "swordfish" in site.html(f"{path}/results?format=csv")  # results are data


def test_every_page_needs_the_token_and_has_a_strict_policy(site, loud):
    for path in ("/", loud, f"{loud}/items", f"{loud}/logs", f"{loud}/report", "/workflows/loud", "/nowhere"):
        reply = site.stranger.get(path)
        assert (reply.status_code, "Sign in" in reply.text) == (401, True)
        policy = site.get(path).headers["content-security-policy"]
        assert ("default-src 'none'" in policy, "unsafe" in policy) == (True, False)
    assert site.stranger.get(loud, headers={"Authorization": f"Bearer {site.token}"}).status_code == 200


def test_the_token_is_exchanged_for_a_cookie_that_is_not_the_token(site):
    assert site.stranger.post("/_signin", data={"token": "wrong"}).status_code == 401
    reply = site.stranger.post("/_signin", data={"token": site.token, "next": "//elsewhere.example"})
    cookie = reply.headers["set-cookie"]
    assert (reply.headers["location"], "HttpOnly" in cookie, site.token in cookie) == ("/", True, False)
    assert site.stranger.get("/").status_code == 200


def test_an_invitation_signs_one_browser_in(site):
    site.get(link := site.guard.invitation("/"))
    assert "has been used" in site.stranger.get(link).text
    assert site.get(link).status_code == 200


def test_the_cookie_acts_only_for_the_servers_own_pages(site, loud):
    site.stranger.post("/_signin", data={"token": site.token})
    for origin, status in (({}, 401), ({"Origin": "http://127.0.0.1:1"}, 403), ({"Origin": "null"}, 403)):
        for path in (f"{loud}/retry", f"/api{loud}/retry", "/workflows/loud"):
            assert site.stranger.post(path, headers=origin).status_code == status
    assert site.get(f"{loud}/retry").status_code == 405


def test_a_workflows_route_comes_before_a_page_and_never_sees_the_cookie(site):
    write(
        "hook.yaml",
        """
        id: hook
        triggers: [{webhook: /runs/new/retry, wait: true}]
        steps: [{id: a, set: 1}]
        outputs: {headers: "{{ trigger.headers | list }}"}
        """,
    )
    site.offer("hook")
    headers = site.post("/runs/new/retry").json()["outputs"]["headers"]
    assert ("origin" in headers, "cookie" in headers) == (True, False)


def test_a_report_is_one_file_without_script_links_or_buttons(loud):
    assert CliRunner().invoke(report, ["-o", "out/run.html"]).exit_code == 0
    html = Path("out/run.html").read_text()
    assert "Failures by cause" in html
    assert re.findall(r'<script|<button|<link| src="| href="[^#]', html) == []


def test_a_report_is_not_written_over_another_kind_of_file(loud):
    assert "is an .html file" in str(CliRunner().invoke(report, ["-o", "loud.yaml"]).exception)
    assert Path("loud.yaml").read_text().startswith("id: loud")


def test_a_credential_in_an_inputs_default_is_masked_in_the_form_and_on_the_run(site):
    write(
        "db.yaml", "id: db\ninputs: {api: {default: 'http://bob:in-the-url@db/x'}}\nsteps: [{log: '{{ inputs.api }}'}]"
    )
    site.offer("db")
    run = site.post("/workflows/db").url.path
    site.ended()
    for path in ("/workflows/db", run, f"{run}/logs"):
        assert ("bob:***@db" in site.html(path), "in-the-url" in site.html(path)) == (True, False), path
