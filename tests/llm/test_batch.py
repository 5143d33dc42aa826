import runpy
import subprocess
import sys
import threading
import time
from contextlib import closing, nullcontext
from functools import partial

import pytest
from llm.batch_standin import Batches, answer
from llm.standin import only
from support import Reply, Server, counts, crash, files_holding, wait_until, write

import fanfold
from fanfold.tasks.llm.batch import job

WORDS = [f"word{number}" for number in range(30)]
ONE_LINER = ("each", "words.txt", "--llm", "{{ item }}", "--mode", "batch")


def texts(rows):
    return [row.result and row.result["text"] for row in rows]


def test_the_official_client_accepts_the_stand_in_and_sends_what_the_task_sends(model, batches, ask):
    import openai

    ask(mode="batch")
    with openai.OpenAI(base_url=f"{model.url}/v1", api_key="k", _strict_response_validation=True) as client:
        file = client.files.create(file=("in.jsonl", batches.files["file-0"]), purpose="batch")
        made = client.batches.create(input_file_id=file.id, endpoint="/v1/chat/completions", completion_window="24h")
        assert [each.id for each in client.batches.list()] == ["batch_1", "batch_0"]
        assert "HELLO" in client.files.content(client.batches.retrieve(made.id).output_file_id).text
        assert client.batches.cancel(made.id).status == "cancelled"
    ours, theirs = (request.json for request in model.requests if request.path == "/v1/batches" and request.body)
    assert ours == theirs | {"input_file_id": "file-0", "metadata": ours["metadata"]}


def test_all_items_share_one_batch_at_half_the_price_and_get_their_own_answers(model, batches, ask, home):
    run = ask(WORDS, mode="batch", window=4, model="gpt-4o-mini", api_key="key-51c7e0")
    assert texts(run.results()) == [word.upper() for word in WORDS]
    assert [sorted(prompts) for prompts in batches.prompts] == [sorted(WORDS)]
    assert run.status()["usage"]["cost"] == pytest.approx(30 * (70 * 0.15 + 30 * 0.6) / 2e6)
    assert {request.headers["Authorization"] for request in model.requests} == {"Bearer key-51c7e0"}
    assert not files_holding(home, "key-51c7e0")


def test_a_step_outside_any_fan_out_and_embeddings_go_through_batches_too(batches, flow, for_each):
    assert flow("steps: [{llm: hello, mode: batch}]").state == "success"
    run = for_each(["a", "bb"], {"embed": "{{ item }}", "mode": "batch"})
    assert [row.result["vector"] for row in run.results()] == [[1, 0.5], [2, 0.5]]
    assert [batch["endpoint"] for batch in batches.batches] == ["/v1/chat/completions", "/v1/embeddings"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_LINES", 12), ("MOST_BYTES", 2100)])
def test_batches_keep_within_the_limits_of_the_api(batches, ask, monkeypatch, limit, value):
    monkeypatch.setattr(job, limit, value)
    assert texts(ask(WORDS, mode="batch").results()) == [word.upper() for word in WORDS]
    assert len(batches.batches) == 3
    assert max(map(len, batches.prompts)) <= 12


@pytest.mark.parametrize("retry", [0, 1])
def test_lines_that_are_missing_expired_or_refused_fail_or_retry_alone(batches, for_each, retry):
    faults = {
        "missing": None,
        "expired": {"response": None, "error": {"code": "batch_expired", "message": "The window has closed."}},
        "busy": {"response": {"status_code": 429, "body": {"error": {"message": "Busy"}}}, "error": None},
        "wrong": {"response": {"status_code": 400, "body": {"error": {"message": "No good"}}}, "error": None},
    }
    batches.ending = "expired"
    batches.answer = lambda request: faults.pop(request["body"]["messages"][0]["content"], answer(request))
    step = {"llm": "{{ item }}", "mode": "batch", "retry": {"times": retry, "delay": "1ms"}}
    rows = list(for_each(["fine", *faults], step).results())
    if retry:
        assert texts(rows) == ["FINE", "MISSING", "EXPIRED", "BUSY", None]
        assert sorted(sum(batches.prompts[1:], [])) == ["busy", "expired", "missing"]  # noqa: RUF017
    else:
        assert texts(rows) == ["FINE", None, None, None, None]
        for row, cause in zip(rows[1:], ["no answer", "batch_expired", "Busy", "No good"], strict=True):
            assert cause in row.error


def test_a_line_that_makes_the_provider_refuse_the_batch_fails_alone(batches, ask):
    batches.refuse = lambda requests: [{"code": "invalid", "message": "Bad line", "line": 2}] * (len(requests) == 3)
    rows = list(ask("abc", mode="batch").results())
    assert texts(rows) == ["A", None, "C"]
    assert "Bad line" in rows[1].error


def test_a_full_queue_makes_for_smaller_batches_one_after_another(batches, ask):
    full = {"code": "token_limit_exceeded", "message": "Enqueued token limit reached. Limit: 25 enqueued tokens."}
    batches.refuse = lambda requests: [full] * (len(requests) > 12)
    assert counts(ask(WORDS, mode="batch").status()) == {"success": 30}
    assert list(map(len, batches.prompts)) == [30, 10, 10, 10]
    batches.refuse = lambda requests: [full]
    assert "Enqueued token limit" in only(ask(mode="batch")).error


def test_the_budget_is_checked_before_submitting(batches, ask):
    run = ask(WORDS, mode="batch", max_tokens=98, budget="1050 tokens")
    assert (run.state, counts(run.status())) == ("interrupted", {"success": 11, "pending": 19})
    assert list(map(len, batches.prompts)) == [10, 1]
    assert counts(fanfold.resume(run, budget="10k").status()) == {"success": 30}
    assert list(map(len, batches.prompts)) == [10, 1, 19]


def test_a_server_without_the_batch_api_interrupts_the_run(model, ask):
    model.reply("/v1/files", 404)
    status = ask("abc", mode="batch").status()
    assert counts(status) == {"pending": 3}
    assert "batch API" in status["halt"]["message"]


@pytest.mark.parametrize("created", [True, False])
def test_a_submission_whose_reply_is_lost_is_looked_for_before_it_is_sent_again(model, batches, ask, created):
    def create(request):
        batch = batches.create(request) if created or request.nth > 1 else None
        return Reply(504) if request.nth == 1 else batch

    model.reply("/v1/batches", create)
    assert texts(ask("ab", mode="batch").results()) == ["A", "B"]
    assert len(batches.batches) == 1


@pytest.fixture
def words(home):
    write("words.txt", "\n".join(WORDS))


@pytest.mark.parametrize("moment", ["upload", "submission", "wait", "download"])
def test_a_crash_never_submits_a_batch_twice(model, batches, words, cli, moment):
    reached, killed = threading.Event(), threading.Event()
    pattern, usual = {
        "upload": ("/v1/files", batches.upload),
        "submission": ("/v1/batches", batches.create),
        "wait": ("/v1/batches/batch_0", lambda request: batches.look(batches.batches[0])),
        "download": ("/v1/files/file-1/content", lambda request: batches.files["file-1"]),
    }[moment]

    def answer_too_late(request):
        reply = usual(request)
        reached.set()
        killed.wait()
        return reply

    model.reply(pattern, answer_too_late)
    running = cli.start(*ONE_LINER)
    wait_until(reached.is_set, moment)
    running.kill()
    killed.set()
    if moment == "submission":  # somebody else's is newer
        batches.batches.append(batches.batches[0] | {"id": "batch_1", "metadata": None})
    run = fanfold.resume()
    assert texts(run.results()) == [word.upper() for word in WORDS]
    assert model.hits["/v1/batches"] == 1
    assert run.status()["usage"]["tokens"] == 3000


@pytest.mark.parametrize("alive", [True, False])
def test_cancel_cancels_the_batch(model, batches, words, cli, alive):
    batches.holding = True
    running = cli.start(*ONE_LINER)
    wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
    if not alive:
        running.kill()
    cli.run("cancel")
    wait_until(lambda: batches.batches[0]["status"] == "cancelled", "the cancellation")
    assert len(batches.batches) == 1
    batches.holding = False
    wait_until(lambda: fanfold.get().state == "cancelled", "the run's end")
    assert counts(fanfold.retry().status()) == {"success": 30}


@pytest.mark.parametrize("go_on", [fanfold.retry, partial(fanfold.resume, update=True, budget="1M tokens")])
def test_an_interrupted_run_keeps_its_batch_through_a_retry_or_an_update(model, batches, words, cli, go_on):
    batches.holding = True
    running = cli.start(*ONE_LINER)
    wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
    running.popen.terminate()
    running.wait(None)
    batches.holding = False
    assert (counts(go_on().status()), len(batches.batches)) == ({"success": 30}, 1)


@pytest.mark.parametrize("cache", ["true", "false"])
@pytest.mark.parametrize("edited", ["first", "second"])
@pytest.mark.parametrize(("status", "tokens"), [("cancelled", 300), ("completed", 600)])
def test_an_edit_cancels_the_batch_and_counts_what_it_has_cost(model, batches, cli, status, tokens, edited, cache):
    text = f"""
        steps:
          - each: [a, b, c]
            steps:
              - {{id: word, set: "first {{{{ item }}}}"}}
              - {{id: ask, llm: "{{{{ steps.word }}}} second", mode: batch, cache: {cache}}}
    """
    batches.holding = True
    running = cli.start("run", write("flow.yaml", text))
    wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
    running.kill()
    look = batches.look
    batches.holding = False
    if status == "completed":
        look(batches.batches[0])
    else:
        batches.look = lambda batch: batch if batch is batches.batches[0] else look(batch)
    write("flow.yaml", text.replace(edited, "new"))
    run = fanfold.resume(update=True)
    assert texts(run.results()) == [f"first {word} second".replace(edited, "new").upper() for word in "abc"]
    assert [batch["status"] for batch in batches.batches] == [status, "completed"]
    assert run.status()["usage"]["tokens"] == tokens


def test_inner_fan_outs_share_a_batch_and_the_next_step_gets_the_next(batches, flow):
    run = flow("""
        steps:
          - each: [a, b, c]
            concurrency: 1
            steps:
              - {id: parts, each: [x, y], steps: [{llm: "{{ parent.item }}{{ item }}", mode: batch}]}
              - {llm: "{{ steps.parts.results[0].text }}-{{ steps.parts.results[1].text }}", mode: batch}
        """)
    assert texts(run.results()) == ["AX-AY", "BX-BY", "CX-CY"]
    assert list(map(len, batches.prompts)) == [6, 3]


@pytest.mark.parametrize("key", [None, "a-key-of-its-own"])
def test_cancelling_a_killed_script_cancels_its_batch_or_says_that_it_cannot(model, batches, key):
    script = f"""
        import fanfold

        def ask(word):
            return fanfold.llm(word, model="tiny", mode="batch", api_key={key!r})

        def work(words):
            return fanfold.each(words, ask).values()

        if __name__ == "__main__":
            fanfold.each([["a", "b"], ["c"]], work)
    """
    batches.holding = True
    with subprocess.Popen([sys.executable, write("job.py", script)]) as process:
        try:
            wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
        finally:
            process.kill()
    with pytest.raises(fanfold.Failure, match="batch_0 was sent with a key") if key else nullcontext():
        fanfold.get().cancel()
    assert (fanfold.get().state, batches.batches[0]["status"] == "cancelled") == ("cancelled", not key)
    batches.holding = False
    run = fanfold.retry(function=runpy.run_path("job.py")["work"])
    assert (run.values(), len(batches.batches)) == ([["A", "B"], ["C"]], 1 if key else 2)


FLOW = """
    steps:
      - each: [a, b, c]
        steps:
          - {id: ask, llm: "{{ item }}", mode: batch}
          - {id: last, set: done}
"""


@pytest.fixture
def waiting(model, batches, cli):
    """Starts a command, and kills it while its batch is at the provider. Later batches end at once."""

    def start(*arguments):
        look = batches.look
        batches.look = lambda batch: batch if batch is batches.batches[0] else look(batch)
        running = cli.start(*arguments)
        wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
        running.kill()
        return lambda: look(batches.batches[0])  # ends it

    return start


def statuses(batches):
    return [batch["status"] for batch in batches.batches]


@pytest.mark.parametrize(
    "new", ['id: other, llm: "{{ item }}!", mode: batch', 'id: other, llm: "{{ item }}!"', "log: x"]
)
def test_a_step_cannot_be_renamed_or_removed_until_its_batch_is_collected_or_cancelled(batches, waiting, new):
    waiting("run", write("flow.yaml", FLOW))
    write("flow.yaml", FLOW.replace('id: ask, llm: "{{ item }}", mode: batch', new))
    for go_on in (fanfold.retry, partial(fanfold.resume, update=True)):
        with pytest.raises(fanfold.UsageError, match=r"batch_0.*'ask'.*fanfold cancel"):
            go_on()
    assert statuses(batches) == ["validating"]
    fanfold.get().cancel()
    assert (fanfold.retry().state, statuses(batches)[0]) == ("success", "cancelled")


def test_a_step_that_is_only_renamed_keeps_its_batch(batches, waiting):
    waiting("run", write("flow.yaml", FLOW))()
    write("flow.yaml", FLOW.replace("id: ask", "id: other"))
    assert (fanfold.resume(update=True).state, statuses(batches)) == ("success", ["completed"])


@pytest.mark.parametrize("store", [None, "store"])
def test_nothing_replaces_or_removes_a_run_before_its_batch_is_collected(batches, waiting, store):
    place = {"state_store": store} if store else {}
    end = waiting("run", write("flow.yaml", FLOW), *(["--state-store", store] if store else []))
    end()
    run = fanfold.get(**place)
    assert run.status()["batches"] == ["batch_0"]
    for refused in (
        partial(fanfold.run, "flow.yaml", fresh=True),
        partial(fanfold.prune, all=True),
        partial(fanfold.prune, [run.id]),
        partial(fanfold.retry, where="true"),
    ):
        with pytest.raises(fanfold.UsageError, match=r"paid for \(batch_0\)"):
            refused(**place)
    assert (fanfold.resume(**place).status()["batches"], statuses(batches)) == ([], ["completed"])
    assert fanfold.prune(**place) == [run.id]


@pytest.mark.parametrize("own_key", [False, True])
def test_a_run_that_ends_without_its_batch_cancels_it_or_says_that_it_cannot(model, batches, waiting, cli, own_key):
    text = FLOW.replace('llm: "{{ item }}"', 'llm: {prompt: "{{ item }}", api_key: k-4f1}') if own_key else FLOW
    waiting("run", write("flow.yaml", text))
    write("flow.yaml", text.replace("id: ask", "id: ask, when: false"))
    said = cli.run("resume", "--update").stderr
    if not own_key:
        assert ("batch_0 is cancelled" in said, statuses(batches)) == (True, ["cancelled"])
    else:
        assert "cancel it at the provider" in said
        assert "not collected: batch_0" in said
        with pytest.raises(fanfold.UsageError, match="batch_0"):
            fanfold.prune()
        with pytest.raises(fanfold.Failure, match="batch_0"):
            fanfold.get().cancel()
    assert len(fanfold.prune()) == 1


def test_a_run_that_fails_cancels_its_batch(model, batches, flow, monkeypatch):
    def fail(request):
        wait_until(lambda: model.hits["/v1/batches/batch_0"], "a look at the batch")
        return 400

    batches.holding = True
    model.reply("/fail", fail)
    monkeypatch.setattr("fanfold.tasks.llm.batch.service.LONGEST_FILLING", 0.05)  # the run never falls idle
    run = flow(f"""
        steps:
          - each: [asks, fails]
            concurrency: 2
            stop_after: 1
            stop_now: true
            steps:
              - {{when: "item == 'fails'", http: "{model.url}/fail"}}
              - {{llm: {{prompt: hello, api_key: k-4f1}}, mode: batch}}
    """)
    assert (run.state, run.status()["batches"], statuses(batches)) == ("failed", [], ["cancelled"])


@pytest.mark.parametrize("undone", [True, False])
@pytest.mark.parametrize("most_lines", [1, 100])
def test_a_function_that_asks_otherwise_submits_nothing_beside_its_batch(
    batches, waiting, monkeypatch, undone, most_lines
):
    text = "import fanfold\ndef ask(word):\n    return fanfold.llm(word + PLUS, mode='batch')\n"
    write("work.py", text.replace("PLUS", "open('plus').read()"))
    write("plus", "1")
    end = waiting("run", write("flow.yaml", "steps: [{each: [a, b], steps: [{python: 'work.py:ask'}]}]"))
    write("plus", "2")
    monkeypatch.setattr(job, "MOST_LINES", most_lines)
    run = fanfold.resume()
    assert "no step asks for the answers of batch_0" in run.status()["halt"]["message"]
    assert statuses(batches) == ["validating"]
    if undone:
        write("plus", "1")
        end()
        assert (fanfold.resume().values(), statuses(batches)) == (["A1", "B1"], ["completed"])
    else:
        run.cancel()
        assert (fanfold.retry().values(), statuses(batches)[0]) == (["A2", "B2"], "cancelled")


@pytest.mark.parametrize("edited", [False, True])
def test_another_server_gets_no_batch_until_the_first_is_cancelled(model, batches, waiting, monkeypatch, edited):
    waiting("run", write("flow.yaml", FLOW))
    with closing(Server()) as second:
        others = Batches(second)
        others.batches.append({"id": "batch_0", "status": "completed"})
        second.reply("/v1/batches/batch_0(/cancel)?", 404)
        if edited:
            write("flow.yaml", FLOW.replace('"{{ item }}"', f'{{prompt: "{{{{ item }}}}", url: "{second.url}/v1"}}'))
        else:
            monkeypatch.setenv("FANFOLD_LLM_URL", f"{second.url}/v1")
        run = fanfold.resume(update=True)
        assert "give up batch_0" in run.status()["halt"]["message"]
        assert len(others.batches) == 1
        run.cancel()
        assert (fanfold.retry().state, statuses(batches), len(others.batches)) == ("success", ["cancelled"], 2)


def test_an_item_wakes_while_another_that_is_suspected_of_crashes_runs_alone(model, batches, cli, monkeypatch):
    def after_the_batch(request):
        wait_until(lambda: model.hits["/v1/files/file-1/content"], "the end of the batch")
        time.sleep(0.2)
        return 200

    text = f"""
        steps:
          - each: [asks, waits]
            concurrency: 2
            steps:
              - {{when: "item == 'asks'", llm: hello, mode: batch}}
              - {{when: "item == 'waits'", http: "{model.url}/slow"}}
    """
    model.reply("/slow", 200)
    for command in (["run", write("flow.yaml", text)], ["resume"]):
        gate = model.hold("/slow")
        crash(cli.start(*command), gate)
    model.reply("/slow", after_the_batch)
    monkeypatch.setattr("fanfold.tasks.llm.batch.service.LONGEST_FILLING", 0.05)  # the run never falls idle
    assert (fanfold.resume().state, len(batches.batches)) == ("success", 1)
