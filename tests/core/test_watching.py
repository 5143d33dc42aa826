"""`--live` and `--log-format json`."""

import datetime as dt
import json
from pathlib import Path

import pytest
from support import wait_until


def test_live_output_comes_before_its_item_has_ended_and_only_once(cli):
    script = "echo began {{ item }}; until test -e go; do sleep 0.02; done; echo ended"
    running = cli.start("each", "-", "--live", "-q", "--", script, stdin="a\nb\n")
    wait_until(lambda: sorted(running.stdout.splitlines()) == ["began a", "began b"])
    Path("go").touch()
    assert running.wait().stdout.splitlines()[2:] == ["ended", "ended"]


def test_every_line_on_standard_error_is_a_timed_event(cli):
    script = "echo {{ item }}; echo note >&2; test {{ item }} = 0"
    result = cli.run("each", "-", "--log-format", "json", "--", script, stdin="\n".join("01234567"), code=1)
    first, *logs, last = events = list(map(json.loads, result.stderr.splitlines()))
    assert all(dt.datetime.fromisoformat(event["time"]).tzinfo and event["run"] == first["run"] for event in events)
    assert (first["event"], last["event"], last["state"], result.stdout) == ("started", "ended", "failed", "0\n")
    assert {event["item"] for event in logs if event.get("level") == "failure"} == {*range(1, 8), None}


@pytest.mark.parametrize(
    "command",
    [
        "resume --log-format json",
        "resume --no-such-option --log-format json",
        "run --log-format=json",
        "each missing.csv --log-format json",
        "each missing.csv --live --json --log-format json -- echo {{item}}",
        "serve --port x --log-format json",
    ],
)
def test_a_refusal_is_an_event_too(cli, command):
    assert json.loads(cli.run(*command.split(), code=2).stderr)["event"] == "error"
