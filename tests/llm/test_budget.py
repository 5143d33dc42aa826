import threading

import pytest
from llm.standin import completion
from support import counts

import fanfold

ROWS = [f"row {number}" for number in range(60)]


@pytest.mark.parametrize("max_tokens", [None, 30])
@pytest.mark.parametrize("budget", ["3000 tokens", "$0.0017"])
def test_thinking_and_requests_in_flight_count_so_only_one_answer_passes_a_budget(model, ask, budget, max_tokens):
    model.reply(".*", completion("ok", usage={"total_tokens": 1030}))
    run = ask(ROWS, window=60, model="gpt-4o-mini", budget=budget, max_tokens=max_tokens)
    assert (run.state, counts(run.status())) == ("interrupted", {"success": 3, "pending": 57})
    assert run.status()["usage"]["tokens"] == 3090
    assert len(model.requests) == 3


def test_an_ample_budget_holds_no_request_back(model, ask):
    together = threading.Barrier(20, timeout=20)
    model.reply(".*", lambda request: (together.wait(), completion("ok"))[1])
    assert ask(ROWS[:20], window=20, model="gpt-4o-mini", budget="$5").state == "success"


def test_a_prompt_that_alone_would_pass_the_budget_is_not_sent(model, ask):
    run = ask(["short", "long " * 20_000], budget="3000 tokens")
    assert "the next prompt needs about 25,000" in run.status()["halt"]["message"]
    assert len(model.requests) == 1
    assert fanfold.resume(run, budget="30k").state == "success"


def test_a_budget_holds_for_texts_that_are_embedded_together(model, for_each):
    run = for_each(["x" * 40] * 60, {"embed": "{{ item }}", "budget": "255 tokens"}, window=60)
    assert run.state == "interrupted"
    assert 200 <= run.status()["usage"]["tokens"] <= 255
