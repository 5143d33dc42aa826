import time

import pytest
from support import write

from fanfold.errors import WorkflowError
from fanfold.storage.key_values import Operation, apply, transaction


@pytest.fixture
def kv(flow):
    def run(options):
        return flow(f"steps: [{{kv: {options}}}]\noutputs: {{is: '{{{{ steps.kv }}}}'}}").outputs["is"]

    return run


def test_values_outlast_their_run_and_namespaces_are_apart(kv):
    assert kv("{set: 'user:1', value: {n: 1, tags: [a]}}") is True
    assert kv("{set: 'user:1', value: 2, overwrite: false}") is False
    assert kv("{set: 'zone', value: false}") is True
    assert kv("'user:1'") == {"n": 1, "tags": ["a"]}
    assert kv("{get: zone, default: 5}") is False
    assert kv("{get: zone, default: 5, namespace: other}") == 5
    assert (kv("{keys: user}"), kv("{keys: ''}")) == (["user:1"], ["user:1", "zone"])
    assert [kv("{delete: zone}"), kv("{delete: zone}")] == [True, False]


def test_a_value_expires(kv, home, monkeypatch):
    kv("{set: token, value: a, ttl: 1h}")
    assert kv("token") == "a"
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    with transaction(home / "runs" / "any", "default") as store:
        assert store.get("token") is None


def test_only_one_item_claims_a_key(flow):
    run = flow("steps: [{each: '{{ range(20) }}', steps: [{kv: {set: lead, value: '{{ item }}', overwrite: false}}]}]")
    assert [row.result for row in run.results()].count(True) == 1


def test_an_operation_that_fails_is_undone_and_the_others_of_its_commit_stand(home):
    def fail(store):
        store.set("b", 2)
        store.delete("a")
        raise ValueError("no")

    (run := home / "runs" / "any").mkdir(parents=True)
    works = [lambda store: store.set("a", 1), fail, lambda store: store.set("c", store.get("a").value + 2)]
    outcomes = apply(run, [Operation("default", work, writes=True) for work in works])
    assert [[row.key for row in outcome.changes] for outcome in outcomes] == [["a"], [], ["c"]]
    assert [outcome.error and str(outcome.error) for outcome in outcomes] == [None, "no", None]
    with transaction(run, "default") as store:
        assert [entry[:2] for entry in store.entries()] == [("a", 1), ("c", 3)]


def test_a_damaged_store_fails_every_item(flow, home):
    home.mkdir(parents=True, exist_ok=True)
    (home / "kv.db").write_text("not a database" * 100)
    run = flow("steps: [{each: '{{ range(20) }}', steps: [{kv: {set: 'k{{ item }}', value: 1}}]}]")
    assert ["cannot use the key-value store" in row.error for row in run.results()] == [True] * 20


def test_two_operations_in_one_step_are_refused(kv):
    with pytest.raises(WorkflowError, match="exactly one of"):
        kv("{get: a, delete: a}")


def test_a_value_survives_a_kill_and_a_recorded_read_is_not_repeated(cli, server, kv):
    gate = server.hold("/wait")
    steps = """
        steps:
          - {id: seen, kv: {get: n, default: 0}}
          - kv: {set: n, value: "{{ steps.seen + 1 }}"}
          - http: "{{ env('SERVER') }}/wait"
        """
    run = cli.start("run", write("count.yaml", steps))
    gate.wait()
    run.kill()
    gate.release()
    cli.run("resume")
    assert kv("n") == 1
