"""A step that waits for an answer from another process."""

import pytest
from support import counts, lines, wait_until, write

import fanfold

ORDERS = """
    steps:
      - id: orders
        each: [a, b, c]
        concurrency: 1
        steps:
          - run: "echo before {{ item }} >> done.txt"
          - id: approve
            pause: {message: "Pay {{ item }}?", inputs: {amount: {type: int}, note: {default: none}}}
          - run: "echo {{ item }} {{ steps.approve.inputs.amount + 1 }} {{ steps.approve.inputs.note }} >> done.txt"
"""


def paused(count):
    wait_until(fanfold.runs, "the run")
    return wait_until(lambda: len(found := list(fanfold.get().pauses())) == count and found, f"{count} pauses")


def test_paused_items_hold_no_slot_and_answers_survive_a_kill(cli):
    running = cli.start("run", write("flow.yaml", ORDERS))
    first = paused(3)
    assert [(each["step"], each["message"]) for each in first][1] == ("orders[1].approve", "Pay b?")
    assert f"--pause {first[0]['id']} -i amount=VALUE" in cli.run("status").stdout
    assert "fanfold continue" in running.stderr
    cli.run("continue", "--pause", "orders[1].approve", "-i", "amount=1", "-i", "note=@flow.yaml")
    wait_until(lambda: len(lines("done.txt")) == 4)
    running.kill()
    assert "fanfold resume" in cli.run("continue", "--pause", first[0]["id"], "-i", "amount=4").stderr
    resumed = cli.start("resume")
    wait_until(lambda: len(lines("done.txt")) == 5)
    assert [each["id"] for each in paused(1)] == [first[2]["id"]]
    fanfold.get().answer(reject=True)
    resumed.wait(1)
    assert lines("done.txt") == ["before a", "before b", "before c", "b 2 @flow.yaml", "a 5 none"]
    assert counts(fanfold.get().status())["failed"] == 1


def test_a_bad_answer_is_refused_and_the_step_stays_paused(cli):
    running = cli.start("run", write("flow.yaml", ORDERS))
    name, run = paused(3)[0]["id"], fanfold.get()
    for pause, inputs, reason in [
        (None, {"amount": 1}, "3 steps are paused"),
        ("nope", {}, "no step 'nope' is paused"),
        (name, {}, "needs the input 'amount'"),
        (name, {"amout": 1}, "Did you mean 'amount'"),
        (name, {"amount": "x"}, "'x' is not a whole number"),
    ]:
        with pytest.raises(fanfold.UsageError, match=reason):
            run.answer(pause, inputs)
    assert "not a whole number" in paused(3)[0]["refusal"]
    assert len(run.answer("approve", {"amount": 1}, all=True)) == 3
    running.wait()
    with pytest.raises(fanfold.UsageError, match="is not paused"):
        run.answer()


def test_a_pause_goes_on_or_fails_at_its_time(flow):
    ended = flow("""
        steps: [{id: p, pause: {continue_after: 50ms, inputs: {n: {default: 1}}}}]
        outputs: {p: "{{ steps.p }}"}
    """)
    assert ended.outputs == {"p": {"inputs": {"n": 1}, "expired": True}}
    assert "timed out" in flow("steps: [{pause: Go on, timeout: 300ms}]").error


def test_a_retry_asks_again_and_a_cancel_ends_the_wait(cli):
    running = cli.start("run", write("flow.yaml", "steps: [{pause: Go on}]"))
    paused(1)
    fanfold.get().answer(reject=True)
    running.wait(1)
    retrying = cli.start("retry")
    paused(1)
    retrying.kill()
    fanfold.get().cancel()
    assert (fanfold.get().state, list(fanfold.get().pauses())) == ("cancelled", [])


def test_a_pause_cannot_ask_for_a_secret(flow):
    with pytest.raises(fanfold.WorkflowError, match="cannot ask for a file or a secret"):
        flow("steps: [{pause: {inputs: {key: secret}}}]")
