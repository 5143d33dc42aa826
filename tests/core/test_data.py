"""Data stays data, keeps its types, and secrets stay out of the records."""

import datetime as dt
import os
import stat
from decimal import Decimal
from pathlib import Path
from urllib.parse import unquote

import pytest
from support import Reply, files_holding, read_csv, write

import fanfold

AWKWARD = ["{{ 6*7 }}", "${1+1}", "{% x", "$(touch ran)", "'; touch ran; '", '" `touch ran` \\', "a&b=c#d%20 é"]
SECRET = "mark3d-s3cret-value"


def test_data_arrives_unchanged_at_every_destination(flow, server):
    write(
        "child.yaml",
        """
        id: child
        inputs: {text: string}
        steps:
          - {id: sh, run: "printf %s {{ inputs.text }}"}
          - {id: sql, sql: "select {{ steps.sh.stdout }} as text"}
          - id: http
            http: "{{ env('SERVER') }}/?q={{ steps.sql.rows[0].text }}"
            body: '{"text": "{{ inputs.text }}"}'
        outputs: {path: "{{ steps.http.json.path }}"}
    """,
    )
    text = """
        inputs: {all: json}
        steps:
          - each: "{{ inputs.all }}"
            concurrency: 1
            steps: [{id: a, set: "{{ item }}"}, {call: child, inputs: {text: "{{ steps.a }}"}}]
    """
    run = flow(text, {"all": AWKWARD})
    assert run.state == "success", run.error
    assert [unquote(row.result["path"].removeprefix("/?q=")) for row in run.results()] == AWKWARD
    assert [request.json["text"] for request in server.requests] == AWKWARD
    assert not Path("ran").exists()


def test_data_as_the_command_is_refused_until_it_is_trusted(cli):
    write("flow.yaml", "inputs: {code: string}\nsteps: [{id: go, run: '{{ inputs.code }}'}]")
    refused = cli.run("run", "flow.yaml", "-i", "code=touch ran", code=None)
    assert refused.code in (1, 2)
    assert "raw" in refused.stderr
    assert "--trust-data" in refused.stderr
    assert not Path("ran").exists()
    cli.run("run", "flow.yaml", "-i", "code=touch ran", "--trust-data", "go")
    assert Path("ran").exists()


@pytest.mark.parametrize("value", ["rows.txt", {"path": "rows.txt", "name": "rows.txt", "size": 2}])
def test_data_is_never_taken_for_a_path(flow, value):
    write("rows.txt", "a\n")
    run = flow("inputs: {x: json}\nsteps: [{each: '{{ inputs.x }}', steps: [{log: ran}]}]", {"x": value})
    assert (run.state, run.counts.total) == ("failed", 0)


def test_a_saved_csv_defuses_formulas_unless_it_is_to_be_exact(flow, cli):
    flow("steps: [{each: ['=1+1', '-5'], steps: [{set: {v: '{{ item }}'}}], save: out.csv}]")
    assert not read_csv("out.csv")[0]["v"].startswith("=")
    assert read_csv("out.csv")[1]["v"] == "-5"
    cli.run("results", "-o", "exact.csv", "--exact")
    assert read_csv("exact.csv")[0]["v"] == "=1+1"


VALUES = [
    b"\xff\x00",
    dt.date(2024, 2, 29),
    dt.datetime(2024, 2, 29, 1, 2, 3, 456),
    dt.datetime(2024, 2, 29, 1, 2, 3, tzinfo=dt.timezone(dt.timedelta(hours=2))),
    Decimal("1.10"),
    float("inf"),
    float("nan"),
    -0.0,
    2**70,
    {"$file": "x", "nested": [None, True]},
    "x" * (2 << 20),
]


def test_values_keep_their_types_as_items_and_as_results(home):
    rows = list(fanfold.each(VALUES, lambda item: item).results())
    assert [repr(row.item) for row in rows] == [repr(row.result) for row in rows] == list(map(repr, VALUES))


def test_values_look_the_same_fresh_and_replayed(flow):
    write(
        "work.py",
        """
        import pathlib

        def give(item):
            return [item, (1, 2)]

        def see(value, index):
            with open(f"seen{index}", "a") as file:
                print(repr(value), file=file)
            assert pathlib.Path("mended").exists()
    """,
    )
    text = """
        inputs: {all: json}
        steps:
          - each: "{{ inputs.all }}"
            steps:
              - {id: give, python: "work.py:give"}
              - {id: copy, set: "{{ steps.give }}"}
              - {python: "work.py:see", args: [["{{ steps.give }}", "{{ steps.copy }}"], "{{ index }}"]}
    """
    assert flow(text, {"all": VALUES}).counts.failed == len(VALUES)
    Path("mended").touch()
    assert fanfold.retry().state == "success"
    for index, value in enumerate(VALUES):
        assert Path(f"seen{index}").read_text() == f"{[[value, [1, 2]]] * 2!r}\n" * 2


def test_a_value_that_cannot_be_stored_fails_its_item_at_once(cli):
    write("work.py", "def give(item):\n    return open(__file__) if item == 'b' else item\n")
    cli.run("each", "-", "--retry", 3, "--python", "work.py:give", stdin="a\nb\nc\n", code=1)
    rows = cli.results()
    assert [row["state"] for row in rows] == ["success", "failed", "success"]
    assert "TextIOWrapper" in rows[1]["error"]
    assert not [line for line in fanfold.get().logs() if line.level == "retry"]


def test_a_secret_is_used_but_never_stored_or_shown(cli, server, home):
    server.reply(".*", lambda request: Reply(403 if "bad" in request.path else 200, request.headers["X-Key"]))
    write(
        "flow.yaml",
        """
        steps:
          - {id: key, set: "{{ secret('api.key') }}"}
          - each: [good, bad]
            steps:
              - log: "key {{ steps.key }}"
              - run: "echo {{ steps.key }}; echo $FANFOLD_SECRET_API_KEY >&2"
              - http: "{{ env('SERVER') }}/{{ item }}?key={{ steps.key }}"
                headers: {X-Key: "{{ steps.key }}"}
            tolerate: 1
            save: out.csv
        outputs: {key: "{{ steps.key }}"}
    """,
    )
    env = {"FANFOLD_SECRET_API_KEY": SECRET}
    printed = [cli.run(*command, env=env) for command in (["run", "flow.yaml"], ["results"], ["logs"], ["retry"])]

    assert [request.headers["X-Key"] for request in server.requests] == [SECRET] * 3
    assert not [result for result in printed if SECRET in result.stdout + result.stderr]
    assert files_holding(home, SECRET) == files_holding(Path(), SECRET) == []


def test_a_secret_is_read_at_use_so_a_retry_gets_the_new_one(flow, server, monkeypatch):
    server.reply("/wrong-key", 401)
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "wrong-key")
    flow("""steps: [{id: key, set: "{{ secret('key') }}"}, {http: "{{ env('SERVER') }}/{{ steps.key }}"}]""")
    monkeypatch.setenv("FANFOLD_SECRET_KEY", "right-key")
    assert fanfold.retry().state == "success"


def test_a_missing_secret_names_its_variable(flow):
    assert "FANFOLD_SECRET_API_KEY" in flow("""steps: [{log: "{{ secret('api.key') }}"}]""").error


@pytest.mark.parametrize("way", ["header", "input"])
def test_a_secret_given_as_a_value_is_kept_privately_until_the_run_succeeds(cli, server, home, way):
    server.reply(".*", lambda request: Reply(401 if request.nth == 1 else 200, request.headers["Authorization"]))
    write(
        "flow.yaml",
        """
        inputs: {token: secret}
        steps: [{http: "{{ env('SERVER') }}/", headers: {Authorization: "Bearer {{ inputs.token }}"}}]
    """,
    )
    by_header = ("each", "-", "--http", server.url, "-H", f"Authorization: Bearer {SECRET}")
    result = cli.run(
        *by_header if way == "header" else ("run", "flow.yaml", "-i", f"token={SECRET}"), stdin="a", code=1
    )

    assert SECRET not in result.stdout + result.stderr
    [kept] = files_holding(home, SECRET)
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert fanfold.retry().state == "success"
    assert server.requests[1].headers["Authorization"] == f"Bearer {SECRET}"
    assert files_holding(home, SECRET) == []


def test_state_lives_in_a_private_folder_here_by_default(home, monkeypatch):
    monkeypatch.delenv("FANFOLD_HOME")
    fanfold.each([1], str)
    assert stat.S_IMODE(os.stat(".fanfold").st_mode) == 0o700
