"""`cache`, on the model's step and on others."""

import string
import threading
from pathlib import Path

import pytest
from llm.standin import completion, only, prompt_of
from support import Reply, counts, files_holding, lines, write

import fanfold
from fanfold.cache import steps
from fanfold.errors import WorkflowError

ASK = {"llm": "{{ item }}", "cache": True}
GET = {"http": "{{ env('SERVER') }}/{{ item }}", "cache": True}
ROWS = [f"word{number % 10}" for number in range(60)]


def test_equal_requests_in_flight_together_are_made_once(model, for_each):
    together = threading.Barrier(10, timeout=20)
    model.reply(".*", lambda request: (together.wait(), completion(prompt_of(request).upper()))[1])
    run = for_each(ROWS, ASK, window=60)
    assert [row.result["text"] for row in run.results()] == [row.upper() for row in ROWS]
    assert (len(model.requests), run.status()["cache_hits"]) == (10, 50)
    assert sum(row.result["usage"]["tokens"] for row in run.results()) == run.status()["usage"]["tokens"] == 1000


def test_going_back_to_an_earlier_prompt_costs_nothing_whatever_the_key_and_limits(model, for_each, home):
    for_each("ab", ASK | {"api_key": "key-0a11ce"})
    for_each("ab", ASK | {"llm": "Again: {{ item }}"})
    back = for_each("ab", ASK | {"api_key": "key-0b0b00", "budget": "1 token", "rate": "1/h"})
    assert (back.state, len(model.requests)) == ("success", 4)
    assert not files_holding(home, "key-0a11ce")


@pytest.mark.parametrize("variable", ["FANFOLD_LLM_MODEL", "FANFOLD_LLM_URL"])
def test_another_model_or_server_is_another_request(model, for_each, monkeypatch, variable):
    for_each("a", ASK)
    monkeypatch.setenv(variable, f"{model.url}/other")
    for_each("a", ASK)
    assert len(model.requests) == 2


def test_a_failure_is_not_cached_nor_shared(server, for_each):
    server.reply(".*", lambda request: 500 if request.nth == 1 else "fine")
    assert counts(for_each("aaa", GET, window=3).status()) == {"failed": 1, "success": 2}
    assert len(server.requests) == 2


def test_a_secret_counts_by_its_name_and_is_not_stored(server, for_each, home, monkeypatch):
    server.reply(".*", lambda request: request.headers["X-Key"])
    for name, value, requests in [
        ("a", "first-secret-0123", 1),
        ("a", "second-secret-012", 1),
        ("b", "third-secret-0123", 2),
    ]:
        monkeypatch.setenv(f"FANFOLD_SECRET_{name.upper()}", value)
        for_each("x", GET | {"headers": {"X-Key": f"{{{{ secret('{name}') }}}}"}})
        assert len(server.requests) == requests
        assert not files_holding(home, value)


def test_items_with_credentials_of_their_own_never_get_each_others_replies(server, for_each):
    step = GET | {"http": "{{ env('SERVER') }}/me", "auth": {"bearer": "{{ item }}"}}
    for_each(["token-of-ann", "token-of-bob"] * 3, step)
    assert [request.headers["Authorization"][-3:] for request in server.requests] == ["ann", "bob"]


def test_an_output_past_its_age_is_made_again(server, for_each, monkeypatch):
    with monkeypatch.context() as earlier:
        two_hours_ago = steps.time.time() - 7200
        earlier.setattr(steps, "time", type("Clock", (), {"time": lambda: two_hours_ago}))
        for_each("a", GET)
    for age, requests in [("3h", 1), ("1h", 2), ("1h", 2), (False, 3)]:
        for_each("a", GET | {"cache": age})
        assert len(server.requests) == requests


def test_a_file_of_the_output_must_still_be_there_and_outlives_the_run_that_made_it(server, for_each):
    server.reply(".*", Reply(200, b"content"))
    first = for_each("a", GET | {"download": True})
    second = for_each("a", GET | {"download": True})
    fanfold.prune([first])
    assert (Path(only(second).result["file"]).read_bytes(), len(server.requests)) == (b"content", 1)
    assert Path(only(for_each("a", GET | {"download": True})).result["file"]).read_bytes() == b"content"
    assert len(server.requests) == 2


def test_a_command_runs_again_for_a_file_that_has_changed(for_each):
    step = {"run": "cat {{ item }}; echo ran >> count", "cache": True}
    for text, runs in [("one", 1), (None, 1), ("three", 2)]:
        if text:
            write("it's.txt", text)
        assert only(for_each({"glob": "*.txt"}, step)).result["stdout"] == (text or "one")
        assert len(lines("count")) == runs


def test_a_command_runs_again_once_its_script_is_edited(for_each):
    for word in ("old", "new"):
        write("say.sh", f"echo {word}")
        assert only(for_each("a", {"run": "sh say.sh", "cache": True})).result["stdout"].strip() == word


def test_a_function_is_known_by_its_code_and_its_arguments_by_their_types(home):
    def describing(prefix):
        return lambda value: f"{prefix}{value!r}"

    for prefix, hits in [("a", 1), ("b", 1), ("a", 5)]:
        run = fanfold.each([1, "1", 1.0, True, 1], describing(prefix), cache=True)
        assert [row.result for row in run.results()] == [prefix + text for text in ("1", "'1'", "1.0", "True", "1")]
        assert run.status()["cache_hits"] == hits


def test_items_that_the_user_runs_again_get_new_answers(server, for_each):
    server.reply(".*", lambda request: str(request.nth))
    run = fanfold.retry(for_each("aab", GET), where="item == 'a'")
    assert [row.result["text"] for row in run.results()] == ["2", "2", "1"]


def test_an_output_that_its_item_has_rejected_is_not_given_again(server, flow):
    server.reply(".*", lambda request: str(request.nth))
    run = flow("""
        steps:
          - each: [a]
            steps: [{http: "{{ env('SERVER') }}/{{ item }}", cache: true}]
            succeeds_when: result.json == 2
        """)
    assert (run.state, fanfold.retry(run).state) == ("failed", "success")


def test_equal_requests_are_one_line_of_a_batch_and_equal_texts_are_embedded_once(model, batches, for_each):
    run = for_each(ROWS, ASK | {"mode": "batch"}, window=8)
    assert [row.result["text"] for row in run.results()] == [row.upper() for row in ROWS]
    assert (list(map(len, batches.prompts)), run.status()["usage"]["tokens"]) == ([10], 1000)
    assert for_each(ROWS, ASK).status()["cache_hits"] == 60
    embedded = for_each(ROWS, {"embed": "{{ item }}", "cache": True}, window=None)
    assert (embedded.status()["usage"]["tokens"], embedded.status()["cache_hits"]) == (100, 50)
    assert {row.result["vector"].dtype for row in embedded.results()} == {"float32"}


@pytest.mark.parametrize(
    ("step", "message"),
    [(GET | {"cache": "often"}, "neither true nor an age"), ({"log": "a", "cache": True}, "effect")],
)
def test_a_cache_that_means_nothing_is_refused(server, for_each, step, message):
    with pytest.raises(WorkflowError, match=message):
        for_each("a", step)


def test_the_one_liner_caches_and_prune_empties_the_cache(server, cli):
    command = ("each", write("rows.txt", "a\na\nb\n"), "--cache", "--http", f"{server.url}/{{{{ item }}}}")
    assert "1 output came from the cache" in cli.run(*command).stderr
    assert cli.json("prune", "--cache", "--older-than", "1h") == {"removed_outputs": 0}
    assert "Removed 2 cached outputs" in cli.run("prune", "--cache").stdout
    cli.run(*command)
    assert len(server.requests) == 4


def test_a_command_runs_again_once_a_data_file_that_it_names_is_edited(for_each):
    for rate, hits in (("1", 0), ("1", 1), ("2", 0)):
        write("rate.txt", rate)
        run = for_each("a", {"run": "cat rate.txt", "cache": True})
        assert (next(run.results()).result["stdout"].strip(), run.status()["cache_hits"]) == (rate, hits)


def test_a_function_that_reads_an_outer_object_needs_a_version(for_each):
    template = string.Template("old $x")

    def fill(x):
        return template.substitute(x=x)

    with pytest.raises(WorkflowError, match=r"reads template \(string.Template\), and 'cache' cannot"):
        fanfold.each(["a"], fill, cache=True)
    for version, text, result in ((1, "old $x", "old a"), (1, "new $x", "old a"), (2, "new $x", "new a")):
        template.template = text
        assert next(fanfold.each(["a"], fill, cache=True, version=version).results()).result == result
    write("fills.py", "import string\nT = string.Template('$x!')\ndef f(x): return T.substitute(x=x)")
    with pytest.raises(WorkflowError, match="Give a 'version'"):
        for_each("a", {"python": "fills.py:f", "cache": True})
    runs = [for_each("a", {"python": "fills.py:f", "cache": True, "version": version}) for version in (1, 1, 2)]
    assert [run.status()["cache_hits"] for run in runs] == [0, 1, 0]
