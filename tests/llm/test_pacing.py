"""The limiters against simulated servers, on a clock of the test's own."""

import heapq
import random

import pytest
from llm.standin import completion
from support import Reply

from fanfold import units
from fanfold.tasks.llm import pacing

LIMIT = 60_000  # tokens a minute


class Bucket:
    """Refills all the time, as OpenAI's and Anthropic's limits do."""

    def __init__(self):
        self.left, self.at = LIMIT, 0.0

    def admit(self, tokens, now):
        self.left, self.at = min(LIMIT, self.left + (now - self.at) * LIMIT / 60), now
        admitted = tokens <= self.left
        self.left -= tokens * admitted
        return admitted, (LIMIT - self.left) * 60 / LIMIT


class Window(Bucket):
    """Starts anew each minute."""

    def admit(self, tokens, now):
        if now // 60 > self.at // 60:
            self.left = LIMIT
        admitted, self.at = tokens <= self.left, now
        self.left -= tokens * admitted
        return admitted, 60 - now % 60


@pytest.mark.parametrize("server", [Bucket, Window])
@pytest.mark.parametrize("told_by", ["rate", "headers"])
def test_a_job_uses_a_limit_that_it_is_told_and_is_hardly_ever_refused(server, told_by):
    server, chance = server(), random.Random(1)
    rate, quota = pacing.TokenRate(LIMIT / 60), pacing.Quota("tokens")
    now, used, outcomes, in_flight = 0.0, 0, [], []
    while now < 1200:
        while in_flight and in_flight[0][0] <= now:
            _, tokens, taken, reset, left = heapq.heappop(in_flight)
            rate.take(tokens - 200, now)
            said = {"limit": LIMIT, "remaining": int(left), "reset": f"{reset:.3f}s"}
            quota.read({f"x-ratelimit-{name}-tokens": str(value) for name, value in said.items()}, taken, now)
        if len(in_flight) < 50 and (rate.delay(now) if told_by == "rate" else quota.delay(200, now)) <= 0:
            rate.take(200, now)
            quota.taken += 200
            admitted, reset = server.admit(tokens := chance.randint(100, 300), now)
            heapq.heappush(in_flight, (now + chance.uniform(1, 3), tokens, quota.taken, reset, server.left))
            outcomes.append(admitted)
            used += tokens * admitted
        else:
            now += 0.04
    assert used > 0.95 * LIMIT * 20
    assert outcomes.count(False) < 0.01 * len(outcomes)


@pytest.mark.parametrize(
    ("text", "per_second"), [("600k tokens/m", 10_000), ("1.8M tokens / h", 500), ("5 tokens/s", 5)]
)
def test_a_rate_of_tokens_is_read(text, per_second):
    assert units.token_rate(text) == pytest.approx(per_second)


def test_requests_wait_for_a_quota_that_the_headers_say_is_used_up(model, ask):
    used_up = {"x-ratelimit-limit-requests": "9", "x-ratelimit-remaining-requests": "0"}
    model.reply(".*", Reply(200, completion("ok"), used_up | {"x-ratelimit-reset-requests": "150ms"}))
    assert ask("ab").state == "success"
    assert model.requests[1].time - model.requests[0].time >= 0.15


def test_requests_keep_to_a_rate_of_tokens(model, for_each):
    model.reply(".*", completion("ok", usage={"total_tokens": 1000}))
    step = {"llm": {"prompt": "{{ item }}", "rate": "5k tokens/s"}, "timeout": "30s"}
    assert for_each("abc", step).state == "success"
    assert model.requests[2].time - model.requests[0].time >= 0.3
