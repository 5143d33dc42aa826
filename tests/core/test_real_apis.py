"""Rate limits, pages and tokens."""

import socket
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from support import Reply, Server, crash, files_holding, wait_until, write

import fanfold
from fanfold.engine import throttle

OAUTH = "auth: {oauth2: {token_url: \"{{ env('SERVER') }}/token\", client_id: me, client_secret: written-secret}}"


@pytest.mark.parametrize("status", [429, 503])
def test_a_refusal_pauses_the_step_for_all_items_and_uses_no_retry(flow, server, status):
    server.reply("/0", lambda request: Reply(status, headers={"Retry-After": "0.5"}) if request.nth == 1 else 200)
    run = flow(
        """steps: [{each: {range: 6}, concurrency: 2, rate: 10/s, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]"""
    )
    refused = next(request.time for request in server.requests if request.path == "/0")
    assert (run.counts.success, server.repeated()) == (6, {"/0"})
    assert sum(request.time < refused + 0.5 for request in server.requests) <= 2


def test_refusals_without_end_interrupt_the_run(flow, server, monkeypatch):
    monkeypatch.setattr(throttle, "PATIENCE_SECONDS", 0.3)
    server.reply(".*", Reply(429, headers={"Retry-After": "0.1"}))
    run = flow("""steps: [{each: {range: 30}, concurrency: 2, steps: [{http: "{{ env('SERVER') }}/{{ item }}"}]}]""")
    assert (run.state, run.counts.pending) == ("interrupted", 30)
    assert len(server.requests) < 45


def test_a_stated_wait_is_honoured_however_long(flow, server, monkeypatch):
    monkeypatch.setattr(throttle, "PATIENCE_SECONDS", 0.01)
    server.reply(".*", lambda request: Reply(429, headers={"Retry-After": "0.3"}) if request.nth == 1 else 200)
    assert flow("""steps: [{http: "{{ env('SERVER') }}"}]""").state == "success"
    assert server.requests[1].time - server.requests[0].time >= 0.3


@pytest.mark.parametrize(
    ("paginate", "first", "second"),
    [
        ("link", Reply(200, [1, 2], {"Link": '</last>; rel="last", </list?p=2>; rel="next"'}), [3]),
        ("{next: page.json.next}", {"rows": [1, 2], "next": "?p=2"}, {"rows": [3], "next": None}),
        (
            "{cursor: page.json.at | default(none), param: p, items: page.json.a}",
            {"a": [1, 2], "b": [], "at": 2},
            {"a": [3]},
        ),
    ],
)
def test_pages_are_followed_and_joined(flow, server, paginate, first, second):
    server.reply("/list", first)
    server.reply(r"/list\?p=2", second)
    run = flow(f"""
        steps: [{{id: all, http: "{{{{ env('SERVER') }}}}/list", paginate: {paginate}}}]
        outputs: {{items: "{{{{ steps.all.items }}}}", pages: "{{{{ steps.all.pages }}}}"}}
    """)
    assert run.outputs == {"items": [1, 2, 3], "pages": 2}


PAGED = """
    steps:
      - id: all
        http: {url: "{{ env('SERVER') }}/0", paginate: {next: page.json.next}, auth: {bearer: written-token}}
        headers: {X-Key: mine}
    outputs: {items: "{{ steps.all.items }}"}
"""


def test_a_crash_asks_again_only_for_the_page_in_flight(cli, server):
    server.reply(r"/\d", lambda request: {"rows": [n := int(request.path[1:])], "next": f"/{n + 1}" if n < 4 else None})
    crash(cli.start("run", write("flow.yaml", PAGED)), server.hold("/3"))
    assert cli.json("resume")["outputs"] == {"items": [0, 1, 2, 3, 4]}
    assert server.repeated() == {"/3"}


def test_credentials_do_not_follow_a_next_url_to_another_origin(flow, server):
    other = Server()
    try:
        server.reply("/0", {"rows": [1], "next": other.url + "/1"})
        other.reply("/1", {"rows": [2], "next": None})
        assert flow(PAGED).outputs == {"items": [1, 2]}
    finally:
        other.close()
    assert server.requests[0].headers["Authorization"] == "Bearer written-token"
    assert not {"Authorization", "X-Key"} & set(other.requests[0].headers)


def test_pages_that_go_in_a_circle_fail(flow, server):
    server.reply(".*", {"rows": [], "next": "/again"})
    assert "leads back" in flow(PAGED).error


def test_items_share_one_token_which_is_renewed_on_401_and_never_stored(flow, server, home):
    server.reply("/token", lambda request: {"access_token": f"fetched-token-{request.nth}"})

    def api(request):
        stale = len(server.requests) > 10 and request.headers["Authorization"].endswith("-1")
        return 401 if stale else {"echo": request.headers["Authorization"]}

    server.reply(r"/\d+", api)
    run = flow(
        f"""steps: [{{each: {{range: 20}}, steps: [{{http: "{{{{ env('SERVER') }}}}/{{{{ item }}}}", {OAUTH}}}]}}]"""
    )
    assert (run.counts.success, server.hits["/token"]) == (20, 2)
    assert server.requests[0].body == b"grant_type=client_credentials"
    assert next(run.results()).result["json"] == {"echo": "Bearer ***"}
    assert files_holding(home, "fetched-token") == files_holding(home, "written-secret") == []


def test_basic_auth_is_sent_and_masked(flow, server, home):
    server.reply(".*", lambda request: request.headers["Authorization"])
    flow("""steps: [{http: "{{ env('SERVER') }}", auth: {basic: {user: me, password: sesame}}}]""")
    assert server.requests[0].headers["Authorization"] == "Basic bWU6c2VzYW1l"
    assert files_holding(home, "bWU6c2VzYW1l") == files_holding(home, "sesame") == []


def test_the_enrichment_example_hands_back_a_workbook_with_the_new_columns(home, monkeypatch):
    example = Path(__file__).parents[2] / "examples/enrich"
    subprocess.run([sys.executable, example / "make_accounts.py", "accounts.xlsx", "200"], check=True)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    monkeypatch.setenv("FANFOLD_SECRET_BILLING", "demo-secret")
    with subprocess.Popen([sys.executable, example / "api.py", str(port), "100"], stdout=subprocess.DEVNULL) as api:
        try:
            wait_until(lambda: is_open(port))
            inputs = {
                "accounts": "accounts.xlsx",
                "api": f"http://127.0.0.1:{port}",
                "out": str(Path.cwd() / "out.xlsx"),
            }
            assert fanfold.run(example / "flow.yaml", inputs).counts.success == 200
        finally:
            api.terminate()
    rows = list(openpyxl.load_workbook("out.xlsx").active.values)
    assert rows[0] == ("Account", "Region", "invoices", "billed", "state", "error")
    assert (rows[1][:5], rows[10][:5]) == ((1, "south", 2, 30, "success"), (10, "east", 5, 150, "success"))


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
