"""The steps of the how-to in docs/llm.md."""

import json
import shutil
from pathlib import Path

import pytest
from llm.standin import completion, prompt_of
from support import counts, read_csv

EXAMPLE = Path(__file__).parents[2] / "examples/tickets"


@pytest.fixture
def tickets(home):
    for name in ("classify.yaml", "tickets.csv"):
        shutil.copy(EXAMPLE / name, name)
    return Path("classify.yaml")


def test_sample_stop_at_a_budget_fix_the_prompt_and_see_the_cost(tickets, model, cli):
    def route(request):
        team = "billing" if "about money" in prompt_of(request) else "other"
        return completion(json.dumps({"team": team, "urgent": False}))

    model.reply(".*", route)
    (sample,) = cli.json("run", tickets, "--sample", 5)["sample"]
    assert (sample["items"], sample["of"], sample["projected_tokens"]) == (5, 12, 1200)

    stopped = cli.json("run", tickets, "--budget", "400 tokens", "-j", 1, code=None)
    assert (stopped["state"], counts(stopped)) == ("interrupted", {"success": 4, "pending": 8})

    tickets.write_text(tickets.read_text().replace("Pick the team", "Billing is about money. Pick the team"))
    cli.run("resume", "--update", "--budget", "$1")
    assert [row["team"] for row in read_csv("classified.csv")] == ["other"] * 4 + ["billing"] * 8

    cli.run("retry", "--where", "result.team == 'other'")
    assert {row["team"] for row in read_csv("classified.csv")} == {"billing"}
    usage = cli.json("status")["usage"]
    assert (usage["tokens"], usage["cost"]) == (1600, pytest.approx(16 * (70 * 0.15 + 30 * 0.6) / 1e6))


@pytest.mark.servers
def test_a_real_model_classifies_a_sample(tickets, ollama, cli):
    status = cli.json("run", tickets, "--sample", 3)
    assert counts(status) == {"success": 3}
    assert status["usage"]["cost"] > 0
    assert all(row["result"]["team"] in ("billing", "repairs", "app", "other") for row in cli.results())
