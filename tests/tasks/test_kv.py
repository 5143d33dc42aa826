import time

import pytest
from support import write

from fanfold.errors import WorkflowError
from fanfold.storage.key_values import transaction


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
