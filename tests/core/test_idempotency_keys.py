"""No repair repeats an effect under a new idempotency key."""

import pytest
from support import counts, write

import fanfold

CHARGE = """{id: charge, http: "{{ env('SERVER') }}/charge/{{ item }}/{{ idempotency_key }}"}"""
RECEIPT = """{id: receipt, http: "{{ env('SERVER') }}/receipt/{{ item }}"}"""


def billing(charge=CHARGE, more=""):
    return f"steps: [{{id: orders, each: [a, b], concurrency: 1, {more} steps: [{charge}, {RECEIPT}]}}]"


def charges(server):
    return sorted(path.split("/")[2] for path in set(server.paths) if path.startswith("/charge"))


def test_resume_of_a_failed_job_starts_no_new_run(cli, server):
    server.reply("/receipt/b", 404)
    write("flow.yaml", billing())
    first = cli.json("run", "flow.yaml", code=1)["run"]
    again = cli.run("run", "flow.yaml", "--resume", code=1).stderr
    assert "Nothing was run" in again
    assert f"fanfold retry {first}" in again
    assert charges(server) == ["a", "b"]


def test_resume_of_a_cancelled_job_continues_it(cli, server):
    gate = server.hold("/receipt/b")
    running = cli.start("run", write("flow.yaml", billing()))
    gate.wait()
    cli.run("cancel")
    running.wait(1)
    gate.release()
    assert fanfold.get().id == fanfold.run("flow.yaml", resume=True).id
    assert (fanfold.get().state, charges(server)) == ("success", ["a", "b"])


@pytest.mark.parametrize("text", [billing(more="reuse: true,"), billing(CHARGE.replace("idempotency_key", "1"))])
def test_with_reuse_or_without_keys_it_starts_a_new_run(flow, server, text):
    server.reply("/receipt/b", 404)
    assert flow(text).id != flow(text, resume=True).id


def test_a_failed_command_line_job_takes_a_new_token_for_its_retry(cli, server):
    server.reply("/charge/b/.*", lambda request: 200 if "new" in request.headers["Authorization"] else 401)
    job = ("each", write("orders.txt", "a\nb\n"), "--http", server.url + "/charge/{{ item }}/{{ idempotency_key }}")
    cli.run(*job, "-H", "Authorization: Bearer old-0123456789abcdef", code=1)
    cli.run(*job, "-H", "Authorization: Bearer new-0123456789abcdef", "--resume", code=1)
    assert counts(cli.json("retry")) == {"success": 2}
    assert charges(server) == ["a", "b"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (CHARGE, CHARGE.replace("id: charge", "id: pay, method: POST")),
        (f"{{id: charge, each: [x], steps: [{CHARGE}]}}", f"{{id: pay, each: [x], steps: [{CHARGE}]}}"),
        ("{id: charge, run: echo $FANFOLD_IDEMPOTENCY_KEY}", "{id: pay, run: echo 2 $FANFOLD_IDEMPOTENCY_KEY}"),
    ],
)
def test_a_step_that_may_be_an_old_one_under_a_new_id_is_refused(flow, server, before, after):
    server.reply("/receipt/b", 404)
    flow(billing(before))
    write("flow.yaml", billing(after))
    sent = len(server.requests)
    with pytest.raises(fanfold.FanfoldError, match="'pay' is new and 'charge' has gone"):
        fanfold.retry()
    assert len(server.requests) == sent


def test_a_step_can_be_renamed_or_replaced(flow, server):
    server.reply("/receipt/b", 404)
    flow(billing())
    write("flow.yaml", billing(CHARGE.replace("id: charge", "id: pay")))
    fanfold.retry()
    assert charges(server) == ["a", "b"]
    old, new = CHARGE.replace("id: charge", "id: pay, when: false"), CHARGE.replace("charge", "invoice")
    write("flow.yaml", billing(f"{old}, {new}"))
    fanfold.retry()
    assert sum(path.startswith("/invoice/b") for path in server.paths) == 1


def test_steps_without_ids_keep_their_keys_when_the_workflow_is_renamed(flow, server):
    charge = CHARGE.replace("id: charge, ", "")
    flow("id: billing\n" + billing(charge))
    write("flow.yaml", "id: invoicing\n" + billing(f"{charge.replace('charge', 'check')}, {charge}"))
    fanfold.retry(where="true")
    assert charges(server) == ["a", "b"]
